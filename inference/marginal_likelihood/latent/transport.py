"""Bend the normal approximation at a peak so that it matches the third derivatives there.

Slight skew and slightly curved ridges, in each of fifty parameters, are enough to ruin importance
sampling, and take many thousands of weighted draws to learn. But take whitened coordinates u, in
an order, and write T for the third derivatives of the log density. To first order, a term
T_iij u_i² u_j / 2 moves the mean of u_j if that comes later, and otherwise changes the scale of
u_i. Two gradients along each axis give all those terms.
"""

from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.latent.chart import Chart, Peak
from exactbayes.models.core.types import Array

_REACH = 4.0  # standard deviations, beyond which the expansion is not followed
_LARGEST = 1.5  # third derivative, beyond which it says little about the tails
_BEND = 0.6  # the most by which skew changes a slope of one, so that neither tail is cut off


class Transport(NamedTuple):
    """A triangular map that carries standard normal values near to the posterior of θ."""

    chart: Chart
    centre: Array
    axes: Array
    skews: Array  # (dim,): the multiples of z² that are added to z
    curves: Array  # (dim, dim): from the square of an earlier coordinate to a later one's mean
    funnels: Array  # (dim, dim): from an earlier coordinate to a later one's log scale

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """Return points (m, dim), and the log determinant of the map's Jacobian."""
        ratios = z / (reach := np.minimum(_REACH, _BEND / 2 / np.abs(self.skews)))
        roots = np.sqrt(1 + ratios**2)
        u = z + 2 * self.skews * (1 + reach**2 * (roots - 1)) + self.funnels.sum(axis=1)
        log_scales = (near := u.clip(-_REACH, _REACH)) @ self.funnels
        u = u * np.exp(log_scales) + near**2 @ self.curves
        points = self.chart.back(self.centre + u @ self.axes)
        log_jacobian = (np.log1p(2 * self.skews * z / roots) + log_scales).sum(axis=1)
        log_jacobian += np.linalg.slogdet(self.axes).logabsdet - self.chart.log_jacobian(points)
        return points, log_jacobian


def fit_transport(peak: Peak) -> Transport:
    """Expand around a peak. Scales and other constrained variables come first, as the causes."""
    chart, centre, target = peak.chart, peak.normal.centre, peak.chart.target
    sizes = target.by_coordinate(lambda rv: target.batched.size([rv]))
    order = np.lexsort([sizes, target.by_coordinate(target.transform_name) == ""])
    ranks = np.argsort(order)
    axes = np.linalg.qr(peak.normal.axes[:, order], mode="r")[ranks][:, ranks]
    ahead, behind = (chart.slopes(centre + side * axes) @ axes.T for side in (1, -1))
    third = np.nan_to_num(ahead + behind).clip(-_LARGEST, _LARGEST)  # T_iij at [i, j]
    is_earlier = ranks[:, None] < ranks
    terms = third.diagonal() / 6, is_earlier * third / 2, is_earlier * third.T / 2
    return Transport(chart, centre, axes, *terms)
