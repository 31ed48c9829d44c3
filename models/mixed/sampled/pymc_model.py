"""The linear regression, with any group terms, as a PyMC user would write it."""

import pymc as pm

from exactbayes.models.gaussian_linear.sampled.group_effects import add_group_effects
from exactbayes.models.gaussian_linear.sampled.priors import add_likelihood
from exactbayes.models.mixed.sampled.observations import Observations
from exactbayes.models.mixed.specification import Specification


def build_model(stated: Specification, data: Observations) -> pm.Model:
    """Return the model of ``beta``, ``sigma`` unless it is known, the effects and ``y``."""
    design, (rows, statistics, noise_sd) = stated.design, data
    coefficients, scales = data.restate_prior(stated)
    labels = design.obs_labels if stated.weights is None else range(len(statistics.y))
    with pm.Model(coords={"coefficient": design.columns, "obs": labels}) as model:
        if noise_sd is None:
            sigma, scale = scales.add_to_model()
        else:
            sigma, scale = pm.Data("noise_sd", noise_sd, dims="obs"), 1.0
        beta = coefficients.add_to_model(scale, design.columns)
        parts = [add_group_effects(group, rows) for group in stated.groups]
        if design.offset is not None:
            parts.append(pm.Data("offset", design.offset[rows], dims="obs"))
        add_likelihood(statistics.X, stated.y[rows], beta, sigma, parts)
    return model
