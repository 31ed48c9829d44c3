"""Reduce n rows of a regression to at most p, by orthogonal transformations.

X'X is never formed, since that squares the condition number. With an intercept the columns are
centred first, so that a large origin (dates, Unix time) costs no digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.protocol import Array

# What is left of a column after the others is rounding below this fraction of its length. The
# figure allows for data that were written out with 15 digits.
RANK_TOLERANCE = 2e-14
_EXACT_FIT_TOLERANCE = 4 * np.finfo(float).eps
_BLOCK_ROWS = 2000  # a block of a usual width then stays in the processor's cache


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
        dependent = self.order[self.rank :]
        combinations = -self.solve(self.factor[:, dependent])
        combinations[dependent, np.arange(dependent.size)] = 1
        return combinations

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

    def max_log_likelihood(self) -> float:
        """Return the normal log likelihood at least squares, with variance RSS / n."""
        return -self.n / 2 * (np.log(2 * np.pi * self.rss / self.n) + 1) if self.rss else np.inf

    def check_full_rank(self, columns: Sequence[str], purpose: str) -> None:
        """Refuse collinear columns, naming those involved."""
        if self.rank == len(columns):
            return
        lengths = np.linalg.norm(self.factor, axis=0)
        parts = np.abs(self.null_space()) * np.where(lengths > 0, lengths, 1)[:, None]
        involved = np.flatnonzero((parts > 1e-7 * parts.max(axis=0)).any(axis=1))
        too_few = f", as {self.n} rows cannot determine {len(columns)} coefficients"
        raise ValueError(
            f"{purpose} is not defined: the columns {[columns[j] for j in involved[:20]]} are "
            f"collinear{too_few if self.n < len(columns) else ''}. "
            "Drop some, or use the posterior under a proper prior"
        )


def reduce_rows(X: Array, y: Array, intercept: int | None) -> Reduction:
    """Reduce `X` (n, p) and `y` (n,); `intercept` is the index of a column of ones, if any."""
    if intercept is None:
        return reduce_factor(triangular_factor(X, y), None, len(y))
    # Any point amid the data will do, as the column of ones takes up the rest of the mean.
    some = slice(None, None, len(y) // _BLOCK_ROWS + 1)
    shift = np.r_[X[some].mean(axis=0), y[some].mean()]
    shift[intercept] = 0
    upper = _lead_with(triangular_factor(X, y, shift), intercept)
    upper[0] += upper[0, intercept] * shift
    return reduce_factor(upper, intercept, len(y))


def triangular_factor(X: Array, y: Array, shift: Array | float = 0.0) -> Array:
    """Return R of the QR factorisation of ``[X y] - shift``, a block of rows at a time."""
    width = X.shape[1] + 1
    step = max(_BLOCK_ROWS, 4 * width)
    upper = np.empty((0, width))
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        stack = np.empty((len(upper) + len(y[rows]), width), order="F")
        stack[: len(upper)] = upper
        block = stack[len(upper) :]
        block[:, :-1], block[:, -1] = X[rows], y[rows]
        block -= shift
        panel = min(8 if width < 100 else 32, *stack.shape)
        upper = np.triu(linalg.lapack.dgeqrt(panel, stack, overwrite_a=True)[0][:width])
    return upper


def reduce_factor(rows: Array, first: int | None, n: int) -> Reduction:
    """Reduce a few `rows` with the cross-products of ``[X y]``, pivoting on all but `first`."""
    fixed = int(first is not None)
    rows = rows if first is None else _lead_with(rows, first)
    order = np.argsort(np.arange(rows.shape[1] - 1) != first, kind="stable")
    lengths = np.linalg.norm(rows, axis=0)
    lengths[lengths == 0] = 1
    unit = (rows[fixed:] / lengths)[:, order[fixed:]]
    rotation, pivoted, pivots = linalg.qr(unit, pivoting=True)
    order[fixed:] = order[fixed:][pivots]
    rows = rows.copy()
    rows[fixed:, order[fixed:]] = pivoted * lengths[order[fixed:]]
    rows[fixed:, -1] = rows[fixed:, -1] @ rotation
    rank = fixed + int((np.abs(np.diag(pivoted)) > RANK_TOLERANCE).sum())
    residual = np.linalg.norm(rows[rank:, -1])
    # A residual no larger than the rounding of the terms that make up the fit is an exact fit.
    fit = Reduction(n, rows[:rank, :-1], rows[:rank, -1], 0.0, order, first)
    rounding = _EXACT_FIT_TOLERANCE * np.abs(fit.solve(fit.target)) @ lengths[:-1]
    return fit if residual <= rounding else replace(fit, rss=float(residual**2))


def _lead_with(rows: Array, column: int) -> Array:
    """Rotate the rows so that only the first has an entry in `column`."""
    if not rows[1:, column].any():
        return rows
    order = np.argsort(np.arange(rows.shape[1]) != column, kind="stable")
    return np.linalg.qr(rows[:, order], mode="r")[:, np.argsort(order)]
