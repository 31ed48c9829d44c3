"""A model's integral over the effects that obey an order, by Genz and Bretz's (2002) method.

Given the g's, the steps of the order are multivariate t. Each is drawn in turn given that it is
positive, and the product of those chances is unbiased for the chance of all. The proposal for the
g's follows that product too, so an order that the data contradict is found as accurately as any.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from exactbayes.models.anova.exact.integral import ModelIntegral, Sample
from exactbayes.models.anova.layout import Layout, Term
from exactbayes.models.core.types import Array


class OrderedIntegral(ModelIntegral):
    """The same model, where the (m, p + 1) combinations `steps` must all be positive."""

    _cheap = 2**13  # a point costs much more here
    _failure = "the data contradict this order so strongly that its probability is below 1e-300"

    def __init__(self, layout: Layout, y: Array, fixed: Sequence[Term], steps: Array) -> None:
        super().__init__(layout, y, fixed)
        self._steps = steps

    def sample(self, stop: int, start: int = 0, replicates: Sequence[int] = (0,)) -> Sample:
        """Return a stretch of each replicate's points, each with its own draw of the steps."""
        points, log_proposal = self._proposal.sample(start, stop, replicates)
        shape = len(points) // len(replicates), len(self._steps)
        uniforms = np.vstack([np.random.default_rng([k, start]).random(shape) for k in replicates])
        return Sample(points, self._log_joint(points, uniforms) - log_proposal)

    def _log_density(self, points: Array) -> Array:
        return self._log_joint(points, np.full((len(points), len(self._steps)), 0.5))

    def _log_joint(self, points: Array, uniforms: Array) -> Array:
        values = super()._log_density(points)
        if not (kept := np.isfinite(values)).any():
            return values
        mean, covariance, squares = self.conditional(points[kept])
        mean, covariance = mean @ self._steps.T, self._steps @ covariance @ self._steps.T
        with np.errstate(all="ignore"):
            for j, uniform in enumerate(uniforms[kept].T):
                df, variance = self.scales.df + j, covariance[:, j, j]
                scale, gain = np.sqrt(squares * variance / df), covariance[:, j] / variance[:, None]
                chance = special.stdtr(df, mean[:, j] / scale)
                values[kept] += np.log(chance)
                shift = -scale * special.stdtrit(df, uniform * chance)
                mean, squares = mean + gain * shift[:, None], squares + shift**2 / variance
                covariance = covariance - gain[:, :, None] * covariance[:, None, j]
        return np.where(np.isfinite(values), values, -np.inf)
