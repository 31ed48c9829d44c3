"""A transform with which NUTS needs one step size when the indicators are summed out.

A slab variable's posterior is then a narrow peak, from H1, on its whole prior, from H0. A step that
is tuned to the prior diverges at the peak. So the sampler's coordinate counts standard errors near
the estimate, and packs the rest of the prior into a narrow band on each side. Like any transform,
it changes no distribution and no draw.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.transforms import Transform

from exactbayes.models.point_null.sampled.likelihood import Tensor

REACH = 7.0  # standard errors, which hold the posterior and any step out of it
_BAND = 0.5  # the width of the packed prior, which holds the step below a standard error


class Magnifier(Transform):
    """Elementwise on the unconstrained scale, where the prior has about the sd `spread`.

    Beyond `REACH`, the slope grows exponentially until it is spread / `_BAND`.
    """

    name = "magnified"
    ndim_supp = 0

    def __init__(self, estimate: ArrayLike, error: ArrayLike, spread: ArrayLike) -> None:
        self.estimate, self.error = np.asarray(estimate, float), np.asarray(error, float)
        self.growth = np.asarray(np.log(np.maximum(spread / (_BAND * self.error), 1.0)))

    def backward(self, value: Tensor, *_: Any) -> Tensor:
        beyond = pt.maximum(abs(value) - REACH, 0) / _BAND
        growing = pt.minimum(beyond, self.growth)
        more = pt.expm1(growing) - growing + (beyond - growing) * np.expm1(self.growth)
        return self.estimate + self.error * (value + pt.sign(value) * _BAND * more)

    def forward(self, value: Tensor, *_: Any) -> Tensor:
        z = (value - self.estimate) / self.error
        beyond = pt.maximum(abs(z) - REACH, 0) / _BAND
        growing = pt.minimum(beyond, np.expm1(self.growth))
        packed = pt.log1p(growing) + (beyond - growing) * np.exp(-self.growth)
        return pt.sign(z) * (pt.minimum(abs(z), REACH) + _BAND * packed)

    def log_jac_det(self, value: Tensor, *_: Any) -> Tensor:
        beyond = pt.maximum(abs(value) - REACH, 0) / _BAND
        return np.log(self.error) + pt.minimum(beyond, self.growth)
