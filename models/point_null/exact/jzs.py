"""The two-sided JZS Bayes factor of many t statistics at once.

A Cauchy slab is a normal one whose precision is v / scale², with v ~ χ²(1). Given v the Bayes
factor is elementary, which leaves one integral (Rouder et al.). With N the effective sample size
and s = v / (v + N scale²), the share of the variance of t that is noise,

    BF10 = (1 + t²/df)^((df+1)/2) ∫ √s (1 + s t²/df)^(-(df+1)/2) χ²(v; 1) dv.

In log v the integrand is analytic within π/2 of the real line, so the trapezoid rule converges
like exp(-π² / step) however many peaks there are. Only the range depends on the data.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_array, check_same_rows, snap_to_whole
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.settings import DEFAULT_SCALE, IMPROPER, LARGEST

ERROR = 1e-9  # of the log Bayes factor, rounding apart; the tests hold it against mpmath

_STEP = 0.36  # exp(-π² / step) is then 1e-12
_LAST_PRECISION = 56.0  # χ²(3), the heaviest right tail there can be, has 4e-12 beyond it
_CHUNK = 512  # tests at a time, so that the work arrays stay in the cache

# Below the first bend the integrand is proportional to v; there the steps grow exponentially.
_GRID = np.arange(-3.2, 400, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID) - 1.5)
_WEIGHTS = _STEP * (1 + np.exp(-_GRID)) / math.sqrt(2 * math.pi)


def t_test_log_bf10(
    t: ArrayLike, n: ArrayLike, n_other: ArrayLike | None = None, scale: ArrayLike = DEFAULT_SCALE
) -> Array:
    """Return the natural log of the two-sided JZS Bayes factor; the arguments broadcast.

    Arguments that have row labels must have the same ones.

    Parameters
    ----------
    t
        The t statistic; of two samples, the one with a pooled variance, which assumes equal ones.
    n, n_other
        The number of observations or pairs, and the size of the second sample if there is one.
    scale
        Scale of the Cauchy slab on the standardised effect.
    """
    arguments = {"t": t, "n": n, "n_other": n_other, "scale": scale}
    check_same_rows(
        **{k: v for k, v in arguments.items() if isinstance(v, pd.Series | pd.DataFrame)}
    )
    t, (df, size) = as_array("t", t), sample_sizes(n, n_other)
    if (np.abs(t) > LARGEST).any():
        raise ValueError(f"t must not exceed {LARGEST:g} in size")
    scale = as_array(f"scale ({IMPROPER})", scale)
    if not ((scale >= 1 / LARGEST) & (scale <= LARGEST)).all():
        raise ValueError(f"scale must be positive, between {1 / LARGEST:g} and {LARGEST:g}")
    try:
        shape = np.broadcast(t, df, scale).shape
    except ValueError as error:
        shapes = f"t {t.shape}, n {df.shape} and scale {scale.shape}"
        raise ValueError(f"the shapes of {shapes} do not broadcast") from error
    if not shape:
        return log_bf10(t[()], df, size * scale**2)
    columns = [np.broadcast_to(each, shape).ravel() for each in (t, df, size * scale**2)]
    result = np.empty(columns[0].size)
    for start in range(0, result.size, _CHUNK):
        rows = slice(start, start + _CHUNK)
        result[rows] = log_bf10(*(column[rows] for column in columns))
    return result.reshape(shape)


def sample_sizes(n: ArrayLike, n_other: ArrayLike | None) -> tuple[Array, Array]:
    """Return the degrees of freedom and the effective sample size N, for which t ≈ delta √N."""
    if n_other is None:
        n = _as_counts("n", n, minimum=2)
        return n - 1, n
    n, n_other = _as_counts("n", n, minimum=1), _as_counts("n_other", n_other, minimum=1)
    try:
        total = n + n_other
    except ValueError as error:
        raise ValueError(f"n {n.shape} and n_other {n_other.shape} do not broadcast") from error
    if (total < 3).any():
        raise ValueError("n + n_other must be at least 3, to estimate the variance")
    return total - 2, n * n_other / total


def log_bf10(t: Array, df: Array, signal: Array) -> Array:
    """Integrate for checked numbers, or (m,) arrays; `signal` is N scale²."""
    return (df + 1) / 2 * np.log1p(t * t / df) + log_kernel(t, df, signal)


def log_kernel(t: Array, df: Array, signal: Array) -> Array:
    """Return the log density of t under the slab, less that of t = 0 under the null."""
    ratio, power = t * t / df, (df + 1) / 2
    bend = signal / (signal + 1 + 2 * power * ratio)
    count = _NODES.searchsorted(_LAST_PRECISION / bend.min()) + 1
    precision = np.multiply.outer(_NODES[:count], bend)
    noise_share = precision / (precision + signal)
    # Near the bend the exponent is of order one, so the sum needs no rescaling.
    terms = np.exp(-power * np.log1p(noise_share * ratio) - precision / 2)
    terms *= np.sqrt(noise_share * precision)
    return np.log(_WEIGHTS[:count] @ terms)


def _as_counts(name: str, values: ArrayLike, minimum: int) -> Array:
    counts = snap_to_whole(as_array(name, values))[()]
    if ((counts < minimum) | (counts > LARGEST) | (counts != np.floor(counts))).any():
        raise ValueError(f"{name} must be a whole number from {minimum} to {LARGEST:g}")
    return counts
