"""Covariance matrices held as roots: any matrix `root` with ``root @ root.T`` the covariance.

A root has the square root of the covariance's condition number, and each of its rows carries one
column's units, so nothing here suffers when the columns' scales differ.
"""

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Array

type Mask = NDArray[np.bool_]


def triangular_root(*roots: Array) -> Array:
    """Return the lower (k, k) root of the sum of the covariances that (k, any) roots stand for."""
    joined = np.hstack(roots)
    k = len(joined)
    lower = np.zeros((k, k))
    lower[:, : joined.shape[1]] = np.linalg.qr(joined.T, mode="r").T
    return lower * np.where(np.diag(lower) < 0, -1.0, 1.0)


def half_log_det(lower: Array) -> float:
    """Return half the log determinant of the covariance with this triangular root."""
    return float(np.log(np.diag(lower)).sum())


def rank_and_dependent_rows(root: Array, size: Array, terms: int) -> tuple[int, Mask]:
    """Return the numerical rank, and a (k,) mask of the rows that take part in a dependence.

    Row i is taken to carry the rounding error of a sum of `terms` numbers, relative to `size[i]`.
    """
    directions, lengths, _ = np.linalg.svd(root / np.where(size > 0, size, 1.0)[:, None])
    tolerance = 4 * np.finfo(float).eps * max(len(root), np.sqrt(terms))
    rank = int((lengths > tolerance).sum())
    return rank, np.linalg.norm(directions[:, rank:], axis=1) > np.sqrt(tolerance)


def unit_rows(root: Array) -> Array:
    """Return the root of the correlation matrix, (..., k, k)."""
    return root / np.linalg.norm(root, axis=-1, keepdims=True)


def partial_root(root: Array) -> Array:
    """Return the root of the precision matrix scaled to a unit diagonal, (..., k, k)."""
    return unit_rows(np.linalg.inv(unit_rows(root)).mT)


def correlation(root: Array) -> Array:
    """Return the correlation matrices, (..., k, k)."""
    unit = unit_rows(root)
    return _with_unit_diagonal(unit @ unit.mT)


def partial_correlation(root: Array) -> Array:
    """Return each pair's correlation given all the other columns, (..., k, k)."""
    unit = partial_root(root)
    return _with_unit_diagonal(-unit @ unit.mT)


def _with_unit_diagonal(matrix: Array) -> Array:
    return np.where(np.eye(matrix.shape[-1], dtype=bool), 1.0, np.clip(matrix, -1, 1))
