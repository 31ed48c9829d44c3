"""Read and factorise many precision matrices that share one pattern of zeros.

In a hierarchical model each group's effects meet only one another and a few shared coordinates.
The matrix is then small diagonal blocks with a dense border. Its Cholesky factor has the same
pattern (Rue and Held 2005, section 2.4), so the work grows with the number of groups, not with its
cube. Arrays carry the points on their last axis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from exactbayes.inference.graph.linalg import cholesky, product, solve_triangular, transpose
from exactbayes.models.core.types import Array

_TOLERANCE = 1e-7  # relative: far above rounding, and far below what would move the evidence


class BorderedBlocks(NamedTuple):
    """The coordinates in each block, (n_blocks, width) and padded with `dim`, and in the border."""

    blocks: NDArray[np.intp]
    border: NDArray[np.intp]
    dim: int

    @property
    def n_probes(self) -> int:
        return self.blocks.shape[1] + len(self.border)

    @property
    def cost(self) -> float:
        """Rough work of one factorisation, in elementwise operations."""
        return self.dim * self.n_probes * (8 + self.n_probes / 30)

    def probes(self) -> Array:
        """Return vectors (n_probes, dim): one for each place in a block, then the border's."""
        probes = np.zeros((self.n_probes, self.dim + 1))
        for probe, members in zip(probes, [*self.blocks.T, *self.border], strict=True):
            probe[members] = 1
        return probes[:, :-1]

    def explains(self, products: Array, vector: Array, found: Array) -> NDArray[np.bool_]:
        """Say for each matrix whether this pattern gives its product `found` with one more vector.

        `products` is (n_probes, dim, m), `vector` (dim,) and positive, and `found` (dim, m).
        """
        width, weights = self.blocks.shape[1], np.zeros((self.dim + 1, self.n_probes))
        weights[self.blocks, :width] = _padded(vector)[self.blocks][:, None]
        weights[self.blocks, width:] = vector[self.border]
        expected, size = (
            np.einsum("ik,kim->im", weights[:-1], x) for x in (products, abs(products))
        )
        off = np.abs(found - expected) > _TOLERANCE * size
        off[self.border] = False  # these were probed one by one
        return ~off.any(axis=0)

    def factorise(self, products: Array) -> "BlockCholesky":
        """Factorise the matrices whose products with the probes are (n_probes, dim, m)."""
        width, columns = self.blocks.shape[1], _padded(products.swapaxes(0, 1))
        own, shared = np.split(columns[self.blocks], [width], axis=2)
        block, place = np.nonzero(self.blocks == self.dim)
        own[block, place, place] = 1
        roots = cholesky(own)
        links = solve_triangular(roots, shared, lower=True) if shared.size else shared
        links = links.reshape(self.blocks.size, len(self.border), products.shape[-1])
        remainder = columns[self.border, width:] - product(transpose(links), links)
        return BlockCholesky(self, roots, links, cholesky(remainder))


class BlockCholesky(NamedTuple):
    """The Cholesky factor L of a precision matrix, NaN where that is not positive definite."""

    pattern: BorderedBlocks
    roots: Array  # (n_blocks, width, width, m)
    links: Array  # (n_blocks · width, n_border, m)
    border_root: Array  # (n_border, n_border, m)

    def log_determinant(self) -> Array:
        """Return log |L|, (m,)."""
        in_blocks = np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=(0, 2))
        return in_blocks + np.log(self.border_root.diagonal()).sum(axis=1)

    def solve(self, vector: Array, noise: Array) -> Array:
        """Return L⁻ᵀ (L⁻¹ vector + noise), all (dim, m): a normal draw if the noise is standard."""
        blocks, border, dim = self.pattern
        vector, noise = (_padded(x)[:, None] for x in (vector, noise))
        inner = solve_triangular(self.roots, vector[blocks], lower=True)
        outer = vector[border] - product(transpose(self.links), inner.reshape(blocks.size, 1, -1))
        outer = solve_triangular(self.border_root, outer, lower=True) + noise[border]
        result = np.empty_like(vector)
        result[border] = solve_triangular(transpose(self.border_root), outer, lower=False)
        inner += noise[blocks] - product(self.links, result[border]).reshape(inner.shape)
        result[blocks] = solve_triangular(transpose(self.roots), inner, lower=False)
        return result[:dim, 0]


def equal_blocks(dim: int, width: int) -> BorderedBlocks:
    """Return the pattern without a border: diagonal for a width of 1, dense for one of `dim`."""
    return BorderedBlocks(np.arange(dim).reshape(-1, width), np.arange(0), dim)


def find_blocks(linked: NDArray[np.bool_]) -> BorderedBlocks:
    """Choose the border that needs the fewest probes, for a symmetric pattern (dim, dim)."""
    graph, n_links = csr_array(linked), linked.sum(axis=0)
    patterns = (_with_border(graph, n_links > most) for most in np.unique(n_links))
    return min(patterns, key=lambda pattern: (pattern.n_probes, len(pattern.border)))


def _with_border(graph: csr_array, in_border: NDArray[np.bool_]) -> BorderedBlocks:
    inner = np.flatnonzero(~in_border)
    labels = connected_components(graph[inner][:, inner], directed=False)[1]
    sizes = np.bincount(labels)
    blocks = np.full((len(sizes), sizes.max()), len(in_border))
    blocks[np.arange(sizes.max()) < sizes[:, None]] = inner[np.argsort(labels, kind="stable")]
    return BorderedBlocks(blocks, np.flatnonzero(in_border), len(in_border))


def _padded(values: Array) -> Array:
    """Add a row of zeros, at which the padding of the blocks points."""
    return np.concatenate([values, np.zeros((1, *values.shape[1:]))])
