"""Marginal posteriors under an inverse-Wishart."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.fisher_scale import TANH, hotelling_series, log_cosh
from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.priors.scale import InverseGamma


@dataclass(frozen=True)
class InverseChi:
    """The distribution of scale / Chi(df): an sd whose square is inverse-gamma."""

    df: float
    scale: float

    def mean(self) -> float:
        """Return the mean; infinite unless df > 1."""
        if self.df <= 1:
            return np.inf
        return self.scale / np.sqrt(2) / special.poch((self.df - 1) / 2, 0.5)

    def std(self) -> float:
        """Return the standard deviation; infinite unless df > 2."""
        if self.df <= 2:
            return np.inf
        return self.scale * np.sqrt(1 / (self.df - 2) - (self.mean() / self.scale) ** 2)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at `x`, of any shape."""
        unit = np.maximum(x, 0) / self.scale
        log_density = InverseGamma(self.df / 2, 0.5).logpdf(unit**2)
        return 2 * np.nan_to_num(unit) * np.exp(log_density) / self.scale

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x) for `x` of any shape."""
        with np.errstate(divide="ignore"):
            return special.chdtrc(self.df, (self.scale / np.maximum(x, 0)) ** 2)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles at levels `q`, of any shape."""
        return self.scale * np.sqrt(InverseGamma(self.df / 2, 0.5).ppf(q))


def fisher_z(first: Array, second: Array) -> Array:
    """Return artanh of the cosine between unit vectors (..., k), accurate near ±1 too."""
    along, across = first + second, first - second
    return np.log((along**2).sum(axis=-1) / (across**2).sum(axis=-1)) / 2


def wishart_correlation(centre: float, df: float) -> LineDensity:
    """Return the correlation in a Wishart(df) matrix whose scale has correlation tanh(centre).

    This is Fisher's distribution of a sample correlation, in Hotelling's form, over z = artanh r.
    """

    def log_density(z: Array) -> Array:
        series = hotelling_series(df + 0.5, (1 + np.tanh(centre) * np.tanh(z)) / 2)
        return log_cosh(z) / 2 - (df - 0.5) * log_cosh(z - centre) + np.log(series)

    return integrate_line(log_density, centre, 1 / np.sqrt(df)).mapped(TANH)
