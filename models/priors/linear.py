"""The priors of a linear model as settings: the default, and each filled in and put in words."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_number, as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma


@dataclass(frozen=True)
class UnitInformationPrior:
    """beta ~ N(m, n (scale spread)² (X'X)⁻¹) and, independently, sigma ~ HalfNormal(spread).

    X m is `centre` in every row if the columns span a constant, and otherwise m is zero.
    The prior weighs as much as one row whose noise sd is `spread`, and depends on X only through
    the space that its columns span.
    Zellner's prior has sigma in place of `spread`, and so inflates sigma when R² is high.
    """

    centre: float
    spread: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre", as_number("centre", self.centre))
        object.__setattr__(self, "spread", as_positive("spread", self.spread))
        object.__setattr__(self, "scale", as_positive("scale", self.scale))

    @classmethod
    def scaled_to(
        cls, y: Array, has_constant: bool, weights: Array | None = None, floor: float = 0.0
    ) -> Self:
        """Take the mean of `y` (zero without a constant) and its spread about that.

        `weights` are the rows' frequencies, and the variance `floor` adds to the spread's square.
        """
        used = y if weights is None else y[weights > 0]
        if (np.ptp(used) if has_constant else np.abs(used).max()) == 0 and not floor:
            raise ValueError(
                f"y {'has one row' if y.size == 1 else 'is constant'}, so there is no spread to "
                "scale a default prior to: give prior=, with its noise stated"
            )
        centre = float(np.average(y, weights=weights)) if has_constant else 0.0
        return cls(centre, np.sqrt(np.average((y - centre) ** 2, weights=weights) + floor))


# These state a value for each coefficient; the others are recipes that apply to any columns.
StatedPrior = NormalPrior | NormalInverseGamma
type LinearPrior = StatedPrior | GPrior | JZSPrior | UnitInformationPrior


def resolve_prior(
    prior: LinearPrior, design: Design, y: Array, weights: Array | None, known_noise: bool = False
) -> LinearPrior:
    """Return the prior with one value per column, and with its defaults scaled to the data."""
    match prior:
        case UnitInformationPrior():
            return prior
        case NormalPrior(noise_sd=None, noise_variance=None) if known_noise:
            return prior.for_design(design)
        case _ if known_noise:
            raise ValueError(
                "with noise_sd= there is no sigma: the prior must be the default, or a NormalPrior "
                "that says nothing of the noise"
            )
        case NormalPrior(noise_sd=None, noise_variance=None):
            spread = UnitInformationPrior.scaled_to(y, design.has_constant, weights).spread
            return replace(prior, noise_sd=HalfNormal(spread)).for_design(design)
        case NormalPrior() | NormalInverseGamma():
            return prior.for_design(design)
        case GPrior(g=None):
            return GPrior(len(y) if weights is None else float(weights.sum()))
        case GPrior() | JZSPrior():
            return prior
    raise ValueError(
        f"prior must be a NormalPrior, NormalInverseGamma, GPrior or JZSPrior, not {prior!r}"
    )


def scale_prior(prior: LinearPrior, factor: float, columns: NDArray[np.bool_]) -> LinearPrior:
    """Multiply a resolved prior's sds: those of `columns`, or all where they share one scale."""
    each = np.where(columns, factor, 1.0)
    match prior:
        case NormalPrior():
            return replace(prior, sd=prior.sd * each)
        case NormalInverseGamma():
            variances = each**2 if prior.precision.ndim == 1 else np.outer(each, each)
            return replace(prior, precision=prior.precision / variances)
        case GPrior():
            return GPrior(prior.g and prior.g * factor**2)
    return replace(prior, scale=prior.scale * factor)


def describe_prior(prior: LinearPrior, design: Design, n: int | None = None) -> list[str]:
    """State a resolved prior, one statement a line. `n` is the sum of any frequency weights."""
    match prior:
        case NormalPrior(noise_variance=None):
            return [f"beta ~ {prior}, independently", _describe_noise("sigma", prior.noise_sd)]
        case NormalPrior():
            return [f"beta ~ {prior}, independently", _describe_noise("σ²", prior.noise_variance)]
        case NormalInverseGamma():
            return [f"beta | σ² ~ {prior}", f"σ² ~ {InverseGamma(prior.shape, prior.scale)}"]
        case UnitInformationPrior():
            return _describe_default(prior, design)
    return _describe_zellner(prior, design, n or len(design))


def _describe_noise(name: str, noise: object) -> str:
    return f"{name} = {noise:.4g}, known" if isinstance(noise, float) else f"{name} ~ {noise}"


def _describe_default(prior: UnitInformationPrior, design: Design) -> list[str]:
    spread = f"{prior.scale * prior.spread:.4g}"
    covariance, noise = f"covariance {spread}² n", f"sigma ~ {HalfNormal(prior.spread)}"
    if not design.has_constant:
        return [f"beta ~ Normal(0, {covariance} (X'X)⁻¹)", noise]
    return [
        f"mean of y at the average row ~ Normal({prior.centre:.4g}, sd {spread})",
        f"slopes ~ Normal(0, {covariance} (Xc'Xc)⁻¹), Xc being the centred predictors",
        noise,
    ]


def _describe_zellner(prior: GPrior | JZSPrior, design: Design, n: int) -> list[str]:
    if isinstance(prior, GPrior):
        g = f"g = {prior.g:.4g}"
    else:
        mixing = InverseGamma(0.5, n * prior.scale**2 / 2)
        g = f"g ~ {mixing}: JZS with scale {prior.scale:.4g}"
    if not design.has_constant:
        return ["beta | σ² ~ Normal(0, covariance g σ² (X'X)⁻¹)", g, "p(σ²) = 1/σ² (improper)"]
    return [
        "slopes | σ² ~ Normal(0, covariance g σ² (Xc'Xc)⁻¹), Xc being the centred predictors",
        g,
        "the intercept is flat and p(σ²) = 1/σ² (improper)",
    ]
