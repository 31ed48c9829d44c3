"""The density of the response given a subset, in PyTensor, with the coefficients integrated out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.gaussian_linear.sampled.priors import ScalePriors
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.scale import HalfNormal, InverseGamma
from exactbayes.models.selection.sampled.slab import Slab


def log_likelihood(data: SufficientStatistics, slab: Slab, scales: ScalePriors, mask: Any) -> Any:
    """Return log p(y | `mask`, free scale), and add ``relative_sigma`` or ``relative_g`` for it."""
    n, p, noise = _number("n", len(data.y)), len(slab.flat), scales.noise
    factor = np.pad(data.factor, [(0, p + 1 - len(data.factor)), (0, 0)])
    if isinstance(noise, float | InverseGamma):  # a stated prior adds rows to the data
        rows = np.pad(np.c_[slab.columns, slab.target], [(0, 1), (0, 0)])
        unit = noise if isinstance(noise, float) else 1.0
        both = np.vstack([np.c_[factor[:, :p] @ slab.basis, factor[:, p]] / unit, rows])
        log_det, squares = _least_squares(pm.Data("data", np.linalg.qr(both, mode="r")), mask)
        prior_log_det, prior_squares = _least_squares(pm.Data("prior", rows), mask)
        log_det, squares = log_det - prior_log_det, squares - prior_squares
        if isinstance(noise, float):
            return -(n * pt.log(2 * np.pi * _number("variance", noise**2)) + squares) / 2 - log_det
        shape, scale = _number("shape", noise.shape), _number("scale", noise.scale)
        normaliser = shape * pt.log(scale) - pt.gammaln(shape)
        return normaliser + _over_variance(n, shape, 2 * scale + squares) - log_det

    response = factor[:, p] - factor[:, :p] @ slab.shift
    response[0] *= not slab.flat.any()
    triangle = pm.Data("data", np.c_[np.pad(slab.columns, [(0, 1), (0, 0)]), response])
    rank, residual = _rank_and_residual(triangle, mask, slab.tolerance)
    explained = _number("total", response @ response) - residual
    if isinstance(noise, HalfNormal):
        variance = (_number("spread", noise.sd) * pm.HalfNormal("relative_sigma")) ** 2
        inflated = variance + _number("slab_variance", slab.sd**2)
        log_det = (n - rank) * pt.log(variance) + rank * pt.log(inflated)
        return -(n * np.log(2 * np.pi) + log_det + residual / variance + explained / inflated) / 2
    if isinstance(scales.g, InverseGamma):
        g = _number("g_scale", scales.g.scale) * pm.InverseGamma("relative_g", scales.g.shape, 1.0)
    else:
        g = _number("g", scales.g)
    n_flat = _number("n_flat", slab.flat.sum())
    log_det = (rank * pt.log1p(g) + n_flat * pt.log(n)) / 2
    return _over_variance(n - n_flat, 0.0, residual + explained / (1 + g)) - log_det


def _over_variance(n: Any, shape: Any, squares: Any) -> Any:
    """Integrate ``(2 pi v)^(-n/2) v^(-shape - 1) exp(-squares / 2v)`` over v; return the log."""
    power = n / 2 + shape
    return pt.gammaln(power) - power * pt.log(squares / 2) - n / 2 * np.log(2 * np.pi)


def _least_squares(triangle: Any, mask: Any) -> tuple[Any, Any]:
    """Return the log determinant of the chosen columns' factor, and the sum of squares left."""
    # A unit row of its own for each other column keeps the shape fixed, and changes neither.
    kept = pt.concatenate([mask, pt.ones(1)])
    upper = pt.linalg.qr(pt.concatenate([triangle * kept, pt.diag(1 - kept)]), mode="r")
    pivots = pt.abs(pt.diagonal(upper))
    return pt.log(pivots[:-1]).sum(), pivots[-1] ** 2


def _rank_and_residual(triangle: Any, mask: Any, tolerance: float) -> tuple[Any, Any]:
    if not tolerance:
        return mask.sum(), _least_squares(triangle, mask)[1]
    axes, sizes, _ = pt.linalg.svd(triangle[:-1, :-1] * mask)
    spanned = sizes > _number("tolerance", tolerance)
    missed = pt.where(spanned, 0.0, triangle[:-1, -1] @ axes)
    return spanned.sum(), missed @ missed + triangle[-1, -1] ** 2


def _number(name: str, value: Any) -> Any:
    return pm.Data(name, np.array(value, float))
