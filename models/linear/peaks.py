"""Find every peak of a log density over the logarithm of a scale.

Such a density is a sum of terms that each bend over a distance of about one. However narrow the
peaks of its exponential become as rows accumulate, a fixed grid therefore sees them all.
"""

from collections.abc import Callable

import numpy as np

from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.protocol import Array

_STEP = 0.1
_MARGIN = 20.0
_ZOOM = np.linspace(-1, 1, 21)
_NEGLIGIBLE = 150.0  # nats below the highest peak


def integrate_peaks(log_density: Callable[[Array], Array], landmarks: Array) -> LineDensity:
    """Integrate over the line a density whose peaks lie among or near the `landmarks`."""
    return integrate_line(log_density, *find_peaks(log_density, landmarks))


def find_peaks(
    log_density: Callable[[Array], Array], landmarks: Array, fall: float = 0.5
) -> tuple[Array, Array]:
    """Return the places of the peaks that matter, highest first, and a half-width for each.

    Within its half-width of a peak the log density drops by less than `fall`.
    """
    grid = np.arange(landmarks.min() - _MARGIN, landmarks.max() + _MARGIN, _STEP)
    values = np.r_[-np.inf, log_density(grid), -np.inf]
    starts = grid[(values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])]
    places, widths, heights = np.array([_climb(log_density, start, fall) for start in starts]).T
    order = np.argsort(-heights)
    order = order[heights[order] >= heights.max() - _NEGLIGIBLE]
    return places[order], widths[order]


def _climb(
    log_density: Callable[[Array], Array], place: float, fall: float
) -> tuple[float, float, float]:
    width = _STEP
    while True:
        values = log_density(place + width * _ZOOM)
        place += width * _ZOOM[values.argmax()]
        if np.ptp(values) < fall or width < 1e-13:
            return place, width, values.max()
        width *= _ZOOM[1] - _ZOOM[0]
