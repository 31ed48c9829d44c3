"""Translate PyTensor operations into NumPy calls on arrays with the points last.

A rule returns the values of a node's outputs, or None to decline. An operation without a rule
runs its own ``perform`` once per point, and raises `NotBatchable` if its result changes shape.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from timeit import timeit
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

from exactbayes.inference.graph import indexing, internals, linalg
from exactbayes.inference.graph.compiled import Compiled
from exactbayes.inference.graph.elementwise import elementwise, reduction
from exactbayes.inference.graph.interpreter import Evaluate, blockwise_loop, performer
from exactbayes.inference.graph.search import is_black_box
from exactbayes.inference.graph.tape import (
    NotBatchable,
    Randomness,
    Slot,
    Tape,
    Value,
    working_dtype,
)
from exactbayes.models.core.density_op import DensityOp

type Rule = Callable[[Tape, Apply, list[Any]], Sequence[Value] | None]

_CALL_COST = 10_000  # a Python call takes as long as this many elementwise operations
# Only a clock can tell a black box's cost. With two grades, noise seldom changes a result.
SLOW_COST, _SLOW_SECONDS = 1e7, 1e-3


def trace(tape: Tape, outputs: Sequence[Variable], given: Mapping[Variable, Value]) -> list[Value]:
    """Record on `tape` how `outputs` follow from the `given` variables."""
    known = dict(given)

    def value_of(variable: Variable) -> Any:
        if isinstance(variable.type, RandomType):
            return tape.randomness
        if variable in known:
            return known[variable]
        if isinstance(variable, Constant):
            return np.asarray(variable.data) if np.isscalar(variable.data) else variable.data
        if isinstance(variable, SharedVariable):
            return variable.get_value(borrow=True)
        raise ValueError(f"the graph depends on {variable}, which is not a variable of the model")

    for node in toposort(outputs, blockers=given):
        results = _translate(tape, node, [value_of(variable) for variable in node.inputs])
        for variable, result in zip(node.outputs, results, strict=True):
            known.setdefault(variable, _as_declared(tape, result, variable))
    return [value_of(output) for output in outputs]


def record_compiled(
    tape: Tape, inputs: Sequence[Variable], outputs: Sequence[Variable], slots: Sequence[Slot]
) -> list[Value]:
    """Record the whole graph as one call of PyTensor's compiled function for each point."""
    values = [tape.randomness, *slots]
    return _looped(tape, Compiled(inputs, outputs), values, outputs, _CALL_COST)[1]


def _as_declared(tape: Tape, value: Any, variable: Variable) -> Any:
    """Give a result the type that the graph declares, where NumPy's own rules chose another."""
    if isinstance(variable.type, pt.TensorType) and isinstance(value, Slot | np.ndarray):
        return tape.cast(value, working_dtype(variable))
    return value


def _translate(tape: Tape, node: Apply, values: list[Any]) -> Sequence[Value]:
    if _adds_as_booleans(node):
        raise NotBatchable
    for op_type, rule in _ALWAYS:
        if isinstance(node.op, op_type) and (results := rule(tape, node, values)) is not None:
            return results
    if not any(isinstance(value, Slot) for value in values):
        return _performer(node)(*values)
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    for op_type, rule in linalg.RULES if op is not node.op else _WHEN_VARYING:
        if isinstance(op, op_type) and (results := rule(tape, node, values)) is not None:
            return results
    return _point_by_point(tape, node, values)


def _adds_as_booleans(node: Apply) -> bool:
    """Spot a sum that is declared boolean: a count or an OR, as the compiler happens to fuse it."""
    adds = isinstance(getattr(node.op, "scalar_op", node.op), ps.Add | extra_ops.CumOp)
    return adds and node.outputs[0].dtype == "bool"


def _performer(node: Apply) -> Evaluate:
    """Return a function that evaluates the node at one point."""
    if isinstance(node.op, Scan):
        inputs = [variable.type() for variable in node.inputs]
        copy = Apply(node.op, inputs, [variable.type() for variable in node.outputs])
        return partial(Compiled(inputs, copy.outputs), None)
    return blockwise_loop(node, _performer) if isinstance(node.op, Blockwise) else performer(node)


