"""Coordinates for a simplex in which a Dirichlet distribution is a product.

PyMC's own transform spreads the long tail of each small entry over all the coordinates, where no
flow that works along the axes can follow it.
"""

from collections.abc import Callable

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorVariable


class StickBreaking(Transform):
    """Each coordinate is the log odds of one entry against all those after it."""

    name = "stick_breaking"

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        later = pt.cumsum(value[..., :0:-1], axis=-1)[..., ::-1]
        return pt.log(value[..., :-1]) - pt.log(later)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return pt.exp(_log_entries(value))

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return _log_entries(value).sum(axis=-1)


class StickBreakingAlong(Transform):
    """The same for a variable of ``pymc.dims``, whose simplex lies along a named dimension."""

    name = StickBreaking.name

    def __init__(self, dim: str) -> None:
        self.dim = dim

    def forward(self, value: XTensorVariable, *inputs: XTensorVariable) -> XTensorVariable:
        return self._apply(StickBreaking().forward, value).transpose(*value.dims)

    def backward(self, value: XTensorVariable, *inputs: XTensorVariable) -> XTensorVariable:
        return self._apply(StickBreaking().backward, value).transpose(*value.dims)

    def log_jac_det(self, value: XTensorVariable, *inputs: XTensorVariable) -> XTensorVariable:
        return self._apply(StickBreaking().log_jac_det, value)

    def _apply(self, method: Callable, value: XTensorVariable) -> XTensorVariable:
        ordered = value.transpose(..., self.dim)
        result = method(ordered.values)
        return as_xtensor(result, dims=ordered.dims[: result.ndim])


def _log_entries(log_odds: TensorVariable) -> TensorVariable:
    log_later = -pt.cumsum(pt.softplus(log_odds), axis=-1)
    return pt.concatenate([log_odds + log_later, log_later[..., -1:]], axis=-1)
