"""Sample a discrete variable that has too many values to sum over at every point.

A whole number k is the floor of a real one that is uniform on [k, k + 1). The density of that real
is a step function with the same integral as the sum over k (Theis, van den Oord and Bethge 2016).
"""

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable


class Dequantised(Transform):
    """The coordinate is the log odds of the real number's place in the range of `values`."""

    name = "dequantised"

    def __init__(self, values: range) -> None:
        self.values = values

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        place = value - self.values.start + pm.Uniform.dist(size=value.shape)
        return pt.log(place / (len(self.values) - place))

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        place = pt.minimum(pt.floor(len(self.values) * pt.sigmoid(value)), len(self.values) - 1)
        return self.values.start + pt.switch(pt.isnan(value), 0, place).astype("int64")

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return pt.log(float(len(self.values))) - pt.softplus(value) - pt.softplus(-value)
