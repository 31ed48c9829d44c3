"""Functions of a correlation on Fisher's scale, z = artanh r, which keeps the digits near ±1."""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import Transform


def log_cosh(z: Array) -> Array:
    """Return log cosh z, to full relative precision near zero and without overflow."""
    size = np.abs(z)
    moderate = np.minimum(size, 30)
    return np.log1p(2 * np.sinh(moderate / 2) ** 2) + (size - moderate)


def fisher_z(first: Array, second: Array) -> Array:
    """Return artanh of the cosine between unit vectors (..., k), accurate near ±1 too."""
    squares = np.vecdot(along := first + second, along), np.vecdot(across := first - second, across)
    return np.log(np.divide(*np.maximum(squares, np.finfo(float).eps ** 2))) / 2


def hotelling_series(c: float, x: Array) -> Array:
    """Return ₂F₁(½, ½; c; x) on [0, 1], the slow factor in a sample correlation's density."""
    if c < 20:
        return special.hyp2f1(0.5, 0.5, c, x)
    # SciPy overflows near x = 1 for large c, where 40 terms of the series reach rounding error.
    j = np.arange(40)
    return np.polynomial.polynomial.polyval(x, np.cumprod([1, *(j + 0.5) ** 2 / (j + 1) / (j + c)]))


def _tanh_slope(z: Array) -> Array:
    return np.exp(-2 * log_cosh(z))


TANH = Transform(np.tanh, np.arctanh, _tanh_slope)
