"""Find the modes of a log density, and its scale around each.

`find_peaks` needs values alone. It is Newton's method on finite differences, taken in coordinates
that the last Hessian has whitened, so that no step size has units. Each stencil is one batch, where
SciPy's optimisers ask point by point. Where a gradient costs little more than a value, `climb` is
cheaper. Over a single scale, `scan_peaks` needs no starts and misses no peak.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.types import Array

type LogDensity = Callable[[Array], Array]

LOG_RANGE = 250.0  # the square of a scale in this range is well within that of a float
_STENCIL = 0.2  # in local standard deviations
_STEP_LENGTHS = np.array([0.02, 0.1, 0.4, 1.0, 2.0, 4.0])  # times Newton's, tried in one batch
_MAX_STEPS = 100  # enough to rescale by 4^100
_MAX_GROWTH = 4.0  # of the scale in one step, so that one wild stencil is harmless
_FLAT = 1e-3  # nats: a smaller gain does not matter to an integral
_PATIENCE = 20  # steps without a gain, after which the scales will not settle
_FARTHEST = 50.0  # from the start, in log units: a climb that goes further has run away
_SCAN_STEP = 0.1  # a log density over a log scale is a sum of terms that bend over about 1
_SCAN_MARGIN = 15.0  # past the last landmark, those terms are straight to 1e-6


class Peak(NamedTuple):
    """A mode (d,), a root (d, d) of the covariance of the normal that fits there, its height."""

    location: Array
    root: Array
    height: float = np.nan

    def whiten(self, points: Array) -> Array:
        """Return (m, d) points in standard deviations from the mode."""
        return (points - self.location) @ np.linalg.inv(self.root).T

    def log_volume(self) -> float:
        """Return the log determinant of `root`."""
        return float(np.linalg.slogdet(self.root)[1])


def find_peaks(
    log_density: LogDensity, starts: ArrayLike, known: Sequence[Peak] = ()
) -> list[Peak]:
    """Climb from each of the (k, d) `starts`; return the distinct new peaks, the highest first."""
    points = np.atleast_2d(np.asarray(starts, float))
    heights = log_density(points)
    peaks: list[Peak] = []
    for index in np.argsort(-heights):
        if np.isfinite(heights[index]):
            peaks += _newton(log_density, points[index], heights[index], [*known, *peaks])
    return sorted(peaks, key=lambda peak: -peak.height)


def climb(
    slope: Callable[[Array], tuple[float, Array]],
    start: Array,
    units: Array,
    known: Sequence[Peak] = (),
) -> list[Peak]:
    """Return the peak that L-BFGS reaches, or nothing if it fails or nears a `known` one.

    `slope` gives the height and the gradient at a (d,) point. `units`, (d,), are natural steps, and
    stand in for the peak's root.
    """
    from scipy.optimize import minimize

    best = Peak(start, np.diag(units), -np.inf)

    def descent(step: Array) -> tuple[float, Array]:
        nonlocal best
        point = start + units * step
        height, gradient = slope(point)
        if not np.isfinite(height + gradient.sum()) or np.abs(point - start).max() > _FARTHEST:
            # A finite wall makes the line search step back, where infinity would end it.
            return (10 - best.height if best.height > -np.inf else 0.0), np.zeros(len(step))
        best = Peak(point, best.root, height) if height > best.height else best
        return -height, -gradient * units

    def is_known() -> bool:
        near = (peak for peak in known if np.abs(best.whiten(peak.location)).max() < 0.25)
        return any(-0.01 < peak.height - best.height < 3 for peak in near)

    def stop_if_known(_: Array) -> None:
        if is_known():
            raise StopIteration

    with np.errstate(all="ignore"):
        minimize(
            descent,
            np.zeros(len(start)),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_known,
            options={"ftol": 1e-11, "gtol": 1e-5, "maxcor": 30, "maxfun": 1000},
        )
    return [] if best.height == -np.inf or is_known() else [best]


def scan_peaks(log_density: LogDensity, landmarks: Array, fall: float = 0.5) -> Array:
    """Return the places, widths and heights, (3, n_peaks), of all peaks over a log scale.

    They come highest first. Within its width, a peak drops by less than `fall`. However narrow the
    peaks of the density become as rows accumulate, a fixed grid sees those of its logarithm.
    """
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        # A prior, or an exact fit, can put the highest peak far from any landmark.
        coarse = np.arange(-LOG_RANGE, LOG_RANGE, 5.0)
        marks = np.r_[landmarks, coarse[np.nanargmax(log_density(coarse))]]
        grid = np.arange(marks.min() - _SCAN_MARGIN, marks.max() + _SCAN_MARGIN, _SCAN_STEP)
        starts = grid[local_maxima(log_density(grid))]
    peaks = np.array([_zoom(log_density, start, fall) for start in starts])
    return peaks[np.argsort(-peaks[:, 2])].T


def local_maxima(values: Array) -> NDArray[np.intp]:
    """Return the indices of the local maxima of a scan, its ends included, the highest first."""
    padded = np.r_[-np.inf, values, -np.inf]
    tops = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    return tops[np.argsort(-values[tops], kind="stable")]


def _zoom(log_density: LogDensity, place: float, fall: float) -> tuple[float, float, float]:
    width, offsets = _SCAN_STEP, np.linspace(-1, 1, 21)
    while True:
        values = log_density(place + width * offsets)
        place += width * offsets[values.argmax()]
        if np.ptp(values) < fall or width < 1e-13:
            return place, width, float(values.max())
        width /= 10


def _newton(log_density: LogDensity, point: Array, height: float, known: list[Peak]) -> list[Peak]:
    """Return the peak above `point`, or nothing if it is a known one or cannot be reached."""
    root, idle = np.eye(len(point)), 0
    best, least_misfit = None, np.inf
    for _ in range(_MAX_STEPS):
        if any(_belongs(point, root, peak) for peak in known):
            return []
        gradient, curvature = differences(log_density, point, height, root)
        if not np.isfinite(curvature).all():
            root = root / _MAX_GROWTH
            continue
        values, axes = np.linalg.eigh(curvature)
        # Absolute values turn a saddle into an ascent.
        scales = np.clip(np.abs(values), _MAX_GROWTH**-2, _MAX_GROWTH**4) ** -0.5
        step = root @ axes @ (gradient @ axes * scales**2)
        if best is None and scales.min() < 1 / _MAX_GROWTH:
            # The stencil was wider than the peak, and a step could leave it for another.
            root = root @ axes * scales
            continue
        lengths, promised = _STEP_LENGTHS, np.sum((gradient @ axes * scales) ** 2)
        heights = log_density(trials := point + lengths[:, None] * step)
        # On a long, straight slope even the shortest step can overshoot the peak at its foot.
        while heights.max() <= height and 1 < promised * lengths[0] < np.inf:
            lengths = lengths * lengths[0] / lengths[-1]
            heights = log_density(trials := point + lengths[:, None] * step)
        # Whatever lies past a dip belongs to another peak.
        heights[1:][np.logical_or.accumulate(heights[1:] < heights[:-1])] = -np.inf
        rising, misfit = heights.max() > height + _FLAT, np.abs(np.log(scales)).max()
        idle = 0 if rising else idle + 1
        if heights.max() > height:
            point, height = trials[heights.argmax()], float(heights.max())
        if rising or misfit < least_misfit:
            best = Peak(point, root @ axes * scales, float(height))
            least_misfit = np.inf if rising else misfit
        # Beside a cliff the scales swing for ever: damp them, and settle for the best seen.
        root = root @ axes * scales ** (1 if rising else 0.6)
        if least_misfit < 0.4 or idle == _PATIENCE:
            break
    if best is None or any(_belongs(best.location, best.root, peak) for peak in known):
        return []
    return [best]


def _belongs(point: Array, root: Array, peak: Peak) -> bool:
    """Tell whether a point is within one standard deviation of a peak, by both their scales."""
    distances = peak.whiten(point), np.linalg.solve(root, point - peak.location)
    return bool(np.linalg.norm(distances, axis=1).max() < 1)


def differences(
    log_density: LogDensity, point: Array, height: float, root: Array, step: float = _STENCIL
) -> tuple[Array, Array]:
    """Return the gradient and minus the Hessian along the columns of `root`, by central steps."""
    size = len(point)
    steps = step * root.T
    rows, columns = np.triu_indices(size, 1)
    steps = np.vstack([steps, steps[rows] + steps[columns]])
    ahead, behind = np.split(log_density(point + np.vstack([steps, -steps])), 2)
    with np.errstate(invalid="ignore", over="ignore"):
        bends = (2 * height - ahead - behind) / step**2
        curvature = np.diag(bends[:size])
        mixed = (bends[size:] - bends[rows] - bends[columns]) / 2
        curvature[rows, columns] = curvature[columns, rows] = mixed
        return (ahead - behind)[:size] / (2 * step), curvature
