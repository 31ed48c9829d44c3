"""What the exact side needs to know of a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.line import Transform
from exactbayes.models.numerics.mixture import Mixture


class Likelihood(ABC):
    """The law of y given its linear predictor eta, whose log density must be concave in eta.

    `eta` is (..., n), and `y` and `trials` are (n,). A shape parameter is an instance's attribute.
    """

    inverse_link: Transform  # from eta to the mean of one trial
    usual_scale = 2.5  # of the default prior, on the scale of eta
    # The curvature's mean over y, given eta and trials; None for a canonical link, which has no y.
    expected_information: Any = None

    @abstractmethod
    def kernel(self, eta: Array, y: Array, trials: Array) -> Array:
        """Return the part of each row's log density that depends on eta."""

    @abstractmethod
    def constant(self, y: Array, trials: Array) -> Array:
        """Return the rest of each row's log density."""

    @abstractmethod
    def derivatives(self, eta: Array, y: Array, trials: Array) -> tuple[Array, Array]:
        """Return the first derivative of `kernel` in eta, and minus the second."""

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """Return the variance of one trial that has this mean."""

    @abstractmethod
    def outcome(self, latents: Sequence[Marginal], shares: Array) -> Mixture:
        """Return the law of one new trial, whose mean is ``latents[k]`` with ``shares[k]``."""

    def predictive(self, *latents: Marginal, shares: ArrayLike = (1.0,)) -> Predictive:
        """Return that law with that of the mean. There may be a shape for each of `latents`."""
        mixed = Mixture.average(latents, weights := np.array(shares))
        return Predictive(mixed, self.outcome(latents, weights))

    def start(self, rows: Rows) -> Array:
        """Return the (n,) eta of the data's own means, from which R's ``glm`` starts too."""
        return self.inverse_link.inverse((rows.y + 0.5) / (rows.trials + 1))

    def centre(self, rows: Rows) -> float | None:
        """Return the default prior's mean of eta less the offset; None where there is no offset."""
        if not rows.offset.any():
            return None
        return -float(np.average(rows.offset, weights=rows.trials * rows.weights))

    def with_rate_cv(self, rate_cv: Array) -> "Likelihood":
        """Return the law at (m, 1) values of its dispersion parameter, if it has one."""
        return self

    def total(self, eta: Array, rows: Rows) -> Array:
        """Return the sum of `kernel` over the observations, (...,)."""
        return self.kernel(eta, rows.y, rows.trials) @ rows.weights

    def fixed(self, rows: Rows) -> float:
        """Return the sum of `constant` over the observations."""
        return float(self.constant(rows.y, rows.trials) @ rows.weights)

    def weighted_derivatives(self, eta: Array, rows: Rows) -> tuple[Array, Array]:
        """Return `derivatives` summed over each row's observations."""
        slope, curvature = self.derivatives(eta, rows.y, rows.trials)
        return slope * rows.weights, curvature * rows.weights
