"""Integrals for the correlation test, from Hotelling's form of the density of Pearson's r.

With z = atanh(r) and u = atanh(rho), the density of r is a constant times

    cosh(z)^(5/2) cosh(u)^(-1/2) cosh(u - z)^(3/2 - n) ₂F₁(½, ½; n - ½; (1 + rho r) / 2).

Every factor is positive. The closed form of a one-sided Bayes factor is instead a difference of
two series, which cancels when r points away from the alternative.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.fisher_scale import TANH, hotelling_series, log_cosh
from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.point_null.exact.integrals import Integrals, limits
from exactbayes.models.point_null.settings import Region


@dataclass(frozen=True)
class LKJLine:
    """LKJ(eta) in two dimensions, a Beta(eta, eta) on (-1, 1), along rho = tanh(u)."""

    eta: float
    transform = TANH

    @property
    def width(self) -> float:
        return 1 / np.sqrt(1 + 2 * self.eta)

    def log_density(self, u: Array) -> Array:
        return -2 * self.eta * log_cosh(u)


@dataclass(frozen=True)
class CorrelationIntegrals(Integrals):
    """r = tanh(z) from n bivariate normal pairs, with a slab on rho."""

    z: float
    n: int
    null: float
    slab: LKJLine

    def log_likelihood(self, value: Array) -> Array:
        # The constant is (n - 2) Γ(n - 1) / (√(2π) Γ(n - ½)).
        log_constant = np.log((self.n - 2) / (np.sqrt(2) * np.pi)) + special.betaln(self.n - 1, 0.5)
        return log_constant + self._log_kernel(np.arctanh(value))

    def posterior(self, region: Region) -> LineDensity:
        at_null = self._log_kernel(np.arctanh(self.null))
        # Both factors are log-concave but for the slowly varying ₂F₁, so there is one peak.
        precision = self.n + 2 * self.slab.eta
        line = integrate_line(
            lambda u: self.slab.log_density(u) + self._log_kernel(u),
            self.z * self.n / precision,
            1 / np.sqrt(precision),
            *limits(TANH, region),
        )
        log_integral = float(line.log_integral - at_null)
        return replace(line, log_integral=log_integral, transform=TANH)

    def _log_kernel(self, u: Array) -> Array:
        series = hotelling_series(self.n - 0.5, (1 + np.tanh(u) * np.tanh(self.z)) / 2)
        log_slow = 2.5 * log_cosh(np.array(self.z)) - log_cosh(u) / 2 + np.log(series)
        return log_slow - (self.n - 1.5) * log_cosh(u - self.z)
