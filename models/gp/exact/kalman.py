"""The Cholesky factor of a Markov kernel as a Kalman filter, and its adjoint as the smoother.

For sorted times and i >= j the covariance is h(t_i)' A(t_i - t_j) g(t_j), with short vectors h
and g. A is block diagonal. A Matérn's block is exp(-τ) [[1, τ, τ²/2], [0, 1, τ], [0, 0, 1]], cut
to its order, with τ = rate · step; the other kernels have the block 1. The filter carries the
state's mean and the part of its covariance that earlier rows explain, so the noise that drives
the state is never needed. The smoother is Bryson and Frazier's, which inverts no matrix.

A system has a row for each state, with the columns named below. Every function takes `states`,
a tuple with one entry per state: its length is part of its type, so that numba unrolls the loops
and keeps the state in registers.
"""

import numpy as np
from numba import carray, njit

from exactbayes.models.core.types import Array
from exactbayes.models.gp.stack_memory import States, stack_memory

# LINK_1 and LINK_2 are 1 if the next state, and the one after it, are in the same block.
# With s = t - ORIGIN, g is G + G_SLOPE · s and h is H + H_SLOPE · s.
# HIDDEN is 1 for a state that the predictions at rows without an observation leave out.
RATE, LINK_1, LINK_2, ORIGIN, G, G_SLOPE, H, H_SLOPE, HIDDEN = range(9)
N_COLUMNS = 9
# The columns of what the smoother returns for each row.
MEAN, VARIANCE, SOLVED, INVERSE_DIAGONAL = range(4)

_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nsz"})
_inlined = njit(error_model="numpy", fastmath={"contract", "nsz"}, forceinline=True)


@_inlined
def _transition(states: States, system: Array, step: float, bands: Array) -> None:
    """Fill the three diagonals of A."""
    decay = 1.0
    for i in range(len(states)):
        tau = system[i, RATE] * step
        if i == 0 or system[i - 1, LINK_1] == 0:
            decay = np.exp(-tau)
        bands[0, i] = decay
        bands[1, i] = decay * tau * system[i, LINK_1]
        bands[2, i] = bands[1, i] * tau * 0.5 * system[i, LINK_2]


@_inlined
def _times(states: States, bands: Array, transposed: bool, vector: Array) -> None:
    """Multiply by A or its transpose in place."""
    for count in range(len(states)):
        i = len(states) - 1 - count if transposed else count
        total = bands[0, i] * vector[i]
        for k in range(1, 3):
            j = i - k if transposed else i + k
            if 0 <= j < len(states):
                total += bands[k, min(i, j)] * vector[j]
        vector[i] = total


@_inlined
def _move(states: States, bands: Array, transposed: bool, vector: Array, matrix: Array) -> None:
    """Replace the vector v by A v and the matrix M by A M A', or likewise with the transpose."""
    _times(states, bands, transposed, vector)
    for i in range(len(states)):
        _times(states, bands, transposed, matrix[i])
    for i in range(len(states)):
        _times(states, bands, transposed, matrix[:, i])


@_inlined
def _loadings(states: States, system: Array, time: float, is_new: bool, g: Array, h: Array) -> None:
    """Fill g and h."""
    for i in range(len(states)):
        since, shown = time - system[i, ORIGIN], 1 - system[i, HIDDEN] if is_new else 1.0
        g[i] = shown * (system[i, G] + system[i, G_SLOPE] * since)
        h[i] = shown * (system[i, H] + system[i, H_SLOPE] * since)


@_inlined
def _cross(states: States, explained: Array, g: Array, h: Array, cross: Array) -> None:
    """Fill the covariance of the state with the process, given the earlier rows."""
    for i in range(len(states)):
        cross[i] = g[i] - _dot(states, explained[i], h)


@_inlined
def _dot(states: States, left: Array, right: Array) -> float:
    total = left[0] * right[0]
    for i in range(1, len(states)):
        total += left[i] * right[i]
    return total


