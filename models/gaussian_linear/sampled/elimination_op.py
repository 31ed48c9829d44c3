"""The block elimination of `integrated_effects` as one PyTensor operation with its gradient.

PyTensor would differentiate the same algebra into a graph that takes a minute to compile, for each
shape of model. This is compiled once, in plain loops, and kept on disk. Stacks of small matrices
have their long axis last, where the processor does several steps of a loop at once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from exactbayes.models.core.density_op import DensityOp
from exactbayes.models.core.types import Array

_CACHE_VERSION = 3  # PyTensor keeps compiled code: raise this when the functions below change
# Unless it is stated, fastmath comes from the first caller, and a seed's draws depend on the cache.
_FLAGS = {"error_model": "numpy", "fastmath": False}
_compiled = njit(cache=True, nogil=True, **_FLAGS)
_helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_FLAGS)


class Elimination(DensityOp):
    """The log likelihood up to a constant.

    The inputs are the roots' entries, `df`, and the fields of `integrated_effects.Statistics`, with
    the axes of `triangles` and `projections` reversed. With S the penalised sum of squares, the
    value is -(log det + S) / 2. Where `df` is positive, df log(S / 2) stands for S, as the noise is
    integrated out too.
    """

    def function(self) -> Callable:
        return _with_gradient if self.with_gradient else _value


@register_funcify_default_op_cache_key(Elimination)
def _compile(op: Elimination, **_: Any) -> tuple[Callable, int]:
    return njit(op.function()), _CACHE_VERSION


def _value(*inputs: NDArray) -> Array:
    return _evaluate(np.zeros(0), *inputs)


def _with_gradient(*inputs: NDArray) -> tuple[Array, Array]:
    gradient = np.zeros(len(inputs[0]))
    return _evaluate(gradient, *inputs), gradient


@_compiled
def _evaluate(
    gradient: Array,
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
) -> Array:
    """Return the value, and fill `gradient` unless it is empty."""
    (m, k, size), value = projections.shape, np.zeros(())
    small_root, root = _take(entries, inner), _take(entries, outer)
    # B = I + R root root' R' for each distinct R. `gains` holds the transposes of R root.
    gains = (_transposed(small_root) @ _flat(triangles)).reshape(triangles.shape)
    inverses, log_det = _invert_plus_identity(_gram(gains), counts)
    solved = _flat(_times_transposed(projections, _by_level(inverses, patterns)))
    products = _flat(projections) @ _transposed(solved)
    factor = _inverse_factor(products, within, root, prior)
    for c in range(m - 1):
        value[()] += np.log(factor[c, c])
    squares = 1 / factor[-1, -1] ** 2 - 1
    value[()] -= (log_det + (df[()] * np.log(squares / 2) if df[()] else squares)) / 2
    if not len(gradient):
        return value
    # With its last row scaled, factor' factor is -2 times the derivative by the large matrix.
    scale = np.sqrt((df[()] / squares if df[()] else 1.0) * (squares + 1))
    for c in range(m):
        factor[-1, c] *= scale
    mapped = factor @ _transposed(root)
    _subtract_at(gradient, outer, products @ _transposed(mapped) @ factor)
    # The inverses become -2 times the derivative by B.
    _scale_and_subtract(inverses, counts, _gram((mapped @ solved).reshape(m, k, size)), patterns)
    by_gains = _flat(_times_transposed(gains, inverses))
    _subtract_at(gradient, inner, _flat(triangles) @ _transposed(by_gains))
    return value


@_helper
def _inverse_factor(products: Array, within: Array, root: Array, prior: Array) -> Array:
    """Add `within` to `products`, and invert the Cholesky factor of root' products root + prior.

    It has NaN if there is no such factor.
    """
    for i in range(len(within)):
        for j in range(len(within)):
            products[i, j] += within[i, j]
    lower, inverse = _transposed(root) @ products @ root, np.zeros(prior.shape)
    for i in range(len(prior)):
        for j in range(i + 1):
            rest = lower[i, j] + prior[i, j]
            for c in range(j):
                rest -= lower[i, c] * lower[j, c]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        inverse[i, i] = 1 / lower[i, i]
        for j in range(i):
            share = lower[i, j] / lower[i, i]
            for c in range(j + 1):
                inverse[i, c] -= share * inverse[j, c]
    return inverse


@_helper
def _invert_plus_identity(stack: Array, counts: NDArray) -> tuple[Array, float]:
    """Return the inverses of I + `stack`, which is spoilt, and `counts` @ their log determinants.

    The row operations that make a matrix triangular turn I into the inverse of its factor.
    """
    (k, _, size), factors, log_det = stack.shape, np.zeros(stack.shape), 0.0
    for i in range(k):
        for p in range(size):
            factors[i, i, p] = 1.0
            log_det += counts[p] * np.log(1 + stack[i, i, p])
        for c in range(k):
            for p in range(size):
                scale = 1 / np.sqrt(1 + stack[i, i, p])
                factors[i, c, p] *= scale
                stack[i, c, p] *= scale if c > i else 1.0
        for row in range(i + 1, k):
            for c in range(k):
                for p in range(size):
                    factors[row, c, p] -= stack[i, row, p] * factors[i, c, p]
                    stack[row, c, p] -= stack[i, row, p] * stack[i, c, p]
    return _gram(factors), log_det


@_helper
def _times_transposed(left: Array, right: Array) -> Array:
    """Return A B' for stacks of A and B."""
    result = np.zeros((len(left), len(right), left.shape[2]))
    for a in range(len(left)):
        for b in range(len(right)):
            for c in range(left.shape[1]):
                for p in range(left.shape[2]):
                    result[a, b, p] += left[a, c, p] * right[b, c, p]
    return result


@_helper
def _gram(stack: Array) -> Array:
    """Return A'A for a stack of A."""
    rows, k, size = stack.shape
    result = np.zeros((k, k, size))
    for c in range(rows):
        for a in range(k):
            for b in range(k):
                for p in range(size):
                    result[a, b, p] += stack[c, a, p] * stack[c, b, p]
    return result


@_helper
def _by_level(stack: Array, patterns: NDArray) -> Array:
    result = np.zeros((len(stack), len(stack), len(patterns)))
    for a in range(len(stack)):
        for b in range(len(stack)):
            for j in range(len(patterns)):
                result[a, b, j] = stack[a, b, patterns[j]]
    return result


@_helper
def _scale_and_subtract(stack: Array, counts: NDArray, by_level: Array, patterns: NDArray) -> None:
    for a in range(len(stack)):
        for b in range(len(stack)):
            for p in range(len(counts)):
                stack[a, b, p] *= counts[p]
            for j in range(len(patterns)):
                stack[a, b, patterns[j]] -= by_level[a, b, j]


@_helper
def _flat(stack: Array) -> Array:
    return stack.reshape(len(stack), stack.shape[1] * stack.shape[2])


@_helper
def _transposed(matrix: Array) -> Array:
    """Copy, so that every product has one memory layout, and is compiled once."""
    result = np.zeros((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[j, i] = matrix[i, j]
    return result


@_helper
def _take(entries: Array, places: NDArray) -> Array:
    result = np.zeros(places.shape)
    for i in range(len(places)):
        for j in range(len(places)):
            result[i, j] = entries[places[i, j]]
    return result


@_helper
def _subtract_at(total: Array, places: NDArray, values: Array) -> None:
    for i in range(len(places)):
        for j in range(len(places)):
            total[places[i, j]] -= values[i, j]
