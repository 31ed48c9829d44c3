"""A PyTensor operation for the normal log density, with its gradient in closed form.

The derivative by a dense covariance K is (K⁻¹y y'K⁻¹ - K⁻¹)/2, which costs two thirds of n³ after
the Cholesky factor. LAPACK is called directly because numba has no inverse from a Cholesky factor,
and its general inverse makes a gradient two or three times as slow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding
from numba import njit, types
from numba.extending import get_cython_function_address
from numpy.typing import NDArray
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from exactbayes.models.core.density_op import DensityOp
from exactbayes.models.core.types import Array
from exactbayes.models.gp.sampled.semiseparable import sweep, sweep_back

_CACHE_VERSION = 4  # PyTensor keeps compiled code: raise this when either route's code changes


class NormalLogDensity(DensityOp):
    """The log density of a zero-mean normal; -inf where its covariance is singular.

    The first input holds the unknown `entries`, and the others are data. With no `n_states` those
    are an (n, n) `index` and `y`, and the covariance is the upper triangle of ``entries[index]``.
    Otherwise the inputs are those of `semiseparable.sweep`.
    """

    __props__ = ("n_states", "with_gradient")

    def __init__(self, n_states: int) -> None:
        self.n_states = n_states

    def function(self) -> Callable:
        states = (0,) * self.n_states

        def value(entries: Array, rows: Array) -> Array:
            return np.asarray(sweep(states, entries.copy(), rows, np.empty((0, 0, 0))))

        def both(entries: Array, rows: Array) -> tuple[Array, Array]:
            entries, tape = entries.copy(), np.empty((len(rows), len(states) + 1, len(states) + 2))
            total = sweep(states, entries, rows, tape)
            gradient = (
                sweep_back(states, entries, rows, tape)[0] if total > -np.inf else 0 * entries
            )
            return np.asarray(total), gradient

        return ((value, both) if states else (_value, _with_gradient))[self.with_gradient]

    def given_others(self, entries: Array, *data: NDArray) -> Array:
        """Return log p(y[i] | other y), (n,), for the rows in the order of the data."""
        if states := (0,) * self.n_states:
            tape = np.empty((len(data[0]), len(states) + 1, len(states) + 2))
            sweep(states, entries, *data, tape)
            solved, by_variance = sweep_back(states, entries, *data, tape)[1]
            precision = solved**2 - 2 * by_variance
        else:
            _, matrix, solved = _factor(entries, *data)
            _solve_and_invert(matrix, solved)
            precision = np.diag(matrix)
        return (np.log(precision / (2 * np.pi)) - solved**2 / precision) / 2


@register_funcify_default_op_cache_key(NormalLogDensity)
def _compile(op: NormalLogDensity, **_: Any) -> tuple[Callable, int]:
    return njit(op.function()) if op.n_states else op.function(), _CACHE_VERSION


def _routine(name: str) -> Any:
    """Link to SciPy's LAPACK by name: code that holds an address could not be cached."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    binding.add_symbol(f"exactbayes_{name}", address)
    return types.ExternalFunction(f"exactbayes_{name}", types.void(*[types.intp] * 5))


_POTRF, _POTRI = _routine("dpotrf"), _routine("dpotri")
_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_compiled
def _lapack(matrix: Array, invert: bool) -> bool:
    """Factor the upper triangle in place, or `invert` from that factor; say if it succeeded."""
    # Fortran takes everything by address, and sees our upper triangle as its lower one.
    letter, counts = np.array([ord("L")], np.uint8), np.array([len(matrix), 0], np.int32)
    lower, size = np.intp(letter.ctypes.data), np.intp(counts.ctypes.data)
    if invert:
        _POTRI(lower, size, np.intp(matrix.ctypes.data), size, size + counts.itemsize)
    else:
        _POTRF(lower, size, np.intp(matrix.ctypes.data), size, size + counts.itemsize)
    return counts[1] == 0 and letter[0] > 0  # reading both also keeps them alive until here


@_compiled
def _solve_and_invert(matrix: Array, solved: Array) -> None:
    """Turn U⁻ᵀy into K⁻¹y, and the factor U into the upper triangle of K⁻¹, in place."""
    for i in range(len(matrix) - 1, -1, -1):
        solved[i] = (solved[i] - matrix[i, i + 1 :] @ solved[i + 1 :]) / matrix[i, i]
    _lapack(matrix, True)


@_compiled
def _factor(entries: Array, index: NDArray, y: Array) -> tuple[float, Array, Array]:
    """Return the log density, the upper Cholesky factor U, and U⁻ᵀy."""
    n = len(y)
    upper, whitened = np.empty((n, n)), y.copy()
    for i in range(n):
        row, places = upper[i, i:], index[i, i:]
        for j in range(n - i):
            row[j] = entries[places[j]]
    if not _lapack(upper, False):
        return -np.inf, upper, whitened
    total = -n * np.log(2 * np.pi) / 2
    for i in range(n):
        whitened[i] = first = whitened[i] / upper[i, i]
        row, rest = upper[i, i + 1 :], whitened[i + 1 :]
        for j in range(len(row)):
            rest[j] -= row[j] * first
        total -= np.log(upper[i, i]) + first**2 / 2
    return total, upper, whitened


@_compiled
def _value(entries: Array, index: NDArray, y: Array) -> Array:
    return np.asarray(_factor(entries, index, y)[0])


@_compiled
def _with_gradient(entries: Array, index: NDArray, y: Array) -> tuple[Array, Array]:
    total, matrix, solved = _factor(entries, index, y)
    gradient = np.zeros(len(entries))
    if total > -np.inf:
        _solve_and_invert(matrix, solved)
        for i in range(len(y)):
            row, places, rest = matrix[i, i:], index[i, i:], solved[i:]
            gradient[places[0]] += (rest[0] ** 2 - row[0]) / 2
            for j in range(1, len(row)):
                gradient[places[j]] += rest[0] * rest[j] - row[j]
    return np.asarray(total), gradient
