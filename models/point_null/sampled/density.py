"""The density of `sampling_form`, compiled once for all tests and kept on disk.

As a PyTensor graph it would take half a minute to compile for each kind of test. Its integrals are
not taken as ``to_pymc()`` takes them, so `validate` holds each way against the other.

`data` is the kind of a likelihood, and then its fields. A *map* is a row of 13 numbers that turns
one coordinate into one parameter: the 8 of `sampling_form._fit_map`, then the 5 of `slabs.Line`.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.coordinates import FLAGS, CaseSum

NORMAL, BINOMIAL, PEARSON, STUDENT, TWO_SAMPLES = range(5)
_LOG_2, _LOG_ROOT_2_PI = math.log(2), math.log(2 * math.pi) / 2
_DEPTH = 30.0  # nats below its peak at which an integrand is cut off
_compiled = njit(**FLAGS)
_helper = njit(**FLAGS | {"cache": False}, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class LogDensity(CaseSum):
    """The log of the sum over the cases, from z (d,), `data`, the maps and their log priors."""

    def function(self) -> Callable:
        return _with_slope if self.with_gradient else _log_density

    def batched(self) -> Callable:
        return lambda z, data, maps, logs: np.logaddexp.reduce(logs + by_case(z, data, maps)[0], 1)


@_compiled
def _log_density(z: Array, data: Array, maps: Array, log_priors: Array) -> Array:
    total, values = np.empty(()), np.empty(len(z))
    for case in range(len(maps)):
        term = log_priors[case] + _case(z, data, maps[case], values)[0]
        total[()] = np.logaddexp(total[()], term) if case else term
    return total


@_compiled
def _with_slope(z: Array, data: Array, maps: Array, log_priors: Array) -> tuple[Array, Array]:
    """Take central differences. NUTS is exact with any slope, and z has unit scale."""
    size = 1e3  # of the terms that cancel, whose rounding the step must outweigh
    for number in data:
        size = max(size, abs(number))
    step, slope, moved = min(1e-16 * size, 0.1) ** (1 / 3), np.zeros(len(z)), np.empty(len(z))
    for i in range(len(z)):
        for shift in (step, -step):
            for j in range(len(z)):
                moved[j] = z[j] + shift * (i == j)
            slope[i] += _log_density(moved, data, maps, log_priors)[()] / (2 * shift)
    return _log_density(z, data, maps, log_priors), slope


@_compiled
def by_case(z: Array, data: Array, maps: Array) -> tuple[Array, Array, Array]:
    """Evaluate (m, d) points in each case of the (n_cases, d, 13) maps.

    Returns
    -------
    log_joint, log_extra, values
        (m, n_cases) log p(z, data | case); the part of that which is not the model's, namely the
        log pseudo-priors and the log Jacobians; and the (m, n_cases, d) parameters.
    """
    m, n, d = len(z), len(maps), z.shape[1]
    log_joint, log_extra, values = np.empty((m, n)), np.empty((m, n)), np.empty((m, n, d))
    for i in range(m):
        for case in range(n):
            log_joint[i, case], log_extra[i, case] = _case(z[i], data, maps[case], values[i, case])
    return log_joint, log_extra, values


@_helper
def _case(z: Array, data: Array, maps: Array, values: Array) -> tuple[float, float]:
    """Fill in the parameters' `values`, and return the other two results of `by_case`."""
    log_prior = log_extra = u = 0.0
    for i in range(len(z)):
        centre, width, shift, stretch, lower, upper, log_factor, log_mass = maps[i, :8]
        free = shift + stretch * z[i]
        below, above = _softplus(lower - free), _softplus(free - upper)
        u = centre + width * (free + below - above)  # a soft clip to the case's region
        values[i], log_slope, log_slab = _along_line(u, maps[i, 8:])
        log_map, log_pseudo = log_factor - below - above, -(free * free) / 2 - _LOG_ROOT_2_PI
        log_prior += log_map + log_slab - log_mass if width else log_pseudo
        log_extra += log_map + log_slope if width else log_pseudo
    return log_prior + _log_likelihood(data, values, u), log_extra


@_helper
def _along_line(u: float, line: Array) -> tuple[float, float, float]:
    """Return the parameter, the log of its slope in u, and the slab's log density in u."""
    origin, unit, a, b, log_constant = line
    if b:
        log_p, log_q = -_softplus(-u), -_softplus(u)
        log_slab = log_constant + a * log_p + b * log_q
        return origin + unit * math.exp(log_p), math.log(unit) + log_p + log_q, log_slab
    x = math.sinh(u)
    log_cosh = math.log1p(x * x) / 2
    log_slab = log_constant + log_cosh - (a + 1) / 2 * math.log1p(x * x / a)
    return origin + unit * x, math.log(unit) + log_cosh, log_slab


