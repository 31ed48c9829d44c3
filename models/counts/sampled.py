"""The likelihoods of counts on the PyMC side."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood

_MAX_EXCESS = 30.0  # of eta over the count's log: past it the pilot's exp goes on as a line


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

    def log_likelihood(self, eta: pt.TensorVariable, rows: Rows) -> pt.TensorVariable:
        weights = rows.weights
        terms = pm.Data("events", weights * rows.y) * eta - pm.Data("weights", weights) * pt.exp(
            eta
        )
        return terms.sum() - pm.Data("constant", weights @ special.gammaln(rows.y + 1))
