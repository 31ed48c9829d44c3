"""The likelihoods of counts on the PyMC side."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood
from exactbayes.models.priors.scale import ScalePrior

_MAX_EXCESS = 30.0  # of eta over the count's log: past it the pilot's exp goes on as a line
_POISSON_SHAPE = 1e10  # past which PyMC's negative binomial is a Poisson, and so must ours be
_PILOT_CVS = np.geomspace(1e-4, 10, 18)  # a factor of two apart, which is near enough for NUTS


class PyMCPoisson(PyMCLikelihood):
    """y ~ Poisson(exp(eta))."""

    def distribution(self, eta: pt.TensorVariable, rows: Rows) -> tuple[Any, dict[str, Any]]:
        return pm.Poisson, {"mu": pt.exp(eta)}

    def pilot(self, eta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        excess = eta - np.log(rows.y + 0.5)
        beyond = np.maximum(excess - _MAX_EXCESS, 0)
        mean = (rows.y + 0.5) * np.exp(excess - beyond)
        return rows.y * excess - mean * (1 + beyond), rows.y - mean, mean

    def pilot_start(self, rows: Rows) -> Array:
        return np.log(rows.y + 0.5)

    def log_constant(self, rows: Rows) -> float:
        return float(rows.weights @ (rows.y * np.log(rows.y + 0.5) - special.gammaln(rows.y + 1)))

    def log_likelihood(self, eta: pt.TensorVariable, rows: Rows) -> pt.TensorVariable:
        weights, mean = rows.weights, pt.exp(eta)
        terms = pm.Data("events", weights * rows.y) * eta - pm.Data("weights", weights) * mean
        return terms.sum() - pm.Data("constant", weights @ special.gammaln(rows.y + 1))


@dataclass(frozen=True)
class PyMCNegativeBinomial(PyMCLikelihood):
    """y ~ NegativeBinomial(exp(eta), 1 / rate_cv²), whose ``rate_cv`` is declared with it."""

    cv_prior: ScalePrior
    pilot_shape: float = 1.0

    def distribution(self, eta: pt.TensorVariable, rows: Rows) -> tuple[Any, dict[str, Any]]:
        cv = self.cv_prior.to_pymc("rate_cv")
        return pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": cv**-2}

    def pilot(self, eta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        y, shape = rows.y, self.pilot_shape
        odds = eta - np.log(shape)
        value = y * special.log_expit(odds) + shape * special.log_expit(-odds)
        return value, y - (y + shape) * special.expit(odds), shape * special.expit(odds)

    def pilot_start(self, rows: Rows) -> Array:
        return np.log(rows.y + 0.5)

    def refined(self, eta: Array, rows: Rows) -> Self:
        def height(cv: float) -> float:
            value = replace(self, pilot_shape=cv**-2).pilot(eta, rows)[0]
            value += special.gammaln(rows.y + cv**-2) - special.gammaln(cv**-2)
            return rows.weights @ value + self.cv_prior.logpdf(cv) + np.log(cv)

        return replace(self, pilot_shape=max(_PILOT_CVS, key=height) ** -2)

    def log_likelihood(self, eta: pt.TensorVariable, rows: Rows) -> pt.TensorVariable:
        shape = self.cv_prior.to_pymc("rate_cv", as_data=True) ** -2
        shape = pt.switch(shape > _POISSON_SHAPE, 1e100, shape)
        # The gamma functions cost most, so they are taken once for each distinct count.
        counts, places = np.unique(rows.y, return_inverse=True)
        by_count = _log_scaled_rising_factorial(shape, pm.Data("counts", counts))
        by_count -= pm.Data("log_factorials", special.gammaln(counts + 1))
        y = pm.Data("y_observed", rows.y)
        each = y * eta - (y + shape) * pt.softplus(eta - pt.log(shape))
        return pm.Data("weights", rows.weights) @ (each + by_count[pm.Data("places", places)])


def _log_scaled_rising_factorial(a: pt.TensorVariable, k: pt.TensorVariable) -> pt.TensorVariable:
    """Return log Γ(a + k) - log Γ(a) - k log a, by Stirling's series where those would cancel."""
    stirling = (a + k - 0.5) * pt.log1p(k / a) - k + (1 / (a + k) - 1 / a) / 12
    return pt.switch(a > 1e3, stirling, pt.gammaln(a + k) - pt.gammaln(a) - k * pt.log(a))
