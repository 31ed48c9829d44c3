"""A PyTensor operation for the normal log density, with its gradient in closed form.

The derivative by the covariance K is (K⁻¹y y'K⁻¹ - K⁻¹)/2, which costs two thirds of n³ after the
Cholesky factor. Differentiating through the factor costs several times that. LAPACK is called
directly because numba has no inverse from a Cholesky factor, and one built from its matrix products
takes twice as long.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from llvmlite import binding
from numba import njit, types
from numba.extending import get_cython_function_address
from numpy.typing import NDArray
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor.rewriting.basic import register_specialize

from exactbayes.models.core.types import Array

_CACHE_VERSION = 3  # PyTensor keeps compiled code: raise this when the functions below change


class NormalLogDensity(Op):
    """The log density at `y`, (n,), of a zero-mean normal with covariance ``entries[index]``.

    `index` is (n, n), and only its upper triangle is read. The result is -inf for a singular
    covariance. `with_gradient` adds a second output, the gradient by `entries`.
    """

    __props__ = ("with_gradient",)

    def __init__(self, with_gradient: bool = False) -> None:
        self.with_gradient = with_gradient

    def make_node(self, entries: Any, index: Any, y: Any) -> Apply:
        outputs = [pt.dscalar(), pt.dvector()] if self.with_gradient else [pt.dscalar()]
        return Apply(self, [pt.as_tensor(each) for each in (entries, index, y)], outputs)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[0]][: len(node.outputs)]

    def perform(self, node: Apply, inputs: Sequence[NDArray], outputs: list[list[Any]]) -> None:
        results = _with_gradient(*inputs) if self.with_gradient else [_value(*inputs)]
        for output, result in zip(outputs, results, strict=True):
            output[0] = np.asarray(result)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[connected] * len(node.outputs) for connected in (True, False, True)]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        by_y = grad_not_implemented(self, 2, inputs[2])
        if self.with_gradient:
            return [grad_not_implemented(self, 0, inputs[0]), disconnected_type(), by_y]
        return [cotangents[0] * NormalLogDensity(True)(*inputs)[1], disconnected_type(), by_y]


@register_specialize
@node_rewriter([NormalLogDensity])
def share_the_cholesky_factor(graph: Any, node: Apply) -> list[Any] | None:
    """Where the gradient is computed anyway, take the value from the same call."""
    twins = (client for client, _ in graph.clients[node.inputs[0]] if client.inputs == node.inputs)
    twin = next((client for client in twins if client.op == NormalLogDensity(True)), None)
    return None if node.op.with_gradient or twin is None else twin.outputs[:1]


@register_funcify_default_op_cache_key(NormalLogDensity)
def _compile(op: NormalLogDensity, **_: Any) -> tuple[Callable, int]:
    return _with_gradient if op.with_gradient else _value, _CACHE_VERSION


def _routine(library: str, name: str, n_arguments: int) -> Any:
    """Link to SciPy's BLAS or LAPACK by name: code that holds an address could not be cached."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    binding.add_symbol(f"exactbayes_{name}", address)
    return types.ExternalFunction(f"exactbayes_{name}", types.void(*[types.intp] * n_arguments))


# Fortran takes everything by address, and sees our upper triangle as its lower one.
_POTRF, _LAUUM = _routine("lapack", "dpotrf", 5), _routine("lapack", "dlauum", 5)
_TRTRI, _TRMM = _routine("lapack", "dtrtri", 6), _routine("blas", "dtrmm", 11)
_LETTERS, _SIGNS = np.frombuffer(b"LRN", np.uint8).copy(), np.array([1.0, -1.0])
_BLOCK = 32  # rows; see `_solve_and_invert`
_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


def log_density_given_others(entries: Array, index: NDArray, y: Array) -> Array:
    """Return log p(y[i] | other y), (n,), under the same normal distribution."""
    _, matrix, solved = _factor(entries, index, y)
    _solve_and_invert(matrix, solved)
    return (np.log(np.diag(matrix) / (2 * np.pi)) - solved**2 / np.diag(matrix)) / 2


@_compiled
def _at(array: NDArray, position: int) -> np.intp:
    return np.intp(array.ctypes.data) + position * array.itemsize


@_compiled
def _cholesky(matrix: Array) -> bool:
    """Factor the upper triangle in place, and say whether that succeeded."""
    counts = np.array([len(matrix), 0], np.int32)
    _POTRF(_at(_LETTERS, 0), _at(counts, 0), _at(matrix, 0), _at(counts, 0), _at(counts, 1))
    return counts[1] == 0


@_compiled
def _solve_and_invert(matrix: Array, solved: Array) -> bool:
    """Turn U⁻ᵀy into K⁻¹y, and the factor U into the upper triangle of K⁻¹, in place.

    The second is LAPACK's dpotri, in smaller blocks than OpenBLAS takes: its own spend most of
    their time outside matrix products at a few hundred rows.
    """
    n, counts = len(matrix), np.array([len(matrix), 0, 0, 0], np.int32)
    for i in range(n - 1, -1, -1):
        solved[i] = (solved[i] - matrix[i, i + 1 :] @ solved[i + 1 :]) / matrix[i, i]
    size, width, height, status = _at(counts, 0), _at(counts, 1), _at(counts, 2), _at(counts, 3)
    lower = left = _at(_LETTERS, 0)
    right, plain, plus, minus = _at(_LETTERS, 1), _at(_LETTERS, 2), _at(_SIGNS, 0), _at(_SIGNS, 1)
    for stop in range(n, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        counts[1], counts[2] = stop - start, n - stop
        block, done = _at(matrix, start * (n + 1)), _at(matrix, stop * (n + 1))
        beside = _at(matrix, start * n + stop)
        _TRTRI(lower, plain, width, block, size, status)
        _TRMM(left, lower, plain, plain, height, width, minus, done, size, beside, size)
        _TRMM(right, lower, plain, plain, height, width, plus, block, size, beside, size)
    _LAUUM(lower, size, _at(matrix, 0), size, status)
    return counts[3] == 0  # reading the counts also keeps them alive until here


@_compiled
def _factor(entries: Array, index: NDArray, y: Array) -> tuple[float, Array, Array]:
    """Return the log density, the upper Cholesky factor U, and U⁻ᵀy."""
    n = len(y)
    upper, whitened = np.empty((n, n)), y.copy()
    for i in range(n):
        row, places = upper[i, i:], index[i, i:]
        for j in range(n - i):
            row[j] = entries[places[j]]
    if not _cholesky(upper):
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
