"""Integrals for the normal mean and the proportion, whose posteriors have the slab's own form.

Each density is taken relative to its value at the null, so that the Bayes factor is a ratio of
two like integrals (Savage and Dickey). Each integral runs along a line whose zero is the highest
point of its region. Nothing large then cancels, however far the data lie from the hypothesis.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import IDENTITY, LineDensity, Transform, integrate_line
from exactbayes.models.point_null.exact.integrals import Integrals, LogValue, placed
from exactbayes.models.point_null.settings import Region

_LOG_ROOT_2PI = np.log(2 * np.pi) / 2


@dataclass(frozen=True, eq=False)
class NormalIntegrals(Integrals):
    """y[i] ~ N(mu, noise_sd²) with the slab N(slab_mean, slab_sd²)."""

    y: Array  # (n_obs,)
    noise_sd: float
    null: float
    slab_mean: float
    slab_sd: float

    def log_likelihood(self, value: Array) -> Array:
        z = (self.y - self.null) / self.noise_sd
        squares = z.size * (z.var() + (z.mean() - (value - self.null) / self.noise_sd) ** 2)
        return -squares / 2 - z.size * (np.log(self.noise_sd) + _LOG_ROOT_2PI)

    def log_slab(self, value: Array) -> Array:
        step = (value - self.null) / self.slab_sd
        return step * ((self.slab_mean - self.null) / self.slab_sd - step / 2)

    def prior(self, region: Region) -> LineDensity:
        return self._integrate(self.slab_mean - self.null, self.slab_sd, region)

    def posterior(self, region: Region) -> LineDensity:
        return self._integrate(*self._update(), region)

    def unrestricted_log_bf10(self) -> LogValue:
        offset, sd = self._update()
        before, after = (self.slab_mean - self.null) / self.slab_sd, offset / sd
        return LogValue(np.log(sd / self.slab_sd) + (after - before) * (after + before) / 2)

    def relative_to(self, value: float) -> Integrals:
        return replace(self, null=value)

    def _update(self) -> tuple[float, float]:
        """Return the posterior mean, less the null, and the posterior sd."""
        mean_sd = self.noise_sd / np.sqrt(self.y.size)
        marginal_sd = np.hypot(self.slab_sd, mean_sd)
        offset = (self.slab_sd / marginal_sd) ** 2 * np.mean(self.y - self.null)
        offset += (mean_sd / marginal_sd) ** 2 * (self.slab_mean - self.null)
        return offset, self.slab_sd / marginal_sd * mean_sd

    def _integrate(self, offset: float, sd: float, region: Region) -> LineDensity:
        lower, upper = np.array(region) - self.null
        top = np.clip(offset, lower, upper)
        slope = (offset - top) / sd
        ends = (lower - top) / sd, (upper - top) / sd
        line = integrate_line(lambda u: u * (slope - u / 2), 0.0, 1 / (1 + abs(slope)), *ends)
        log_height = top / sd * (offset - top / 2) / sd
        line = replace(line, log_integral=line.log_integral + np.log(sd) + log_height)
        return line.mapped(placed(IDENTITY, self.null + top, sd))


@dataclass(frozen=True)
class BetaIntegrals(Integrals):
    """successes ~ Binomial(successes + failures, p) with the slab Beta(a, b)."""

    successes: int
    failures: int
    null: float
    a: float
    b: float

    def log_likelihood(self, value: Array) -> Array:
        # The binomial probability is a beta density in disguise, and factorials would cancel.
        log_density = _log_density_at(value, self.successes + 1, self.failures + 1)
        return log_density - np.log((self.successes + self.failures + 1) * value) - np.log1p(-value)

    def log_slab(self, value: Array) -> Array:
        start = special.logit(self.null)
        log_ratio = _log_beta_ratio(self.a, self.b, start, special.logit(value) - start)
        return log_ratio - np.log(value) - np.log1p(-value)

    def prior(self, region: Region) -> LineDensity:
        return self._integrate(self.a, self.b, region)

    def posterior(self, region: Region) -> LineDensity:
        return self._integrate(self.a + self.successes, self.b + self.failures, region)

    def unrestricted_log_bf10(self) -> LogValue:
        after = _log_density_at(self.null, self.a + self.successes, self.b + self.failures)
        return LogValue(float(_log_density_at(self.null, self.a, self.b) - after))

    def rounding(self) -> float:
        slope = self.successes * (1 - self.null) - self.failures * self.null
        return 4 * np.spacing(abs(slope))

    def _integrate(self, a: float, b: float, region: Region) -> LineDensity:
        lower, upper = special.logit(region)
        top = np.clip(np.log(a / b), lower, upper)
        slope = a * special.expit(-top) - b * special.expit(top)
        width = 1 / (1 + abs(slope) + np.sqrt(a * b / (a + b)))
        log_density = partial(_log_beta_ratio, a, b, top)
        line = integrate_line(log_density, 0.0, width, lower - top, upper - top)
        log_height = -log_density(special.logit(self.null) - top)
        line = replace(line, log_integral=float(line.log_integral + log_height))
        return line.mapped(placed(Transform(special.expit, special.logit, _expit_slope), 0, 1, top))


def _log_density_at(p: Array | float, a: float, b: float) -> Array:
    return log_logit_beta_density(a, b, special.logit(p) - np.log(a / b))


def log_logit_beta_density(a: float, b: float, step: Array) -> Array:
    """Return the log density of logit(p) under Beta(a, b), at `step` from its mode, log(a / b)."""
    log_peak = np.log(a * b / (a + b)) / 2 - _LOG_ROOT_2PI
    log_peak += stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return log_peak + _log_beta_ratio(a, b, np.log(a / b), step)


def _log_beta_ratio(a: float, b: float, start: float, step: Array) -> Array:
    """Return the change in log(p^a (1 - p)^b) as logit(p) moves from `start` by `step`."""
    p, q = special.expit(start), special.expit(-start)
    with np.errstate(over="ignore"):
        near = np.log1p(q * np.expm1(-p * step) + p * np.expm1(q * step))
    far = np.logaddexp(np.log(q) - p * step, np.log(p) + q * step)
    return (a * q - b * p) * step - (a + b) * np.where(np.isfinite(near), near, far)


def stirling_error(x: Array | float) -> Array:
    """Return log Γ(x) less Stirling's approximation to it."""
    direct = special.gammaln(x) - (x - 0.5) * np.log(x) + x - _LOG_ROOT_2PI
    large = np.maximum(x, 50.0)
    return np.where(x < 50, direct, (1 / 12 - (1 / 360 - 1 / (1260 * large**2)) / large**2) / large)


def _expit_slope(u: Array) -> Array:
    return special.expit(u) * special.expit(-u)
