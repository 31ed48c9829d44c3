"""Integrals for the t-test, whose statistic has a noncentral t distribution.

With λ = delta √N, k = df + 1 and b = λ t / √(df + t²), the likelihood ratio against delta = 0 is
exp(-λ²/2) E[exp(b W)] for W ~ χ(k). The usual series for this alternates when delta and t differ
in sign, and then loses every digit. The expectation itself has a positive integrand, with its peak
at W = √k exp(q), q = asinh(b / 2√k), and is integrated around that peak.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from exactbayes.models.numerics.line import LineDensity, Transform, integrate_line
from exactbayes.models.point_null import jzs
from exactbayes.models.point_null.integrals import Integrals, LineSlab, LogValue, integrate_slab
from exactbayes.models.point_null.slabs import Region
from exactbayes.models.protocol import Array

# A trapezoid rule in log W, in units of the peak's width. The left tail is only exponential when
# k is small, so there the steps grow.
_GRID = np.arange(-11.6, 8.1, 0.35)
_NODES = _GRID - 0.5 * np.exp(-_GRID / 3) + 0.5
_WEIGHTS = 1 + np.exp(-_GRID / 3) / 6


@dataclass(frozen=True)
class StudentSlab(LineSlab):
    """A Student t, or a normal if `df` is infinite, along delta = location + scale sinh(u)."""

    location: float
    scale: float
    df: float

    @property
    def transform(self) -> Transform:
        return Transform(self._forward, self._inverse, self._slope)

    @property
    def width(self) -> float:
        return 1.0

    def log_density(self, u: Array) -> Array:
        squared = np.sinh(u) ** 2
        fall = squared if self.df == np.inf else (self.df + 1) * np.log1p(squared / self.df)
        return np.logaddexp(u, -u) - fall / 2

    def _forward(self, u: Array) -> Array:
        return self.location + self.scale * np.sinh(u)

    def _inverse(self, delta: Array) -> Array:
        return np.arcsinh((delta - self.location) / self.scale)

    def _slope(self, u: Array) -> Array:
        return self.scale * np.cosh(u)


@dataclass(frozen=True)
class TIntegrals(Integrals):
    """t ~ noncentral t(df, delta √size) with a slab on delta."""

    t: float
    df: float
    size: float
    slab: StudentSlab

    def log_likelihood_at_null(self) -> float:
        log_peak = -np.log(self.df) / 2 - special.betaln(0.5, self.df / 2)
        return log_peak - (self.df + 1) / 2 * np.log1p(self.t**2 / self.df)

    def prior(self, region: Region) -> LineDensity:
        return integrate_slab(self.slab, region)

    def posterior(self, region: Region) -> LineDensity:
        to_delta, to_line, slope = self.slab.transform
        peak = to_line(np.array(self.t / np.sqrt(self.size)))
        standard_error = np.sqrt((1 + self.t**2 / (2 * self.df)) / self.size)
        width = min(standard_error / float(slope(peak)), self.slab.width)
        line = integrate_line(
            lambda u: self.slab.log_density(u) + self.log_likelihood_ratio(to_delta(u)),
            [float(peak), 0.0],
            [width, self.slab.width],
            *self.slab.limits(region),
        )
        return line.mapped(self.slab.transform)

    def unrestricted_log_bf10(self) -> LogValue | None:
        if self.slab.location != 0 or self.slab.df != 1:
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


def _peak_area(k: float, q: Array) -> Array:
    """Integrate W^k exp(bW - W²/2) over log W, relative to its height, up to a fixed factor."""
    pull = np.exp(2 * q)[..., None]
    width = 1 / np.sqrt(k * (1 + pull))
    step = width * _NODES
    growth = np.expm1(step)
    return (width * np.exp(-k * (growth - step + pull * growth**2 / 2))) @ _WEIGHTS
