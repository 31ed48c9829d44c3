"""Find the modes of a log density, and its scale around each, from values alone.

Newton's method on finite differences, taken in coordinates that the last Hessian has whitened, so
that no step size has units. Each stencil is one batch, where SciPy's optimisers ask point by point.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from exactbayes.models.core.protocol import Array

type LogDensity = Callable[[Array], Array]

_STENCIL = 0.2  # in local standard deviations
_STEP_LENGTHS = np.array([0.02, 0.1, 0.4, 1.0, 2.0, 4.0])
_MAX_STEPS = 100
_MAX_GROWTH = 4.0
_FLAT = 1e-3  # nats
_PATIENCE = 20


class Peak(NamedTuple):
    """A mode (d,), and a square root (d, d) of the covariance of the normal that fits there."""

    location: Array
    root: Array

    def whiten(self, points: Array) -> Array:
        """Return (m, d) points in standard deviations from the mode."""
        return (points - self.location) @ np.linalg.inv(self.root).T

    def log_volume(self) -> float:
        """Return the log determinant of `root`."""
        return float(np.linalg.slogdet(self.root)[1])


def find_peaks(
    log_density: LogDensity, starts: ArrayLike, known: Sequence[Peak] = ()
) -> list[Peak]:
    """Climb from each of the (k, d) `starts`, the highest first; return the distinct new peaks."""
    points = np.atleast_2d(np.asarray(starts, float))
    heights = log_density(points)
    peaks: list[Peak] = []
    for index in np.argsort(-heights):
        if np.isfinite(heights[index]):
            peaks += _climb(log_density, points[index], heights[index], [*known, *peaks])
    return peaks


def _climb(log_density: LogDensity, point: Array, height: float, known: list[Peak]) -> list[Peak]:
    """Return the peak above `point`, or nothing if it is a known one or cannot be reached."""
    root, idle = np.eye(len(point)), 0
    best, least_misfit = None, np.inf
    for _ in range(_MAX_STEPS):
        if any(_belongs(point, root, peak) for peak in known):
            return []
        gradient, curvature = _differences(log_density, point, height, root)
        if not np.isfinite(curvature).all():
            root = root / _MAX_GROWTH
            continue
        values, axes = np.linalg.eigh(curvature)
        # Absolute values turn a saddle into an ascent. The limits keep one wild stencil harmless.
        scales = np.clip(np.abs(values), _MAX_GROWTH**-2, _MAX_GROWTH**4) ** -0.5
        step = root @ axes @ (gradient @ axes * scales**2)
        if best is None and scales.min() < 1 / _MAX_GROWTH:
            # The stencil was wider than the peak, and a step could leave it for another.
            root = root @ axes * scales
            continue
        trials = point + _STEP_LENGTHS[:, None] * step
        heights = log_density(trials)
        # Whatever lies past a dip belongs to another peak.
        heights[1:][np.logical_or.accumulate(heights[1:] < heights[:-1])] = -np.inf
        rising, misfit = heights.max() > height + _FLAT, np.abs(np.log(scales)).max()
        idle = 0 if rising else idle + 1
        if heights.max() > height:
            point, height = trials[heights.argmax()], float(heights.max())
        if rising or misfit < least_misfit:
            best, least_misfit = Peak(point, root @ axes * scales), np.inf if rising else misfit
        # Beside a cliff the scales swing for ever: damp them, and settle for the best seen.
        root = root @ axes * scales ** (1 if rising else 0.6)
        if least_misfit < 0.4 or idle == _PATIENCE:
            break
    if best is None or any(_belongs(*best, peak) for peak in known):
        return []
    return [best]


def _belongs(point: Array, root: Array, peak: Peak) -> bool:
    """Tell whether a point is within one standard deviation of a peak, by both their scales."""
    distances = peak.whiten(point), np.linalg.solve(root, point - peak.location)
    return bool(np.linalg.norm(distances, axis=1).max() < 1)


def _differences(
    log_density: LogDensity, point: Array, height: float, root: Array
) -> tuple[Array, Array]:
    """Return the gradient and minus the Hessian along the columns of `root`."""
    size = len(point)
    steps = _STENCIL * root.T
    rows, columns = np.triu_indices(size, 1)
    steps = np.vstack([steps, steps[rows] + steps[columns]])
    ahead, behind = np.split(log_density(point + np.vstack([steps, -steps])), 2)
    with np.errstate(invalid="ignore", over="ignore"):
        bends = (2 * height - ahead - behind) / _STENCIL**2
        curvature = np.diag(bends[:size])
        mixed = (bends[size:] - bends[rows] - bends[columns]) / 2
        curvature[rows, columns] = curvature[columns, rows] = mixed
        return (ahead - behind)[:size] / (2 * _STENCIL), curvature
