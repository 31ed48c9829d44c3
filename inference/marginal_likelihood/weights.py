"""Arithmetic on importance weights: the ratios of a density to the one that was drawn from.

Their mean estimates the density's integral (Owen 2013, Monte Carlo theory, chapter 9).
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from exactbayes.models.core.types import Array

OUT_OF_REACH = np.log(1000)  # a log weight, over the mean, that no draw from a fair proposal has
_NOTHING = -100.0  # a log ratio that adds nothing to a sum; exp is slow where it underflows


def log_sum(log_values: Array, axis: int = 0) -> Array:
    """Return log Σ exp along an axis; SciPy's takes ten times as long on arrays of this size."""
    top = log_values.max(axis=axis, keepdims=True)
    with np.errstate(invalid="ignore"):  # an infinite top gives NaN, which fmax replaces
        below = np.fmax(log_values - top, _NOTHING)
    return np.log(np.exp(below, out=below).sum(axis=axis)) + top.squeeze(axis)


def log_mean(log_values: Array) -> float:
    """Return the log of the mean of exp(log_values)."""
    return float(log_sum(log_values) - np.log(len(log_values)))


def kish_size(weights: Array) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def standard_error(log_weights: Array) -> float:
    """Return the standard error of the log of the mean of independent weights."""
    variance = softmax(log_weights).var(ddof=1) * len(log_weights)
    return float(np.sqrt(variance)) if variance >= 0 else np.inf


def tail_index(log_weights: Array) -> float:
    """Return Hill's estimate of the Pareto shape of the largest weights; at 1 they have no mean."""
    n_largest = min(len(log_weights) - 1, int(3 * np.sqrt(len(log_weights))))
    threshold, *largest = np.partition(log_weights, -n_largest - 1)[-n_largest - 1 :]
    return float(np.mean(largest) - threshold)


def resample(weights: Array, size: int, offset: float) -> NDArray[np.intp]:
    """Choose `size` indices, in order, by systematic resampling; `offset` is uniform on (0, 1)."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative / cumulative[-1], (np.arange(size) + offset) / size, "right")


def thinned(rows: NDArray, most: int) -> NDArray:
    """Return at most `most` evenly spaced rows."""
    return rows[:: -(-len(rows) // most)]


def choose(log_weights: Array, rng: np.random.Generator) -> NDArray[np.intp]:
    """Draw one row for each column of (n_choices, m) log weights."""
    cumulative = np.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return (cumulative < rng.random(log_weights.shape[1]) * cumulative[-1]).sum(axis=0)
