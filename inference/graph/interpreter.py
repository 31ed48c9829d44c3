"""Evaluate a graph at one point by PyTensor's own Python code, to check the batched rules.

It uses none of those rules, and nothing is compiled: each node runs its ``perform``.
That is slow, a few milliseconds a point for a small model, but a check needs only a few points.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType

from exactbayes.inference.graph.compiled import COMPILED_LOCK
from exactbayes.inference.graph.search import is_black_box

type Evaluate = Callable[..., list[Any]]

SEED = 0  # every random operation starts afresh from it, so that the order of nodes cannot matter
LARGEST_GAMMA = 1e11  # past this, differences of log-gamma functions are rounding noise
_FEWEST_POINTS = 2  # checked however large the graph
_BUDGET = 2e6  # elementwise operations that one check may spend on further points
_NODE_WORK = 1000  # the overhead of one ``perform``, in elementwise operations
_DOUBLE, _SINGLE = 1e-9, 1e-5  # relative gaps that rounding explains, with room for long sums
_NUDGES = 1 + 1e-13 * np.array([-3, -1, 1, 2])  # enough to change how everything rounds
_NOISE_MARGIN = 100  # four nudges give only the order of magnitude of the noise
_OVERFLOWING = 1e100  # one order of operations reaches infinity here before another does


class Interpreter:
    """Evaluates `outputs` at one value of each of `inputs`, and judges claimed values.

    Attributes
    ----------
    is_repeatable
        False if a loop draws random numbers, so that no other evaluation can be held against it.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._dtypes = [variable.type.dtype for variable in inputs]
        self._work, self._rounding, self.is_repeatable = 0, _DOUBLE, True
        self._evaluate = self._graph(inputs, outputs)

    def __call__(self, *values: NDArray) -> list[NDArray] | None:
        """Return the outputs, or None where PyTensor's evaluation fails."""
        try:
            with np.errstate(all="ignore"):
                return self._evaluate(*map(np.array, values, self._dtypes))
        except Exception:  # an operation may raise anything at a point that it does not allow
            return None

    def confirms(
        self, values: Sequence[NDArray], claims: Sequence[NDArray], atol: float = 0.0
    ) -> bool:
        """Say whether `claims`, each (m, *its shape), are the outputs at the m points `values`.

        Later points are left out for a large graph. At least one must have been compared.
        """
        verdicts = self._verdicts(values, claims, atol)
        return next(verdicts, False) and all(verdicts)

    def _verdicts(
        self, values: Sequence[NDArray], claims: Sequence[NDArray], atol: float
    ) -> Iterator[bool]:
        self._work = n_compared = 0
        for row in range(len(claims[0])):
            if n_compared >= _FEWEST_POINTS and self._work > _BUDGET:
                return
            point, claimed = ([each[row] for each in arrays] for arrays in (values, claims))
            if (expected := self(*point)) is not None:
                n_compared += 1
                yield self._agrees(claimed, expected, [atol] * len(claimed)) or self._agrees(
                    claimed, expected, [atol + each for each in self._noise(point, expected)]
                )

    def _agrees(self, claimed: list[NDArray], expected: list[NDArray], slack: list[Any]) -> bool:
        for a, b, atol in zip(map(_tamed, claimed), map(_tamed, expected), slack, strict=True):
            if a.shape != b.shape:
                return False
            allowed = atol + self._rounding * np.fmax(np.abs(b), 1e-3)
            if not ((np.abs(a - b) <= allowed) | np.isnan(a) & np.isnan(b) | np.isinf(atol)).all():
                return False
        return True

    def _noise(self, point: list[NDArray], expected: list[NDArray]) -> list[NDArray]:
        """Measure how far rounding moves each output, which is far for a near-singular matrix."""
        noise = [np.zeros(np.shape(each)) for each in expected]
        for nudge in _NUDGES:
            nudged = self(*[x * nudge if x.dtype.kind == "f" else x for x in point]) or expected
            for widest, a, b in zip(noise, map(_tamed, nudged), map(_tamed, expected), strict=True):
                if a.shape == b.shape:
                    gap = np.where(np.isnan(a) == np.isnan(b), np.abs(a - b), np.inf)
                    np.fmax(widest, _NOISE_MARGIN * gap, out=widest)
        return noise

    def _graph(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Evaluate:
        nodes = [(n, self._counted(self._node(n))) for n in toposort(outputs, blockers=inputs)]

        def evaluate(*values: Any) -> list[Any]:
            known = dict(zip(inputs, values, strict=True))
            for node, perform in nodes:
                results = perform(*[_value(each, known) for each in node.inputs])
                known.update(zip(node.outputs, results, strict=True))
            return [_value(each, known) for each in outputs]

        return evaluate

    def _node(self, node: Apply) -> Evaluate:
        op = node.op
        if any(getattr(x, "dtype", "") in ("float16", "float32") for x in node.outputs):
            self._rounding = _SINGLE
        if isinstance(op, OpFromGraph):  # its own ``perform`` would compile
            return self._graph(op.inner_inputs, op.inner_outputs)
        if isinstance(op, Blockwise):
            return blockwise_loop(node, lambda core: self._counted(self._node(core)))
        if isinstance(op, IfElse):
            count = len(node.outputs)
            return lambda condition, *both: list(both[:count] if condition else both[count:])
        if isinstance(op, Scan):
            return self._scan(node)
        return _elemwise(node) if isinstance(op, Elemwise) else performer(node)

    def _counted(self, perform: Evaluate) -> Evaluate:
        def counted(*values: Any) -> list[Any]:
            results = perform(*values)
            self._work += _NODE_WORK + getattr(results[-1], "size", 0)
            return results

        return counted

    def _scan(self, node: Apply) -> Evaluate:
        if any(isinstance(x.type, RandomType) for x in node.inputs):
            self.is_repeatable = False
        inputs = [x.type() for x in node.inputs]
        function: Evaluate | None = None

        def perform(*values: Any) -> list[Any]:
            nonlocal function
            with pytensor.config.change_flags(mode="FAST_COMPILE"):  # plain Python, inside too
                function = function or pytensor.function(
                    inputs, node.op(*inputs, return_list=True), on_unused_input="ignore"
                )
                self._work += _NODE_WORK * int(values[0]) * len(node.op.fgraph.apply_nodes)
                return function(*values)

        return perform


def _value(variable: Variable, known: dict[Variable, Any]) -> Any:
    if isinstance(variable.type, RandomType):
        return np.random.default_rng(SEED)
    if variable in known:
        return known[variable]
    return variable.get_value() if isinstance(variable, SharedVariable) else variable.data


def performer(node: Apply) -> Evaluate:
    """Return a function that runs a node's own ``perform`` on one value of each input."""
    # A copy, as ``perform`` leaves tags on it, and the rest of the graph would be pickled with it.
    inputs = [x.clone() if isinstance(x, Constant) else x.type() for x in node.inputs]
    node = Apply(node.op, inputs, [x.type() for x in node.outputs])
    if isinstance(node.op, Elemwise):
        node.op.prepare_node(node, None, None, "py")

    def perform(*values: Any) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, list(values), storage)
        return [np.asarray(x) if np.isscalar(x) else x for (x,) in storage]

    # An operation with a graph inside keeps one compiled function, which parallel runs would share.
    # Nor need a user's code be thread-safe.
    is_compiled = isinstance(getattr(node.op, "core_op", node.op), HasInnerGraph)
    return partial(_one_at_a_time, perform) if is_compiled or is_black_box(node.op) else perform


