"""The likelihood of a sum of Markov kernels in O(n), from K = L D L' for a semiseparable K.

This is the factorisation of celerite (Foreman-Mackey and others 2017), differentiated in reverse
mode. For sorted inputs and i >= j, K[i, j] = left[i]' Φ(t[i] - t[j]) (variances · right[j]), plus
the noise. A Matérn is a polynomial in τ = rate · distance times exp(-τ), so it has a state for
each power τᵏ exp(-τ), and Φ moves those on by the binomial theorem. Other kernels have rate 0.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np
import pytensor.tensor as pt
from numba import carray, njit
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.gp.layout import ANCHORED, Leaf
from exactbayes.models.gp.sampled.covariance import Tensor
from exactbayes.models.gp.specification import ProcessSpecification
from exactbayes.models.gp.stack_memory import States, stack_memory

_POLYNOMIAL = (1, 1, 1 / 3)  # a Matérn's, as far as the power nu - 1/2
_STEP, _RESIDUAL, _NOISE, _LEFT = range(4)  # columns of the rows; `right` follows `left`
_VARIANCE, _RATE, _POWER = range(3)  # parts of the entries; the noise and white variances follow
_FLAGS = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}


def tabulate(model: ProcessSpecification) -> tuple[NDArray[np.intp], Array]:
    """Return the order of the data, and in that order the (n, 3 + 2 n_states) rows to `sweep`."""
    order = np.argsort(model.x[:, 0], kind="stable")
    t, left, right = model.x[order, 0], [], []
    for _, leaf, power in _states(model):
        since = t - leaf.origin
        left.append(since if leaf.kind == "Linear" else _POLYNOMIAL[power])
        right.append(since if leaf.kind in ANCHORED else power == 0 and leaf.kind != "WhiteNoise")
    noise = model.noise_sd[order] ** 2 if isinstance(model.noise_sd, np.ndarray) else 1.0
    residual = (model.y - model.mean_at(model.x))[order]
    columns = np.broadcast_arrays(np.diff(t, prepend=t[0]), residual, noise, *left, *right)
    return order, np.column_stack(columns)


def entries(model: ProcessSpecification, values: Sequence[Tensor], noise_sd: Tensor) -> Tensor:
    """Return each state's variance, then their rates, their powers, and two variances of noise."""
    variances, rates, powers, white = [], [], [], np.float64(0)
    for amplitudes, leaf, power in _states(model):
        variances.append(pt.sqr(reduce(mul, (values[k] for k in amplitudes))))
        rates.append(np.sqrt(2 * leaf.nu) / values[leaf.scales[0]] if leaf.scales else 0.0)
        powers.append(power)
        white = white + variances[-1] if leaf.kind == "WhiteNoise" else white
    noise = 1.0 if isinstance(model.noise_sd, np.ndarray) else pt.sqr(noise_sd)
    return pt.stack([*variances, *rates, *powers, noise, white]).astype("float64")


def _states(model: ProcessSpecification) -> list[tuple[list[int], Leaf, int]]:
    """List for each state the amplitudes of its term, the kernel there, and its power of τ."""
    states = []
    for term in model.layout.products():
        leaf = next((each for each in term if each.kind != "Constant"), term[0])
        states += [([each.amplitude for each in term], leaf, k) for k in range(int(leaf.nu + 0.5))]
    return states


@njit(forceinline=True, **_FLAGS)
def _propagate(
    states: States, table: Array, step: float, back: bool, vector: Array, matrix: Array
) -> None:
    """Replace v by Φ v and M by Φ M Φ' in place; going `back`, with the transpose of Φ."""
    size, decay = len(states), 1.0
    bands = carray(stack_memory(states), (3, size))  # Φ[k, k], Φ[k, k - 1] and Φ[k, k - 2]
    for k in range(size):
        tau, power = table[_RATE, k] * step, table[_POWER, k]
        decay = decay if power else np.exp(-tau)
        bands[0, k], bands[1, k] = decay, decay * tau * power
        bands[2, k] = bands[1, k] * tau * (power - 1) / 2
    _multiply(states, bands, back, vector)
    for k in range(size):
        _multiply(states, bands, back, matrix[k])
    for k in range(size):
        _multiply(states, bands, back, matrix[:, k])


@njit(forceinline=True, **_FLAGS)
def _multiply(states: States, bands: Array, back: bool, vector: Array) -> None:
    for count in range(len(states)):
        k = count if back else len(states) - 1 - count
        vector[k] *= bands[0, k]
        for lag in range(1, 3):
            other = k + lag if back else k - lag
            if 0 <= other < len(states):
                vector[k] += bands[lag, max(k, other)] * vector[other]


