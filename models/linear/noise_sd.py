"""The posterior of the noise sd under a conjugate prior, or a mixture of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.roots import invert_cdf


@dataclass(frozen=True, eq=False)
class RootInverseGamma:
    """The root of a mixture of InverseGamma(shape, scales[k]), with SciPy's methods."""

    shape: float
    scales: Array  # (K,)
    weights: Array  # (K,)

    def mean(self) -> float:
        """Return the mean; infinite where the tail is too heavy."""
        if self.shape <= 0.5:
            return np.inf
        return float(np.sqrt(self.scales) @ self.weights / special.poch(self.shape - 0.5, 0.5))

    def std(self) -> float:
        """Return the standard deviation; infinite where the tail is too heavy."""
        if self.shape <= 1:
            return np.inf
        return float(np.sqrt(self.scales @ self.weights / (self.shape - 1) - self.mean() ** 2))

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at `x`, of any shape."""
        x = np.asarray(x, float)
        gamma = self._gamma_variates(x)
        with np.errstate(divide="ignore", invalid="ignore"):
            each = np.exp(self.shape * np.log(gamma) - gamma - special.gammaln(self.shape))
            return np.where(x <= 0, 0.0, 2 * each @ self.weights / x)[()]

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(sigma <= x) for `x` of any shape."""
        return special.gammaincc(self.shape, self._gamma_variates(x)) @ self.weights

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles at levels `q`, of any shape."""
        q = np.asarray(q, float)
        with np.errstate(divide="ignore", invalid="ignore"):
            gamma = special.gammainccinv(self.shape, q)
            lower, upper = np.sqrt(self.scales.min() / gamma), np.sqrt(self.scales.max() / gamma)
            inside = invert_cdf(self.cdf, self.pdf, q, lower, upper)
        return np.where(lower == upper, lower, inside)[()]

    def _gamma_variates(self, x: ArrayLike) -> Array:
        with np.errstate(divide="ignore"):
            return self.scales / np.maximum(x, 0)[..., None] ** 2
