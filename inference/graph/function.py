"""Run a PyTensor graph on many points at once, with NumPy and without compiling it.

Compiling costs seconds, which is more than most evidence calculations need in all. Here the graph
is walked once: whatever does not depend on the inputs is computed on the spot, and the rest
becomes a list of NumPy calls. Arrays carry the points on their *last* axis, so that the short
axes of a model (three mixture components, a 4 × 4 Cholesky factor) never form an inner loop.

Where that fails, as when a shape depends on the point, or disagrees with PyTensor's own
evaluation, the graph is compiled after all and called once for each point.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pytensor.conditional.op import IfElse
from pytensor.graph import Op, Variable, rewrite_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort

from exactbayes.inference.graph.interpreter import SEED, Interpreter
from exactbayes.inference.graph.rules import record_compiled, trace
from exactbayes.inference.graph.tape import (
    Held,
    NotBatchable,
    Randomness,
    Slot,
    Step,
    Tape,
    Value,
    chunk_size,
    run_steps,
)

N_CHECKED = 8  # points held against PyTensor: a millisecond or two each


class _Traceable(NamedTuple):
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    examples: Sequence[NDArray]


class BatchedFunction:
    """Evaluates `outputs` for a batch of values of `inputs`, in bounded memory.

    Parameters
    ----------
    inputs, outputs
        Graph variables. Shared variables are read once, now. Any random variable that is not
        among the inputs is drawn afresh for every point.
    examples
        One value of each input, which fixes the shapes.
    compiled
        Whether to use PyTensor's compiled function from the start.
    custom_draws_broadcast
        Whether the ``random`` function of a ``CustomDist`` may be given many points at once.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        examples: Sequence[NDArray],
        *,
        compiled: bool = False,
        custom_draws_broadcast: bool = False,
    ) -> None:
        self._graph = graph = _Traceable(*without_named_dims(inputs, outputs), examples)
        try:
            self._program = _Program(graph, Tape(custom_draws_broadcast), compiled)
        except AssertionError:
            # It may guard an entry that is never used, as for a random walk of vectors with dims.
            self._graph = _Traceable(
                *_rewritten(graph.inputs, graph.outputs, "canonicalize"), examples
            )
            self._program = _Program(self._graph, Tape(custom_draws_broadcast), compiled)
        except Exception as error:
            # Without a ``perform`` only compiled code can run. Any other error may be the model's.
            unsupported = isinstance(error, NotBatchable) or _lacks_perform(graph)
            if compiled or not (unsupported or self._interpreter()(*examples) is not None):
                raise
            self._compile()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the graph, which is deep and large, behind unless it may yet be compiled."""
        return vars(self) if self._program.may_change_shape else {"_program": self._program}

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each output at one point."""
        return [result.shape for result in self._program.results]

    @property
    def cost(self) -> float:
        """Rough work per point, in elementwise operations. It does not depend on the machine."""
        return sum(step.cost for step in self._program.steps)

    @property
    def is_compiled(self) -> bool:
        return self._program.is_compiled

    def __call__(
        self, size: int, *values: NDArray, rng: np.random.Generator | None = None
    ) -> list[NDArray]:
        """Map inputs, each (size, *its shape), to outputs, each (size, *its shape)."""
        return self._attempt(lambda program: program.run(size, values, rng))

    def checked(
        self, size: int, *values: NDArray, rng: np.random.Generator | None = None
    ) -> list[NDArray]:
        """Do as a call does, but compile first if PyTensor disagrees at a few of the points."""
        rows = spread_rows(size)
        if not (self.is_compiled or self._agrees(len(rows), [x[rows] for x in values], rng)):
            self._compile()
        return self(size, *values, rng=rng)

    def for_each(
        self, size: int, values: Sequence[NDArray], alternatives: Sequence[NDArray]
    ) -> list[NDArray]:
        """Evaluate every point with each of k alternatives for the last inputs.

        `values`, each (size, *its shape), are the first inputs, and what follows from them alone
        is computed once. `alternatives` are each (k, *its shape), or (k, size, *its shape) if the
        points have their own. The outputs are (k·size, *theirs).
        """
        return self._attempt(lambda program: program.run(size, values, None, alternatives))

    def cost_for_each(self, n_values: int, count: int) -> float:
        """Return the work per point of `for_each`, with `count` alternatives."""
        once, repeated = self._program.split_steps(n_values)
        return sum(step.cost for step in once) + count * sum(step.cost for step in repeated)

    def constants(self) -> list[NDArray] | None:
        """Return the outputs if they are the same at every point, else None."""
        fixed = [result for result in self._program.results if not isinstance(result, Slot)]
        return fixed if len(fixed) == len(self._program.results) else None

    def _attempt(self, job: Callable[["_Program"], list[NDArray]]) -> list[NDArray]:
        """Compile on meeting a point with other shapes. Earlier results stand: theirs held."""
        program = self._program
        try:
            return job(program)
        except NotBatchable:
            if program.is_compiled:
                raise
        if self._program is program:  # unless another thread has done it
            self._compile()
        return job(self._program)

    def _agrees(self, size: int, values: list[NDArray], rng: np.random.Generator | None) -> bool:
        if not size or not self._graph.outputs:
            return True
        interpreter, program = self._interpreter(), self._program
        try:
            claims = program.run(size, values, rng and np.random.default_rng(SEED))
            if rng is not None:  # one point at a time, the same seed gives the same draws
                rows = range(size if values else 1)
                singly = [program.run(1, [x[k : k + 1] for x in values], SEED) for k in rows]
                claims = [np.concatenate(each) for each in zip(*singly, strict=True)]
        except Exception as error:
            points = ([x[k] for x in values] for k in range(size))
            if isinstance(error, NotBatchable) or all(interpreter(*x) is not None for x in points):
                return False
            raise
        return not interpreter.is_repeatable or interpreter.confirms(values, claims)

    def _interpreter(self) -> Interpreter:
        return Interpreter(self._graph.inputs, self._graph.outputs)

    def _compile(self) -> None:
        self._program = _Program(self._graph, Tape(), compiled=True)


