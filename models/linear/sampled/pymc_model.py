"""The linear regression as a PyMC user would write it, in the data's own units."""

import pymc as pm

from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.sampled import priors
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.linear import LinearPrior


def build_model(design: Design, data: SufficientStatistics, prior: LinearPrior) -> pm.Model:
    """Return the model of ``beta``, ``sigma`` unless it is known, and the observed ``y``."""
    coefficients = priors.coefficient_prior(prior, data, design.constant)
    with pm.Model(coords={"coefficient": design.columns, "obs": design.obs_labels}) as model:
        sigma, scale = priors.scale_priors(prior, len(design)).add_to_model()
        beta = coefficients.add_to_model(scale, design.columns)
        priors.add_likelihood(data.X, data.y, beta, sigma)
    return model
