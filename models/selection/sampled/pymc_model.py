"""The spike-and-slab regression in PyMC: Bernoulli indicators, and a non-centred normal slab.

``slab`` is standard normal, and ``beta`` is its image under the prior of the included columns. For
independent coefficients that is Kuo and Mallick's ``included * (mean + sd * slab)``. For the
default and Zellner's priors ``slab`` is a vector of fitted values, which is regressed on the
included columns: when a term switches, the others adjust at once, so correlated predictors mix.
"""

import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.sampled.priors import scale_priors
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.linear import LinearPrior
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.sampled.indicators import add_indicators
from exactbayes.models.selection.sampled.slab import restate_slab
from exactbayes.models.selection.subset_prior import SubsetPrior


def build_model(
    design: Design, candidates: Candidates, y: Array, prior: LinearPrior, subsets: SubsetPrior
) -> pm.Model:
    """Return the model of ``included``, ``beta``, ``sigma`` unless known, and observed ``y``."""
    response = y if design.offset is None else y - design.offset
    data = SufficientStatistics(candidates.matrix, response, candidates.intercept)
    slab = restate_slab(prior, data)
    coords = {"term": subsets.terms, "coefficient": design.columns, "obs": design.obs_labels}
    with pm.Model(coords=coords | {"direction": range(len(slab.flat))}) as model:
        included = add_indicators(subsets)
        sigma, scale = scale_priors(prior, len(y)).add_to_model()
        mean, root, unseen_root = slab.given(pt, 1 - (1 - included) @ (1.0 * subsets.members))
        beta = mean + scale * (root @ pm.Normal("slab", dims="direction"))
        if slab.has_unseen:
            beta += unseen_root @ pm.Normal("unseen", dims="direction")
        if slab.flat.any():
            beta += slab.flat * pm.Flat("level")
        beta = pm.Deterministic("beta", candidates.recoding @ beta, dims="coefficient")
        mu = pm.Data("X", design.matrix, dims=("obs", "coefficient"), borrow=True) @ beta
        if design.offset is not None:
            mu += pm.Data("offset", design.offset, dims="obs")
        observed = pm.Data("y_observed", y, dims="obs")
        pm.Normal("y", mu, sigma, observed=observed, shape=mu.shape, dims="obs")
    return model
