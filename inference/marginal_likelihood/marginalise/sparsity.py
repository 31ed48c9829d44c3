"""Read sparse precision matrices from a few steps of a gradient.

Coordinates that do not interact can share a step (Curtis, Powell and Reid 1974). By symmetry each
link need be read at one end only (Powell and Toint 1979), so a nested design takes one step for
each level, however large its groups.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components

from exactbayes.inference.marginal_likelihood.marginalise.sparse_cholesky import (
    PlusRankOne,
    SparseCholesky,
    TooDense,
)
from exactbayes.models.core.types import Array

_MOST_CANDIDATES = 2e7  # pairs of coordinates that may be linked: more is no sparse matrix
_RANDOM_SPLITS = 3  # each removes all but a few in a hundred of the false links


class Pattern:
    """The entries of a symmetric matrix that may differ from zero; `linked` marks them.

    Attributes
    ----------
    rows, columns
        Each entry once, with the coordinate that has more links as its column.
    probes
        (n_probes, dim): sets of coordinates that move together, and so read their columns.
    groups
        A label for each coordinate. No link joins two groups.
    tie
        A vector whose outer product is added to the entries before they are factorised.
    """

    def __init__(self, linked: csr_array | NDArray) -> None:
        self.dim = dim = linked.shape[0]
        self._links = links = (csr_array(linked) + eye_array(dim, dtype=bool)).astype(bool)
        (rows, columns), rank = links.tocoo().coords, np.diff(links.indptr) + np.arange(dim) / dim
        self.rows, self.columns = (each[rank[rows] <= rank[columns]] for each in (rows, columns))
        self._colours = np.arange(dim) if links.nnz > 0.7 * dim**2 else self._fewest_colours()
        self.probes = self._colours == np.arange(self._colours.max() + 1)[:, None]
        self.tie = np.zeros(dim)
        self.groups = connected_components(links, directed=False)[1]

    @cached_property
    def cholesky(self) -> SparseCholesky:
        return PlusRankOne(self._links, self.tie) if self.tie.any() else SparseCholesky(self._links)

    def read(self, products: Array) -> Array:
        """Return the entries (n_entries, m), from products with the probes (n_probes, dim, m)."""
        return products[self._colours[self.columns], self.rows]

    def factorise(self, entries: Array) -> Array:
        """Return the Cholesky factors of the matrices with these entries."""
        return self.cholesky.factorise(self._places, entries)

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        return self.cholesky.places(self.rows, self.columns)

    def _fewest_colours(self) -> NDArray[np.intp]:
        """Colour each column unlike everything else that its rows are linked to."""
        read = csr_array((np.ones(len(self.rows)), (self.columns, self.rows)), self._links.shape)
        near, colours = read @ self._links, np.full(self.dim, -1)
        near = near + near.T
        for k, neighbours in enumerate(np.split(near.indices, near.indptr[1:-1])):
            taken = set(colours[neighbours].tolist())
            colours[k] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
        return colours


def find_pattern(responds: Callable[[NDArray], NDArray], dim: int) -> Pattern:
    """Learn a pattern from about 5 √dim steps, or raise `TooDense`.

    `responds` maps sets of coordinates that move, (k, dim), to the entries of the gradient that
    change. The coordinates are split into √dim sets in several ways, and a coordinate is linked to
    those whose set it responds to in every split.
    """
    side, rng = math.isqrt(dim - 1) + 1, np.random.default_rng(0)
    splits = [*np.divmod(np.arange(dim), side), *rng.integers(side, size=(_RANDOM_SPLITS, dim))]
    seen = [responds(split == np.arange(side)[:, None]).T for split in splits]
    if seen[0].sum(axis=1) @ seen[1].sum(axis=1) > _MOST_CANDIDATES:
        raise TooDense
    rows, high = np.nonzero(seen[0])
    pair, low = np.nonzero(seen[1][rows])
    rows, columns = rows[pair], np.minimum(high[pair] * side + low, dim - 1)
    for split, changed in zip(splits, seen, strict=True):
        linked = changed[rows, split[columns]] & changed[columns, split[rows]]
        rows, columns = rows[linked], columns[linked]
    pattern = _symmetric(rows, columns, dim)
    # Two coordinates with many links each respond to most sets, but a probe reads a link alone.
    is_real = pattern.read(responds(pattern.probes)) | (pattern.rows == pattern.columns)
    return (
        pattern
        if is_real.all()
        else _symmetric(pattern.rows[is_real], pattern.columns[is_real], dim)
    )


def _symmetric(rows: NDArray, columns: NDArray, dim: int) -> Pattern:
    links = csr_array((np.ones(len(rows), bool), (rows, columns)), (dim, dim))
    return Pattern(links + links.T)
