"""Factorise many precision matrices that share one pattern of zeros.

Coordinates that are not linked to one another can be eliminated together. Each round takes such a
set among those with the fewest links, as in the multiple minimum degree ordering (Liu 1985). Groups
take as many rounds as they have effects, a nested design one for each level, and a random walk is
halved in each. Once what is left is nearly full, it is factorised as a dense matrix.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, tril

from exactbayes.inference.graph.linalg import cholesky, solve_triangular
from exactbayes.models.core.types import Array

type Places = NDArray[np.intp]

_NEARLY_FULL = 0.25  # the share of links at which LAPACK's speed outweighs the zeros
_MOST_PRODUCTS = 2e7  # of two entries in one round: their indices alone fill 300 MB


class TooDense(ArithmeticError):
    """Too many coordinates are linked for a sparse matrix to pay."""


class _Scatter:
    """Subtracts rows from an array at `places`, which may repeat."""

    def __init__(self, places: Places) -> None:
        self._distinct, rows = np.unique(places, return_inverse=True)
        self._sums = csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))

    def __call__(self, target: Array, rows: Array) -> None:
        sums = self._sums @ rows.reshape(len(rows), -1)
        target[self._distinct] -= sums.reshape(-1, *rows.shape[1:])


class _Round(NamedTuple):
    """The stored `entries` that link the coordinates of one round, `owners`, to later `others`."""

    entries: slice
    owners: Places
    others: Places
    pairs: tuple[Places, ...]  # of entries with one owner, whose product changes a later entry
    update: _Scatter
    to_owners: _Scatter
    to_others: _Scatter


class SparseCholesky:
    """The plan for Cholesky factors L of matrices with these symmetric `links`, diagonal included.

    A factor is stored as a column of `size` numbers, the first `dim` of which are its
    diagonal.

    Attributes
    ----------
    order
        The coordinates in the order of their elimination.
    first
        Those of the first round that are linked to any other.
    """

    def __init__(self, links: csr_array) -> None:
        self.dim = links.shape[0]
        left, stored, orders = np.arange(self.dim), [np.diag_indices(self.dim)], []
        while left.size and np.median(np.diff(links.indptr) - 1) <= _NEARLY_FULL * len(left):
            chosen = _unlinked(links)
            outward = links[chosen][:, ~chosen]
            if np.sum(np.diff(outward.indptr) ** 2.0) > 2 * _MOST_PRODUCTS:
                raise TooDense
            owners, others = outward.tocoo().coords
            stored.append((left[chosen][owners], left[~chosen][others]))
            orders.append(left[chosen])
            left, links = left[~chosen], links[~chosen][:, ~chosen] + outward.T @ outward
        self.order, self._last = np.concatenate([*orders, left]), left
        self.first = np.unique(stored[1][0]) if orders else left[:0]
        first, second = np.tril_indices(len(left), -1)
        keys = self._keys(*np.hstack([*stored, (left[first], left[second])]))
        self.size, self._by_key, self._sorted = len(keys), np.argsort(keys), np.sort(keys)
        self._dense = self.places(left[:, None], left)
        ends = np.cumsum([len(owners) for owners, _ in stored])
        spans = zip(map(slice, ends, ends[1:]), stored[1:], strict=True)
        self._rounds = [self._round(span, *linked) for span, linked in spans if linked[0].size]

    @property
    def n_held(self) -> int:
        """The most numbers that one factorisation holds in an array."""
        return max(self.size, self._dense.size, *(len(each.pairs[0]) for each in self._rounds))

    @property
    def cost(self) -> float:
        """Rough work of one factorisation and a solution, in elementwise operations."""
        products = sum(len(each.pairs[0]) for each in self._rounds)
        return 12 * self.size + 4 * products + len(self._last) ** 3 / 30

    def places(self, rows: Places, columns: Places) -> Places:
        """Return where these entries are stored."""
        return self._by_key[self._sorted.searchsorted(self._keys(rows, columns))]

    def factorise(self, places: Places, entries: Array) -> Array:
        """Return factors (size, m); their diagonals hold NaN unless positive definite."""
        matrices = np.zeros((len(self._sorted), entries.shape[1]))
        matrices[places] = entries
        for step in self._rounds:
            links, (first, second) = matrices[step.entries], step.pairs
            ratios = links / matrices[step.owners]
            step.update(matrices, ratios[first] * links[second])
            links[:] = ratios  # the entries of L, over the diagonal entry of their column
        dense, lower = cholesky(matrices[self._dense]), np.tri(len(self._last), dtype=bool)
        np.sqrt(matrices[: self.dim], out=matrices[: self.dim])
        matrices[self._dense[lower]] = dense[lower]
        return matrices

    def solve(self, factors: Array, vectors: Array, transposed: bool = False) -> Array:
        """Return L⁻¹ or L⁻ᵀ times vectors (..., m, dim)."""
        roots, last = factors[: self.dim, None], self._last
        if self.size == self.dim:
            return vectors / factors.T
        y = np.moveaxis(vectors.reshape(-1, *vectors.shape[-2:]), -1, 0).copy()
        for step in [] if transposed else self._rounds:
            step.to_others(y, factors[step.entries, None] * y[step.owners])
        if last.size:
            y[last] = roots[last] * solve_triangular(factors[self._dense], y[last], not transposed)
        y /= roots
        for step in reversed(self._rounds) if transposed else []:
            step.to_owners(y, factors[step.entries, None] * y[step.others])
        return np.moveaxis(y, 0, -1).reshape(vectors.shape)

    def _keys(self, rows: Places, columns: Places) -> Places:
        return np.minimum(rows, columns).astype(np.intp) * self.dim + np.maximum(rows, columns)

    def _round(self, entries: slice, owners: Places, others: Places) -> _Round:
        by_owner = csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        first, second = pairs = tril(by_owner.T @ by_owner).coords
        scatters = map(_Scatter, [self.places(others[first], others[second]), owners, others])
        return _Round(entries, owners, others, pairs, *scatters)


class PlusRankOne(SparseCholesky):
    """The same for a sparse matrix plus v vᵀ, with the factor L (I + w wᵀ)^½ for w = L⁻¹ v.

    The first `dim` numbers are L's diagonal, scaled so that their product is the determinant.
    """

    def __init__(self, links: csr_array, vector: Array) -> None:
        super().__init__(links)
        self._vector, self.size = vector, self.size + 2 * self.dim

    def factorise(self, places: Places, entries: Array) -> Array:
        # Without v the matrix may be singular, as an intrinsic prior's is.
        factors = super().factorise(places, entries * (1 + 1e-8 * (places < self.dim))[:, None])
        w = super().solve(factors, np.tile(self._vector, (entries.shape[1], 1))).T
        root, shares = np.sqrt(1 + (w * w).sum(axis=0)), self._vector / self._vector.sum()
        diagonal = factors[: self.dim] * root ** shares[:, None]
        return np.vstack([diagonal, factors, w / np.sqrt(root * (1 + root))])

    def solve(self, factors: Array, vectors: Array, transposed: bool = False) -> Array:
        sparse, w = factors[self.dim : -self.dim], factors[-self.dim :].T
        y = vectors if transposed else super().solve(sparse, vectors)
        y = y - w * np.vecdot(y, w)[..., None]
        return super().solve(sparse, y, transposed) if transposed else y


def _unlinked(links: csr_array) -> NDArray[np.bool_]:
    """Choose coordinates that are not linked to one another, from the half with fewest links."""
    counts, (chosen, barred) = np.diff(links.indptr), np.zeros((2, links.shape[0]), bool)
    for k in np.argsort(counts, kind="stable")[: np.sum(counts <= np.median(counts))]:
        if not barred[k]:
            chosen[k] = barred[links.indices[links.indptr[k] : links.indptr[k + 1]]] = True
    return chosen
