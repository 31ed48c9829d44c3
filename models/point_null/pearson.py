"""Integrals for the correlation test, from Hotelling's form of the density of Pearson's r.

With z = atanh(r) and u = atanh(rho), the density of r is a constant times

    cosh(z)^(5/2) cosh(u)^(-1/2) cosh(u - z)^(3/2 - n) ₂F₁(½, ½; n - ½; (1 + rho r) / 2).

Every factor is positive. The closed form of a one-sided Bayes factor is instead a difference of
two series, which cancels when r points away from the alternative.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from exactbayes.models.numerics.line import LineDensity, Transform, integrate_line
from exactbayes.models.point_null.integrals import Integrals, LineSlab, integrate_slab
from exactbayes.models.point_null.slabs import Region
from exactbayes.models.protocol import Array

_TERMS = np.arange(40)


@dataclass(frozen=True)
class LKJSlab(LineSlab):
    """LKJ(eta) in two dimensions, a Beta(eta, eta) on (-1, 1), along rho = tanh(u)."""

    eta: float

    @property
    def transform(self) -> Transform:
        return Transform(np.tanh, np.arctanh, _tanh_slope)

    @property
    def width(self) -> float:
        return 1 / np.sqrt(1 + 2 * self.eta)

    def log_density(self, u: Array) -> Array:
        return -2 * self.eta * _log_cosh(u)


@dataclass(frozen=True)
class CorrelationIntegrals(Integrals):
    """r = tanh(z) from n bivariate normal pairs, with a slab on rho."""

    z: float
    n: int
    null: float
    slab: LKJSlab

    def log_likelihood_at_null(self) -> float:
        # The constant is (n - 2) Γ(n - 1) / (√(2π) Γ(n - ½)).
        log_constant = np.log((self.n - 2) / (np.sqrt(2) * np.pi)) + special.betaln(self.n - 1, 0.5)
        return float(log_constant + self._log_kernel(np.arctanh(self.null)))

    def prior(self, region: Region) -> LineDensity:
        return integrate_slab(self.slab, region)

    def posterior(self, region: Region) -> LineDensity:
        at_null = self._log_kernel(np.arctanh(self.null))
        # Both factors are log-concave but for the slowly varying ₂F₁, so there is one peak.
        precision = self.n + 2 * self.slab.eta
        line = integrate_line(
            lambda u: self.slab.log_density(u) + self._log_kernel(u),
            self.z * self.n / precision,
            1 / np.sqrt(precision),
            *self.slab.limits(region),
        )
        log_integral = float(line.log_integral - at_null)
        return replace(line, log_integral=log_integral, transform=self.slab.transform)

    def _log_kernel(self, u: Array) -> Array:
        series = _hypergeometric(self.n - 0.5, (1 + np.tanh(u) * np.tanh(self.z)) / 2)
        log_slow = 2.5 * _log_cosh(np.array(self.z)) - _log_cosh(u) / 2 + np.log(series)
        return log_slow - (self.n - 1.5) * _log_cosh(u - self.z)


def _hypergeometric(c: float, x: Array) -> Array:
    """Return ₂F₁(½, ½; c; x) for x in [0, 1]."""
    if c < 25:
        return special.hyp2f1(0.5, 0.5, c, x)
    # SciPy overflows near x = 1 for large c, where the plain series needs few terms.
    ratios = (_TERMS + 0.5) ** 2 / ((_TERMS + c) * (_TERMS + 1))
    return 1 + np.cumprod(np.multiply.outer(x, ratios), axis=-1).sum(axis=-1)


def _log_cosh(x: Array) -> Array:
    """Return log cosh(x), to full relative precision near zero and without overflow."""
    size = np.abs(x)
    moderate = np.minimum(size, 30)
    return np.log1p(2 * np.sinh(moderate / 2) ** 2) + (size - moderate)


def _tanh_slope(u: Array) -> Array:
    return np.exp(-2 * _log_cosh(u))
