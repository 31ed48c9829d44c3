"""Prior paths of a Markov kernel in O(n), from the exact steps of its differential equation."""

from math import factorial

import numpy as np
from scipy import special
from scipy.linalg import lapack

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp import kernels
from exactbayes.models.gp.covariance import variance
from exactbayes.models.gp.layout import Layout, Term


def markov_paths(
    layout: Layout, values: Array, t: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw the zero-mean process at the times `t`, in any order: (count, len(t))."""
    times, place = np.unique(t, return_inverse=True)
    total = np.zeros((count, len(t)))
    for term in layout.terms:
        size = np.sqrt(variance(values, term.amplitudes))
        if term.factors and isinstance(term.factors[0].kernel, kernels.WhiteNoise):
            total += size * rng.standard_normal(total.shape)
        else:
            total += size * _unit_paths(term, values, times, count, rng)[:, place]
    return total


def _unit_paths(term: Term, values: Array, t: Array, count: int, rng: np.random.Generator) -> Array:
    if not term.factors:
        return np.outer(rng.standard_normal(count), np.ones(len(t)))
    kernel, _, scales, _ = term.factors[0]
    if isinstance(kernel, kernels.Linear):
        return np.outer(rng.standard_normal(count), t - kernel.origin)
    if isinstance(kernel, kernels.Brownian):
        steps = np.sqrt(np.diff(t, prepend=kernel.origin))
        return (steps * rng.standard_normal((count, len(t)))).cumsum(axis=1)
    # The first step is so long that it starts the path from its stationary distribution.
    tau = np.r_[1e3, np.diff(t) * np.sqrt(2 * kernel.nu) / values[scales[0]]]
    return _matern_paths(int(kernel.nu + 0.5), tau.clip(1e-50, 1e3), count, rng)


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
