"""Rules for elementwise operations and reductions, on arrays with the points last."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.graph.basic import Apply
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from exactbayes.inference.graph.interpreter import LARGEST_GAMMA
from exactbayes.inference.graph.tape import Slot, Tape, Value, working_dtype


def _softplus(x: NDArray) -> NDArray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: NDArray) -> NDArray:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _log_gamma(x: NDArray) -> NDArray:
    """Give NaN where the differences of these that densities take would be rounding noise.

    A beta-binomial with a huge concentration would otherwise show peaks of any height.
    """
    return np.where(x < LARGEST_GAMMA, special.gammaln(x), np.nan)


def _clip(x: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """Test the bounds in PyTensor's order: they cross where PyMC passes x for an absent one."""
    return np.where(x < low, low, np.where(x > high, high, x))


# Operations for which PyTensor names no array function, or one that differs from its own.
_FUNCTIONS: dict[type, Callable[..., NDArray]] = {
    ps.Softplus: _softplus,
    ps.Log1mexp: _log1mexp,
    ps.Switch: np.where,
    ps.Clip: _clip,
    ps.Identity: np.asarray,
    ps.TriGamma: partial(special.polygamma, 1),
}
# A general power is many times slower than these.
_POWERS: dict[float, Callable] = {1: np.asarray, 2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
_ASSOCIATIVE = ps.Add, ps.Mul, ps.AND, ps.OR, ps.Maximum, ps.Minimum  # take any number of operands


def elementwise(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    """Apply the NumPy or SciPy function that a scalar operation stands for."""
    op = node.op.scalar_op
    if len(node.outputs) > 1:
        return None
    dtype = working_dtype(node.outputs[0])
    if isinstance(op, ps.Cast):
        return [tape.cast(values[0], dtype)]
    # NumPy would add booleans by OR, and take the logarithm of an int8 in half precision.
    if dtype.kind != "b":
        skipped = int(isinstance(op, ps.Switch | ps.Second))
        values = values[:skipped] + [_promoted(tape, x, dtype) for x in values[skipped:]]
    if (simplified := _simplified(tape, op, values)) is not None:
        return [simplified]
    if isinstance(op, ps.GammaLn) and isinstance(values[0], Slot):
        return [tape.call(_log_gamma, *values)]
    function = _function_of(op, dtype)
    if isinstance(op, _ASSOCIATIVE):  # constants and small operands first
        ordered = sorted(values, key=lambda x: (x.size, isinstance(x, Slot)))
        return [reduce(partial(tape.call, function), ordered)]
    return [tape.call(function, *values)]


def reduction(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    """Sum, multiply, or take the extremes along axes of the value at each point."""
    axes = tuple(range(values[0].ndim)) if node.op.axis is None else tuple(node.op.axis)
    ufunc = _function_of(node.op.scalar_op, dtype := working_dtype(node.outputs[0]))
    if not isinstance(ufunc, np.ufunc):
        return None
    return [tape.call(partial(ufunc.reduce, axis=axes, dtype=dtype), *values)]


def _promoted(tape: Tape, value: Value, dtype: np.dtype) -> Value:
    return tape.cast(value, np.promote_types(value.dtype, dtype))


def _function_of(op: ps.ScalarOp, dtype: np.dtype) -> Callable[..., NDArray]:
    if type(op) in _FUNCTIONS:
        return _FUNCTIONS[type(op)]
    if spec := getattr(op, "nfunc_spec", None):
        return import_func_from_string(spec[0])
    return np.vectorize(op.impl, otypes=[dtype])


def _simplified(tape: Tape, op: ps.ScalarOp, values: list[Any]) -> Value | None:
    """Simplify where a constant operand decides the result."""
    first, last = values[0], values[-1]
    if isinstance(op, ps.Second):
        return _broadcast(tape, last, values)
    if isinstance(op, ps.Switch) and not isinstance(first, Slot) and values[1].dtype == last.dtype:
        if first.all():
            return _broadcast(tape, values[1], values)
        return None if first.any() else _broadcast(tape, last, values)
    if isinstance(op, ps.Pow) and not isinstance(last, Slot) and last.size == 1:
        power = _POWERS.get(last.item()) if first.dtype.kind == "f" else None
        return tape.call(power, first) if power else None
    return None


def _broadcast(tape: Tape, value: Value, others: list[Any]) -> Value:
    shape = np.broadcast_shapes(*(x.shape for x in others))
    if value.shape == shape:
        return value
    return tape.call(lambda x: np.broadcast_to(x, (*shape, x.shape[-1])), value)
