"""The prior on the coefficients, as beta = mean + root @ z with z standard normal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_positive
from exactbayes.models.core.protocol import Array
from exactbayes.models.data.design import Design
from exactbayes.models.logistic.columns import span
from exactbayes.models.priors.coefficients import NormalPrior


@dataclass(frozen=True)
class DesignScaledPrior:
    """The default: beta ~ N(0, scale² N (X'X)⁻¹) for N trials, with a row of X for each trial.

    With an intercept, the log odds at the predictors' means and their change per standard deviation
    of each decorrelated predictor are independent N(0, scale²). Recoding the columns linearly
    (units, origins, contrasts) therefore changes no evidence. Directions that collinear columns
    leave unseen get the same scale, and do not affect the evidence.
    """

    scale: float = 2.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", as_positive("scale", self.scale))

    def __str__(self) -> str:
        return (
            f"Normal(0, {self.scale:g}² n (X'X)⁻¹): sd {self.scale:g} on the log odds "
            "for each standardised, decorrelated column"
        )


type Prior = NormalPrior | DesignScaledPrior


class Gaussian(NamedTuple):
    """A normal distribution by its mean (p,) and a square root (p, p) of its covariance."""

    mean: Array
    root: Array


def resolve(prior: Prior | None, design: Design) -> Prior:
    """Return the default for None, or check a caller's prior against the design."""
    if prior is None or isinstance(prior, DesignScaledPrior):
        return prior or DesignScaledPrior()
    if not isinstance(prior, NormalPrior):
        raise ValueError(
            f"prior must be a NormalPrior or be left out, not a {type(prior).__name__}: "
            "logistic regression has no noise variance to scale a prior by"
        )
    if prior.noise_sd is not None or prior.noise_variance is not None:
        raise ValueError("prior has a noise_sd or noise_variance, but logistic regression has none")
    return prior.for_columns(design.columns)


def as_gaussian(prior: Prior, design: Design, trials: Array) -> Gaussian:
    """Return the numbers of a resolved prior."""
    if isinstance(prior, NormalPrior):
        return Gaussian(prior.mean, np.diag(prior.sd))
    basis, rank = span(design.matrix, trials, design.intercept)
    if rank < len(basis):
        design.check_powers()
    return Gaussian(np.zeros(len(basis)), prior.scale * basis)


def restrict(prior: Prior, kept: NDArray[np.intp]) -> Prior:
    """Return the prior of the `kept` coefficients, given that the others are zero."""
    if isinstance(prior, DesignScaledPrior):
        return prior
    return replace(prior, mean=prior.mean[kept], sd=prior.sd[kept])
