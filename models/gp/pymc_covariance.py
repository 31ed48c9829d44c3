"""The kernels as PyTensor graphs.

PyMC's own covariance functions expand squared distances, which cancels far from the origin, and
add 1e-12 under a square root. These take direct differences and add nothing.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from exactbayes.models.gp import kernels
from exactbayes.models.gp.layout import Factor, Layout, scale_groups

type Tensor = Any


class PairTensors(NamedTuple):
    """What the kernels need to know of pairs of rows; each entry broadcasts to the pairs' shape."""

    distance: Callable[[int], Tensor]  # the absolute difference in a column
    anchored: Callable[[Factor], Tensor]  # a Linear or Brownian factor, which has no unknowns
    same_row: Tensor


def covariance(layout: Layout, values: Sequence[Tensor], pairs: PairTensors) -> Tensor:
    """Return the covariance of each pair, given a scalar tensor for each hyperparameter."""
    terms = []
    for amplitudes, factors in layout.terms:
        variance = pt.sqr(reduce(mul, (values[position] for position in amplitudes)))
        terms.append(reduce(mul, (_factor(factor, values, pairs) for factor in factors), variance))
    return reduce(add, terms)


def anchored(factor: Factor, left: Tensor, right: Tensor, minimum: Callable) -> Tensor:
    """Evaluate a Linear or Brownian factor on (..., n_inputs) arrays or tensors."""
    combine = minimum if isinstance(factor.kernel, kernels.Brownian) else mul
    origin = np.float64(factor.kernel.origin)
    each = (combine(left[..., j] - origin, right[..., j] - origin) for j in factor.columns)
    return reduce(add, each)


def _factor(factor: Factor, values: Sequence[Tensor], pairs: PairTensors) -> Tensor:
    kernel = factor.kernel
    if isinstance(kernel, kernels.WhiteNoise):
        return pairs.same_row
    if isinstance(kernel, kernels.Anchored):
        return pairs.anchored(factor)
    groups = zip(factor.scales, scale_groups(factor.columns, len(factor.scales)), strict=True)
    per_input = [(pairs.distance(j), 1 / values[scale]) for scale, group in groups for j in group]
    if isinstance(kernel, kernels.Periodic):
        frequency = np.pi / values[factor.shape[0]]
        sines = (pt.sqr(pt.sin(frequency * distance) * rate) for distance, rate in per_input)
        return pt.exp(-2 * reduce(add, sines))
    if isinstance(kernel, kernels.Matern):
        scaled = [distance * (np.sqrt(2 * kernel.nu) * rate) for distance, rate in per_input]
        return _matern(kernel.nu, scaled[0] if len(scaled) == 1 else _norm(scaled))
    half_square = reduce(add, (pt.sqr(distance) * (rate**2 / 2) for distance, rate in per_input))
    if isinstance(kernel, kernels.RationalQuadratic):
        alpha = values[factor.shape[0]]
        return pt.exp(-alpha * pt.log1p(half_square / alpha))
    return pt.exp(-half_square)


def _matern(nu: float, t: Tensor) -> Tensor:
    polynomial = {0.5: 1, 1.5: 1 + t, 2.5: 1 + t * (1 + t * np.float64(1 / 3))}[nu]
    return polynomial * pt.exp(-t)


def _norm(parts: Sequence[Tensor]) -> Tensor:
    """Return the Euclidean norm, written so that its gradient is 0 at 0, and not NaN."""
    squared = reduce(add, map(pt.sqr, parts))
    apart = squared > 0
    return apart * pt.sqrt(pt.switch(apart, squared, 1))
