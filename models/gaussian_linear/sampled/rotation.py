"""Coordinates in which both the prior and the likelihood of the coefficients are diagonal."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.sampled.priors import CoefficientPrior, ScalePriors
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics


class Rotation(NamedTuple):
    """With beta = mean + root @ axes @ w, ``|y - X beta|² = rss + |signal - strength * w|²``.

    The prior makes the (k,) coordinates w independent, with the coefficients' scale as their sd.
    The first `n_flat` of them, one or none, are flat instead.
    """

    scales: ScalePriors
    n: int
    n_flat: int
    axes: Array
    strength: Array
    signal: Array
    rss: float

    def gain(self, sigma: Array | float, g: Array | float) -> Array:
        """Return the prior sd over the standard error of each w that is not flat."""
        ratio = np.sqrt(g) if self.scales.conjugate else 1 / sigma
        return np.multiply.outer(ratio, self.strength[self.n_flat :])

    def squares(self, gain: Array) -> Array:
        """Return the sum of squares that is left once the coefficients are integrated out."""
        return self.rss + np.sum((self.signal[self.n_flat :] / np.hypot(1, gain)) ** 2, axis=-1)

    def unstandardise(self, z: Array, sigma: Array, g: Array) -> tuple[Array, Array]:
        """Return ``axes @ w`` and its (m,) log Jacobian, from (m, k) z standard given the rest."""
        gain, flat = self.gain(sigma, g), slice(self.n_flat)
        width, scale = np.hypot(1, gain), sigma * np.sqrt(g) if self.scales.conjugate else 1.0
        sds = np.c_[np.outer(sigma, 1 / self.strength[flat]), np.reshape(scale, (-1, 1)) / width]
        weights = np.c_[np.ones_like(z[:, flat]), gain / width]
        w = sds * (z + weights * self.signal / sigma[:, None])
        return w @ self.axes.T, np.log(sds).sum(axis=1)


def rotate(data: SufficientStatistics, prior: CoefficientPrior, scales: ScalePriors) -> Rotation:
    """Diagonalise the likelihood in the coordinates that whiten the prior."""
    (n, p), n_flat = data.X.shape, int(prior.flat is not None)
    columns, target = data.factor[:p, :p], data.factor[:p, p]
    whitened = columns * prior.root if prior.root.ndim == 1 else columns @ prior.root
    left, values, axes = _sheared_svd(whitened) if n_flat else _accurate_svd(whitened)
    strength, signal = np.zeros((2, len(axes)))
    strength[: values.size], signal[: values.size] = values, (target - columns @ prior.mean) @ left
    rss = float(np.sum(data.factor[p:, p] ** 2))
    return Rotation(scales, n, n_flat, axes, strength, signal, rss)


def _sheared_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Diagonalise as `_accurate_svd` does, but shear the first coordinate instead of mixing it."""
    rotation, upper = np.linalg.qr(matrix)
    rotation[:, 0] *= np.sign(upper[0, 0])
    left, values, right = _accurate_svd(upper[1:, 1:])
    rotation[:, 1:], axes = rotation[:, 1:] @ left, np.eye(matrix.shape[1])
    axes[0, 1:], axes[1:, 1:] = -upper[0, 1:] @ right / upper[0, 0], right
    return rotation, np.append(abs(upper[0, 0]), values), axes


def _accurate_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return U, the singular values and V, the small ones right however the columns are scaled.

    This is Drmač's preconditioned QR SVD: the rows are sorted and the columns pivoted first.
    """
    rows = np.argsort(-np.abs(matrix).max(axis=1, initial=0))
    rotation, upper, columns = linalg.qr(matrix[rows], pivoting=True)
    right, values, left = linalg.svd(upper.T, lapack_driver="gesvd")
    return (rotation @ left.T)[np.argsort(rows)], values, right[np.argsort(columns)]


def log_standard_normal(z: Array) -> Array:
    """Return the (m,) joint log density of (m, k) standard normal draws."""
    return -np.sum(z**2 + np.log(2 * np.pi), axis=1) / 2
