"""Operations on NumPy arrays and PyTensor graphs alike.

The samplers' densities are written once with these: as a graph for PyMC, and as plain numbers for
the pilot fit and for prior draws, which must not wait for a compiler.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

type Tensor = Any  # a NumPy array or a PyTensor variable


def library(x: Tensor) -> Any:
    """Return the module whose functions act on `x`."""
    return pt if isinstance(x, pt.TensorVariable) else np


def softplus(x: Tensor) -> Tensor:
    """Return log(1 + exp(x))."""
    return pt.softplus(x) if library(x) is pt else np.logaddexp(0, x)


def log_cosh(x: Tensor) -> Tensor:
    """Return log cosh(x) without overflow."""
    return x + softplus(-2 * x) - np.log(2)


def held_fixed(x: Tensor) -> Tensor:
    """Keep out of the gradient a quantity on which the result does not depend."""
    return disconnected_grad(x) if library(x) is pt else x


def log_sum(x: Tensor) -> Tensor:
    """Return log Σ exp(x) over the last axis."""
    xp, top = library(x), held_fixed(x.max(axis=-1))
    return top + xp.log(xp.exp(x - top[..., None]).sum(axis=-1))
