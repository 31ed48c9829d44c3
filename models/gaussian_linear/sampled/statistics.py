"""The sampler's own sufficient statistics of a regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from exactbayes.models.core.types import Array

_BLOCK_ROWS = 2000  # a block of a usual width then stays in the processor's cache
_PANEL = 16  # columns that LAPACK reflects at once, which only affects speed
_COLLINEAR = 2e-14  # of a column's length: the rounding of data written out with 15 digits


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The (n, p) columns `X` and the response `y`; `intercept` indexes a column of ones, if any."""

    X: Array
    y: Array
    intercept: int | None

    @cached_property
    def factor(self) -> Array:
        """At most p + 1 rows with the cross-products of ``[X y]``, from one pass over the data.

        Only `y` reaches row p. With an intercept, the rows after the first are those of the
        centred columns, so that a large origin costs no digits.
        """
        width = self.X.shape[1] + 1
        is_intercept, step = np.arange(width) == self.intercept, max(_BLOCK_ROWS, 4 * width)
        order = np.argsort(~is_intercept, kind="stable")  # the intercept first, and `y` last
        origin = np.r_[self.X[0], self.y[0]] * ~is_intercept * is_intercept.any()
        upper = np.empty((0, width))
        for start in range(0, len(self.y), step):
            X, y = self.X[start : start + step], self.y[start : start + step]
            stack = np.empty((len(upper) + len(y), width), order="F")
            stack[: len(upper)], block = upper, stack[len(upper) :]
            block[:, :-1], block[:, -1] = X[:, order[:-1]], y
            block -= origin[order]
            panel = min(_PANEL, *stack.shape)
            upper = np.triu(linalg.lapack.dgeqrt(panel, stack, overwrite_a=True)[0][:width])
        upper[0] += upper[0, 0] * origin[order]
        return upper[:, np.argsort(order)]

    def standardised(self) -> tuple[Array, Array, float]:
        """Return the columns at unit length, and centred if there is an intercept.

        Returns
        -------
        columns, basis
            (p, p) each: `columns` is ``factor[:p, :p] @ basis``, with a constant column at zero.
        tolerance
            Singular values of `columns` up to this are rounding. It is zero at full rank.
        """
        n, p = self.X.shape
        columns, basis = np.pad(self.factor[:p, :p], [(0, max(p - n, 0)), (0, 0)]), np.eye(p)
        whole = np.where(columns.any(axis=0), np.linalg.norm(columns, axis=0), np.sqrt(n))
        if self.intercept is not None:
            others = np.arange(p) != self.intercept
            basis[self.intercept, others] = -columns[0, others] / columns[0, self.intercept]
            columns[0, others] = 0
        varies = np.linalg.norm(columns, axis=0) > _COLLINEAR * whole
        lengths = np.where(varies, np.linalg.norm(columns, axis=0), whole)
        rank = np.sum(linalg.svdvals(columns / whole) > _COLLINEAR)
        columns, tolerance = columns * varies / lengths, 0.0
        if rank < p:
            weakest, rounding = np.r_[1.0, linalg.svdvals(columns)][rank : rank + 2]
            tolerance = np.sqrt(weakest * max(rounding, np.finfo(float).eps))
        return columns, basis / lengths, tolerance
