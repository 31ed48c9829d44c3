"""Read sparse precision matrices from a gradient, and factorise them as band matrices.

Independent groups give a band as wide as a group, a random walk a band of one, and a map a band
about as wide as the map (Rue and Held 2005, section 2.4). Arrays carry the points on their first
axis, and all the points' matrices are factorised as one long band.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array, eye_array, tril
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from exactbayes.models.core.types import Array

_MOST_CANDIDATES = 2e7  # pairs of coordinates that may be linked: more is no sparse matrix
_RANDOM_SPLITS = 3  # each removes all but a few in a hundred of the false links


class TooDense(ArithmeticError):
    """Too many coordinates are linked for a band matrix to pay."""


class Band(NamedTuple):
    """A pattern of zeros, with the coordinates in an `order` that keeps it near the diagonal.

    The other fields refer to that order. Each group, of coordinates that are linked to no others,
    is a run that begins at one of `starts`. Coordinates of one colour have no neighbour in common,
    so one step reads all their columns (Curtis, Powell and Reid 1974).
    """

    order: NDArray[np.intp]
    starts: NDArray[np.intp]
    colours: NDArray[np.intp]
    rows: NDArray[np.intp]  # of the entries on and below the diagonal
    columns: NDArray[np.intp]

    @property
    def n_colours(self) -> int:
        return int(self.colours.max()) + 1

    @property
    def width(self) -> int:
        return int((self.rows - self.columns).max()) + 1

    @property
    def sizes(self) -> NDArray[np.intp]:
        return np.diff(self.starts, append=len(self.order))

    def sums(self, values: NDArray) -> Array:
        """Add up (..., dim) by group."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, by_group: NDArray) -> NDArray:
        """Repeat (..., n_groups) for each coordinate."""
        return np.repeat(by_group, self.sizes, axis=-1)

    def factorise(self, products: Array, steps: Array) -> Array:
        """Return Cholesky factors (m, dim, width), in LAPACK's storage.

        `products` (m, n_colours, dim) are the matrices times `steps` (dim,) of each colour. A
        group that is not positive definite gets a larger diagonal, as in Marquardt's method.
        """
        dim, ends = len(steps), self.starts + self.sizes
        bands = np.zeros((len(products), dim, self.width))
        entries = products[:, self.colours[self.columns], self.rows] / steps[self.columns]
        bands[:, self.columns, self.rows - self.columns] = entries
        diagonal = np.abs(bands[..., 0])
        bands[..., 0] = np.where(diagonal > 0, diagonal, steps**-2.0)
        matrix = bands.reshape(-1, self.width)
        factor, done, damping = matrix.copy(), 0, 1.0
        while failed := lapack.dpbtrf(factor[done:].T, lower=1, overwrite_ab=1)[1]:
            point, place = divmod(done + failed - 1, dim)
            group = self.starts.searchsorted(place, "right") - 1
            run = slice(point * dim + self.starts[group], point * dim + ends[group])
            done, damping = run.start, 1.5 * damping**2 if run.start == done else 1.5
            factor[run] = matrix[run]
            factor[run, 0] *= damping
        return factor.reshape(bands.shape)


def solve(factor: Array, vectors: Array, transposed: bool = False) -> Array:
    """Return L⁻¹ or L⁻ᵀ times vectors (..., m, dim), for factors L (m, dim, width)."""
    if factor.shape[-1] == 1:
        return vectors / factor[..., 0]
    band = factor.reshape(-1, factor.shape[-1]).T
    columns = vectors.reshape(-1, band.shape[1]).T
    solved = lapack.dtbtrs(band, columns, uplo="L", trans="T" if transposed else "N")[0]
    return solved.T.reshape(vectors.shape)


def find_band(responds: Callable[[NDArray], NDArray], dim: int) -> Band:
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
    return _as_band(csr_array((np.ones(len(rows)), (rows, columns)), (dim, dim)) + eye_array(dim))


def _as_band(links: csr_array) -> Band:
    groups = connected_components(links, directed=False)[1]
    order = reverse_cuthill_mckee(links, symmetric_mode=True)
    order = order[np.argsort(groups[order], kind="stable")]
    links = links[order][:, order]
    near, colours = links @ links, np.full(len(order), -1)
    for k, neighbours in enumerate(np.split(near.indices, near.indptr[1:-1])):
        taken = set(colours[neighbours].tolist())
        colours[k] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return Band(order, starts, colours, *tril(links).coords)