class _Program:
    """The recorded calls that lead from a graph's inputs to its outputs."""

    def __init__(self, graph: _Traceable, tape: Tape, compiled: bool) -> None:
        slots = [tape.new_slot(np.asarray(example)[..., None]) for example in graph.examples]
        self.results: list[Value]
        with np.errstate(all="ignore"):
            if compiled:
                self.results = record_compiled(tape, graph.inputs, graph.outputs, slots)
            else:
                given = dict(zip(graph.inputs, slots, strict=True))
                self.results = trace(tape, graph.outputs, given)
        self.inputs, self._ndims = [slot.index for slot in slots], [slot.ndim for slot in slots]
        self.steps = tape.steps_for(self.results)
        self._splits: dict[int, tuple[list[Step], list[Step]]] = {}
        self.is_compiled, self.may_change_shape = compiled, bool(tape.guards)
        self._chunk = chunk_size(self.steps)

    def run(
        self,
        size: int,
        values: Sequence[NDArray],
        rng: np.random.Generator | int | None,
        alternatives: Sequence[NDArray] = (),
    ) -> list[NDArray]:
        once, repeated = self.split_steps(len(values)) if alternatives else ([], self.steps)
        count = len(alternatives[0]) if alternatives else 1
        outputs = [np.empty((count, size, *each.shape), each.dtype) for each in self.results]
        with np.errstate(all="ignore"):
            for start in range(0, size, self._chunk):
                rows = slice(start, min(start + self._chunk, size))
                chunk = [np.ascontiguousarray(_rolled(x[rows], 1)) for x in values]
                held: Held = dict(zip(self.inputs, chunk, strict=False))
                run_steps(
                    once, held := held | {Tape.RANDOMNESS: Randomness(rng, rows.stop - start)}
                )
                last = [
                    np.moveaxis(x[:, rows], 1, -1) if x.ndim > 1 + ndim else x[..., None]
                    for x, ndim in zip(alternatives, self._ndims[len(values) :], strict=True)
                ]
                for k in range(count):
                    own = (np.asarray(x[k], order="C") for x in last)
                    done = run_steps(
                        repeated, held | dict(zip(self.inputs[len(values) :], own, strict=True))
                    )
                    for output, x in zip(outputs, self.results, strict=True):
                        value = _rolled(done[x.index], -1) if isinstance(x, Slot) else x
                        output[k, rows] = value
        return [output.reshape(count * size, *output.shape[2:]) for output in outputs]

    def split_steps(self, n_first: int) -> tuple[list[Step], list[Step]]:
        """Return the steps that need only the first inputs, freeing nothing, and the rest."""
        if n_first in self._splits:
            return self._splits[n_first]
        reached, independent, dependent = set(self.inputs[n_first:]), [], []
        for step in self.steps:
            if any(isinstance(x, Slot) and x.index in reached for x in step.arguments):
                reached.add(step.result)
                dependent.append(step)
            else:
                independent.append(step._replace(finished=()))
        return self._splits.setdefault(n_first, (independent, dependent))


def spread_rows(size: int) -> NDArray[np.intp]:
    """Return a few rows from all parts of a batch, and so from every chain."""
    return np.linspace(0, size - 1, min(size, N_CHECKED)).astype(np.intp)


def _lacks_perform(graph: _Traceable) -> bool:
    ops = (node.op for node in toposort(graph.outputs, blockers=graph.inputs))
    return any(type(op).perform is Op.perform and not isinstance(op, IfElse) for op in ops)


def _rolled(x: NDArray, shift: int) -> NDArray:
    """Move the first axis to the end (1) or back (-1), without the slow checks of ``moveaxis``."""
    axes = list(range(x.ndim))
    return x.transpose(axes[shift:] + axes[:shift])


def without_named_dims(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """Lower the labelled tensors of ``pymc.dims`` to plain ones."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(outputs, inputs)):
        return inputs, outputs
    return _rewritten(inputs, outputs, "lower_xtensor")


def _rewritten(
    inputs: Sequence[Variable], outputs: Sequence[Variable], phase: str
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    roots = [variable.type() for variable in inputs]
    copies = clone_replace(list(outputs), dict(zip(inputs, roots, strict=True)))
    return roots, rewrite_graph(copies, include=(phase,))
