"""What the PyMC side asks of each test."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

type Tensor = Any  # a PyTensor variable


class Likelihood(Protocol):
    """A NamedTuple of numbers: the statistic first, then the sample sizes and known constants.

    Parameters come in the order of the test's priors. `observe` and `log_likelihood` are called
    once `as_tensors` has made every field a tensor.
    """

    def estimates(self) -> list[tuple[float, float]]:
        """Return a classical estimate of each parameter, with its rough standard error."""

    def observe(self, data: Mapping[str, Tensor], parameters: list[Tensor]) -> None:
        """Add the observed variables to the current PyMC model."""

    def log_likelihood(self, parameters: list[Tensor]) -> Tensor:
        """Return the log probability of all the data, constant included, elementwise.

        A parameter with a beta slab is given as its logit, which keeps the digits near the ends.
        """


def as_tensors(numbers: Any) -> Any:
    """Make each field of a NamedTuple a constant."""
    return numbers._make(pt.constant(np.array(value, float)) for value in numbers)


def log_sum(x: Tensor) -> Tensor:
    """Return log Σ exp(x) over the last axis; ``pt.logsumexp`` is stable only once rewritten."""
    top = disconnected_grad(x.max(axis=-1))
    return top + pt.log(pt.exp(x - top[..., None]).sum(axis=-1))


def log_cosh(x: Tensor) -> Tensor:
    """Return log cosh(x) without overflow."""
    return x + pt.softplus(-2 * x) - np.log(2)
