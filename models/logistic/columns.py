"""The directions that a design's columns span, found without squaring its condition number."""

from typing import NamedTuple

import numpy as np

from exactbayes.models.core.protocol import Array

_CHUNK = 4096
_ROUNDING = 1e-13  # a direction this small beside its columns' own size is rounding error


class Span(NamedTuple):
    """A basis of coefficient space, (p, p).

    ``matrix @ basis`` has `rank` orthogonal columns of mean square one, then columns of zeros.
    """

    basis: Array
    rank: int


def span(matrix: Array, weights: Array, intercept: int | None) -> Span:
    """Return the span of (n, p) rows, each counted `weights` times."""
    size = matrix.shape[1]
    shares = weights / weights.sum()
    centres, uncentre = np.zeros(size), np.eye(size)
    if intercept is not None:
        centres = np.where(np.arange(size) == intercept, 0.0, shares @ matrix)
        uncentre[intercept] -= centres
    factor = triangular_factor(matrix, np.sqrt(shares), np.zeros((size, size)), centres)
    spreads = np.hypot.reduce(factor, axis=0)
    sizes = np.hypot(spreads, centres)
    sizes[sizes == 0] = 1.0
    rank = np.linalg.matrix_rank(factor / sizes, tol=_ROUNDING)
    scales = np.where(spreads > _ROUNDING * sizes, spreads, sizes)
    _, lengths, axes = np.linalg.svd(factor / scales)
    lengths[rank:] = 1.0
    return Span(uncentre @ (axes.T / scales[:, None] / lengths), int(rank))


def triangular_factor(
    matrix: Array, scales: Array, top: Array, centres: Array | float = 0
) -> Array:
    """Return R of the QR decomposition of `top` (p, p) over the centred and scaled rows."""
    for start in range(0, len(matrix), _CHUNK):
        rows = slice(start, start + _CHUNK)
        top = np.linalg.qr(np.vstack([top, (matrix[rows] - centres) * scales[rows, None]]), "r")
    return top


def columns_along(directions: Array, matrix: Array, columns: tuple[str, ...]) -> list[str]:
    """Name the columns that take part in any of the (p, k) directions."""
    sizes = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    parts = np.abs(directions) * np.where(sizes > 0, sizes, 1.0)[:, None]
    involved = (parts > 1e-6 * parts.max(axis=0)).any(axis=1)
    return [column for column, is_involved in zip(columns, involved, strict=True) if is_involved]
