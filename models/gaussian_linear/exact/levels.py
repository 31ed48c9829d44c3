"""Integrate out the effects of one grouping factor, level by level.

Write level j's rows of the factor's k columns as Q[j] R[j], with Q[j] orthonormal, and let C hold
all other columns and the response. If the effects have covariance σ² ΛΛ', what remains of C'C is

    within + Σ_j U[j]' (I + R[j] ΛΛ' R[j]')⁻¹ U[j],        U[j] = Q[j]' C[j],

where `within` is the cross-product of what the Q[j] leave of C. Every term is positive, so nothing
cancels however large the effects are. Levels with equal R[j] share one pattern, and so one inverse.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.numerics import stacked

_EQUAL_DIGITS = 13  # cross-products that agree this far differ only by the order of their sums
_NULL = 1e-12  # of a total: below it, an eigenvalue or singular value is rounding
_MOST_PRODUCTS = 10**7  # entries of the patterns' table, which takes about 600 MB to build
_DENSE_ENOUGH = 0.1  # share of nonzero entries from which a dense product is the faster


@dataclass(frozen=True, eq=False)
class Levels:
    """The sufficient statistics of L levels in G patterns, beside m other columns.

    Attributes
    ----------
    pattern, factors
        (L,) the pattern of each level, and (G, k, k) each pattern's R.
    between, within
        Sparse (L k, m), the U[j] one above the other; and (m, m).
    """

    pattern: NDArray[np.intp]
    factors: Array
    between: Any
    within: Array

    @classmethod
    def of(cls, grouping: Grouping, others: Any, dense: Array) -> Self:
        """Pass once over the rows. C is the sparse columns `others` followed by `dense`."""
        pattern, factors, orthonormal = _factorise(grouping)
        of_others, of_dense = orthonormal.T @ others, orthonormal.T @ dense
        left = dense - orthonormal @ of_dense
        corner, side = (others.T @ others - of_others.T @ of_others).toarray(), others.T @ left
        within = np.block([[corner, side], [side.T, left.T @ left]])
        between = sparse.hstack([of_others, sparse.csr_array(of_dense)], format="csr")
        return cls(pattern, factors, between, within)

    def eliminate(self, roots: Array) -> tuple[Array, Array, Array]:
        """Integrate out the effects for (K, k, k) values of Λ.

        Returns the (K, m, m) cross-products that remain, the (K,) log determinants, and the (K,)
        factors by which cancellation magnified rounding.
        """
        scaled = self._scaled(roots)
        blocks = np.einsum("ac...,bc...->ab...", scaled, scaled)
        diagonal = np.diag_indices(len(blocks))
        blocks[diagonal] += 1
        before, pivots = blocks[diagonal], _invert_in_place(blocks)
        log_det = np.bincount(self.pattern) @ np.log(pivots).sum(axis=0)
        cross = self._sum_between(blocks)
        cross += self.within
        return cross, log_det, (before / pivots).max(axis=(0, 1))

    def regress(self, roots: Array) -> tuple[Array, Array]:
        """Return each level's gain and covariance root, both (K, L, k, k), for (K, k, k) Λ.

        Given the coefficients c of C, with -1 for the response, level j's effects have the mean
        ``-gain @ U[j] @ c`` and the covariance ``σ² root @ root'``.
        """
        scaled, identity = self._scaled(roots), np.eye(roots.shape[-1])[..., None]
        flat = scaled.reshape(*scaled.shape[:2], -1)
        lower = stacked.cholesky(np.einsum("cam,cbm->abm", flat, flat) + identity)
        inverse = stacked.solve(lower, identity).reshape(scaled.shape)
        root = np.einsum("caK,bcGK->baGK", roots.T, inverse)
        gain = np.einsum(
            "ca...,cb...->ba...", root, np.einsum("cd...,bd...->cb...", inverse, scaled)
        )
        return gain[:, :, self.pattern].T, root[:, :, self.pattern].T

    def _scaled(self, roots: Array) -> Array:
        """Return S = R Λ as (k, k, G, K): the long axes go last, for NumPy's loops to run over."""
        return self.factors.swapaxes(0, 1)[:, None] @ roots.T

    def _sum_between(self, inverses: Array) -> Array:
        """Return Σ_j U[j]' inverse U[j], (K, m, m), from each pattern's, (k, k, G, K)."""
        count, width = inverses.shape[-1], len(self.within)
        if self._products is not None:
            return (inverses.reshape(-1, count).T @ self._products).reshape(count, width, width)
        between, places = _dense_if_full(self.between), np.arange(len(self.pattern) + 1)
        by_level = (each[self.pattern] for each in np.ascontiguousarray(inverses.T))
        if sparse.issparse(between):
            joined = (sparse.bsr_array((each, places[:-1], places)) for each in by_level)
            return np.array([(between.T @ (each @ between)).toarray() for each in joined])
        blocks = between.reshape(len(self.pattern), -1, width)
        return np.array([between.T @ (each @ blocks).reshape(-1, width) for each in by_level])

    @cached_property
    def _products(self) -> Any:
        """Each pattern's sums of U[j][a] ⊗ U[j][b], (k k G, m m); None where they are too many."""
        (count, k, _), width, entries = self.factors.shape, len(self.within), self.between.tocoo()
        level, row = np.divmod(entries.row.astype(np.intp), k)
        pairs = np.bincount(self.pattern, np.bincount(level, minlength=len(self.pattern)) ** 2)
        if np.minimum(pairs, (k * width) ** 2).sum() > _MOST_PRODUCTS:
            return None
        shape = count, k, width
        place = np.ravel_multi_index((self.pattern[level], row, entries.col), shape)
        flat = sparse.csr_array((entries.data, (level, place)), (len(self.pattern), np.prod(shape)))
        sums = (flat.T @ flat).tocoo()
        (pattern, a, i), (_, b, j) = (np.unravel_index(index, shape) for index in sums.coords)
        where = (a * k + b) * count + pattern, i * width + j
        return _dense_if_full(sparse.csr_array((sums.data, where), (k * k * count, width**2)))


