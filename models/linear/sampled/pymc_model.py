"""The linear regression as a PyMC user would write it, in the data's own units."""

import pymc as pm

from exactbayes.models.core.protocol import Array
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.sampled import priors
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.linear import LinearPrior


def build_model(design: Design, y: Array, prior: LinearPrior) -> pm.Model:
    """Return the model of ``beta``, ``sigma`` unless it is known, and the observed ``y``."""
    data = SufficientStatistics(design.matrix, y, design.intercept)
    coefficients = priors.coefficient_prior(prior, data, design.constant)
    with pm.Model(coords={"coefficient": design.columns, "obs": design.obs_labels}) as model:
        sigma, scale = priors.scale_priors(prior, len(y)).add_to_model()
        beta = coefficients.add_to_model(scale, design.columns)
        priors.add_likelihood(design.matrix, y, beta, sigma)
    return model
