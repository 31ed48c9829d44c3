"""The data in p orthonormal directions, for the PyMC model and the samplers.

The exact side has a reduction of its own; the two share no arithmetic.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.reduction import RANK_TOLERANCE
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import UnitInformationPrior

if TYPE_CHECKING:
    from exactbayes.models.selection.model import SpikeSlabRegression


class Frame(NamedTuple):
    """``beta = shift + basis @ b``, and ``|y - X beta|² / unit² = |data @ (b, -1)|²``.

    Attributes
    ----------
    data
        (p + 1, p + 1) triangle. Under a normal slab its sum of squares includes that of `prior`.
        Under Zellner's priors the intercept's column is zero, as it has no slab.
    prior
        Under a normal slab, the like triangle of ``(beta - mean)' precision (beta - mean)``.
    slabbed
        (p,), zero for a flat intercept and else one.
    tolerance
        Singular values of the columns no larger than this are rounding; zero at full rank.
    """

    data: Array
    prior: Array | None
    basis: Array
    shift: Array
    unit: float
    slabbed: Array
    tolerance: float


class Span(NamedTuple):
    """The singular value decomposition of a subset's columns, in NumPy or in PyTensor."""

    axes: Any  # (p, p), orthogonal
    inside: Any  # (p,), whether each axis lies in the span of the columns
    sizes: Any  # (p,), the singular values, or one outside the span
    inverse: Any  # (p, p), the pseudo-inverse


def span(xp: Any, matrix: Any, mask: Any, tolerance: Any = 0.0) -> Span:
    """Decompose the columns of a (p, p) matrix that `mask` picks; `xp` is numpy or pytensor."""
    axes, sizes, right = xp.linalg.svd(matrix * mask)
    inside = (sizes > tolerance) & (xp.arange(mask.shape[0]) < mask.sum())
    sizes = xp.where(inside, sizes, 1.0)
    return Span(axes, inside, sizes, mask[:, None] * ((right.T * (inside / sizes)) @ axes.T))


def coefficients(frame: Frame, mask: Any, fit: Span, slab: Any, unseen: Any, level: Any) -> Any:
    """Return beta from the (..., p) variables of the PyMC model, in NumPy or in PyTensor.

    `unseen` counts only along directions that no row informs; `level` is a flat intercept's part.
    """
    columns = frame.data[:-1, :-1] * mask
    working = (slab - unseen @ columns.T) @ fit.inverse.T + mask * unseen + level
    return frame.shift + working @ frame.basis.T


def pseudo_shrinkage(model: SpikeSlabRegression) -> float:
    """Return a rough posterior shrinkage, which places the pseudo-prior and changes no result."""
    match model.prior:
        case GPrior(g=float(g)):
            return g / (1 + g)
        case JZSPrior():
            return len(model.y) / (1 + len(model.y))
    return 1.0


def frame_of(model: SpikeSlabRegression) -> Frame:
    """Rotate a model's data."""
    X, y, prior = model.candidates.matrix, model.y, model.prior
    if isinstance(prior, NormalPrior):
        noise_sd = cast(float, prior.noise_sd)
        return _with_normal_slab(X, y, prior.mean, np.diag(noise_sd / prior.sd), noise_sd)
    if isinstance(prior, NormalInverseGamma):
        precision = prior.precision if prior.precision.ndim == 2 else np.diag(prior.precision)
        root = np.linalg.cholesky(precision).T
        return _with_normal_slab(X, y, prior.mean, root, np.sqrt(prior.scale / prior.shape))
    frame, recoding = _centred(X, y, model.candidates.intercept, prior), model.candidates.recoding
    return frame._replace(basis=recoding @ frame.basis, shift=recoding @ frame.shift)


def _with_normal_slab(X: Array, y: Array, mean: Array, root: Array, unit: float) -> Frame:
    rows = np.column_stack([root, root @ mean])
    both = _triangle(np.vstack([np.column_stack([X, y]), rows]))
    lengths = np.r_[np.linalg.norm(both[:, :-1], axis=0), unit]
    basis, zeros = np.diag(unit / lengths[:-1]), np.zeros(len(mean))
    return Frame(both / lengths, _triangle(rows) / lengths, basis, zeros, unit, zeros + 1, 0.0)


def _centred(
    X: Array, y: Array, intercept: int | None, prior: UnitInformationPrior | GPrior | JZSPrior
) -> Frame:
    n, p = X.shape
    proper = isinstance(prior, UnitInformationPrior)
    is_intercept, means = np.arange(p) == intercept, np.zeros(p + 1)
    if intercept is not None:
        centre = prior.centre if isinstance(prior, UnitInformationPrior) else y.mean()
        means = np.r_[X.mean(axis=0) * ~is_intercept, centre]
    data = _triangle(np.column_stack([X, y]) - means)
    if intercept is not None:  # the means were rounded, which a large origin makes matter
        ones = data[:, intercept] / np.sqrt(n)
        left_over = ones @ data * np.r_[~is_intercept, not proper]
        data, means = data - np.outer(ones, left_over), means + left_over / np.sqrt(n)
    lengths, whole = np.linalg.norm(data, axis=0), np.linalg.norm(X, axis=0)
    unit = prior.spread if isinstance(prior, UnitInformationPrior) else lengths[-1] / np.sqrt(n)
    constant = lengths[:-1] <= RANK_TOLERANCE * whole
    lengths = np.where(constant, np.where(whole > 0, whole, np.sqrt(n)), lengths[:-1])
    slabbed = ~is_intercept | proper
    data = _triangle(data * np.r_[(slabbed & ~constant) / lengths, 1 / unit])

    rounding = RANK_TOLERANCE * (whole / lengths).max(initial=1.0)
    singular = np.linalg.svd(data[:, :-1][:, slabbed], compute_uv=False)
    weakest = singular[singular > rounding].min(initial=1.0)
    tolerance = np.sqrt(rounding * weakest) if singular.min() <= rounding else 0.0
    basis = (np.eye(p) - np.outer(is_intercept, means[:-1])) * (unit / lengths)
    return Frame(data, None, basis, is_intercept * means[-1], unit, 1.0 * slabbed, tolerance)


def _triangle(rows: Array) -> Array:
    upper = np.linalg.qr(rows, mode="r")
    return np.pad(upper, [(0, rows.shape[1] - len(upper)), (0, 0)])
