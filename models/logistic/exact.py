"""The binomial likelihood with the logit link, and the posterior that it gives."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.result import GLMExact
from exactbayes.models.numerics.line import Transform
from exactbayes.models.numerics.mixture import Mixture


def _logistic_density(eta: Array) -> Array:
    return special.expit(eta) * special.expit(-eta)


class Logit(Likelihood):
    """y ~ Binomial(trials, logistic(eta)), written so that neither tail loses digits."""

    inverse_link = Transform(special.expit, special.logit, _logistic_density)

    def kernel(self, eta: Array, y: Array, trials: Array) -> Array:
        above = np.maximum(eta, 0)
        below = eta - above
        return y * below - (trials - y) * above - trials * np.log1p(np.exp(below - above))

    def constant(self, y: Array, trials: Array) -> Array:
        logs, mixed = np.zeros(len(y)), (y > 0) & (y < trials)
        y, trials = y[mixed], trials[mixed]
        logs[mixed] = -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)
        return logs

    def derivatives(self, eta: Array, y: Array, trials: Array) -> tuple[Array, Array]:
        odds = np.exp(-np.abs(eta))
        rarer = trials * odds / (1 + odds)  # the expected count of the rarer outcome
        return y - trials * ~np.signbit(eta) + np.copysign(rarer, eta), rarer / (1 + odds)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def outcome(self, latent: Mixture) -> Mixture:
        return Mixture.bernoulli(np.clip(latent.mean(), 0, 1))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LogisticExact(GLMExact):
    """The posterior of the coefficients, which are log odds of the label `success`."""

    success: str

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the median and the equal-tailed interval of exp(beta), by column.

        The mean is left out: the far tail decides it, and under separation it is enormous.
        """
        quantiles = self.summary(prob)[["median", "lower", "upper"]]
        with np.errstate(over="ignore"):
            return np.exp(quantiles).set_axis(list(self.design.columns))

    def __repr__(self) -> str:
        return f"log odds of {self.success!r}\n{super().__repr__()}"
