"""A model's integral when one contrast of its effects has a narrower or wider prior, or is zero.

Given the g's, the contrast has a normal prior and a normal posterior, and their ratio is its
likelihood. Another prior variance then changes the evidence by a factor in closed form.
"""

import numpy as np

from exactbayes.models.anova.exact.integral import ModelIntegral
from exactbayes.models.anova.layout import Layout
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.stretch import Stretch


class ContrastIntegral(ModelIntegral):
    """The full model, under a `stretch` of one (p + 1,) row whose last entry, for mu, is zero."""

    _cheap = 2**11  # there are three such integrals for each contrast

    def __init__(self, layout: Layout, y: Array, stretch: Stretch) -> None:
        super().__init__(layout, y, layout.fixed)
        self._row, self._factor = stretch.rows[0], stretch.factor

    def _log_likelihood(self, points: Array, log_det: Array, squares: Array) -> Array:
        means, covariances, _ = self.conditional(points)
        prior = np.exp(points[:, self._fixed_axes]) @ self._row[:-1] ** 2
        mean, variance = means @ self._row, covariances @ self._row @ self._row
        gain = self._factor**2
        ratio = gain + (1 - gain) * variance / prior
        added = (1 - gain) * mean**2 / (ratio * prior)
        return super()._log_likelihood(points, log_det + np.log(ratio), squares + added)
