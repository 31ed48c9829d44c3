"""Draw what the sampling form integrated out, given its draws of the subset and one scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import UnitInformationPrior
from exactbayes.models.selection.frame import Frame, Span, coefficients, pseudo_shrinkage, span

if TYPE_CHECKING:
    from exactbayes.models.selection.model import SpikeSlabRegression


def restore(
    model: SpikeSlabRegression, frame: Frame, flips: Array, draws: Draws, rng: np.random.Generator
) -> Draws:
    """Return draws of the free variables and deterministics of ``model.to_pymc()``."""
    subsets = model.subsets
    bits = draws["bits"] if "bits" in draws else draws["scores"] > 0
    wanted = (bits @ flips[: bits.shape[1]] % 2).astype(int)
    chosen = wanted * ((1 - wanted) @ subsets.needs.T == 0)
    included = chosen + (subsets.inclusion == 1)
    scales = {name: draws[name] for name in ("relative_sigma", "relative_g") if name in draws}
    restored: dict[str, Array] = {}
    distinct, which = np.unique(included, axis=0, return_inverse=True)
    for index, mask in enumerate(subsets.columns_of(distinct) * frame.slabbed):
        rows = np.flatnonzero(which == index)
        given = {name: values[rows] for name, values in scales.items()}
        for name, values in _draw_subset(model, frame, mask, given, len(rows), rng).items():
            if name not in restored:
                restored[name] = np.empty((len(included), *values.shape[1:]))
            restored[name][rows] = values
    if subsets.rate and not subsets.needs.any():
        size, rate = chosen.sum(axis=1), subsets.rate
        restored["inclusion_rate"] = rng.beta(rate.a + size, rate.b + subsets.free.sum() - size)
    return {"included": included, **restored}


def _draw_subset(
    model: SpikeSlabRegression,
    frame: Frame,
    mask: Array,
    given: Draws,
    size: int,
    rng: np.random.Generator,
) -> Draws:
    n, zeros = len(model.y), np.zeros((size, len(mask)))
    fit = span(np, frame.data[:-1, :-1], mask, frame.tolerance)
    noise, shrink, out = _draw_scales(model, frame, mask, fit, given, size, rng)
    shrink = np.where(fit.inside, shrink[:, None], pseudo_shrinkage(model))
    along = np.sqrt(shrink) * noise[:, None] * rng.standard_normal(zeros.shape)
    out["slab"] = (along + shrink * (frame.data[:-1, -1] @ fit.axes)) @ fit.axes.T
    if frame.tolerance and isinstance(model.prior, UnitInformationPrior):
        out["unseen"] = rng.normal(0, np.sqrt(n), zeros.shape)
    level = zeros
    if not frame.slabbed.all():
        standard = rng.normal(0, noise)
        out["level"], level = (
            standard * frame.unit / np.sqrt(n),
            np.outer(standard, 1 - frame.slabbed),
        )
    out["beta"] = coefficients(frame, mask, fit, out["slab"], out.get("unseen", zeros), level)
    return out


def _draw_scales(
    model: SpikeSlabRegression,
    frame: Frame,
    mask: Array,
    fit: Span,
    given: Draws,
    size: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, dict[str, Array]]:
    """Return the noise sd in the frame's unit, the shrinkage, and the scales under their names."""
    prior, n, ones = model.prior, len(model.y), np.ones(size)
    if isinstance(prior, NormalPrior):
        return ones, ones, {}
    if isinstance(prior, UnitInformationPrior):
        noise = given["relative_sigma"]
        return noise, n / (n + noise**2), {"sigma": noise * frame.unit}
    residual, named = _residual(frame.data, fit), {}
    if isinstance(prior, NormalInverseGamma) and frame.prior is not None:
        own = _residual(frame.prior, span(np, frame.prior[:-1, :-1], mask))
        squares, df, shrink = ones * (2 * prior.shape + residual - own), n + 2 * prior.shape, ones
    else:
        if isinstance(prior, JZSPrior):
            named["g"] = given["relative_g"] * n * prior.scale**2
        g = ones * np.float64(prior.g) if isinstance(prior, GPrior) else named["g"]
        squares = (np.sum(frame.data[:, -1] ** 2) + g * residual) / (1 + g)
        df, shrink = n - 1 + float(frame.slabbed.min()), g / (1 + g)
    noise = np.sqrt(squares / rng.chisquare(df, size))
    return noise, shrink, named | {"sigma": noise * frame.unit, "sigma2": (noise * frame.unit) ** 2}


def _residual(triangle: Array, fit: Span) -> float:
    return np.sum((triangle[:-1, -1] @ fit.axes)[~fit.inside] ** 2) + triangle[-1, -1] ** 2
