"""Find every peak of a log density over the logarithm of a scale.

Such a density is a sum of terms that each bend over a distance of about one. However narrow the
peaks of its exponential become as rows accumulate, a fixed grid therefore sees them all.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.line import LineDensity, integrate_line

LOG_RANGE = 250.0  # the square of a scale in this range is well within that of a float
_STEP = 0.1
_MARGIN = 15.0
_ZOOM = np.linspace(-1, 1, 21)
_NEGLIGIBLE = 150.0  # nats below the highest peak


class Peaks(NamedTuple):
    """Local maxima, highest first; each field is (n_peaks,)."""

    places: Array
    widths: Array
    heights: Array


def integrate_peaks(log_density: Callable[[Array], Array], landmarks: Array) -> LineDensity:
    """Integrate over the line a density whose peaks lie among or near the `landmarks`."""
    places, widths, heights = find_peaks(log_density, landmarks)
    matters = heights >= heights[0] - _NEGLIGIBLE
    line = integrate_line(log_density, places[matters], widths[matters], -LOG_RANGE, LOG_RANGE)
    if line.pdf([-LOG_RANGE, LOG_RANGE]).max() > 1e-12:
        raise ValueError(
            "the posterior of a scale reaches past the range of floats: its prior is too vague "
            "for data that say so little about it"
        )
    return line


def find_peaks(log_density: Callable[[Array], Array], landmarks: Array, fall: float = 0.5) -> Peaks:
    """Locate every peak, each to a width within which the density drops by less than `fall`."""
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        # A prior, or an exact fit, can put the highest peak far from any landmark.
        coarse = np.arange(-LOG_RANGE, LOG_RANGE, 5.0)
        landmarks = np.r_[landmarks, coarse[np.nanargmax(log_density(coarse))]]
        grid = np.arange(landmarks.min() - _MARGIN, landmarks.max() + _MARGIN, _STEP)
        values = np.r_[-np.inf, log_density(grid), -np.inf]
    starts = grid[(values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])]
    peaks = np.array([_climb(log_density, start, fall) for start in starts])
    return Peaks(*peaks[np.argsort(-peaks[:, 2])].T)


def _climb(
    log_density: Callable[[Array], Array], place: float, fall: float
) -> tuple[float, float, float]:
    width = _STEP
    while True:
        values = log_density(place + width * _ZOOM)
        place += width * _ZOOM[values.argmax()]
        if np.ptp(values) < fall or width < 1e-13:
            return place, width, float(values.max())
        width *= _ZOOM[1] - _ZOOM[0]
