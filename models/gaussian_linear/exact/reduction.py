"""Reduce n rows of a regression to at most p, by orthogonal transformations.

X'X is never formed, since that squares the condition number. With an intercept the columns are
centred first, so that a large origin (dates, Unix time) costs no digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.qr import Pivoted, pivot, triangular_factor

_EXACT_FIT_TOLERANCE = 4 * np.finfo(float).eps  # the rounding of a short sum of products
_CENTRE_ROWS = 2000  # enough to find a point amid the data


@dataclass(frozen=True, eq=False)
class Reduction:
    """For every beta, ``|y - X beta|² = rss + |target - factor @ beta|²``.

    Attributes
    ----------
    factor, target
        (rank, p) and (rank,).
    order
        (p,) column indices: the intercept, the other independent columns, then the dependent ones.
        In this order `factor` is upper triangular.
    """

    n: int
    factor: Array
    target: Array
    rss: float
    order: NDArray[np.intp]
    intercept: int | None

    @property
    def rank(self) -> int:
        """The number of linearly independent columns."""
        return len(self.factor)

    @property
    def triangle(self) -> Array:
        """The (rank, rank) upper triangular factor of the independent columns."""
        return self.factor[:, self.order[: self.rank]]

    def solve(self, right: Array) -> Array:
        """Solve ``factor @ x = right`` with x zero on the dependent columns; x is (p, ...)."""
        solution = np.zeros((len(self.order), *right.shape[1:]))
        solution[self.order[: self.rank]] = linalg.solve_triangular(self.triangle, right)
        return solution

    def null_space(self) -> Array:
        """Return (p, p - rank) combinations of the columns that vanish."""
        return self._pivoted.null_space()

    def of_columns(self, kept: NDArray[np.intp], constant: Array | None = None) -> "Reduction":
        """Return the reduction of the regression on some columns, given in ascending order.

        Given the (p,) weights that make a `constant`, a column of ones goes before them.
        """
        intercept = next((k for k, column in enumerate(kept) if column == self.intercept), None)
        columns = self.factor[:, kept]
        if constant is not None:
            intercept, columns = 0, np.column_stack([self.factor @ constant, columns])
        rows = np.pad(columns, [(0, 1), (0, 0)])
        upper = np.column_stack([rows, np.r_[self.target, np.sqrt(self.rss)]])
        return reduce_factor(upper, intercept, self.n)

    def check_full_rank(self, columns: Sequence[str], purpose: str) -> None:
        """Refuse collinear columns, naming those involved."""
        if self.rank == len(columns):
            return
        involved = np.flatnonzero(self._pivoted.collinear())
        too_few = f", as {self.n} rows cannot determine {len(columns)} coefficients"
        raise ValueError(
            f"{purpose} is not defined: the columns {[columns[j] for j in involved[:20]]} are "
            f"collinear{too_few if self.n < len(columns) else ''}. "
            "Drop some, or use the posterior under a proper prior"
        )

    @property
    def _pivoted(self) -> Pivoted:
        return Pivoted(np.eye(self.rank), self.factor, self.order, self.rank)


def reduce_rows(
    X: Array, y: Array, intercept: int | None, weights: Array | None = None
) -> Reduction:
    """Reduce `X` (n, p) and `y` (n,), each row counted as often as its whole weight says.

    `intercept` is the index of a column of ones, if any.
    """
    n, scales = (len(y), None) if weights is None else (int(weights.sum()), np.sqrt(weights))
    if intercept is None:
        return reduce_factor(triangular_factor(X, y, row_scales=scales), None, n)
    # Any point amid the data will do, as the column of ones takes up the rest of the mean.
    used = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    some = used[:: len(used) // _CENTRE_ROWS + 1]
    shift = np.r_[X[some].mean(axis=0), y[some].mean()]
    shift[intercept] = 0
    upper = _lead_with(triangular_factor(X, y, shift=shift, row_scales=scales), intercept)
    upper[0] += upper[0, intercept] * shift
    return reduce_factor(upper, intercept, n)


def reduce_factor(rows: Array, first: int | None, n: int) -> Reduction:
    """Reduce a few `rows` with the cross-products of ``[X y]``, pivoting on all but `first`."""
    fixed = int(first is not None)
    rows = (rows if first is None else _lead_with(rows, first)).copy()
    order = np.argsort(np.arange(rows.shape[1] - 1) != first, kind="stable")
    lengths, rest = np.linalg.norm(rows[:, :-1], axis=0), order[fixed:]
    pivoted = pivot(rows[fixed:, rest], lengths[rest])
    rows[fixed:, rest], rows[fixed:, -1] = pivoted.factor, rows[fixed:, -1] @ pivoted.rotation
    order[fixed:], rank = rest[pivoted.order], fixed + pivoted.rank
    residual = np.linalg.norm(rows[rank:, -1])
    # A residual no larger than the rounding of the terms that make up the fit is an exact fit.
    fit = Reduction(n, rows[:rank, :-1], rows[:rank, -1], 0.0, order, first)
    rounding = _EXACT_FIT_TOLERANCE * np.abs(fit.solve(fit.target)) @ lengths
    return fit if residual <= rounding else replace(fit, rss=float(residual**2))


def _lead_with(rows: Array, column: int) -> Array:
    """Rotate the rows so that only the first has an entry in `column`."""
    if not rows[1:, column].any():
        return rows
    order = np.argsort(np.arange(rows.shape[1]) != column, kind="stable")
    return np.linalg.qr(rows[:, order], mode="r")[:, np.argsort(order)]