def sparse_columns(grouping: Grouping) -> Any:
    """Return the sparse (n, L k) design of a factor's effects, level after level."""
    n, k = grouping.columns.shape
    places = grouping.levels[:, None] * k + np.arange(k)
    parts = grouping.columns.ravel(), places.ravel(), np.arange(n + 1) * k
    return sparse.csr_array(parts, (n, grouping.n_levels * k))


def _factorise(grouping: Grouping) -> tuple[NDArray[np.intp], Array, Any]:
    """Return the levels' patterns (L,), the patterns' R (G, k, k), and Q as sparse (n, L k)."""
    white, back = _whiten(grouping.columns)
    k, design = len(back), sparse_columns(grouping._replace(columns=white))
    grams = (design.T @ white).reshape(-1, k, k)
    sizes = np.maximum(np.trace(grams, axis1=1, axis2=2), np.finfo(float).tiny)[:, None]
    keys = np.hstack([np.log(sizes), grams.reshape(-1, k * k) / sizes]).round(_EQUAL_DIGITS)
    _, first, pattern = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    values, vectors = np.linalg.eigh(grams[first])
    lengths = np.sqrt(np.where(values > _NULL * sizes[first], values, 0.0))
    inverses = vectors / np.where(lengths > 0, lengths, np.inf)[:, None]
    orthonormal = grouping._replace(columns=design @ inverses[pattern].reshape(-1, k))
    return pattern, lengths[..., None] * vectors.mT @ back, sparse_columns(orthonormal)


def _whiten(columns: Array) -> tuple[Array, Array]:
    """Split (n, k) columns into orthogonal ones and a (k, k) map, so that origins cost nothing."""
    upper = np.linalg.qr(columns, mode="r")
    lengths = np.where(upper.any(axis=0), np.linalg.norm(upper, axis=0), 1.0)
    _, values, right = np.linalg.svd(upper / lengths)
    values = np.pad(values, (0, len(right) - len(values)))
    values[values < _NULL] = 1
    return columns @ (right / lengths).T / values, values[:, None] * right * lengths


def _invert_in_place(matrices: Array) -> Array:
    """Invert positive definite (k, k, ...) matrices by Gauss-Jordan; return the (k, ...) pivots."""
    pivots = np.empty(matrices.shape[1:])
    for j in range(len(matrices)):
        pivots[j], column = matrices[j, j], matrices[:, j].copy()
        matrices[:, j], matrices[j, j] = 0, 1
        row = matrices[j] / pivots[j]
        matrices -= column[:, None] * row
        matrices[j] = row
    return pivots


def _dense_if_full(matrix: Any) -> Any:
    return matrix.toarray() if matrix.nnz > _DENSE_ENOUGH * np.prod(matrix.shape) else matrix
