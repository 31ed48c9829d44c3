"""Run a PyTensor graph on many points at once, with NumPy and without compiling it.

Compiling costs seconds, which is more than most evidence calculations need in all. Here the graph
is walked once: whatever does not depend on the inputs is computed on the spot, and the rest
becomes a list of NumPy calls. Arrays carry the points on their *last* axis, so that the short
axes of a model (three mixture components, a 4 × 4 Cholesky factor) never form an inner loop.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable, rewrite_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from exactbayes.inference.batched_rules import trace
from exactbayes.inference.batched_tape import Randomness, Slot, Step, Tape, split_steps

type Held = dict[int, Any]  # values by the index of their slot

_CHUNK_ELEMENTS = 2**17  # the widest array of a chunk stays in cache
_SHORTEST_CHUNK = 8  # NumPy runs an inner loop shorter than this slower than no such loop


class BatchedFunction:
    """Evaluates `outputs` for a batch of values of `inputs`, in bounded memory.

    Parameters
    ----------
    inputs, outputs
        Graph variables. Shared variables are read once, now. Any random variable that is not
        among the inputs is drawn afresh for every point.
    examples
        One value of each input, which fixes the shapes.

    Attributes
    ----------
    shapes
        The shape of each output at one point.
    cost
        Rough work per point, in elementwise operations. It does not depend on the machine.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], examples: Sequence[NDArray]
    ) -> None:
        inputs, outputs = _without_named_dims(inputs, outputs)
        tape = Tape()
        slots = [tape.new_slot(np.asarray(example)[..., None]) for example in examples]
        with np.errstate(all="ignore"):
            self._results = trace(tape, outputs, dict(zip(inputs, slots, strict=True)))
        self._inputs = [slot.index for slot in slots]
        self._steps = tape.steps_for(self._results)
        self.shapes = [result.shape for result in self._results]
        self.cost = sum(step.cost for step in self._steps)
        chunk = _CHUNK_ELEMENTS // max((step.width for step in self._steps), default=1)
        self._chunk = chunk if chunk >= _SHORTEST_CHUNK else 1

    def __call__(
        self, size: int, *values: NDArray, rng: np.random.Generator | None = None
    ) -> list[NDArray]:
        """Map inputs, each (size, *its shape), to outputs, each (size, *its shape)."""
        outputs = [np.empty((size, *result.shape), result.dtype) for result in self._results]
        with np.errstate(all="ignore"):
            for rows, held in self._chunks(size, values, rng):
                self._store(_run(self._steps, held), outputs, rows)
        return outputs

    def for_each(
        self, size: int, values: Sequence[NDArray], alternatives: Sequence[NDArray]
    ) -> list[NDArray]:
        """Evaluate every point with each of k alternatives for the last inputs.

        `values`, each (size, *its shape), are the first inputs, and what follows from them alone
        is computed once. `alternatives` are each (k, *its shape), and outputs (k, size, *theirs).
        """
        last = self._inputs[len(values) :]
        once, repeated = split_steps(self._steps, last)
        count = len(alternatives[0])
        outputs = [np.empty((count, size, *each.shape), each.dtype) for each in self._results]
        with np.errstate(all="ignore"):
            for rows, held in self._chunks(size, values, None):
                _run(once, held)
                for k in range(count):
                    chosen = {i: x[k][..., None] for i, x in zip(last, alternatives, strict=True)}
                    self._store(_run(repeated, held | chosen), [x[k] for x in outputs], rows)
        return outputs

    def cost_for_each(self, n_values: int, count: int) -> float:
        """Return the work per point of `for_each`, with `count` alternatives."""
        once, repeated = split_steps(self._steps, self._inputs[n_values:])
        return sum(step.cost for step in once) + count * sum(step.cost for step in repeated)

    def constants(self) -> list[NDArray] | None:
        """Return the outputs if they are the same at every point, else None."""
        fixed = [result for result in self._results if not isinstance(result, Slot)]
        return fixed if len(fixed) == len(self._results) else None

    def _chunks(
        self, size: int, values: Sequence[NDArray], rng: np.random.Generator | None
    ) -> Iterator[tuple[slice, Held]]:
        for start in range(0, size, self._chunk):
            rows = slice(start, min(start + self._chunk, size))
            chunk = [np.ascontiguousarray(np.moveaxis(x[rows], 0, -1)) for x in values]
            held: Held = dict(zip(self._inputs, chunk, strict=False))
            yield rows, held | {Tape.RANDOMNESS: Randomness(rng, rows.stop - start)}

    def _store(self, held: Held, outputs: list[NDArray], rows: slice) -> None:
        for output, result in zip(outputs, self._results, strict=True):
            if isinstance(result, Slot):
                result = np.moveaxis(held[result.index], -1, 0)
            output[rows] = result


def _run(steps: list[Step], held: Held) -> Held:
    for function, arguments, result, finished, _, _ in steps:
        held[result] = function(*[held[x.index] if type(x) is Slot else x for x in arguments])
        for index in finished:
            del held[index]
    return held


def _without_named_dims(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """Lower the labelled tensors of ``pymc.dims`` to plain ones."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(outputs, inputs)):
        return inputs, outputs
    roots = [variable.type() for variable in inputs]
    copies = clone_replace(list(outputs), dict(zip(inputs, roots, strict=True)))
    return roots, rewrite_graph(copies, include=("lower_xtensor",))
