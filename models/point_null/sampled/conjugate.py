"""The normal mean and the proportion, whose observed variables are standard."""

from typing import NamedTuple, Self

import numpy as np
import pymc as pm
from scipy import special, stats

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Observe, Tensor


class NormalLikelihood(NamedTuple):
    """y[i] ~ N(mu, noise_sd²). `log_peak` is the log likelihood at the sample mean."""

    mean: Tensor
    standard_error: Tensor
    noise_sd: Tensor
    log_peak: Tensor

    @classmethod
    def of(cls, y: Array, noise_sd: float) -> Self:
        log_peak = stats.norm.logpdf(y, y.mean(), noise_sd).sum()
        return cls(y.mean(), noise_sd / np.sqrt(y.size), noise_sd, log_peak)

    def estimates(self) -> list[tuple[float, float]]:
        return [(self.mean, self.standard_error)]

    def state(self, observe: Observe, *parameters: Tensor) -> None:
        observe("y", pm.Normal, *parameters, self.noise_sd)


class BinomialLikelihood(NamedTuple):
    """successes ~ Binomial(trials, p)."""

    successes: Tensor
    trials: Tensor
    log_choose: Tensor

    @classmethod
    def of(cls, k: int, n: int) -> Self:
        """Take the binomial coefficient from a probability, as log factorials would cancel."""
        log_powers = special.xlogy(k, p := k / n) + special.xlog1py(n - k, -p)
        return cls(k, n, np.log(stats.binom.pmf(k, n, p)) - log_powers)

    def estimates(self) -> list[tuple[float, float]]:
        p = (self.successes + 0.5) / (self.trials + 1)
        return [(p, np.sqrt(p * (1 - p) / (self.trials + 1)))]

    def state(self, observe: Observe, *parameters: Tensor) -> None:
        observe("successes", pm.Binomial, int(self.trials.data), *parameters)
