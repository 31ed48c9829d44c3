"""Record NumPy calls on arrays whose last axis runs over points."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable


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


def working_dtype(variable: Variable) -> np.dtype:
    """Return a variable's own type, but double precision for every real."""
    dtype = np.dtype(variable.type.dtype)
    return np.dtype(np.float64) if dtype.kind == "f" else dtype
