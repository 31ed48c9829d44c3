"""The density of a table's sampling form, compiled once for all plans and kept on disk.

Each hypothesis has a (6, d) block of `sticks` and five `numbers`: see `sampling_form._sticks`.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.coordinates import FLAGS, CaseSum

_compiled = njit(**FLAGS)


class TableDensity(CaseSum):
    """The log of the sum over the hypotheses, from z (d,), the sticks and the numbers."""

    def function(self) -> Callable:
        return _with_slope if self.with_gradient else _log_density

    def batched(self) -> Callable:
        return lambda *inputs: np.logaddexp.reduce(by_case(*inputs)[0], 1)


@_compiled
def _log_density(z: Array, sticks: Array, numbers: Array) -> Array:
    return _with_slope(z, sticks, numbers)[0]


@_compiled
def _with_slope(z: Array, sticks: Array, numbers: Array) -> tuple[Array, Array]:
    total, slope, own, u = np.empty(()), np.zeros(len(z)), np.empty(len(z)), np.empty(len(z))
    for case in range(len(sticks)):
        term = _case(z, sticks[case], numbers[case], u, own)[0]
        total[()] = np.logaddexp(total[()], term) if case else term
        share = math.exp(term - total[()])
        for j in range(len(z)):
            slope[j] += share * (own[j] - slope[j])
    return total, slope


@_compiled
def by_case(z: Array, sticks: Array, numbers: Array) -> tuple[Array, Array, Array]:
    """Return log p(z, data, hypothesis), the part that is not the model's, and u, at (m, d) z."""
    m, n, d = len(z), len(sticks), z.shape[1]
    joint, extra, u, slope = np.empty((m, n)), np.empty((m, n)), np.empty((m, n, d)), np.empty(d)
    for i in range(m):
        for k in range(n):
            joint[i, k], extra[i, k] = _case(z[i], sticks[k], numbers[k], u[i, k], slope)
    return joint, extra, u


@_compiled
def _case(z: Array, sticks: Array, numbers: Array, u: Array, slope: Array) -> tuple[float, float]:
    """Fill in `u` and the gradient by z, and return the other two results of `by_case`."""
    shift, power, rate, log_density, log_extra = numbers
    size = rise = by_size = 0.0
    is_one_sided = sticks[5, 0] != 0
    if is_one_sided:
        size = np.logaddexp(0.0, shift + z[1])
        rise, log_extra = -math.expm1(-size), log_extra + shift + z[1] - size
    for j in range(len(z)):
        taken, left, centre, width, is_idle, gap = sticks[:, j]
        u[j] = centre + width * z[0 if is_one_sided else j] + gap * size
        log_p, log_q = -np.logaddexp(0.0, -u[j]), -np.logaddexp(0.0, u[j])
        log_density += taken * log_p + left * log_q
        by_u = taken * math.exp(log_q) - left * math.exp(log_p)
        if rate and j == 0:
            log_density += power * u[j] - rate * math.exp(u[j])
            by_u += power - rate * math.exp(u[j])
        log_extra -= is_idle * (z[j] * z[j] + math.log(2 * math.pi)) / 2
        slope[j], by_size = by_u * width - is_idle * z[j], by_size + by_u * gap
    if is_one_sided:
        slope[0], slope[1] = slope[0] + slope[1], by_size * rise + 1 - rise
    return log_density + log_extra, log_extra
