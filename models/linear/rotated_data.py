"""The sampler's own sufficient statistics.

The exact side makes a like rotation. This one is derived apart and by other algorithms, so that
agreement between the two sides means something.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.hierarchy import Hierarchy
from exactbayes.models.linear.peaks import Peaks, find_peaks
from exactbayes.models.priors.scale import ScalePrior

_BLOCK_ROWS = 2000


@dataclass(frozen=True, eq=False)
class RotatedData:
    """With beta = mean + directions @ w, ``|y - X beta|² = rss + |signal - strength * w|²``.

    The (p,) coordinates w are independent under the prior, each with the sd that is its scale.
    """

    prior: Hierarchy
    n: int
    directions: Array
    strength: Array
    signal: Array
    rss: float

    def gain(self, sigma: Array | float, g: Array | float) -> Array:
        """Return each coordinate's prior sd over its standard error, (..., p)."""
        ratio = np.sqrt(g) if self.prior.conjugate else 1 / sigma
        return np.multiply.outer(ratio, self.strength)

    def coefficients(self, z: Array, sigma: Array, g: Array) -> Array:
        """Return (m, p) coefficients from (m, p) coordinates standardised given (m,) scales."""
        gain, signal = self.gain(sigma, g), self.signal / sigma[:, None]
        width = np.hypot(1, gain)
        scale = sigma * np.sqrt(g) if self.prior.conjugate else np.ones_like(sigma)
        w = scale[:, None] * (z + gain / width * signal) / width
        if self.prior.flat is not None:
            w[:, 0] = (self.signal[0] + sigma * z[:, 0]) / self.strength[0]
        return self.prior.mean + w @ self.directions.T

    def pilot_g(self) -> float:
        """Return a rough posterior value of g, from the F statistic."""
        if self.prior.mixing is None:
            return 1.0
        slopes = self.signal[int(self.prior.flat is not None) :]
        spare = self.n - len(self.signal)
        explained = float(slopes @ slopes) * spare / self.rss if spare and self.rss else 0.0
        return (2 * self.prior.mixing.scale + explained) / (slopes.size + 1)

    def noise_peaks(self, g: float) -> Peaks:
        """Return the posterior modes of log sigma at this g."""
        sizes = np.abs(np.r_[self.signal, self.strength, np.sqrt(self.rss / self.n)])
        landmarks = np.log(sizes[sizes > 0])
        return find_peaks(lambda log_sigma: self.log_noise_density(log_sigma, g), landmarks)

    def log_noise_density(self, log_sigma: Array, g: float = 1.0) -> Array:
        """Return the posterior density of log sigma at points of any shape, up to a constant."""
        shrunk = slice(int(self.prior.flat is not None), None)
        sigma = np.exp(log_sigma)
        width = np.hypot(1, self.gain(sigma, g)[..., shrunk])
        squares = self.rss + ((self.signal[shrunk] / width) ** 2).sum(axis=-1)
        density = -self.n * log_sigma - squares / (2 * sigma**2) - np.log(width).sum(axis=-1)
        if not isinstance(self.prior.noise, ScalePrior):
            return density
        power = 2 if self.prior.on_variance else 1
        return density + self.prior.noise.logpdf(sigma**power) + power * log_sigma


def rotate(X: Array, y: Array, prior: Hierarchy) -> RotatedData:
    """Compute the statistics in one pass over the rows."""
    n, p = X.shape
    upper = np.empty((0, p + 1))
    step = max(_BLOCK_ROWS, 4 * p)
    for start in range(0, n, step):
        block = np.column_stack([X[start : start + step], y[start : start + step]])
        upper = np.linalg.qr(np.vstack([upper, block]), mode="r")
    design, target = prior.times_root(upper[:p, :p]), upper[:p, p] - upper[:p, :p] @ prior.mean
    left, values, right = _diagonalise(design, keep_first=prior.flat is not None)
    strength, signal = np.zeros((2, p))
    strength[: values.size], signal[: values.size] = values, target @ left
    rss = float(upper[p, p] ** 2) if n > p else 0.0
    return RotatedData(prior, n, prior.root_times(right), strength, signal, rss)


def _diagonalise(matrix: Array, keep_first: bool) -> tuple[Array, Array, Array]:
    """Return an orthogonal U, and V, for which U' matrix V is the diagonal returned between them.

    V is orthogonal, except that a kept first coordinate is sheared rather than mixed with the rest.
    """
    if keep_first:
        rotation, upper = np.linalg.qr(matrix)
        rotation[:, 0] *= np.sign(upper[0, 0])
        left, values, right = _diagonalise(upper[1:, 1:], keep_first=False)
        right = linalg.block_diag(1.0, right)
        right[0, 1:] = -upper[0, 1:] @ right[1:, 1:] / upper[0, 0]
        return rotation @ linalg.block_diag(1.0, left), np.r_[abs(upper[0, 0]), values], right
    # With the rows sorted and the columns pivoted, the QR-based SVD gets small singular values
    # right however the columns are scaled (Drmač's preconditioned QR SVD).
    rows = np.argsort(-np.abs(matrix).max(axis=1, initial=0))
    rotation, upper, columns = linalg.qr(matrix[rows], pivoting=True)
    right, values, left = linalg.svd(upper.T, lapack_driver="gesvd")
    return (rotation @ left.T)[np.argsort(rows)], values, right[np.argsort(columns)]
