"""The Poisson and the negative binomial likelihood, with the log link."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.counts.exact.outcome import new_count
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.line import EXP
from exactbayes.models.numerics.mixture import Mixture

_LARGE = 100.0  # from here Stirling's series is more accurate than a difference of large logs
_MAX_LOG = 700.0  # stands for infinity, without overflowing exp
_STEPS_PER_ROW, _MOST_STEPS = (
    8,
    500,
)  # of a running product, past which it saves nothing


def _stirling_error(x: Array | float) -> Array:
    """Return log x! less Stirling's formula for it."""
    direct = special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x < _LARGE, direct, (1 / 12 - 1 / (360 * x * x)) / x)


class CountLikelihood(Likelihood):
    """A law of counts with the mean exp(eta)."""

    inverse_link = EXP

    def centre(self, rows: Rows) -> float:
        """Return the log of the overall rate. Half an event keeps it finite if there is none."""
        log_exposure = special.logsumexp(rows.offset, b=rows.weights)
        return float(np.log(rows.weights @ rows.y + 0.5) - log_exposure)


class Poisson(CountLikelihood):
    """y ~ Poisson(exp(eta)). The kernel is zero at eta = log y, so large counts cost no digits."""

    def kernel(self, eta: Array, y: Array, trials: Array) -> Array:
        near = np.maximum(y, 1)
        excess = eta - np.log(near)
        return y * excess - near * np.expm1(excess)

    def constant(self, y: Array, trials: Array) -> Array:
        place, counts = pd.factorize(y)
        near = np.maximum(counts, 1)
        logs = -np.log(2 * np.pi * near) / 2 - _stirling_error(near)
        return np.where(counts > 0, logs, -1.0)[place]

    def derivatives(self, eta: Array, y: Array, trials: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return y - mean, mean

    def variance(self, mean: Array) -> Array:
        return mean

    def outcome(self, latents: Sequence[Marginal], shares: Array) -> Mixture:
        return new_count(latents, shares, 0 * shares)


@dataclass(frozen=True, eq=False)
class NegativeBinomial(CountLikelihood):
    """y has the mean mu = exp(eta) and the variance mu + mu² / shape.

    `shape` is a number, or an array such as (m, 1) that broadcasts against eta. The `constant`
    depends on it.
    """

    shape: float | Array

    def with_rate_cv(self, rate_cv: Array) -> "NegativeBinomial":
        return NegativeBinomial(rate_cv**-2.0)

    def kernel(self, eta: Array, y: Array, trials: Array) -> Array:
        odds = eta - np.log(self.shape)
        above = np.maximum(odds, 0)
        below = odds - above
        return y * below - self.shape * above - (y + self.shape) * np.log1p(np.exp(below - above))

    def constant(self, y: Array, trials: Array) -> Array:
        if y.max() < min(_STEPS_PER_ROW * len(y), _MOST_STEPS):  # a running product, by count
            k = np.arange(y.max() + 1)
            logs = np.log(np.where(k > 0, (self.shape + (k - 1)) / np.maximum(k, 1), 1.0))
            return logs.cumsum(axis=-1)[..., y.astype(np.intp)]
        counts, place = np.unique(y, return_inverse=True)
        k, shape = np.maximum(counts, 1), self.shape
        # Loader's form, as log gamma of a large shape would lose the digits that matter.
        logs = k * np.log1p(shape / k) + (shape - 0.5) * np.log1p(k / shape)
        logs += _stirling_error(k + shape) - _stirling_error(k) - _stirling_error(shape)
        return np.where(counts > 0, logs - np.log(2 * np.pi * k) / 2, 0.0)[..., place]

    def derivatives(self, eta: Array, y: Array, trials: Array) -> tuple[Array, Array]:
        odds = np.exp(np.minimum(eta - np.log(self.shape), _MAX_LOG))
        p = odds * (q := 1 / (1 + odds))
        return y * q - self.shape * p, (y + self.shape) * p * q

    def expected_information(self, eta: Array, trials: Array) -> Array:
        return self.shape * special.expit(eta - np.log(self.shape))

    def variance(self, mean: Array) -> Array:
        return mean + mean**2 / self.shape

    def outcome(self, latents: Sequence[Marginal], shares: Array) -> Mixture:
        return new_count(latents, shares, np.ones(len(shares)) / self.shape)


def pearson_dispersion(rows: Rows, eta: Array, rank: float) -> tuple[float, float]:
    """Return a Poisson fit's Pearson statistic per degree of freedom, and its p-value; or NaNs."""
    df, mean = rows.weights.sum() - rank, np.exp(eta)
    if df <= 0:
        return np.nan, np.nan
    squares = np.divide((rows.y - mean) ** 2, mean, out=np.zeros_like(mean), where=mean > 0)
    statistic = rows.weights @ squares
    return float(statistic / df), float(special.chdtrc(df, statistic))
