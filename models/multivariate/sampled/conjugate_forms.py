"""Sampling forms under the conjugate priors.

The data enter through a k × k root of their scatter, so a gradient's cost is free of n. A change
of basis makes the prior and the scatter diagonal together, which removes the columns' units and
correlations from the posterior.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import linalg

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.multivariate.priors import (
    KnownCovariance,
    LKJPrecisionPrior,
    NormalInverseWishart,
)
from exactbayes.models.multivariate.sampled.pymc_model import wishart_settings


def fixed(name: str, values: ArrayLike) -> Any:
    """Add numbers to the open model as data of a fixed shape, which spares compiling checks."""
    array = np.asarray(values, float)
    return pm.Data(name, array, shape=array.shape)


def sufficient_statistics(data: Array) -> tuple[Array, Array]:
    """Return the (k,) mean of (n, k) data, and a (k, k) root of the scatter about it."""
    mean = data.mean(axis=0)
    mean = mean + (data - mean).mean(axis=0)
    padding = np.zeros((data.shape[1],) * 2)
    return mean, np.linalg.qr(np.vstack([data - mean, padding]), mode="r").T


def lower_root(roots: Array) -> Array:
    """Return the Cholesky factors of ``roots @ roots.mT``, (m, k, k), without forming it."""
    upper = np.linalg.qr(roots.mT, mode="r")
    return upper.mT * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None, :]


def split_scales(roots: Array) -> tuple[Array, Array]:
    """Split (m, k, k) roots into (m, k) scales and the Cholesky factors of their correlations."""
    scales = np.linalg.norm(roots, axis=2)
    chol = lower_root(roots / scales[..., None])
    chol[:, 0, 0] = 1.0  # exactly, or its rounding noise would be diagnosed as a chain
    return scales, chol


def log_factor_jacobian(chol_corr: Array) -> Array:
    """Return the (m,) log Jacobian of the correlations with respect to their Cholesky factors."""
    k = chol_corr.shape[-1]
    return sum(((k - 1 - i) * np.log(chol_corr[:, i, i]) for i in range(1, k)), np.zeros(1))


def covariance_summaries(roots: Array) -> dict[str, Array]:
    """Return the sd, corr and partial_corr of (m, k, k) roots of covariances."""
    sd = np.linalg.norm(roots, axis=2)
    unit = roots / sd[..., None]
    inverse = np.linalg.inv(unit)
    inverse /= np.linalg.norm(inverse, axis=1, keepdims=True)
    corr, partial_corr = unit @ unit.mT, -inverse.mT @ inverse
    index = np.arange(sd.shape[1])
    corr[:, index, index] = partial_corr[:, index, index] = 1.0
    return {"sd": sd, "corr": corr, "partial_corr": partial_corr}


def known_covariance_form(data: Array, prior: KnownCovariance) -> SamplingForm:
    """Write mu = centre + basis @ z, where z is independent a priori and in the likelihood."""
    n, k = data.shape
    mean, scatter_root = sufficient_statistics(data)
    noise_root = np.linalg.cholesky(prior.cov)
    whiten = partial(linalg.solve_triangular, noise_root, lower=True)
    axes, prior_sd, _ = np.linalg.svd(whiten(np.linalg.cholesky(prior.mean_cov)))
    prior_mean = axes.T @ whiten(prior.mean - mean)
    width = (n + prior_sd**-2) ** -0.5
    pilot = prior_mean * (width / prior_sd) ** 2
    constant = -(whiten(scatter_root) ** 2).sum() / 2 - n * k / 2 * np.log(2 * np.pi)
    constant -= n * np.log(np.diag(noise_root)).sum()
    with pm.Model() as model:
        z_mean = fixed("z_mean", (prior_mean - pilot) / width)
        z = pm.Normal("z", z_mean, fixed("z_sd", prior_sd / width), shape=k)
        miss = fixed("pilot", np.sqrt(n) * pilot) + fixed("width", np.sqrt(n) * width) * z
        pm.Potential("likelihood", fixed("constant", constant) - (miss**2).sum() / 2)
    basis = noise_root @ axes
    return SamplingForm(model, partial(_restore_mean, mean + basis @ pilot, basis * width))


def _restore_mean(centre: Array, basis: Array, draws: Draws, _: np.random.Generator) -> Completion:
    log_ratio = np.full(len(draws["z"]), -np.linalg.slogdet(basis)[1])
    return Completion({"mu": centre + draws["z"] @ basis.T}, log_ratio)


def inverse_wishart_form(
    data: Array, prior: NormalInverseWishart | LKJPrecisionPrior
) -> SamplingForm:
    """Write the precision by Bartlett's decomposition, and the mean in the units that it sets.

    With B the triangular `bartlett`, cov has the root ``basis @ inv(B)``, and mu is centre plus
    that root times ``z / sqrt(n + mean_weight)``.
    """
    n, k = data.shape
    mean, scatter_root = sufficient_statistics(data)
    weight = n + prior.mean_weight
    centre = mean + prior.mean_weight / weight * (prior.mean - mean)
    df, scale_root = wishart_settings(prior)
    offsets = np.c_[
        np.sqrt(n) * (mean - centre), np.sqrt(prior.mean_weight) * (prior.mean - centre)
    ]
    whitened = linalg.solve_triangular(scale_root, np.c_[scatter_root, offsets], lower=True)
    axes, lengths, _ = np.linalg.svd(whitened)
    stretch = np.hypot(1, lengths)
    *scatter, data_offset, prior_offset = (axes.T @ whitened / stretch[:, None]).T
    rows, columns = np.tril_indices(k, -1)
    total_df = df + n
    constant = -n * np.log(np.sqrt(2 * np.pi / total_df) * np.diag(scale_root) * stretch).sum()

    with pm.Model() as model:
        shape = fixed("shape", (df - k + 1 + np.arange(k)) / 2)
        squares = pm.Gamma("squares", shape, fixed("rate", total_df / 2 / stretch**2), shape=k)
        below = pm.Normal("below", 0.0, fixed("below_sd", stretch[columns]), shape=len(rows))
        diagonal = pt.sqrt(fixed("total_df", total_df) * squares)
        bartlett = pt.zeros((k, k))[rows, columns].set(below) + np.eye(k) * diagonal
        pm.Deterministic("bartlett", bartlett)
        z_sd = fixed("z_sd", np.sqrt(weight / prior.mean_weight))
        z = pm.Normal("z", z_sd * (bartlett @ fixed("prior_offset", prior_offset)), z_sd, shape=k)
        miss = bartlett @ fixed("offset", data_offset) - fixed("share", np.sqrt(n / weight)) * z
        spread = bartlett @ fixed("scatter_root", np.transpose(scatter))
        log_det = fixed("n", n) * pt.log(squares).sum()
        exponent = log_det - (spread**2).sum() - (miss**2).sum()
        pm.Potential("likelihood", fixed("constant", constant) + exponent / 2)
    restore = partial(_restore_wishart, centre, weight, total_df, scale_root, axes, stretch)
    return SamplingForm(model, restore)


def _restore_wishart(
    centre: Array,
    weight: float,
    total_df: float,
    scale_root: Array,
    axes: Array,
    stretch: Array,
    draws: Draws,
    _: np.random.Generator,
) -> Completion:
    k, bartlett = len(centre), draws["bartlett"]
    roots = scale_root @ (axes * stretch) @ np.linalg.inv(bartlett)
    scales, chol = split_scales((axes / stretch)[::-1] @ bartlett.mT)
    # From the factors themselves, so that the summaries share their rounding.
    lower = scale_root @ np.linalg.inv(scales[..., None] * chol)[:, ::-1, ::-1].mT
    restored = {
        "wishart_chol_corr": chol,
        "wishart_diagonal": scales[:, ::-1] ** 2,
        "mu": centre + np.matvec(roots, draws["z"]) / np.sqrt(weight),
        **covariance_summaries(lower),
    }
    # The Jacobians of the Wishart matrix and the mean, with respect to each model's variables.
    from_form = np.log(np.linalg.diagonal(bartlett)) @ np.arange(-1, k - 1)
    from_form += (
        np.log(total_df * np.diag(scale_root) / np.sqrt(weight)) - k * np.log(stretch)
    ).sum()
    from_textbook = (k - 1) * np.log(scales).sum(axis=1) + log_factor_jacobian(chol)
    return Completion(restored, from_textbook - from_form)
