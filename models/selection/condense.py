"""Replace the thousands of components of a location-scale mixture by a few hundred.

Components are sorted into cells of the (location, scale) plane, finer where there is more weight.
Four points with a cell's weight, mean and covariance stand for it, so the mixture keeps its mean
and variance, and its distribution function errs only in the third order of the cell size.
"""

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Array

FINE, COARSE = 128, 32  # cells for a coefficient, and for each of perhaps many predictions
_LOG_SCALE_STEP = 0.5  # height of a coarse cell; its width is the scale of its components
_ALONG, _ACROSS = np.array([[-1.0, -1.0, 1.0, 1.0], [-1.0, 1.0, -1.0, 1.0]])[..., None]

EFFECTIVE_DRAWS = 1e7  # independent draws that would err as much; measured in the benchmarks
POINTS = 4  # that stand for one cell


def condense(loc: Array, scale: Array, weights: Array, cells: int) -> tuple[Array, Array, Array]:
    """Return few components with nearly the same mixture; all arrays are (n,), `scale` positive."""
    if len(loc) <= POINTS * cells:
        return loc, scale, weights
    heaviest = weights.argmax()
    height = np.log(scale / scale[heaviest]) / _LOG_SCALE_STEP
    row = np.floor(height)
    offset = loc - loc[heaviest]
    width = offset / (scale[heaviest] * np.exp(_LOG_SCALE_STEP * row))
    column = np.floor(width)
    coarse = _number(column * (np.ptp(row) + 1) + row)

    # The error is a sum of weight / cuts³ and the cost a sum of cuts², hence the power 2/5.
    claims = np.bincount(coarse, weights) ** 0.4
    cuts = np.ceil(np.sqrt(cells * claims / claims.sum()))[coarse]
    inside = np.floor((height - row) * cuts) * cuts + np.floor((width - column) * cuts)
    offset, scale, weights = _four_points(
        _number(coarse * (cuts.max() + 1) ** 2 + inside), offset, scale, weights
    )
    return loc[heaviest] + offset, scale, weights


def _number(keys: Array) -> NDArray[np.intp]:
    return np.unique(keys, return_inverse=True)[1]


def _four_points(
    cell: NDArray[np.intp], loc: Array, scale: Array, weights: Array
) -> tuple[Array, Array, Array]:
    mass = np.bincount(cell, weights)

    def average(values: Array) -> Array:
        return np.bincount(cell, weights * values) / mass

    mean_loc, mean_scale = average(loc), average(scale)
    loc, scale = loc - mean_loc[cell], scale - mean_scale[cell]
    sd_loc = np.sqrt(average(loc**2))
    tilt = average(loc * scale) / np.where(sd_loc > 0, sd_loc, np.inf)
    across = np.sqrt(np.maximum(average(scale**2) - tilt**2, 0))
    return (
        (mean_loc + _ALONG * sd_loc).ravel(),
        (mean_scale + _ALONG * tilt + _ACROSS * across).ravel(),
        np.tile(mass / POINTS, POINTS),
    )