@_compiled
def run_filter(
    states: States, system: Array, t: Array, y: Array, noise: Array, record: Array
) -> tuple[float, float]:
    """Return the log likelihood, NaN for a singular covariance, and its rounding error.

    `noise` holds one variance, or one for each row with infinity where nothing is observed.
    `record` is empty, or (n, n_states + 1, n_states) to receive what the smoother needs.
    """
    size = len(states)
    bands = carray(stack_memory(states), (3, size))
    explained = carray(stack_memory(states), (size, size))
    mean = carray(stack_memory(states), (size,))
    g = carray(stack_memory(states), (size,))
    h = carray(stack_memory(states), (size,))
    cross = carray(stack_memory(states), (size,))
    squares, log_determinant, determinant, cancellation, count = 0.0, 0.0, 1.0, 0.0, 0
    for row in range(len(t)):
        _transition(states, system, t[row] - t[max(row - 1, 0)], bands)
        _move(states, bands, False, mean, explained)
        if len(record):
            for i in range(size):
                record[row, size, i] = mean[i]
                for j in range(size):
                    record[row, i, j] = explained[i, j]
        row_noise = noise[min(row, len(noise) - 1)]
        if row_noise == np.inf:
            continue
        _loadings(states, system, t[row], False, g, h)
        _cross(states, explained, g, h, cross)
        variance = _dot(states, h, cross) + row_noise
        if not variance > 0:
            return np.nan, np.inf
        precision = 1 / variance
        surprise = y[row] - _dot(states, h, mean)
        for i in range(size):
            mean[i] += cross[i] * (surprise * precision)
            for j in range(size):  # a product of two variances could leave the range of floats
                explained[i, j] += cross[i] * (cross[j] * precision)
        square = surprise * surprise * precision
        squares += square
        cancellation += (1 + square) * (1 + _dot(states, h, g) * precision)
        count += 1
        determinant *= variance  # a logarithm for every row would double the time
        if not 1e-100 < determinant < 1e100:
            log_determinant += np.log(determinant)
            determinant = 1.0
    log_determinant += np.log(determinant)
    log_likelihood = -(squares + log_determinant + count * np.log(2 * np.pi)) / 2
    return log_likelihood, np.finfo(np.float64).eps * cancellation


@_compiled
def run_smoother(
    states: States, system: Array, t: Array, y: Array, noise: Array, record: Array
) -> tuple[Array, Array]:
    """Sweep back over a filter's record.

    Returns
    -------
    rows
        (n, 4): the posterior mean and variance of the process, K⁻¹y and the diagonal of K⁻¹.
    gradient
        (2, n_states): each state's share in the derivative of the log likelihood by the
        logarithms of its block's variance and of its block's rate.
    """
    size = len(states)
    bands = carray(stack_memory(states), (3, size))
    information = carray(stack_memory(states), (size, size))
    pull = carray(stack_memory(states), (size,))
    g = carray(stack_memory(states), (size,))
    h = carray(stack_memory(states), (size,))
    cross = carray(stack_memory(states), (size,))
    spread = carray(stack_memory(states), (size,))
    rows, gradient = np.empty((len(t), 4)), np.zeros((2, size))
    for row in range(len(t) - 1, -1, -1):
        explained, mean, row_noise = record[row], record[row, size], noise[min(row, len(noise) - 1)]
        _loadings(states, system, t[row], row_noise == np.inf, g, h)
        _cross(states, explained, g, h, cross)
        for i in range(size):
            spread[i] = _dot(states, information[i], cross)
        forecast, latent = _dot(states, h, mean), _dot(states, h, cross)
        precision = 1 / (latent + row_noise)
        later_mean, later_variance = _dot(states, cross, pull), _dot(states, cross, spread)
        solved = (y[row] - forecast - later_mean) * precision
        inverse = (1 + later_variance * precision) * precision
        unexplained = 1 - latent * precision
        rows[row, MEAN] = forecast + later_mean + latent * solved
        rows[row, VARIANCE] = (latent - later_variance * unexplained) * unexplained
        rows[row, SOLVED], rows[row, INVERSE_DIAGONAL] = solved, inverse
        for i in range(size):
            spread[i] *= precision
            by_g = (solved * solved - inverse) / 2 * h[i] + solved * pull[i] + spread[i]
            gradient[0, i] += by_g * g[i]
            pull[i] += h[i] * solved
        for i in range(size):
            for j in range(size):
                information[i, j] += inverse * h[i] * h[j] - h[i] * spread[j] - spread[i] * h[j]
        step = t[row] - t[max(row - 1, 0)]
        for i in range(size):  # A changes with τ by (shift - identity) A
            after, link = min(i + 1, size - 1), system[i, LINK_1]
            change = pull[i] * (link * mean[after] - mean[i])
            for j in range(size):
                moved = link * explained[after, j] - explained[i, j]
                change -= moved * (pull[i] * pull[j] - information[i, j])
            gradient[1, i] += system[i, RATE] * step * change
        _transition(states, system, step, bands)
        _move(states, bands, True, pull, information)
    return rows, gradient
