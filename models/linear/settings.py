"""Fill in, restrict and put into words the prior that a user chose for a linear regression."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.protocol import Array
from exactbayes.models.data.design import Design
from exactbayes.models.linear.default_prior import UnitInformationPrior
from exactbayes.models.linear.hierarchy import LinearPrior
from exactbayes.models.linear.zellner import jzs_mixing
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma


def resolve_prior(prior: LinearPrior, design: Design, y: Array) -> LinearPrior:
    """Return the prior with one value per column, and with its defaults scaled to the data."""
    match prior:
        case NormalPrior(noise_sd=None, noise_variance=None):
            spread = UnitInformationPrior.scaled_to(y, design.has_constant).spread
            return replace(prior, noise_sd=HalfNormal(spread)).for_columns(design.columns)
        case NormalPrior() | NormalInverseGamma():
            return prior.for_columns(design.columns)
        case GPrior(g=None):
            return GPrior(len(y))
        case GPrior() | JZSPrior() | UnitInformationPrior():
            return prior
    raise ValueError(
        f"prior must be a NormalPrior, NormalInverseGamma, GPrior or JZSPrior, not {prior!r}"
    )


def restrict_prior(prior: LinearPrior, kept: NDArray[np.intp]) -> LinearPrior:
    """Return the prior of the kept coefficients when the others are zero; the noise's is as before.

    Zellner's priors and the default are recipes, which apply to any set of columns.
    """
    match prior:
        case NormalPrior():
            return replace(prior, mean=prior.mean[kept], sd=prior.sd[kept])
        case NormalInverseGamma() if prior.precision.ndim == 1:
            return replace(prior, mean=prior.mean[kept], precision=prior.precision[kept])
        case NormalInverseGamma():
            precision = prior.precision[np.ix_(kept, kept)]
            pull = np.delete(prior.precision[kept], kept, axis=1) @ np.delete(prior.mean, kept)
            mean = prior.mean[kept] + linalg.cho_solve(linalg.cho_factor(precision), pull)
            return replace(prior, mean=mean, precision=precision)
    return prior


def describe_prior(prior: LinearPrior, design: Design) -> list[str]:
    """State a resolved prior, one statement a line."""
    match prior:
        case NormalPrior(noise_variance=None):
            return [f"beta ~ {prior}, independently", _describe_noise("sigma", prior.noise_sd)]
        case NormalPrior():
            return [f"beta ~ {prior}, independently", _describe_noise("σ²", prior.noise_variance)]
        case NormalInverseGamma():
            return [f"beta | σ² ~ {prior}", f"σ² ~ {InverseGamma(prior.shape, prior.scale)}"]
        case UnitInformationPrior():
            return _describe_default(prior, design)
    return _describe_zellner(prior, design)


def _describe_noise(name: str, noise: object) -> str:
    return f"{name} = {noise:.4g}, known" if isinstance(noise, float) else f"{name} ~ {noise}"


def _describe_default(prior: UnitInformationPrior, design: Design) -> list[str]:
    spread = f"{prior.spread:.4g}"
    covariance, noise = f"covariance {spread}² n", f"sigma ~ {HalfNormal(prior.spread)}"
    if not design.has_constant:
        return [f"beta ~ Normal(0, {covariance} (X'X)⁻¹)", noise]
    return [
        f"mean of y at the average row ~ Normal({prior.centre:.4g}, sd {spread})",
        f"slopes ~ Normal(0, {covariance} (Xc'Xc)⁻¹), Xc being the centred predictors",
        noise,
    ]


def _describe_zellner(prior: GPrior | JZSPrior, design: Design) -> list[str]:
    if isinstance(prior, GPrior):
        g = f"g = {prior.g:.4g}"
    else:
        g = f"g ~ {jzs_mixing(len(design), prior.scale)}: JZS with scale {prior.scale:.4g}"
    if not design.has_constant:
        return ["beta | σ² ~ Normal(0, covariance g σ² (X'X)⁻¹)", g, "p(σ²) = 1/σ² (improper)"]
    return [
        "slopes | σ² ~ Normal(0, covariance g σ² (Xc'Xc)⁻¹), Xc being the centred predictors",
        g,
        "the intercept is flat and p(σ²) = 1/σ² (improper)",
    ]
