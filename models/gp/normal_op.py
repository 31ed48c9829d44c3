"""A PyTensor operation for the normal log density, with its gradient in closed form.

The derivative by the covariance K is (K⁻¹y y'K⁻¹ - K⁻¹)/2, which costs two thirds of n³ after the
Cholesky factor. Differentiating through the factor costs several times that.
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

from exactbayes.models.protocol import Array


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
def _compile(op: NormalLogDensity, **_: Any) -> Callable:
    return _with_gradient if op.with_gradient else _value


def _lapack_routine(name: str) -> Any:
    """Link to SciPy's LAPACK by name: code that holds an address could not be cached."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    binding.add_symbol(f"exactbayes_{name}", address)
    return types.ExternalFunction(f"exactbayes_{name}", types.void(*[types.uintp] * 5))


_POTRF, _POTRI = _lapack_routine("dpotrf"), _lapack_routine("dpotri")
_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_compiled
def _in_place(matrix: Array, invert: bool) -> bool:
    """Factor, or invert from the factor, in the upper triangle: Fortran's lower. True if done."""
    numbers = np.empty(3, np.int32)
    numbers[0], numbers[1], numbers[2] = 0x4C4C4C4C, len(matrix), 0  # "L" in every byte, n, status
    at = numbers.ctypes.data
    size, status = at + np.uintp(4), at + np.uintp(8)
    if invert:
        _POTRI(at, size, matrix.ctypes.data, size, status)
    else:
        _POTRF(at, size, matrix.ctypes.data, size, status)
    return numbers[2] == 0


@_compiled
def _factor(entries: Array, index: NDArray, y: Array) -> tuple[float, Array, Array]:
    """Return the log density, the upper Cholesky factor U, and U⁻ᵀy."""
    n = len(y)
    upper, whitened = np.empty((n, n)), y.copy()
    for i in range(n):
        row, places = upper[i, i:], index[i, i:]
        for j in range(n - i):
            row[j] = entries[places[j]]
    if not _in_place(upper, False):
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
        for i in range(len(y) - 1, -1, -1):
            solved[i] = (solved[i] - matrix[i, i + 1 :] @ solved[i + 1 :]) / matrix[i, i]
        _in_place(matrix, True)
        for i in range(len(y)):
            row, places, rest = matrix[i, i:], index[i, i:], solved[i:]
            gradient[places[0]] += (rest[0] ** 2 - row[0]) / 2
            for j in range(1, len(row)):
                gradient[places[j]] += rest[0] * rest[j] - row[j]
    return np.asarray(total), gradient
