"""Prior paths of a Markov kernel in O(n), from the exact steps of its differential equation."""

from math import factorial

import numpy as np
from scipy import special
from scipy.linalg import lapack

from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact.covariance import Term, Terms


def markov_paths(
    terms: Terms, values: Array, t: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw the zero-mean process at the times `t`, in any order: (count, len(t))."""
    total = np.zeros((count, len(t)))
    for term in terms:
        total += np.sqrt(term.variance(values)) * _unit_paths(term, values, t, count, rng)
    return total


def _unit_paths(term: Term, values: Array, t: Array, count: int, rng: np.random.Generator) -> Array:
    if term.kind == "WhiteNoise":
        return rng.standard_normal((count, len(t)))
    if term.kind == "Constant":
        return np.outer(rng.standard_normal(count), np.ones(len(t)))
    (leaf,), (times, place) = term.factors, np.unique(t, return_inverse=True)
    if term.kind == "Linear":
        return np.outer(rng.standard_normal(count), t - leaf.origin)
    if term.kind == "Brownian":
        steps = np.sqrt(np.diff(times, prepend=leaf.origin))
        return (steps * rng.standard_normal((count, len(times)))).cumsum(axis=1)[:, place]
    # The first step is so long that it starts the path from its stationary distribution.
    tau = np.r_[1e3, np.diff(times) * np.sqrt(2 * leaf.nu) / values[leaf.scales[0]]]
    return _matern_paths(int(leaf.nu + 0.5), tau.clip(1e-50, 1e3), count, rng)[:, place]


def _matern_paths(order: int, tau: Array, count: int, rng: np.random.Generator) -> Array:
    """Pass white noise through `order` leaky integrators, each a bidiagonal solve."""
    roots, decay = np.linalg.cholesky(_step_covariances(order, tau)), np.exp(-tau)
    shocks = rng.standard_normal((count, len(tau), order))
    bidiagonal = np.stack([np.ones(len(tau)), -np.roll(decay, -1)])
    stages: list[Array] = []
    for stage in range(order):
        drive = np.einsum("tk,ctk->ct", roots[:, stage], shocks)
        for lag, earlier in enumerate(reversed(stages), start=1):
            drive[:, 1:] += (decay * tau**lag / factorial(lag))[1:] * earlier[:, :-1]
        stages.append(lapack.dtbtrs(bidiagonal, drive.T, uplo="L")[0].T)
    return stages[-1]


def _step_covariances(order: int, tau: Array) -> Array:
    """Return what a step adds to the stages' covariance, (n, order, order), without cancellation.

    Stage i answers an impulse with sⁱ exp(-s)/i!, so each entry is an incomplete gamma function.
    """
    stage = np.arange(order)
    power = stage[:, None] + stage
    stationary = special.comb(power, stage) / 2.0**power
    reached = special.gammainc(np.arange(1, 2 * order), 2 * tau[:, None])
    return stationary / stationary[-1, -1] * reached[:, power]
