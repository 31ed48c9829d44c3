"""Integrals for the t-test, whose statistic has a noncentral t distribution.

With λ = delta √N, k = df + 1 and b = λ t / √(df + t²), the likelihood ratio against delta = 0 is
exp(-λ²/2) E[exp(b W)] for W ~ χ(k). The usual series for this alternates when delta and t differ
in sign, and then loses every digit. The expectation itself has a positive integrand, with its peak
at W = √k exp(q), q = asinh(b / 2√k), and is integrated around that peak.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import LineDensity, Transform, integrate_line
from exactbayes.models.point_null.exact import jzs
from exactbayes.models.point_null.exact.integrals import Integrals, LogValue, limits, placed
from exactbayes.models.point_null.settings import Region

# A trapezoid rule in log W, in units of the peak's width. The left tail is only exponential when
# k is small, so there the steps grow.
_GRID = np.arange(-11.6, 8.1, 0.35)
_NODES = _GRID - 0.5 * np.exp(-_GRID / 3) + 0.5
_WEIGHTS = 1 + np.exp(-_GRID / 3) / 6
_KNOTS = 1000  # a cubic between this many follows the area of the peak to about 1e-12


@dataclass(frozen=True)
class StudentLine:
    """A Student t, or a normal if `df` is infinite, along delta = location + scale sinh(u)."""

    location: float
    scale: float
    df: float
    width = 1.0

    @property
    def is_central_cauchy(self) -> bool:
        """Whether this is the slab of the JZS test."""
        return self.location == 0 and self.df == 1

    @cached_property
    def transform(self) -> Transform:
        return placed(Transform(np.sinh, np.arcsinh, np.cosh), self.location, self.scale)

    def log_density(self, u: Array) -> Array:
        squared = np.sinh(u) ** 2
        fall = squared if self.df == np.inf else (self.df + 1) * np.log1p(squared / self.df)
        return np.logaddexp(u, -u) - fall / 2


@dataclass(frozen=True)
class TIntegrals(Integrals):
    """t ~ noncentral t(df, delta √size) with a slab on delta."""

    t: float
    df: float
    size: float
    slab: StudentLine

    def log_likelihood(self, value: Array) -> Array:
        return NoncentralT(self.df).log_central(np.array(self.t)) + self.log_likelihood_ratio(value)

    def posterior(self, region: Region) -> LineDensity:
        to_delta, to_line, slope = self.slab.transform
        peak = to_line(np.array(self.t / np.sqrt(self.size)))
        standard_error = np.sqrt((1 + self.t**2 / (2 * self.df)) / self.size)
        width = min(standard_error / float(slope(peak)), self.slab.width)
        line = integrate_line(
            lambda u: self.slab.log_density(u) + self.log_likelihood_ratio(to_delta(u)),
            [float(peak), 0.0],
            [width, self.slab.width],
            *limits(self.slab.transform, region),
        )
        return line.mapped(self.slab.transform)

    def unrestricted_log_bf10(self) -> LogValue | None:
        if not self.slab.is_central_cauchy:
            return None
        t, df, signal = np.array([self.t, self.df, self.size * self.slab.scale**2])
        return LogValue(float(jzs.log_bf10(t, df, signal)), jzs.ERROR, "quadrature")

    def rounding(self) -> float:
        slope = abs(self.t) * np.sqrt(self.size * (self.df + 1) / (self.df + self.t**2))
        return 4 * np.spacing(slope * abs(self.slab.location))

    def log_likelihood_ratio(self, delta: Array) -> Array:
        """Return log p(t | delta) - log p(t | 0), of the shape of `delta`."""
        k = self.df + 1
        shrunk = delta * np.sqrt(self.size / (self.df + self.t**2))
        q = np.arcsinh(shrunk * self.t / (2 * np.sqrt(k)))
        log_height = k * (q - np.expm1(-2 * q) / 2) - self.df * shrunk**2 / 2
        return log_height + np.log(_peak_area(k, q) / _peak_area(k, np.zeros(())))


@dataclass(frozen=True)
class NoncentralT:
    """The density of t at many values of both t and the noncentrality, for one `df`."""

    df: float

    def log_central(self, t: Array) -> Array:
        """Return Student's log density."""
        log_peak = -np.log(self.df) / 2 - special.betaln(0.5, self.df / 2)
        return log_peak - (self.df + 1) / 2 * np.log1p(t**2 / self.df)

    def log_density(self, t: Array, shift: Array) -> Array:
        """Return log p(t | noncentrality `shift`), in terms of which no large ones cancel."""
        k = self.df + 1
        q = np.arcsinh(shift * (t / np.sqrt(4 * k * (self.df + t**2))))
        # At the peak the sample sd over the true one is exp(s) √(k / df), and t misses by `gap`.
        s = q - np.log1p(t**2 / self.df) / 2
        growth, spread = np.expm1(2 * s), np.exp(s) * np.sqrt(k / self.df)
        is_large = t**2 > self.df
        gap = np.where(
            is_large, k * growth / (spread * np.where(is_large, t, 1)), t * spread - shift
        )
        x = 1 / (1 + np.exp(2 * q))
        return k * (s - growth / 2) - (gap**2 - np.log(x)) / 2 + self._log_area(x)

    def _log_area(self, x: Array) -> Array:
        cell = np.minimum((x * _KNOTS).astype(np.intp), _KNOTS - 1)
        offset = x * _KNOTS - cell
        a, b, c, d = (row.take(cell, mode="clip") for row in self._cubics)
        return ((a * offset + b) * offset + c) * offset + d

    @cached_property
    def _cubics(self) -> Array:
        """The log of the peak's area over its width, constant included, in x = 1 / (1 + exp 2q)."""
        from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

        k, knots = self.df + 1, np.arange(_KNOTS + 1)
        x = np.clip(knots / _KNOTS, 1e-30, 1 - 1e-16)
        area = _peak_area(k, -special.logit(x) / 2) / _peak_area(k, np.zeros(()))
        return CubicSpline(knots, np.log(area / np.sqrt(x)) + self.log_central(np.zeros(()))).c


def _peak_area(k: float, q: Array) -> Array:
    """Integrate W^k exp(bW - W²/2) over log W, relative to its height, up to a fixed factor."""
    pull = np.exp(2 * q)[..., None]
    width = 1 / np.sqrt(k * (1 + pull))
    step = width * _NODES
    growth = np.expm1(step)
    return (width * np.exp(-k * (growth - step + pull * growth**2 / 2))) @ _WEIGHTS
