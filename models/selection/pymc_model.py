"""The spike-and-slab regression in PyMC: Bernoulli indicators, and coefficients that are zero.

The variable ``slab`` is the fitted values along p orthonormal directions. Its part within the span
of the included columns has the slab as its prior, and gives the coefficients. The rest reaches
nothing, so it may have any prior, and gets a pseudo-prior (Carlin and Chib) at the least-squares
fit. A term can then enter or leave while ``slab`` stands still and the other coefficients adjust
at once. With ``beta = included * slab`` a correlated predictor would hardly ever switch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import UnitInformationPrior
from exactbayes.models.selection.frame import (
    Frame,
    Span,
    coefficients,
    frame_of,
    pseudo_shrinkage,
    span,
)
from exactbayes.models.selection.indicators import add_indicators

if TYPE_CHECKING:
    from exactbayes.models.selection.model import SpikeSlabRegression


def build_model(model: SpikeSlabRegression) -> pm.Model:
    """Return the model of ``included``, ``beta``, ``sigma`` unless known, and observed ``y``."""
    frame, subsets, n = frame_of(model), model.subsets, len(model.y)
    coords = {
        "term": subsets.terms,
        "coefficient": model.design.columns,
        "obs": model.design.obs_labels,
    }
    with pm.Model(coords=coords | {"direction": range(len(frame.slabbed))}) as pymc_model:
        X = pm.Data("X", model.design.matrix, dims=("obs", "coefficient"))
        included = add_indicators(subsets)
        mask = (1 - (1 - included) @ (1.0 * subsets.members)) * frame.slabbed
        fit = span(pt, frame.data[:-1, :-1], mask, frame.tolerance)
        sigma = _noise_sd(model)
        slab = pm.CustomDist(
            "slab",
            *_slab_prior(model, frame, fit, sigma / frame.unit),
            dist=_draw_along_axes,
            logp=_logp_along_axes,
            support_point=lambda rv, size, mean, axes, sds: mean,
            signature="(p),(p,p),(p)->(p)",
            dims="direction",
        )
        unseen = level = np.zeros(len(frame.slabbed))
        if frame.tolerance and isinstance(model.prior, UnitInformationPrior):
            unseen = pm.Normal("unseen", 0.0, np.sqrt(n), dims="direction")
        if not frame.slabbed.all():
            level = pm.Flat("level") * (1 - frame.slabbed) * np.sqrt(n) / frame.unit
        beta = coefficients(frame, mask, fit, slab, unseen, level)
        mu = X @ pm.Deterministic("beta", beta, dims="coefficient")
        observed = pm.Data("y_observed", model.y, dims="obs")
        pm.Normal("y", mu, sigma, observed=observed, shape=mu.shape, dims="obs")
    return pymc_model


def _noise_sd(model: SpikeSlabRegression) -> Any:
    match model.prior:
        case NormalPrior(noise_sd=known):
            return pm.Data("noise_sd", known)
        case UnitInformationPrior(spread=spread):
            return pm.HalfNormal("sigma", np.float64(spread))
        case NormalInverseGamma(shape=shape, scale=scale):
            variance = pm.InverseGamma("sigma2", np.float64(shape), np.float64(scale))
        case _:
            variance = pm.HalfFlat("sigma2")
            pm.Potential("sigma2_prior", -pt.log(variance))
    return pm.Deterministic("sigma", pt.sqrt(variance))


def _slab_prior(
    model: SpikeSlabRegression, frame: Frame, fit: Span, noise: Any
) -> tuple[Any, Any, Any]:
    """Return the mean of ``slab``, its principal axes, and its sd along each."""
    n, shrink = len(model.y), pseudo_shrinkage(model)
    outside = fit.axes @ pt.where(fit.inside, 0.0, frame.data[:-1, -1] @ fit.axes)
    if frame.prior is not None:
        axes, sizes, right = pt.linalg.svd((frame.prior[:-1, :-1] @ fit.inverse).T)
        sizes = pt.where(fit.inside, sizes, 1.0)
        inside = axes @ (fit.inside * (right @ frame.prior[:-1, -1]) / sizes)
        return inside + outside, axes, noise / sizes
    match model.prior:
        case GPrior(g=g):
            slab_sd = noise * np.sqrt(np.float64(g))
        case JZSPrior(scale=scale):
            slab_sd = noise * pt.sqrt(pm.InverseGamma("g", *np.array([1, n * scale**2]) / 2))
        case _:
            slab_sd = np.sqrt(n)
    return shrink * outside, fit.axes, pt.where(fit.inside, slab_sd, np.sqrt(shrink) * noise)


# A covariance matrix for pm.MvNormal would square a range of sds that can pass 1e8.
def _draw_along_axes(mean: Any, axes: Any, sds: Any, size: Any) -> Any:
    return mean + axes @ pm.Normal.dist(0.0, sds)


def _logp_along_axes(value: Any, mean: Any, axes: Any, sds: Any) -> Any:
    return pm.logp(pm.Normal.dist(0.0, sds), (value - mean) @ axes).sum()