@njit(forceinline=True, **_FLAGS)
def _record(states: States, page: Array, square: Array, carried: Array, column: Array) -> None:
    for k in range(len(states)):
        page[k, len(states)], page[len(states), k] = carried[k], column[k]
        for j in range(len(states)):
            page[k, j] = square[k, j]


@njit(cache=True, nogil=True, **_FLAGS)
def sweep(states: States, entries: Array, rows: Array, tape: Array) -> float:
    """Return the log density; -inf for a singular covariance.

    `tape` is empty, or (n, n_states + 1, n_states + 2) to receive what `sweep_back` needs.
    """
    size, table = len(states), entries[:-2].reshape(3, len(states))
    # Over the earlier rows, with w their columns of L: the sums of w D w', and of w times L⁻¹y.
    square, carried = carray(stack_memory(states), (size, size)), carray(stack_memory(states), size)
    column = carray(stack_memory(states), size)  # this row's w D
    total, product = len(rows) * np.log(2 * np.pi), 1.0
    for i in range(len(rows)):
        _propagate(states, table, rows[i, _STEP], False, carried, square)
        pivot, solved = entries[-2] * rows[i, _NOISE] + entries[-1], rows[i, _RESIDUAL]
        for k in range(size):
            column[k] = table[_VARIANCE, k] * rows[i, _LEFT + size + k]
            for j in range(size):
                column[k] -= square[k, j] * rows[i, _LEFT + j]
            pivot += column[k] * rows[i, _LEFT + k]
            solved -= carried[k] * rows[i, _LEFT + k]
        if not pivot > 0:
            return -np.inf
        if len(tape):
            tape[i, size, size], tape[i, size, size + 1] = pivot, solved
            _record(states, tape[i], square, carried, column)
        inverse = 1 / pivot
        for k in range(size):
            carried[k] += column[k] * inverse * solved
            for j in range(size):
                square[k, j] += column[k] * inverse * column[j]
        total, product = total + solved * inverse * solved, product * pivot
        if not 1e-100 < product < 1e100:  # few logarithms, as they are slow
            total, product = total + np.log(product), 1.0
    return -(total + np.log(product)) / 2


@njit(cache=True, nogil=True, **_FLAGS)
def sweep_back(states: States, entries: Array, rows: Array, tape: Array) -> tuple[Array, Array]:
    """Return the gradient by the entries, and (2, n) that by each row's residual and variance."""
    size, table = len(states), entries[:-2].reshape(3, len(states))
    by_square = carray(stack_memory(states), (size, size))
    by_carried, by_column = carray(stack_memory(states), size), carray(stack_memory(states), size)
    gradient, by_row = np.zeros(len(entries)), np.empty((2, len(rows)))
    for i in range(len(rows) - 1, -1, -1):
        inverse, solved = 1 / tape[i, size, size], tape[i, size, size + 1]
        by_solved, by_pivot = -solved * inverse, (solved * inverse * solved - 1) * inverse / 2
        for k in range(size):
            spread, weight = 0.0, tape[i, size, k] * inverse
            for j in range(size):
                spread += by_square[k, j] * tape[i, size, j]
            by_column[k] = (2 * spread + solved * by_carried[k]) * inverse
            by_solved += by_carried[k] * weight
            by_pivot -= (spread + solved * by_carried[k]) * inverse * weight
        by_row[0, i], by_row[1, i] = by_solved, by_pivot
        gradient[-2] += by_pivot * rows[i, _NOISE]
        gradient[-1] += by_pivot
        for k in range(size):
            by_column[k] += by_pivot * rows[i, _LEFT + k]
            by_carried[k] -= by_solved * rows[i, _LEFT + k]
            gradient[k] += by_column[k] * rows[i, _LEFT + size + k]
        for k in range(size):  # the slope of τᵏ exp(-τ) is k τᵏ⁻¹ exp(-τ) less itself
            power, lower = table[_POWER, k], max(k - 1, 0)
            by_tau = by_carried[k] * (power * tape[i, lower, size] - tape[i, k, size])
            for j in range(size):
                both = by_column[k] * rows[i, _LEFT + j] + by_column[j] * rows[i, _LEFT + k]
                by_square[k, j] -= both / 2
                by_tau += 2 * by_square[k, j] * (power * tape[i, lower, j] - tape[i, k, j])
            gradient[size + k] += by_tau * rows[i, _STEP]
        _propagate(states, table, rows[i, _STEP], True, by_carried, by_square)
    return gradient, by_row