@_helper
def _log_likelihood(data: Array, values: Array, logit: float) -> float:
    """Read a parameter with a beta slab from its `logit`, which keeps the digits at the ends."""
    if data[0] == NORMAL:
        mean, standard_error, _, log_peak = data[1:]
        return log_peak - ((mean - values[0]) / standard_error) ** 2.0 / 2
    if data[0] == BINOMIAL:
        k, n, log_choose = data[1:]
        return log_choose - k * _softplus(-logit) - (n - k) * _softplus(logit)
    if data[0] == PEARSON:
        return _log_r(data[1], data[2], logit)
    if data[0] == STUDENT:
        t, df, size = data[1:]
        return _log_t(t, df, values[0] * math.sqrt(size))
    t, sample_ratio, n, m = data[1:]
    df, odds = n + m - 2, 2 * sample_ratio + math.log((n - 1) / (m - 1))
    # The log shares of the two samples: in the sum of the variances, and in the chi-squared sum.
    first, second = -_softplus(-2 * values[1]), -_softplus(2 * values[1])
    own, other = -_softplus(2 * values[1] - odds), -_softplus(odds - 2 * values[1])
    log_beta = math.lgamma((n - 1) / 2) + math.lgamma((m - 1) / 2) - math.lgamma(df / 2)
    log_z = _LOG_2 - log_beta + ((n - 1) * own + (m - 1) * other) / 2
    # Student's t for a known ratio is a multiple of the pooled one.
    variance = math.exp(first) / n + math.exp(second) / m
    log_factor = (first + own + _softplus(-odds) + math.log((1 / n + 1 / m) / variance)) / 2
    shift = values[0] / math.sqrt(2 * variance)
    return log_z + log_factor + _log_t(t * math.exp(log_factor), df, shift)


@_helper
def _log_t(t: float, df: float, shift: float) -> float:
    """Integrate S N(t S; shift, 1) p(S), where df S² ~ χ²(df), by the trapezoid rule in log S."""
    log_balance = math.log((df + 1) / (df + t * t)) / 2
    pull = math.asinh(shift * t * math.exp(log_balance) / (2 * (df + 1)))
    mode, bend = log_balance + pull, math.exp(2 * pull)
    # Good to about 1e-10. The roots are apart lest their product overflow, and the step be zero.
    step, total = min(0.7 / math.sqrt(df + 1) / math.sqrt(1 + bend), 0.13), 1.0
    for move in (step, -step):
        offset = fall = 0.0
        while fall < _DEPTH:
            offset += move
            rise = math.expm1(offset)
            fall = (df + 1) * (rise - offset + bend * rise * rise / 2)
            total += math.exp(-fall)
    miss = t * math.exp(mode) - shift
    peak = (df + 1) * mode - (df * math.expm1(2 * mode) + miss * miss) / 2
    log_constant = df / 2 * (math.log(df / 2) - 1) - math.lgamma(df / 2) + _LOG_2 - _LOG_ROOT_2_PI
    return log_constant + peak + math.log(step * total)


@_helper
def _log_r(r: float, n: float, logit: float) -> float:
    """Return Fisher's density, with ∫ (cosh w - rho r)^(1 - n) dw by the trapezoid rule."""
    above, below, up, down = math.log1p(r), math.log1p(-r), -_softplus(-logit), -_softplus(logit)
    log_gap = np.logaddexp(up + below, down + above)  # of 1 - rho r
    # The variable is y, where sinh(y)² = (cosh w - 1) / (1 - rho r).
    gap, step, total = math.exp(log_gap), 0.55 / math.sqrt(2 * n - 3), 0.5
    y = fall = 0.0
    while fall < _DEPTH:
        y += step
        square = math.sinh(y) ** 2.0
        fall = (n - 1.5) * math.log1p(square)
        total += math.exp(-fall) / math.sqrt(1 + gap * square / 2)
    log_powers = (n - 4) / 2 * (above + below) + (n - 1) * ((up + down) / 2 + _LOG_2 - log_gap)
    return log_powers + math.log((n - 2) / math.pi * step * total) + (log_gap + _LOG_2) / 2


@_helper
def _softplus(x: float) -> float:
    """Return log(1 + exp x), without the slow underflow of a far or infinite x."""
    return max(x, 0.0) + (math.log1p(math.exp(-abs(x))) if abs(x) < 700 else 0.0)