def _one_at_a_time(perform: Evaluate, *values: Any) -> list[Any]:
    with COMPILED_LOCK:
        return perform(*values)


def blockwise_loop(node: Apply, evaluator: Callable[[Apply], Evaluate]) -> Evaluate:
    """Loop over a Blockwise's batch axes here, because its own loop compiles the core operation."""
    n_batch = node.op.batch_ndim(node)
    inputs = [pt.tensor(dtype=x.dtype, shape=x.type.shape[n_batch:]) for x in node.inputs]
    core = evaluator(node.op.core_op.make_node(*inputs))

    def perform(*values: NDArray) -> list[Any]:
        batch = np.broadcast_shapes(*(x.shape[:n_batch] for x in values))
        full = [np.broadcast_to(x, batch + x.shape[n_batch:]) for x in values]
        results = [core(*[x[*index, ...] for x in full]) for index in np.ndindex(batch)]
        return [np.reshape(x, batch + np.shape(x[0])) for x in zip(*results, strict=True)]

    return perform if n_batch else core


def _elemwise(node: Apply) -> Evaluate:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if isinstance(op, ps.Add | ps.Mul):
        # Compiled code counts where booleans are added to a number; ``perform`` takes their OR.
        ufunc = np.add if isinstance(op, ps.Add) else np.multiply
        return lambda *values: [np.asarray(reduce(ufunc, (np.asarray(x, dtype) for x in values)))]
    perform = performer(node)

    def log_gamma(x: NDArray) -> list[Any]:
        if np.any(x >= LARGEST_GAMMA):
            raise FloatingPointError("rounding noise is no reference")
        return perform(x)

    return log_gamma if isinstance(op, ps.GammaLn) else perform


def _tamed(x: NDArray) -> NDArray:
    """Let NaN stand for all that is undefined or overflows: samplers reject those alike."""
    x = np.asarray(x, float)
    return np.where(np.abs(x) < _OVERFLOWING, x, np.nan)
