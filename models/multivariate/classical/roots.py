"""Covariance matrices held as roots: any matrix `root` with ``root @ root.T`` the covariance.

A root has the square root of the covariance's condition number, and each of its rows carries one
column's units, so nothing here suffers when the columns' scales differ.
"""

import numpy as np

from exactbayes.models.core.types import Array


def triangular_root(*roots: Array) -> Array:
    """Return the lower root of the sum of the covariances that (..., k, any) roots stand for."""
    joined = np.concatenate(roots, axis=-1)
    lower = np.zeros((*joined.shape[:-1], joined.shape[-2]))
    lower[..., : joined.shape[-1]] = np.linalg.qr(joined.mT, mode="r").mT
    return lower * np.where(np.linalg.diagonal(lower) < 0, -1.0, 1.0)[..., None, :]


def inverse(lower: Array) -> Array:
    """Invert lower triangular roots, (..., k, k)."""
    # The transpose is never pivoted, so the inverse is exactly triangular whatever the units.
    return np.linalg.inv(lower.mT).mT


def half_log_det(lower: Array) -> Array:
    """Return half the log determinant of the covariances with these triangular roots."""
    return np.log(np.linalg.diagonal(lower)).sum(axis=-1)


def log_jacobian(chol_corr: Array) -> Array:
    """Return the log Jacobian of correlations with respect to their Cholesky factors."""
    return np.log(np.linalg.diagonal(chol_corr)) @ np.arange(chol_corr.shape[-1])[::-1]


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
