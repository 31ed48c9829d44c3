"""Run a PyTensor graph on many points at once, with NumPy and without compiling it.

Compiling costs seconds, which is more than most evidence calculations need in all. Here the graph
is walked once: whatever does not depend on the inputs is computed on the spot, and the rest
becomes a list of NumPy calls. Arrays carry the points on their *last* axis, so that the short
axes of a model (three mixture components, a 4 × 4 Cholesky factor) never form an inner loop.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable, rewrite_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from exactbayes.inference.batched_rules import trace
from exactbayes.inference.batched_tape import Randomness, Slot, Tape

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
            for start in range(0, size, self._chunk):
                rows = slice(start, min(start + self._chunk, size))
                chunk = [np.ascontiguousarray(np.moveaxis(x[rows], 0, -1)) for x in values]
                held = self._run(chunk, Randomness(rng, rows.stop - start))
                for output, result in zip(outputs, self._results, strict=True):
                    if isinstance(result, Slot):
                        result = np.moveaxis(held[result.index], -1, 0)
                    output[rows] = result
        return outputs

    def constants(self) -> list[NDArray] | None:
        """Return the outputs if they are the same at every point, else None."""
        fixed = [result for result in self._results if not isinstance(result, Slot)]
        return fixed if len(fixed) == len(self._results) else None

    def _run(self, chunk: list[NDArray], randomness: Randomness) -> dict[int, Any]:
        held: dict[int, Any] = dict(zip(self._inputs, chunk, strict=True))
        held[Tape.RANDOMNESS] = randomness
        for function, arguments, result, finished, _, _ in self._steps:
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
