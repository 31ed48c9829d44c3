"""Each test as the samplers see it: a slab and a likelihood along a line, and how the data arise.

None of this comes from the exact side: t and r have their densities from other integrals, by other
rules. Methods take arrays or graphs, and the sampling form turns every field into ``pm.Data``.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from exactbayes.models.core.protocol import Array
from exactbayes.models.point_null.arrays import (
    Tensor,
    held_fixed,
    library,
    log_cosh,
    log_sum,
    softplus,
)

_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = special.roots_sh_legendre(56)
_REACH = 8.5  # standard deviations on each side of a peak
_NORMAL_DF = 1e16  # a Student t with this many is a normal, to rounding
_STEPS = np.arange(28)


@dataclass(frozen=True)
class Statement(ABC):
    """A model with one parameter, seen along a line u on which the slab has light tails."""

    statistic: Tensor

    @abstractmethod
    def to_line(self, parameter: Array) -> Array:
        """Return the place on the line of each value of the parameter."""

    @abstractmethod
    def to_parameter(self, u: Tensor) -> Tensor:
        """Invert `to_line`."""

    @abstractmethod
    def estimate(self) -> float:
        """Return a classical estimate of the parameter."""

    @abstractmethod
    def log_slab(self, u: Tensor) -> Tensor:
        """Return the slab's log density on the line, up to a constant."""

    @abstractmethod
    def log_likelihood(self, u: Tensor) -> Tensor:
        """Return the log probability of all the observed data, constant included."""

    @abstractmethod
    def observe(self, parameter: Tensor, data: Tensor) -> None:
        """Add the observed variable to the current PyMC model."""


@dataclass(frozen=True)
class NormalMean(Statement):
    """The statistic is the sample mean, and mu = slab_mean + slab_sd u."""

    standard_error: Tensor
    log_peak: Tensor
    noise_sd: Tensor
    slab_mean: Tensor
    slab_sd: Tensor

    @classmethod
    def of(cls, y: Array, noise_sd: float, slab_mean: float, slab_sd: float) -> NormalMean:
        log_peak = stats.norm.logpdf(y, y.mean(), noise_sd).sum()
        return cls(y.mean(), noise_sd / np.sqrt(y.size), log_peak, noise_sd, slab_mean, slab_sd)

    def to_line(self, parameter: Array) -> Array:
        return (parameter - self.slab_mean) / self.slab_sd

    def to_parameter(self, u: Tensor) -> Tensor:
        return self.slab_mean + self.slab_sd * u

    def estimate(self) -> float:
        return self.statistic

    def log_slab(self, u: Tensor) -> Tensor:
        return -(u**2) / 2

    def log_likelihood(self, u: Tensor) -> Tensor:
        miss = (self.statistic - self.slab_mean) - self.slab_sd * u
        return self.log_peak - (miss / self.standard_error) ** 2 / 2

    def observe(self, parameter: Tensor, data: Tensor) -> None:
        pm.Normal("y", mu=parameter, sigma=self.noise_sd, observed=data, dims="obs")


class NoncentralT(NamedTuple):
    """The distribution of (Z + shift) / S, where Z is standard normal and df S² ~ χ²(df)."""

    df: Tensor
    log_constant: Tensor

    @classmethod
    def of(cls, df: float) -> NoncentralT:
        return cls(df, stats.chi.logpdf(1, df, scale=df**-0.5) + stats.norm.logpdf(0))

    def draw(self, shift: Tensor, size: Tensor) -> Tensor:
        spread = pt.sqrt(pm.ChiSquared.dist(self.df, size=size) / self.df)
        return pm.Normal.dist(shift, size=size) / spread

    def log_density(self, t: Tensor, shift: Tensor) -> Tensor:
        """Integrate S N(t S; shift, 1) p(S) by Gauss-Legendre in the cube root of S."""
        xp, df = library(shift), self.df
        t, shift = (t[..., None] if getattr(t, "ndim", 0) else t), shift[..., None]
        balance = xp.sqrt((df + 1) / (df + t**2))
        pull = xp.arcsinh(held_fixed(shift) * t * balance / (2 * (df + 1)))
        reach = _REACH / 3 / xp.sqrt((df + 1) * (1 + xp.exp(2 * pull)))
        # The range stops just short of S = 0, where the cube root has no gradient.
        span = reach + 1 - xp.maximum(1 - 3 * reach, 1e-30) ** (1 / 3)
        log_root = xp.log1p(reach - span * _LEGENDRE_NODES)
        log_s = xp.log(balance) + pull + 3 * log_root
        terms = (df + 1) * log_s - df * xp.expm1(2 * log_s) / 2
        terms -= (t * xp.exp(log_s) - shift) ** 2 / 2 + log_root
        return self.log_constant + log_sum(terms + xp.log(3 * span * _LEGENDRE_WEIGHTS))


