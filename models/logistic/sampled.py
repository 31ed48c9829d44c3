"""The binomial likelihood on the PyMC side."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood


@dataclass(frozen=True)
class PyMCLogit(PyMCLikelihood):
    """Binomial if the response was `counted`, and else Bernoulli."""

    counted: bool

    def distribution(self, eta: pt.TensorVariable, rows: Rows) -> tuple[Any, dict[str, Any]]:
        if not self.counted:
            return pm.Bernoulli, {"logit_p": eta}
        trials = pm.Data("trials", rows.trials.astype(float), dims="obs")
        return pm.Binomial, {"n": trials.astype("int64"), "logit_p": eta}

    def pilot(self, eta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        expected = rows.trials * special.expit(eta)
        value = rows.y * eta - rows.trials * np.logaddexp(0, eta)
        return value, rows.y - expected, expected * special.expit(-eta)

    def log_constant(self, rows: Rows) -> float:
        log_factorials = special.gammaln(1 + np.array([rows.trials, rows.y, rows.trials - rows.y]))
        return float([1, -1, -1] @ log_factorials @ rows.weights)

    def log_likelihood(self, eta: pt.TensorVariable, rows: Rows) -> pt.TensorVariable:
        y, n, weights = rows.y, rows.trials, rows.weights
        # With softplus(x) = (x + |x|) / 2 + log(1 + exp(-|x|)), value and gradient share one exp.
        distance, trials = pt.abs(eta), pm.Data("trials", weights * n)
        even = trials * (0.5 * distance + pt.log(2 + 2 * pt.exp(-distance)))
        terms = pm.Data("excess", weights * (y - n / 2)) * eta - even
        return terms.sum() + pm.Data("constant", self.log_constant(rows) + weights @ n * np.log(2))


class PyMCProbit(PyMCLogit):
    """p = Phi(eta), given to PyMC as log odds, since 1 - p itself rounds to zero past eta = 8."""

    def distribution(self, eta: pt.TensorVariable, rows: Rows) -> tuple[Any, dict[str, Any]]:
        normal = pm.Normal.dist()
        return super().distribution(pm.logcdf(normal, eta) - pm.logcdf(normal, -eta), rows)

    def pilot(self, eta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        log_p, log_q = special.log_ndtr(eta), special.log_ndtr(-eta)
        up, down = np.exp(-(eta**2) / 2 - np.array([log_p, log_q])) / np.sqrt(2 * np.pi)
        y, rest = rows.y, rows.trials - rows.y
        return y * log_p + rest * log_q, y * up - rest * down, rows.trials * up * down

    def log_likelihood(self, eta: pt.TensorVariable, rows: Rows) -> pt.TensorVariable:
        successes, trials = (rows.weights * each for each in (rows.y, rows.trials))
        successes, trials = pm.Data("successes", successes), pm.Data("trials", trials)
        # One special function gives the rarer outcome's log probability, and so the other's too.
        depth = pt.where(eta < 0, -eta, eta) / np.sqrt(2)
        log_rarer = pt.log(pt.erfcx(depth) / 2) - depth**2
        count = pt.where(eta < 0, successes, trials - successes)
        terms = count * log_rarer + (trials - count) * pt.log1p(-pt.exp(log_rarer))
        return terms.sum() + pm.Data("constant", self.log_constant(rows))
