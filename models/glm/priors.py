"""The settings of the prior on the coefficients."""

from dataclasses import dataclass

from exactbayes.models.core.checks import as_positive
from exactbayes.models.priors.coefficients import NormalPrior


@dataclass(frozen=True)
class DesignScaledPrior:
    """beta ~ N(0, scale² N (X'X)⁻¹) for N trials, with a row of X for each trial.

    With an intercept, the linear predictor at the predictors' means and its change per standard
    deviation of each decorrelated predictor are independent N(0, scale²). Recoding the columns
    linearly (units, origins, contrasts) therefore changes no evidence. Directions that collinear
    columns leave unseen get the same scale, and do not affect the evidence.
    """

    scale: float = 2.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", as_positive("scale", self.scale))

    def __str__(self) -> str:
        return (
            f"Normal(0, {self.scale:.4g}² n (X'X)⁻¹): sd {self.scale:.4g} "
            "for each standardised, decorrelated column"
        )


type Prior = NormalPrior | DesignScaledPrior


def check_prior(prior: Prior | None, columns: tuple[str, ...]) -> Prior | None:
    """Return a caller's prior, with any settings by column in the order of `columns`."""
    if prior is None or isinstance(prior, DesignScaledPrior):
        return prior
    if not isinstance(prior, NormalPrior):
        raise ValueError(
            f"prior must be a NormalPrior or a DesignScaledPrior, not a {type(prior).__name__}: "
            "this regression has no noise variance to scale a prior by"
        )
    if prior.noise_sd is not None or prior.noise_variance is not None:
        raise ValueError("prior has a noise_sd or noise_variance, but this regression has none")
    return prior.for_columns(columns)
