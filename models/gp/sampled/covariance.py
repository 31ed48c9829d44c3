"""The kernels as PyTensor graphs.

PyMC's own covariance functions expand squared distances, which cancels far from the origin, and
add 1e-12 under a square root. These take direct differences and add nothing.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add, mul
from types import ModuleType
from typing import Any

import numpy as np
import pytensor.tensor as pt

from exactbayes.models.gp.layout import ANCHORED, KernelLayout, Leaf, kind
from exactbayes.models.gp.specification import FLOOR_POWER

type Tensor = Any


def describe_pairs(layout: KernelLayout, left: Tensor, right: Tensor, math: ModuleType) -> dict:
    """Return what the kernels need of pairs of rows, (..., n_inputs), that has no unknowns.

    That is the distance in each column, by its number, and the value of each Linear or Brownian
    leaf. `math` is NumPy or ``pytensor.tensor``, as the rows are arrays or tensors.
    """
    pairs: dict[int | Leaf, Tensor] = {}
    for leaf in layout.leaves:
        if leaf.kind in ANCHORED:
            combine, start = (
                math.minimum if leaf.kind == "Brownian" else mul,
                np.float64(leaf.origin),
            )
            each = (combine(left[..., j] - start, right[..., j] - start) for j in leaf.columns)
            pairs[leaf] = reduce(add, each)
        elif leaf.scales:
            pairs |= {j: abs(left[..., j] - right[..., j]) for j in leaf.columns}
    return pairs


def covariance(layout: KernelLayout, values: Sequence[Tensor], pairs: Mapping) -> Tensor:
    """Return the covariances at scalar hyperparameters; `pairs` also marks the ``"same row"``."""
    basic = (pt.sqr(values[k.amplitude]) * _unit(k, values, pairs) for k in layout.leaves)

    def combined(kernel: Any) -> Tensor:
        if not hasattr(kernel, "parts"):
            return next(basic)
        return reduce(add if kind(kernel) == "Sum" else mul, map(combined, kernel.parts))

    return combined(layout.kernel)


def floored(noise_sd: Tensor, floor: Tensor) -> Tensor:
    """Return the larger of the two, with the corner rounded."""
    powers = FLOOR_POWER * pt.log(noise_sd), FLOOR_POWER * pt.log(floor)
    return pt.exp(pt.logaddexp(*powers) / FLOOR_POWER)


def _unit(leaf: Leaf, values: Sequence[Tensor], pairs: Mapping) -> Tensor:
    """Return a basic kernel at amplitude 1."""
    if leaf.kind == "Constant":
        return 1
    if not leaf.scales:
        return pairs["same row" if leaf.kind == "WhiteNoise" else leaf]
    by_input = [(pairs[j], 1 / values[k]) for j, k in zip(leaf.columns, leaf.scales, strict=True)]
    if leaf.kind == "Periodic":
        frequency = np.pi / values[leaf.shape[0]]
        return pt.exp(-2 * reduce(add, (pt.sqr(pt.sin(frequency * d) * r) for d, r in by_input)))
    if leaf.kind == "Matern":
        t = _norm([distance * (np.sqrt(2 * leaf.nu) * rate) for distance, rate in by_input])
        return {0.5: 1, 1.5: 1 + t, 2.5: 1 + t * (1 + t * np.float64(1 / 3))}[leaf.nu] * pt.exp(-t)
    half_square = reduce(add, (pt.sqr(distance) * (rate**2 / 2) for distance, rate in by_input))
    if leaf.kind == "RationalQuadratic":
        alpha = values[leaf.shape[0]]
        return pt.exp(-alpha * pt.log1p(half_square / alpha))
    return pt.exp(-half_square)


def _norm(parts: Sequence[Tensor]) -> Tensor:
    """Return the Euclidean norm of distances, written so that its gradient is 0 at 0, not NaN."""
    squared = reduce(add, map(pt.sqr, parts))
    apart = squared > 0
    return parts[0] if len(parts) == 1 else apart * pt.sqrt(pt.switch(apart, squared, 1))
