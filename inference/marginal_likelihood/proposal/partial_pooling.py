"""Standardise group effects by their partially pooled mean and sd, which straightens a funnel.

Given the hyperparameters, each effect is taken to be its prior times a normal curve that stands
for its data. The prior's location and scale come from the model itself, so the map stays right
far down the funnel's neck, where there are no points to fit a shape to.
"""

from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.proposal.hierarchy import Hierarchy
from exactbayes.models.core.protocol import Array

_NEWTON_STEPS = 6


class Pooling(NamedTuple):
    """The data on an effect x stand as exp(pull · d - precision · d² / 2), with d = x - centre."""

    hierarchy: Hierarchy
    centre: Array
    precision: Array
    pull: Array

    def standardise(self, points: Array) -> tuple[Array, Array]:
        """Return points (m, dim) with standardised effects, and the log Jacobian determinant."""
        (mean, sd), columns, standard = self._given(points), self.hierarchy.columns, points.copy()
        standard[:, columns] = (points[:, columns] - mean) / sd
        return standard, -np.log(np.abs(sd)).sum(axis=1)

    def restore(self, standard: Array) -> Array:
        """Invert `standardise`."""
        (mean, sd), columns, points = self._given(standard), self.hierarchy.columns, standard.copy()
        points[:, columns] = mean + sd * standard[:, columns]
        return points

    def _given(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the sd of the columns, which are the effects over their factors."""
        factor, location, precision = self.hierarchy.prior(points)
        sd = np.sqrt(precision + self.precision)
        np.reciprocal(sd, out=sd)  # in place from here, as fresh memory costs more than the sums
        mean = (self.centre - location) * self.precision
        mean += self.pull
        mean *= sd * sd
        mean += location
        return np.divide(mean, factor, out=mean), np.divide(sd, factor, out=sd)


def fit_pooling(hierarchy: Hierarchy, points: Array, weights: Array) -> Pooling:
    """Fit each effect's data by maximum likelihood, which is concave; `weights` sum to one."""
    factor, location, prior_precision = hierarchy.prior(points)
    effects = factor * points[:, hierarchy.columns]
    centre = weights @ effects
    spread, location = weights @ (effects - centre) ** 2, location - centre
    precision, pull = 0.3 / spread, np.zeros(len(centre))
    for _ in range(_NEWTON_STEPS):
        variance = 1 / (prior_precision + precision)
        mean = location + variance * (pull - precision * location)
        for_pull, for_precision = -weights @ mean, (weights @ (mean**2 + variance) - spread) / 2
        a, b = weights @ variance, -weights @ (mean * variance)  # [[a, b], [b, c]] is -Hessian
        c = weights @ (variance * (mean**2 + variance / 2))
        step = np.nan_to_num((a * for_precision - b * for_pull) / (a * c - b * b))
        step = np.maximum(step, -0.75 * precision)
        precision, pull = precision + step, pull + np.nan_to_num((for_pull - b * step) / a)
    return Pooling(hierarchy, centre, precision, pull)
