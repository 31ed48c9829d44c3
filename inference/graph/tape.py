"""Record NumPy calls on arrays whose last axis runs over points."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

_CHUNK_ELEMENTS = 2**17  # the widest array of a chunk stays in cache
_SHORTEST_CHUNK = 8  # NumPy runs an inner loop shorter than this slower than no such loop
_COSTLY = 1e5  # operations, from which it pays to sort the points by the branch that they take


@dataclass(frozen=True)
class Slot:
    """Stands for a value that differs from point to point; `shape` is that at one point."""

    index: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


type Value = Slot | NDArray  # an array is the same at every point
type Held = dict[int, Any]  # values by the index of their slot


class NotBatchable(ValueError):
    """Only compiled code gives the graph's values, as when a shape depends on the point."""


class Randomness(NamedTuple):
    """What a random variable needs to draw a value for each of `size` points.

    Given a seed instead of a generator, every random variable starts afresh from it.
    """

    rng: np.random.Generator | int | None
    size: int


class Step(NamedTuple):
    """One recorded call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: int
    finished: tuple[int, ...]  # slots that no later step reads
    width: int
    cost: float


class Tape:
    """Runs each call on one example point, to learn the shape of its result, and keeps it.

    Attributes
    ----------
    guards
        Values that are computed even if only their shape is used, to see that it stays the same.
    """

    RANDOMNESS = 0

    def __init__(self, custom_draws_broadcast: bool = False) -> None:
        self.custom_draws_broadcast = custom_draws_broadcast
        self.guards: list[Value] = []
        self._examples: list[Any] = []
        self._steps: list[Step] = []
        self.randomness = self.new_slot(Randomness(np.random.default_rng(0), 1))

    def new_slot(self, example: Any) -> Slot:
        """Add a value, given at one point as (*shape, 1); anything but an array has no shape."""
        self._examples.append(example)
        if not isinstance(example, np.ndarray):
            return Slot(len(self._examples) - 1, (), np.dtype(object))
        return Slot(len(self._examples) - 1, example.shape[:-1], example.dtype)

    def call(self, function: Callable[..., Any], *values: Value, cost: float = 0.0) -> Value:
        """Apply a function of arrays with points last, at once if no value depends on the point.

        `cost` is the work per point beyond one operation for each element of the widest array.
        """
        arguments = tuple(x if isinstance(x, Slot) else np.asarray(x)[..., None] for x in values)
        example = function(*[self._examples[x.index] if type(x) is Slot else x for x in arguments])
        slots = [x for x in values if isinstance(x, Slot)]
        if not slots:
            return example[..., 0]
        result = self.new_slot(example)
        width = max(1, *(x.size for x in [result, *slots]))
        self._steps.append(Step(function, arguments, result.index, (), width, width + cost))
        return result

    def example(self, value: Value) -> Any:
        """Return an array's value at the example point."""
        return self._examples[value.index][..., 0] if isinstance(value, Slot) else value

    def cast(self, value: Value, dtype: np.dtype) -> Value:
        """Convert a value to `dtype`."""
        return value if value.dtype == dtype else self.call(lambda x: x.astype(dtype), value)

    def choose(self, condition: Slot, first: Value, second: Value) -> Value:
        """Do as ``where`` does, but run a costly branch only at the points that take it."""
        steps = self.steps_for([first, second])
        read = {x for step in steps for x in step.arguments if isinstance(x, Slot)}
        # Steps that are run again would draw other random numbers than they did for the rest.
        cost = 0 if self.randomness in read else sum(step.cost for step in steps)
        if cost < _COSTLY or not (isinstance(first, Slot) and isinstance(second, Slot)):
            return self.call(np.where, condition, first, second)
        made = {step.result for step in steps}
        inputs = [x for x in read | {first, second} if x.index not in made]
        branches = [(self.steps_for([x]), x.index) for x in (first, second)]

        def chosen(*given: NDArray) -> NDArray:
            size = max(x.shape[-1] for x in given)  # one value may serve all the points
            taken, *arrays = (np.broadcast_to(x, (*x.shape[:-1], size)) for x in given)
            result = np.empty((*first.shape, size), first.dtype)
            for (own, last), rows in zip(branches, (taken != 0, taken == 0), strict=True):
                for part in map(list, batched(np.flatnonzero(rows), chunk_size(own))):
                    held = {x.index: a[..., part] for x, a in zip(inputs, arrays, strict=True)}
                    result[..., part] = run_steps(own, held)[last]
            return result

        return self.call(chosen, condition, *inputs, cost=cost)

    def steps_for(self, results: Sequence[Value]) -> list[Step]:
        """Return the steps that `results` need, each freeing what it is the last to read."""
        needed = {result.index for result in [*results, *self.guards] if isinstance(result, Slot)}
        steps = []
        for step in reversed(self._steps):
            if step.result in needed:
                read = {x.index for x in step.arguments if isinstance(x, Slot)}
                steps.append(step._replace(finished=tuple(read - needed)))
                needed |= read
        return steps[::-1]


def chunk_size(steps: Sequence[Step]) -> int:
    """Return how many points to run the steps on at once."""
    size = _CHUNK_ELEMENTS // max((step.width for step in steps), default=1)
    return size if size >= _SHORTEST_CHUNK else 1


def run_steps(steps: Sequence[Step], held: Held) -> Held:
    """Add the steps' results to the values that are `held`, and drop those that are finished."""
    for function, arguments, result, finished, _, _ in steps:
        held[result] = function(*[held[x.index] if type(x) is Slot else x for x in arguments])
        for index in finished:
            del held[index]
    return held


def working_dtype(variable: Variable) -> np.dtype:
    """Return a variable's own type, but double precision for every real."""
    dtype = np.dtype(variable.type.dtype)
    return np.dtype(np.float64) if dtype.kind == "f" else dtype
