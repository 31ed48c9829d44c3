"""What the PyMC side asks of each test."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

type Tensor = Any  # a PyTensor variable
type Observe = Callable[..., Tensor]  # (name, PyMC's distribution, its arguments) -> the variable


class Likelihood(Protocol):
    """A NamedTuple of numbers: the statistic first, then the sample sizes and known constants.

    Parameters come in the order of the test's priors. `density` reads the fields by position.
    """

    def __iter__(self) -> Iterator[Any]: ...

    def estimates(self) -> list[tuple[float, float]]:
        """Return a classical estimate of each parameter, with its rough standard error."""

    def state(self, observe: Observe, *parameters: Tensor) -> None:
        """Name the distribution of each observed variable, once the fields are tensors."""


def as_tensors(numbers: Any) -> Any:
    """Make each field of a NamedTuple a constant."""
    return numbers._make(pt.constant(np.array(value, float)) for value in numbers)


def log_sum(x: Tensor) -> Tensor:
    """Return log Σ exp(x) over the last axis; ``pt.logsumexp`` is stable only once rewritten."""
    top = disconnected_grad(x.max(axis=-1))
    return top + pt.log(pt.exp(x - top[..., None]).sum(axis=-1))
