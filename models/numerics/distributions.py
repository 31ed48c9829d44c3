"""Distributions with SciPy's methods, vectorised over their parameters.

Importing ``scipy.stats`` would take longer than most exact answers do.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import IDENTITY, Transform

SCORES = np.linspace(-6, 6, 121)  # close enough for a skewed quantile to err by 1e-4 sd


@dataclass(frozen=True, eq=False)
class LocationScale:
    """Student's t, with arrays of one shape. Infinite `df` is a normal, zero `scale` an atom."""

    loc: Array
    scale: Array
    df: Array

    def mean(self) -> Array:
        """Return the means; NaN where there is none."""
        return np.where((self.df > 1) | (self.scale == 0), self.loc, np.nan)

    def std(self) -> Array:
        """Return the standard deviations; infinite where the tails are too heavy."""
        with np.errstate(divide="ignore", invalid="ignore"):
            inflation = np.where(self.df > 2, (1 - 2 / self.df) ** -0.5, np.inf)
            return np.where(self.scale > 0, self.scale * inflation, 0.0)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at `x`, which is zero for an atom."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            squared, df = self._standardise(x) ** 2, self.df
            log_density = -(squared + np.log(2 * np.pi)) / 2
            if np.isfinite(df).any():
                log_t = -(df + 1) / 2 * np.log1p(squared / df)
                log_t -= np.log(df) / 2 + special.betaln(0.5, df / 2)
                log_density = np.where(np.isfinite(df), log_t, log_density)
            return np.where(self.scale > 0, np.exp(log_density) / self.scale, 0.0)

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x)."""
        z = self._standardise(x)
        return special.ndtr(z) if np.isinf(self.df).all() else special.stdtr(self.df, z)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles at levels `q`."""
        q = np.asarray(q, float)
        df = self.df.flat[0] if (self.df == self.df.flat[0]).all() else self.df
        standard = np.select([q == 0, q == 1], [-np.inf, np.inf], special.stdtrit(df, q))
        return self.loc + self.scale * np.where(self.scale > 0, standard, 0.0)

    def _standardise(self, x: ArrayLike) -> Array:
        offset = np.asarray(x, float) - self.loc
        with np.errstate(divide="ignore", invalid="ignore"):
            z = offset / self.scale
        return z if self.scale.all() else np.where((offset == 0) & (self.scale == 0), np.inf, z)


@dataclass(frozen=True, eq=False)
class InverseChi:
    """``scale / Chi(df)``: the root of an InverseGamma(df / 2, scale² / 2)."""

    df: float
    scale: Array | float

    def mean(self) -> Array | float:
        """Return the mean; infinite unless df > 1."""
        return self.scale * self._unit_mean()

    def std(self) -> Array | float:
        """Return the standard deviation; infinite unless df > 2."""
        variance = 1 / (self.df - 2) - self._unit_mean() ** 2 if self.df > 2 else np.inf
        return self.scale * np.sqrt(variance)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at `x`."""
        x, gamma, shape = np.asarray(x, float), self._gamma_variate(x), self.df / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            density = 2 / x * np.exp(shape * np.log(gamma) - gamma - special.gammaln(shape))
        return np.where(np.isinf(gamma), 0.0, density)[()]

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x)."""
        return special.gammaincc(self.df / 2, self._gamma_variate(x))

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles at levels `q`."""
        with np.errstate(divide="ignore"):
            return self.scale / np.sqrt(2 * special.gammainccinv(self.df / 2, np.asarray(q)))

    def _unit_mean(self) -> float:
        return np.sqrt(0.5) / special.poch((self.df - 1) / 2, 0.5) if self.df > 1 else np.inf

    def _gamma_variate(self, x: ArrayLike) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return (self.scale / np.maximum(x, 0)) ** 2 / 2


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A batch of distributions known by their moments and by quantiles at the normal `SCORES`.

    Attributes
    ----------
    quantiles
        (*batch, n_scores), increasing, before the `transform`.
    means, sds
        (*batch,), after it.
    """

    quantiles: Array
    means: Array
    sds: Array
    transform: Transform = IDENTITY

    def mean(self) -> Array:
        """Return the means."""
        return self.means

    def std(self) -> Array:
        """Return the standard deviations."""
        return self.sds

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density; `x` broadcasts against the batch."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            u, score, rate = self._locate(x)
            density = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi) * rate / self.transform.slope(u)
        return np.where(np.isfinite(score), density, 0.0)

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x); `x` broadcasts against the batch."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return special.ndtr(np.nan_to_num(self._locate(x)[1], nan=np.inf))

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles; `q` broadcasts against the batch."""
        score = special.ndtri(np.asarray(q, float))
        left, low, slope = self._segment(np.searchsorted(SCORES, score))
        return self.transform.forward(low + slope * np.where(slope > 0, score - left, 0.0))

    def _locate(self, x: ArrayLike) -> tuple[Array, Array, Array]:
        """Return `x` before the transform, its normal score, and the score's derivative there."""
        ends = self.transform.forward(np.array([-np.inf, np.inf]))
        u = self.transform.inverse(np.clip(x, *ends))
        left, low, slope = self._segment((self.quantiles <= u[..., None]).sum(axis=-1))
        return u, left + (u - low) / slope, 1 / slope

    def _segment(self, above: ArrayLike) -> tuple[Array, Array, Array]:
        """Return the score, the quantile and the slope where the segment below `above` starts."""
        index = np.clip(above, 1, len(SCORES) - 1) - 1
        rows = np.indices(self.quantiles.shape[:-1], sparse=True)
        low, high = self.quantiles[*rows, index], self.quantiles[*rows, index + 1]
        return SCORES[index], low, (high - low) / (SCORES[1] - SCORES[0])
