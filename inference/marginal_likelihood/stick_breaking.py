"""Coordinates for a simplex in which a Dirichlet distribution is a product.

PyMC's own transform spreads the long tail of each small entry over all the coordinates, where no
flow that works along the axes can follow it.
"""

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable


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


def _log_entries(log_odds: TensorVariable) -> TensorVariable:
    log_later = -pt.cumsum(pt.softplus(log_odds), axis=-1)
    return pt.concatenate([log_odds + log_later, log_later[..., -1:]], axis=-1)
