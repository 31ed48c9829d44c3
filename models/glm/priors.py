"""The settings of the prior on the coefficients."""

from dataclasses import dataclass

import numpy as np

from exactbayes.models.core.checks import as_number, as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.priors.coefficients import NormalPrior


@dataclass(frozen=True)
class DesignScaledPrior:
    """beta ~ N(0, scale² N (X'X)⁻¹) for N trials, with a row of X for each trial.

    With an intercept, the linear predictor at the predictors' means and its change per standard
    deviation of each decorrelated predictor are independent N(0, scale²). Recoding the columns
    linearly (units, origins, contrasts) therefore changes no evidence. Directions that collinear
    columns leave unseen get the same scale, and do not affect the evidence.

    Where the columns span a constant, the prior mean of ``X @ beta`` is `centre` in every row.
    By default that is the log of the overall rate for counts, and else minus the mean offset.
    """

    scale: float = 2.5
    centre: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", as_positive("scale", self.scale))
        if self.centre is not None:
            object.__setattr__(self, "centre", as_number("centre", self.centre))

    def __str__(self) -> str:
        mean, where = ("m", f", about X m = {self.centre:.4g}") if self.centre else ("0", "")
        return (
            f"Normal({mean}, {self.scale:.4g}² n (X'X)⁻¹): sd {self.scale:.4g} "
            f"for each standardised, decorrelated column{where}"
        )

    def mean(self, design: Design) -> Array:
        """Return the (p,) prior mean of the coefficients."""
        if self.centre and design.constant is not None:
            return self.centre * design.constant
        return np.zeros(len(design.columns))


type Prior = NormalPrior | DesignScaledPrior


def check_prior(prior: Prior | None, design: Design) -> Prior | None:
    """Return a caller's prior, with any settings by column in the design's order."""
    if prior is None or isinstance(prior, DesignScaledPrior):
        return prior
    if not isinstance(prior, NormalPrior):
        raise ValueError(
            f"prior must be a NormalPrior or a DesignScaledPrior, not a {type(prior).__name__}: "
            "this regression has no noise variance to scale a prior by"
        )
    if prior.noise_sd is not None or prior.noise_variance is not None:
        raise ValueError("prior has a noise_sd or noise_variance, but this regression has none")
    return prior.for_design(design)
