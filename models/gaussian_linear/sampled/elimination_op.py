"""The block elimination of `integrated_effects` as one PyTensor operation with its gradient.

PyTensor would differentiate the same algebra into a graph that takes a minute to compile, for each
shape of model. This is compiled once, in plain loops, and kept on disk.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from numpy.typing import NDArray
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from exactbayes.models.core.types import Array

_CACHE_VERSION = 1  # PyTensor keeps compiled code: raise this when the functions below change
_compiled = njit(cache=True, nogil=True, error_model="numpy")


class Elimination(Op):
    """The log likelihood up to a constant, and its gradient by the first input.

    The inputs are the roots' entries, `df`, and the fields of `integrated_effects.Statistics`.
    With S the penalised sum of squares, the value is -(log det + S) / 2. Where `df` is positive,
    df log(S / 2) stands for S, as the noise is integrated out too.
    """

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(each) for each in inputs], [pt.dscalar(), pt.dvector()])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[0]]

    def perform(self, node: Apply, inputs: Sequence[NDArray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = _evaluate(*(np.array(x, order="C") for x in inputs))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[place == 0, False] for place in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1], *(disconnected_type() for _ in inputs[1:])]


@register_funcify_default_op_cache_key(Elimination)
def _compile(op: Elimination, **_: Any) -> tuple[Callable, int]:
    return _evaluate, _CACHE_VERSION


@_compiled
def _evaluate(
    entries: Array,
    df: Array,
    triangles: Array,
    counts: NDArray,
    projections: Array,
    patterns: NDArray,
    within: Array,
    inner: NDArray,
    outer: NDArray,
    prior: Array,
) -> tuple[Array, Array]:
    (size, k, m), value = projections.shape, np.zeros(())
    small_root, root = _take(entries, inner), _take(entries, outer)
    # B = I + R root root' R' for each distinct R. Minus the derivative by B gathers in `by_b`.
    inverses, by_b = np.zeros(triangles.shape), np.zeros(triangles.shape)
    identity, solved = np.eye(k), np.zeros(projections.shape)
    for p in range(len(triangles)):
        gain = triangles[p] @ small_root
        factor = _inverse_factor(gain @ _transposed(gain), identity)
        np.dot(_transposed(factor), factor, inverses[p])
        for a in range(k):
            value[()] += counts[p] * np.log(factor[a, a])
            for b in range(k):
                by_b[p, a, b] = counts[p] * inverses[p, a, b] / 2
    for j in range(size):
        np.dot(inverses[patterns[j]], projections[j], solved[j])
    stacked = solved.reshape(size * k, m)
    products = _transposed(projections.reshape(size * k, m)) @ stacked + within
    factor = _inverse_factor(_transposed(root) @ products @ root, prior)
    for c in range(m - 1):
        value[()] += np.log(factor[c, c])
    squares = 1 / factor[-1, -1] ** 2 - 1
    value[()] -= (df[()] * np.log(squares / 2) if df[()] else squares) / 2
    # With its last row scaled, factor' factor is -2 times the derivative by the large matrix.
    scale = np.sqrt((df[()] / squares if df[()] else 1.0) * (squares + 1))
    for c in range(m):
        factor[-1, c] *= scale
    mapped, gradient = root @ _transposed(factor), np.zeros(len(entries))
    _subtract_at(gradient, outer, products @ mapped @ factor, 1.0)
    _subtract_half_squares(by_b, patterns, (stacked @ mapped).reshape(size, k, m))
    for p in range(len(triangles)):
        by_root = _transposed(triangles[p]) @ by_b[p] @ triangles[p] @ small_root
        _subtract_at(gradient, inner, by_root, 2.0)
    return value, gradient


@_compiled
def _inverse_factor(first: Array, second: Array) -> Array:
    """Return the inverse of the lower Cholesky factor of a sum; NaN if there is none."""
    lower, inverse = np.zeros(first.shape), np.zeros(first.shape)
    for i in range(len(first)):
        for j in range(i + 1):
            rest = first[i, j] + second[i, j]
            for c in range(j):
                rest -= lower[i, c] * lower[j, c]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        inverse[i, i] = 1 / lower[i, i]
        for j in range(i):
            share = lower[i, j] / lower[i, i]
            for c in range(j + 1):
                inverse[i, c] -= share * inverse[j, c]
    return inverse


@_compiled
def _transposed(matrix: Array) -> Array:
    """Copy, so that every product has one memory layout, and is compiled once."""
    result = np.zeros((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[j, i] = matrix[i, j]
    return result


@_compiled
def _take(entries: Array, places: NDArray) -> Array:
    result = np.zeros(places.shape)
    for i in range(len(places)):
        for j in range(len(places)):
            result[i, j] = entries[places[i, j]]
    return result


@_compiled
def _subtract_at(total: Array, places: NDArray, values: Array, times: float) -> None:
    for i in range(len(places)):
        for j in range(len(places)):
            total[places[i, j]] -= times * values[i, j]


@_compiled
def _subtract_half_squares(total: Array, patterns: NDArray, blocks: Array) -> None:
    size, k, m = blocks.shape
    for j in range(size):
        for a in range(k):
            for b in range(k):
                for c in range(m):
                    total[patterns[j], a, b] -= blocks[j, a, c] * blocks[j, b, c] / 2
