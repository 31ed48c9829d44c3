"""QR factorisation of a tall table, and its numerical rank.

Cross-products are never formed, since that squares the condition number.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array

# What is left of a column after the others is rounding below this fraction of its length. The
# figure allows for data that were written out with 15 digits.
RANK_TOLERANCE = 2e-14
_BLOCK_ROWS = 2000  # a block of a usual width then stays in the processor's cache
_TAKES_PART = 1e-7  # of a relation's largest term: halfway, in digits, to rounding


def triangular_factor(
    *columns: Array,
    shift: Array | float = 0.0,
    row_scales: Array | None = None,
    top: Array | None = None,
) -> Array:
    """Return the square R, with no negative pivot, of a table that is read in blocks of rows.

    The table is the (n,) or (n, any) `columns` side by side, less `shift`, with each row times its
    entry of `row_scales`, under any further rows `top`.
    """
    parts = [each[:, None] if each.ndim == 1 else each for each in columns]
    n, width = len(parts[0]), sum(part.shape[1] for part in parts)
    step = max(_BLOCK_ROWS, 4 * width)
    upper = np.empty((0, width)) if top is None else top
    for start in range(0, max(n, 1), step):
        rows = slice(start, start + step)
        stack = np.empty((len(upper) + min(step, n - start), width), order="F")
        stack[: len(upper)] = upper
        block = np.concatenate([part[rows] for part in parts], axis=1, out=stack[len(upper) :])
        block -= shift
        if row_scales is not None:
            block *= row_scales[rows, None]
        if stack.size:
            panel = min(8 if width < 100 else 32, *stack.shape)
            upper = np.triu(linalg.lapack.dgeqrt(panel, stack, overwrite_a=True)[0][:width])
    square = np.zeros((width, width))
    square[: len(upper)] = upper
    return square * np.where(np.diag(square) < 0, -1.0, 1.0)[:, None]


class Pivoted(NamedTuple):
    """A matrix as ``rotation @ factor``, where ``factor[:, order]`` is upper triangular.

    The first `rank` columns in that order are independent, and the others depend on them.
    """

    rotation: Array
    factor: Array
    order: NDArray[np.intp]
    rank: int

    def null_space(self) -> Array:
        """Return (p, p - rank) combinations of the columns that vanish."""
        rows, free, bound = self.factor[: self.rank], *np.split(self.order, [self.rank])
        combinations = np.zeros((len(self.order), len(bound)))
        combinations[free] = -linalg.solve_triangular(rows[:, free], rows[:, bound])
        combinations[bound] = np.eye(len(bound))
        return combinations

    def collinear(self) -> NDArray[np.bool_]:
        """Return a (p,) mask of the columns that take part in any exact linear relation."""
        lengths = np.hypot.reduce(self.factor, axis=0)
        terms = np.abs(self.null_space()) * np.where(lengths > 0, lengths, 1.0)[:, None]
        return np.any(terms > _TAKES_PART * terms.max(axis=0), axis=1)


def pivot(factor: Array, sizes: Array | None = None) -> Pivoted:
    """Reveal the rank of a small (m, p) matrix, whatever the units of its columns.

    `sizes`, (p,), are the lengths to which rounding is relative: those before any centring.
    """
    sizes = np.hypot.reduce(factor, axis=0) if sizes is None else sizes
    sizes = np.where(sizes > 0, sizes, 1.0)
    rotation, upper, order = linalg.qr(factor / sizes, pivoting=True)
    rank = int((np.abs(np.diag(upper)) > RANK_TOLERANCE).sum())
    return Pivoted(rotation, upper[:, np.argsort(order)] * sizes, order.astype(np.intp), rank)
