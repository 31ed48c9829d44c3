"""Remove skew and heavy tails from single coordinates, by Jones and Pewsey's (2009) map.

Each coordinate is modelled as x = location + scale · sinh(weight · asinh(z) + skew), z standard
normal. Slight skew in each of fifty coordinates is enough to ruin importance sampling.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from exactbayes.inference.marginal_likelihood.weights import kish_size, resample
from exactbayes.models.core.types import Array

_LEVELS = np.linspace(-2.4, 2.4, 13)  # normal scores of the quantiles that are matched
_TAIL_WEIGHTS = np.geomspace(0.6, 4.5, 30)  # those tried: 1 is normal, and more is heavier
_CLEAR = 3.5  # standard errors of the skewness or the kurtosis
_FEWEST_POINTS = 100  # with fewer, the outermost quantiles are single points


class SinhArcsinh(NamedTuple):
    """The map for those `columns` that need one; the other fields hold a number for each."""

    columns: NDArray[np.intp]
    location: Array
    scale: Array
    weight: Array
    skew: Array

    def to_normal(self, values: Array) -> Array:
        """Make `values` (m, dim) normal in place, and return the log Jacobian determinant (m,)."""
        y = (values[:, self.columns] - self.location) / self.scale
        hypotenuse = np.sqrt(1 + y * y)
        growth = np.exp((np.copysign(np.log(np.abs(y) + hypotenuse), y) - self.skew) / self.weight)
        decay = 1 / growth
        values[:, self.columns] = (growth - decay) / 2
        constant = np.log(2 * self.weight * self.scale).sum()
        return np.log((growth + decay) / hypotenuse).sum(axis=1) - constant

    def from_normal(self, latent: Array) -> Array:
        """Invert `to_normal`, on a copy."""
        values = latent.copy()
        growth = np.exp(self.weight * np.arcsinh(latent[:, self.columns]) + self.skew)
        values[:, self.columns] = self.location + self.scale * (growth - 1 / growth) / 2
        return values


def fit(values: Array, weights: Array) -> SinhArcsinh | None:
    """Match quantiles of the columns that are clearly not normal; `weights` sum to one."""
    size = kish_size(weights)
    centred = values - weights @ values
    squares = centred * centred
    variance = weights @ squares
    skewness = weights @ (squares * centred) / variance**1.5
    kurtosis = weights @ (squares * squares) / variance**2 - 3
    columns = np.flatnonzero(size * (skewness**2 / 6 + kurtosis**2 / 24) > _CLEAR**2)
    if size < _FEWEST_POINTS or not columns.size:
        return None
    sample = np.sort(values[:, columns][resample(weights, len(weights), 0.5)], axis=0)
    quantiles = sample[(ndtr(_LEVELS) * len(sample)).astype(int)]
    # Given the tail weight, the quantiles are linear in 1, sinh and cosh.
    coefficients = _SOLVERS @ quantiles  # (n_tail_weights, 3, n_columns)
    errors = _PRECISIONS[..., None] * (_BASES @ coefficients - quantiles)
    misfit = (errors**2).sum(axis=1) / coefficients[:, 1] ** 2
    best = np.nan_to_num(misfit, nan=np.inf).argmin(axis=0)
    _, odd, even = coefficients[best, :, np.arange(len(columns))].T
    skew = np.arctanh(np.clip(even / odd, -0.9, 0.9))
    scale = odd / np.cosh(skew)
    location = quantiles[len(_LEVELS) // 2] - scale * np.sinh(skew)
    usable = scale > 0
    fields = columns, location, scale, _TAIL_WEIGHTS[best], skew
    return SinhArcsinh(*(field[usable] for field in fields))


# The weighted least squares of the quantiles, solved once for every tail weight.
_ANGLES = np.outer(_TAIL_WEIGHTS, np.arcsinh(_LEVELS))
_BASES = np.stack([np.ones_like(_ANGLES), np.sinh(_ANGLES), np.cosh(_ANGLES)], axis=-1)
_SLOPES = _TAIL_WEIGHTS[:, None] * np.cosh(_ANGLES) / np.hypot(1, _LEVELS)
# The reciprocal of a sample quantile's standard error, up to a factor.
_PRECISIONS = np.exp(-(_LEVELS**2) / 2) / np.sqrt(ndtr(_LEVELS) * ndtr(-_LEVELS)) / _SLOPES
_SOLVERS = np.linalg.pinv(_PRECISIONS[..., None] * _BASES) * _PRECISIONS[:, None, :]
