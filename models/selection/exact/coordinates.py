"""The data as one small triangle with columns of unit length, and the way back to user's units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.reduction import Reduction
from exactbayes.models.numerics.qr import RANK_TOLERANCE, triangular_factor

_BLOCK = 2**20  # numbers in one working array


class Fits(NamedTuple):
    """Least-squares fits of m subsets of k columns each, in working coefficients."""

    where: NDArray[np.intp]  # (m,), positions among the subsets asked for
    coefficients: Array  # (m, p)
    root: Array  # (m, k, p), whose rows' outer products add up to the inverse of R'R
    unseen: Array  # (m, k or 0, p), unit rows along which no row informs the subset, or zero rows

    def at(self, rows: Array) -> tuple[Array, Array, Array]:
        """Return the (m, r) fits, leverages and squared unseen parts of (r, p) working rows."""
        seen, unseen = (np.tensordot(stack, rows.T, 1) for stack in (self.root, self.unseen))
        lengths = [np.einsum("mkr,mkr->mr", each, each) for each in (seen, unseen)]
        return self.coefficients @ rows.T, lengths[0], lengths[1]


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Working coefficients b, for which ``beta = shift + basis @ b``.

    Attributes
    ----------
    triangles
        (n_factors, p + 1, p + 1): the QR factor of the columns and the response. Under a normal
        slab it includes the prior's rows, and the factor of those rows alone follows it.
    basis, shift
        (p, p) and (p,).
    tolerance
        Zero for independent columns; else the size below which a pivot is rounding.
    intercept
        The column to which the others were made orthogonal, if any.
    """

    triangles: Array
    basis: Array
    shift: Array
    tolerance: float = 0.0
    intercept: int | None = None

    @classmethod
    def centred(cls, data: Reduction, centre: float) -> Self:
        """Make the other columns orthogonal to the intercept, and take `centre` off y."""
        factor, target, intercept = data.factor.copy(), data.target.copy(), data.intercept
        whole = np.linalg.norm(factor, axis=0)
        basis, shift = np.eye(len(whole)), np.zeros(len(whole))
        if intercept is not None:
            others, root_n = np.arange(len(whole)) != intercept, factor[0, intercept]
            basis[intercept, others] = -factor[0, others] / root_n
            factor[0, others], shift[intercept] = 0.0, centre
            target[0] -= root_n * centre
        lengths = np.linalg.norm(factor, axis=0)
        constant = lengths <= RANK_TOLERANCE * whole
        lengths[constant] = np.where(whole > 0, whole, np.sqrt(data.n))[constant]
        unit = np.where(constant, 0.0, factor / lengths)
        tolerance = 0.0
        if data.rank < len(whole):
            # Midway, on a log scale, between rounding and the weakest direction that is real.
            rounding = RANK_TOLERANCE * (whole / lengths).max(initial=1.0)
            tolerance = np.sqrt(rounding * np.linalg.svd(unit, compute_uv=False).min(initial=1.0))
        triangle = _triangle(unit, target, data.rss)
        return cls(triangle[None], basis / lengths, shift, tolerance, intercept)

    @classmethod
    def with_prior_rows(cls, data: Reduction, mean: Array, root: Array) -> Self:
        """Append the rows ``root @ beta = root @ mean`` that stand for a normal slab."""
        root = np.diag(root) if root.ndim == 1 else root
        factor, target = np.vstack([data.factor, root]), np.r_[data.target, root @ mean]
        lengths = np.linalg.norm(factor, axis=0)
        both = _triangle(factor / lengths, target, data.rss)
        prior = _triangle(root / lengths, root @ mean, 0.0)
        return cls(np.stack([both, prior]), np.diag(1 / lengths), np.zeros(len(mean)))

    @cached_property
    def well_conditioned(self) -> bool:
        """Whether a covariance matrix, which squares the condition number, keeps six digits."""
        return bool(np.linalg.svdvals(self.triangles[0, :-1, :-1]).min() > 1e-5)

    def intercept_leverage(self, rows: Array) -> Array:
        """Return the part of the leverage of (r, p) working rows that is the intercept's, (r,)."""
        return np.zeros(len(rows)) if self.intercept is None else rows[:, self.intercept] ** 2

    def fits(
        self, columns_of: Callable[[NDArray], NDArray], numbers: NDArray[np.int64], n_rows: int
    ) -> Iterator[Fits]:
        """Fit subsets in blocks of one size, small enough to be multiplied by `n_rows` rows."""
        columns = columns_of(numbers)
        sizes, width = columns.sum(axis=1), max(columns.shape[1], n_rows)
        order = np.argsort(numbers, kind="stable")
        for size in np.unique(sizes):
            group, step = order[sizes[order] == size], _BLOCK // ((size + 1) * width) + 1
            for where in np.split(group, np.arange(step, len(group), step)):
                _, first, again = np.unique(numbers[where], return_index=True, return_inverse=True)
                yield Fits(where, *(part[again] for part in self._solve(columns[where[first]])))

    def _solve(self, columns: NDArray[np.bool_]) -> tuple[Array, Array, Array]:
        """Return the arrays of `Fits` for (m, p) indicators with equally many columns."""
        triangle, chosen = self.triangles[0], np.nonzero(columns)[1].reshape(len(columns), -1)
        stack = triangle.T[np.column_stack([chosen, np.full(len(chosen), -1)])].mT
        factor = np.linalg.qr(stack, mode="r")
        square, target = factor[:, :-1, :-1], factor[:, :-1, -1]
        if self.tolerance:
            left, singular, right = np.linalg.svd(square)
            seen = (singular > self.tolerance)[..., None]
            root, unseen = right / np.where(seen, singular[..., None], np.inf), right * ~seen
            root *= triangle[:, chosen].any(axis=0)[:, None]  # exact zeros for a constant column
            target = np.vecmat(target, left)
        else:
            root, unseen = np.linalg.inv(square).mT, square[:, :0]
        place = np.eye(columns.shape[1])[chosen]
        return np.vecmat(np.vecmat(target, root), place), root @ place, unseen @ place


def _triangle(factor: Array, target: Array, rss: float) -> Array:
    return triangular_factor(factor, target, top=np.r_[np.zeros(factor.shape[1]), rss**0.5][None])
