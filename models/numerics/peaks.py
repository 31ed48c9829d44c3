"""Find the modes of a log density, and its scale around each, from values alone.

Newton's method on finite differences, taken in coordinates that the last Hessian has whitened, so
that no step size has units. Each stencil is one batch, where SciPy's optimisers ask point by point.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from exactbayes.models.protocol import Array

type LogDensity = Callable[[Array], Array]

_STENCIL = 0.2  # in local standard deviations
_STEP_LENGTHS = np.array([4.0, 1.0, 0.4, 0.1, 0.02])
_MAX_STEPS = 100
_MAX_GROWTH = 4.0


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


def find_peaks(log_density: LogDensity, starts: ArrayLike) -> list[Peak]:
    """Climb from each of the (k, d) `starts`, the highest first, and return the distinct peaks."""
    points = np.atleast_2d(np.asarray(starts, float))
    heights = log_density(points)
    peaks: list[Peak] = []
    for index in np.argsort(-heights):
        if np.isfinite(heights[index]):
            peaks += _climb(log_density, points[index], heights[index], peaks)
    if not peaks:
        raise ValueError("cannot integrate: no mode of the density was found from the starts")
    return peaks


def _climb(log_density: LogDensity, point: Array, height: float, known: list[Peak]) -> list[Peak]:
    """Return the peak above `point`, or nothing if it is a known one or cannot be reached."""
    root, gain = np.eye(len(point)), np.inf
    for _ in range(_MAX_STEPS):
        if any(_belongs(point, root, peak) for peak in known):
            return []
        gradient, curvature = _differences(log_density, point, height, root)
        if not np.isfinite(curvature).all():
            root = root / _MAX_GROWTH
            continue
        values, axes = np.linalg.eigh(curvature)
        # Absolute values turn a saddle into an ascent. The limits keep one wild stencil harmless.
        scales = np.clip(np.abs(values), _MAX_GROWTH**-2, _MAX_GROWTH**6) ** -0.5
        root, step = root @ axes * scales, gradient @ axes * scales
        trials = point + _STEP_LENGTHS[:, None] * (root @ step)
        heights = log_density(trials)
        gain = heights.max() - height
        if gain > 0:
            point, height = trials[heights.argmax()], heights.max()
        if gain < 1e-3 and np.abs(np.log(scales)).max() < 0.4:
            break
    is_new = gain < 1e-3 and not any(_belongs(point, root, peak) for peak in known)
    return [Peak(point, root)] if is_new else []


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
