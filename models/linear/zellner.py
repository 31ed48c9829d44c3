"""Bayes factors under Zellner's g-prior and its JZS mixture, against the intercept-only model.

They depend on the data through n, the number of slopes k, and ``unexplained`` = 1 - R², which is
passed as RSS / TSS so that it keeps its digits when the fit is nearly exact.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.peaks import integrate_peaks
from exactbayes.models.numerics.line import LineDensity
from exactbayes.models.priors.scale import InverseGamma


def zellner_null_log_evidence(total_sum_of_squares: float, n: int) -> float:
    """Return the log evidence of the intercept-only model, its improper prior taken as 1/σ²."""
    half = (n - 1) / 2
    return special.gammaln(half) - half * np.log(np.pi * total_sum_of_squares) - np.log(n) / 2


def g_prior_log_bf(unexplained: ArrayLike, n: int, k: ArrayLike, g: ArrayLike) -> Array:
    """Return the log Bayes factor under the g-prior; the arguments broadcast."""
    spare = n - 1 - np.asarray(k)
    return (spare * np.log1p(g) - (n - 1) * np.log1p(np.multiply(g, unexplained))) / 2


def jzs_posterior(unexplained: float, n: int, k: int, scale: float) -> LineDensity:
    """Return the posterior of log g, whose ``log_integral`` is the log JZS Bayes factor."""
    if unexplained <= 0 and k < n - 1:
        raise ValueError("the predictors fit the response exactly: the JZS evidence is infinite")
    mixing = jzs_mixing(n, scale)

    def log_density(log_g: Array) -> Array:
        g = np.exp(log_g)
        return g_prior_log_bf(unexplained, n, k, g) + mixing.logpdf(g) + log_g

    return integrate_peaks(log_density, np.log([mixing.scale, n / (unexplained or 1)]))


def jzs_mixing(n: int, scale: float) -> InverseGamma:
    """Return the prior on g that makes the slopes multivariate Cauchy."""
    return InverseGamma(0.5, n * scale**2 / 2)
