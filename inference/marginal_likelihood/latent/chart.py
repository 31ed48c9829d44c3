"""Coordinates for θ in which its posterior is nearer to normal, and a peak in them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.latent.conditional import Marginal
from exactbayes.inference.marginal_likelihood.modes.peaks import LaplacePeak, climb
from exactbayes.inference.marginal_likelihood.proposal.hierarchy import PartialPooling
from exactbayes.models.core.types import Array

_DIFFERENCE = 1e-3  # in rough standard deviations
_SAME_PEAK = 2.0  # squared standard deviations for each coordinate, within which a climb ends
_KNEE = 0.5  # in sds of a scale: the tail below it is then short beside the rest
_LOOSE = 0.1  # the sd of a log scale, below which its coordinates make no difference


class Softplus(NamedTuple):
    """Makes log scales u in these `columns` linear above a knee: exp(u) = knee · softplus(v)."""

    columns: NDArray[np.intp]
    log_knees: Array

    def standardise(self, points: Array) -> tuple[Array, Array]:
        """Return the new coordinates, and the log determinant of the map's Jacobian."""
        ratios, standard = np.exp(points[:, self.columns] - self.log_knees), points.copy()
        standard[:, self.columns] = ratios + np.log(slopes := -np.expm1(-ratios))
        return standard, np.log(ratios / slopes).sum(axis=1)

    def invert(self, standard: Array) -> Array:
        points = standard.copy()
        points[:, self.columns] = self.log_knees + np.log(np.logaddexp(0, points[:, self.columns]))
        return points


class Chart(NamedTuple):
    """Coordinates for θ in which any group effects among it are standardised, and rough sds.

    The peak of a hierarchy lies far from its mass, but not in these coordinates.
    """

    target: Marginal
    maps: tuple[PartialPooling | Softplus, ...]  # of different columns
    units: Array

    def forward(self, points: Array) -> Array:
        return self._standardise(points)[0]

    def back(self, standard: Array) -> Array:
        for each in reversed(self.maps):
            standard = each.invert(standard)
        return standard

    def log_jacobian(self, points: Array) -> Array:
        """Return the log determinant of the Jacobian of `forward`."""
        return self._standardise(points)[1]

    def log_density(self, standard: Array) -> Array:
        points = self.back(standard)
        return np.fmax(self.target.log_joint(points) - self.log_jacobian(points), -np.inf)  # or NaN

    def slopes(self, standard: Array) -> Array:
        """Return the gradient (m, dim) of the log density."""
        return self.heights_and_slopes(standard)[1]

    def heights_and_slopes(self, standard: Array) -> tuple[Array, Array]:
        (size, dim), gradient = standard.shape, self.target.densities.gradient
        steps = self.units * (_DIFFERENCE / 100 if gradient else _DIFFERENCE)
        around = np.concatenate(standard[:, None] + steps * np.eye(1 + dim, dim, -1))
        if gradient:  # only the chart needs differences
            points = self.back(around).reshape(size, 1 + dim, dim)
            heights = np.matvec(points - points[:, :1], gradient(points[:, 0]))
            heights += self.target.log_joint(points[:, 0])[:, None]
            heights -= self.log_jacobian(np.concatenate(points)).reshape(size, -1)
        else:
            heights = self.log_density(around).reshape(size, -1)
        return heights[:, 0], (heights[:, 1:] - heights[:, :1]) / steps

    def climb(self, point: Array) -> list["Peak"]:
        """Return the peak that Newton's method reaches from a point near it, if any."""
        slopes, start = self.target.densities.gradient and self.slopes, self.forward(point[None])
        return [Peak(self, x) for x in climb(self.log_density, slopes, start, 10 * self.units)]

    def _standardise(self, points: Array) -> tuple[Array, Array]:
        log_jacobian = np.zeros(len(points))
        for each in self.maps:
            points, own = each.standardise(points)
            log_jacobian += own
        return points, log_jacobian


class Peak(NamedTuple):
    """A peak of θ, with a normal approximation in the coordinates of its chart."""

    chart: Chart
    normal: LaplacePeak

    @property
    def centre(self) -> Array:
        return self.chart.back(self.normal.centre[None])[0]

    def holds(self, point: Array) -> bool:
        distances = self.normal.squared_distances(self.chart.forward(point[None]))
        return distances[0] < _SAME_PEAK * len(point)


def with_linear_scales(peak: Peak) -> Peak:
    """Find the peak again, in coordinates that are linear in the scales that may be near zero.

    The log of such a scale has a long left tail. Two that share one variance, as in a nested
    design, lie along an L in logs, but along a short arc as they are.
    """
    chart, target, (centre, axes, *_) = peak.chart, peak.chart.target, peak.normal
    sds = np.linalg.norm(axes, axis=0)
    is_loose = (target.by_coordinate(target.transform_name) == "log") & (sds > _LOOSE)
    if target.layout.hierarchy:
        is_loose[target.layout.hierarchy.columns] = False
    if not (columns := np.flatnonzero(is_loose)).size:
        return peak
    steps = 2 * (axes.T @ axes / sds[:, None])[columns]  # with the others at their expected values
    columns = columns[chart.log_density(centre - steps) > chart.log_density(centre + steps)]
    if not columns.size:
        return peak
    linear = Softplus(columns, centre[columns] + np.log(sds[columns] * _KNEE))
    units = chart.units.copy()
    units[columns] /= sds[columns] * _KNEE
    chart = Chart(target, (*chart.maps, linear), units)
    found = chart.climb(peak.centre)
    return found[0] if found and found[0].normal.converged else peak