@dataclass(frozen=True)
class Effect(Statement):
    """t = (Z + delta √size) / S, where df S² ~ χ²(df), and delta = location + scale sinh(u)."""

    df: Tensor
    root_size: Tensor
    log_constant: Tensor
    location: Tensor
    scale: Tensor
    slab_df: Tensor

    @classmethod
    def of(
        cls, t: float, df: float, size: float, location: float, scale: float, slab_df: float
    ) -> Effect:
        log_constant = NoncentralT.of(df).log_constant
        return cls(t, df, np.sqrt(size), log_constant, location, scale, min(slab_df, _NORMAL_DF))

    def to_line(self, parameter: Array) -> Array:
        return np.arcsinh((parameter - self.location) / self.scale)

    def to_parameter(self, u: Tensor) -> Tensor:
        return self.location + self.scale * library(u).sinh(u)

    def estimate(self) -> float:
        return self.statistic / self.root_size

    def log_slab(self, u: Tensor) -> Tensor:
        xp = library(u)
        return log_cosh(u) - (self.slab_df + 1) / 2 * xp.log1p(xp.sinh(u) ** 2 / self.slab_df)

    def log_likelihood(self, u: Tensor) -> Tensor:
        return self._log_density(self.statistic, self.to_parameter(u))

    def observe(self, parameter: Tensor, data: Tensor) -> None:
        pm.CustomDist("t", parameter, dist=self._draw, logp=self._log_density, observed=data)

    def _draw(self, delta: Tensor, size: Tensor) -> Tensor:
        return NoncentralT(self.df, self.log_constant).draw(delta * self.root_size, size)

    def _log_density(self, t: Tensor, delta: Tensor) -> Tensor:
        return NoncentralT(self.df, self.log_constant).log_density(t, delta * self.root_size)


@dataclass(frozen=True)
class Proportion(Statement):
    """The statistic is the number of successes, and u = logit(p)."""

    trials: Tensor
    log_coefficient: Tensor
    a: Tensor
    b: Tensor

    @classmethod
    def of(cls, successes: int, trials: int, a: float, b: float) -> Proportion:
        log_beta = special.betaln(successes + 1, trials - successes + 1)
        return cls(successes, trials, -np.log1p(trials) - log_beta, a, b)

    def to_line(self, parameter: Array) -> Array:
        return special.logit(parameter)

    def to_parameter(self, u: Tensor) -> Tensor:
        return library(u).exp(-softplus(-u))

    def estimate(self) -> float:
        return (self.statistic + 0.5) / (self.trials + 1)

    def log_slab(self, u: Tensor) -> Tensor:
        return -self.a * softplus(-u) - self.b * softplus(u)

    def log_likelihood(self, u: Tensor) -> Tensor:
        failures = self.trials - self.statistic
        return self.log_coefficient - self.statistic * softplus(-u) - failures * softplus(u)

    def observe(self, parameter: Tensor, data: Tensor) -> None:
        pm.Binomial("successes", n=self.trials, p=parameter, observed=data)


@dataclass(frozen=True)
class Correlation(Statement):
    """The statistic is Pearson's r, and u = atanh(rho)."""

    n: Tensor
    eta: Tensor
    nodes: Tensor  # (n_nodes,), of the integral in Fisher's density of r
    weights: Tensor

    @classmethod
    def of(cls, r: float, n: int, eta: float) -> Correlation:
        step = 0.55 / np.sqrt(2 * n - 3)
        nodes = np.sinh(step * (_STEPS + 0.5)) ** 2
        weights = step * np.exp((1.5 - n) * np.log1p(nodes)) * np.sqrt(2) * (n - 2) / np.pi
        return cls(r, n, eta, nodes, weights)

    def to_line(self, parameter: Array) -> Array:
        return np.arctanh(parameter)

    def to_parameter(self, u: Tensor) -> Tensor:
        return library(u).tanh(u)

    def estimate(self) -> float:
        return self.statistic

    def log_slab(self, u: Tensor) -> Tensor:
        return -2 * self.eta * log_cosh(u)

    def log_likelihood(self, u: Tensor) -> Tensor:
        """Fisher's density, whose ∫ (cosh w - rho r)^(1 - n) dw is taken by the midpoint rule."""
        xp, r, n = library(u), self.statistic, self.n
        log_above, log_below = xp.log1p(r), xp.log1p(-r)
        # 1 - rho r, as ((1 + rho)(1 - r) + (1 - rho)(1 + r)) / 2.
        log_gap = log_below - softplus(-2 * u) + softplus(log_above - log_below - 2 * u)
        # The variable is y, where sinh(y)² = (cosh w - 1) / (1 - rho r).
        terms = self.weights / xp.sqrt(1 + xp.exp(log_gap)[..., None] * self.nodes / 2)
        log_powers = (n - 4) / 2 * (log_above + log_below) - (n - 1) * log_cosh(u)
        return log_powers - (n - 1.5) * log_gap + xp.log(terms.sum(axis=-1))

    def observe(self, parameter: Tensor, data: Tensor) -> None:
        pm.CustomDist("r", parameter, dist=self._draw, logp=self._log_density, observed=data)

    def _draw(self, rho: Tensor, size: Tensor) -> Tensor:
        """Draw r by Bartlett's decomposition of the scatter matrix."""
        length, across = (pt.sqrt(pm.ChiSquared.dist(self.n - k, size=size)) for k in (1, 2))
        along = pm.Normal.dist(rho / pt.sqrt(1 - rho**2) * length, size=size)
        return along / pt.sqrt(along**2 + across**2)

    def _log_density(self, r: Tensor, rho: Tensor) -> Tensor:
        return replace(self, statistic=r).log_likelihood(pt.arctanh(rho))
