"""The linear regression, with any group terms, as a PyMC user would write it."""

from typing import NamedTuple, Self

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.data.frequencies import observations
from exactbayes.models.gaussian_linear.sampled import priors
from exactbayes.models.gaussian_linear.sampled.group_effects import add_group_effects
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.mixed.specification import Specification


class Observations(NamedTuple):
    """The design's row for each observation; X and y less the offset; and any known noise sds."""

    rows: slice | NDArray[np.intp]
    statistics: SufficientStatistics
    noise_sd: Array | None

    @classmethod
    def of(cls, stated: Specification) -> Self:
        """Repeat the rows, or leave them uncopied if there are no weights."""
        design, rows = stated.design, observations(stated.weights)
        y = stated.y if design.offset is None else stated.y - design.offset
        statistics = SufficientStatistics(design.matrix[rows], y[rows], design.intercept)
        return cls(rows, statistics, None if stated.noise_sd is None else stated.noise_sd[rows])

    def restate_prior(
        self, stated: Specification
    ) -> tuple[priors.CoefficientPrior, priors.ScalePriors]:
        """Restate the prior for these rows. Known sds are multiples of a sigma of one."""
        coefficients = priors.coefficient_prior(
            stated.prior, self.statistics, stated.design.constant
        )
        if self.noise_sd is not None:
            return coefficients, priors.ScalePriors(1.0)
        return coefficients, priors.scale_priors(stated.prior, len(self.statistics.y))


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
        priors.add_likelihood(statistics.X, stated.y[rows], beta, sigma, parts)
    return model