def _point_by_point(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    is_random = any(isinstance(each.type, RandomType) for each in node.inputs)
    if isinstance(node.op, IfElse) or (is_random and isinstance(node.op, Scan)):
        raise NotBatchable  # branches of two shapes, or a loop that draws until it succeeds
    # Operations without a rule are mostly factorisations, whose work grows as size^1.5.
    size = max(math.prod(getattr(value, "shape", ())) for value in values)
    cost = _CALL_COST + size**1.5 / 30
    perform = _performer(node)
    if is_black_box(node.op) and not is_random:
        times = (timeit(partial(perform, *map(tape.example, values)), number=1) for _ in range(3))
        cost = SLOW_COST if all(seconds > _SLOW_SECONDS for seconds in times) else cost
    joined, results = _looped(tape, perform, values, node.outputs, cost)
    if not is_random and any(None in getattr(x.type, "shape", ()) for x in node.outputs):
        tape.guards.append(joined)
    return results


def _looped(
    tape: Tape,
    perform: Evaluate,
    values: list[Any],
    outputs: Sequence[Variable],
    cost: float,
) -> tuple[Value, list[Value]]:
    """Record a call of `perform` for each point; return its results together, and singly."""
    varying = [place for place, value in enumerate(values) if isinstance(value, Slot)]
    fixed = [None if isinstance(value, Slot) else value for value in values]
    is_array = [not isinstance(output.type, RandomType) for output in outputs]
    shapes: dict[int, tuple[int, ...]] = {}  # at the example, which is the first point met

    def stack(k: int, arrays: Sequence[NDArray]) -> NDArray:
        if {np.shape(each) for each in arrays} != {shapes.setdefault(k, np.shape(arrays[0]))}:
            raise NotBatchable("a variable's shape changes with the values of the parameters")
        return np.moveaxis(np.array(arrays), 0, -1)

    def loop(randomness: Randomness, *batches: Any) -> list[NDArray | None]:
        arguments, results = list(fixed), []
        for point in range(randomness.size):
            for place, batch in zip(varying, batches, strict=True):
                if isinstance(batch, Randomness):
                    arguments[place] = _own_generator(batch.rng)
                else:  # one value may serve all the points
                    arguments[place] = batch[..., point % batch.shape[-1]]
            results.append(perform(*arguments))
        columns = enumerate(zip(*results, strict=True))
        return [stack(k, each) if is_array[k] else None for k, each in columns]

    joined = tape.call(loop, tape.randomness, *(values[place] for place in varying), cost=cost)
    return joined, [tape.call(operator.itemgetter(k), joined) for k in range(len(outputs))]


def _own_generator(rng: np.random.Generator | int | None) -> np.random.Generator | None:
    """Return a generator that ``perform`` may copy without repeating a later draw."""
    if isinstance(rng, np.random.Generator):
        return rng.spawn(1)[0]
    return None if rng is None else np.random.default_rng(rng)


def _inline(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    return trace(tape, node.op.inner_outputs, dict(zip(node.op.inner_inputs, values, strict=True)))


def _unroll(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    """Write out a scan of fixed length, so that each of its steps serves all the points."""
    op, info = node.op, node.op.info
    if info.as_while or info.n_mit_mot or isinstance(values[0], Slot):
        return None
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    buffers = [*op.outer_mitsot(values), *op.outer_sitsot(values)]
    histories = [
        [tape.call(operator.itemgetter(k), buffer) for k in range(-min(lags))]
        for buffer, lags in zip(buffers, taps, strict=True)
    ] + [[] for _ in range(info.n_nit_sot)]
    untraced = op.outer_untraced_sit_sot(values)
    for step in range(int(values[0])):
        inner = [tape.call(operator.itemgetter(step), each) for each in op.outer_seqs(values)]
        inner += [past[lag] for past, lags in zip(histories, taps, strict=False) for lag in lags]
        inner += [*untraced, *op.outer_non_seqs(values)]
        results = trace(tape, op.inner_outputs, dict(zip(op.inner_inputs, inner, strict=True)))
        for history, result in zip(histories, results, strict=False):
            history.append(result)
        untraced = results[len(histories) :]
    kept = [buffer.shape[0] for buffer in buffers] + [int(n) for n in op.outer_nitsot(values)]
    stacks = [tape.call(_stack, *each[-n:]) for each, n in zip(histories, kept, strict=True)]
    return [*stacks, *untraced]


def _stack(*arrays: NDArray) -> NDArray:
    return np.stack(np.broadcast_arrays(*arrays))


def _draw(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    op, (_, size, *parameters) = node.op, values
    varies = any(isinstance(each, Slot) for each in parameters)
    # A user's function may take the points for entries of one draw, and CAR takes one scale only.
    is_doubtful = isinstance(op, internals.CustomDistRV) and not tape.custom_draws_broadcast
    if isinstance(size, Slot) or isinstance(op, pm.CAR) or (is_doubtful and varies):
        return None
    batches = [x.shape[: x.ndim - n] for x, n in zip(parameters, op.ndims_params, strict=True)]
    batch = np.broadcast_shapes(*batches) if size is None else tuple(map(int, size))
    padding = [tuple(range(1, 1 + len(batch) - len(each))) for each in batches]

    def draw(randomness: Randomness, *arrays: NDArray) -> NDArray:
        if randomness.rng is None:
            raise ValueError(
                "the model's density is itself random, as with a Simulator or Minibatch"
            )
        points_first = (np.moveaxis(x, -1, 0) for x in arrays)
        aligned = map(np.expand_dims, points_first, padding)
        draws = op.rng_fn(
            np.random.default_rng(randomness.rng), *aligned, (randomness.size, *batch)
        )
        return np.moveaxis(np.asarray(draws, dtype=node.outputs[1].dtype), 0, -1)

    return [tape.randomness, tape.call(draw, tape.randomness, *parameters)]


def _check(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    """Make a failed assertion spoil its own point only; one that fails everywhere raises."""
    result, *conditions = values
    if not all(each.all() for each in conditions if not isinstance(each, Slot)):
        raise node.op.exc_type(node.op.msg)
    varying: list[Value] = [each for each in conditions if isinstance(each, Slot)]
    if not varying or result.dtype.kind != "f":
        return [result]
    holds = reduce(partial(tape.call, np.logical_and), varying)
    return [tape.call(lambda ok, x: np.where(ok, x, np.nan), holds, result)]


def _choose(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    """The points may differ in which branch of an ``ifelse`` they take."""
    condition, count = values[0], len(node.outputs)
    pairs = list(zip(values[1 : 1 + count], values[1 + count :], strict=True))
    if not isinstance(condition, Slot):
        return [first if condition else second for first, second in pairs]
    if any(first.shape != second.shape for first, second in pairs):
        return None
    return [tape.choose(condition, *pair) for pair in pairs]


def _density(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    function, (points, *data) = node.op.batched(), values
    if function is None or node.op.with_gradient or any(isinstance(x, Slot) for x in data):
        return None
    data = [np.asarray(x, order="C") for x in data]
    return [tape.call(lambda x: function(x.T.copy(), *data), points, cost=_CALL_COST)]


def _accumulate(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    function = np.cumsum if node.op.mode == "add" else np.cumprod
    return [tape.call(partial(function, axis=node.op.axis), *values)]


# These leave a value as it is.
UNCHANGED = basic.ScalarFromTensor, basic.TensorFromScalar, SpecifyShape, DeepCopyOp, TypeCastingOp
# These rules serve constants too, for which ``perform`` would compile or differ from compiled code.
_ALWAYS: list[tuple[Any, Rule]] = [
    (Elemwise, elementwise),
    (CAReduce, reduction),
    (UNCHANGED, lambda tape, node, values: values[:1]),
    (Shape, lambda tape, node, values: [np.array(values[0].shape, dtype=np.int64)]),
    (Shape_i, lambda tape, node, values: [np.array(values[0].shape[node.op.i])]),
    (CheckAndRaise, _check),
    (OpFromGraph, _inline),
    (IfElse, _choose),
    (Scan, _unroll),
    (RandomVariable, _draw),
]
_WHEN_VARYING: list[Any] = [
    *indexing.RULES,
    *linalg.RULES,
    (extra_ops.CumOp, _accumulate),
    (DensityOp, _density),
]
