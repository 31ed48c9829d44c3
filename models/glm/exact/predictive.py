"""The posterior distribution of the mean of one trial, at new rows."""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.power_sums import PowerSums
from exactbayes.models.numerics.distributions import SCORES, Tabulated
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.line import IDENTITY, Transform

_MAX_SKEWNESS, _MAX_KURTOSIS = 0.2, 0.1  # within these the Cornish-Fisher series is accurate
_MAX_MOMENTS_SIZE = 30  # fourth moments cost p⁴ a point, and past this more than they save
_MAX_SD = 2.0  # of eta: over a wider range the inverse link is too sharp for the scores' spacing
_POINTS = 2**16  # give a tail probability of 2.5% to better than 0.001
_HALF = 512  # bins on each side of the mean: one is then finer than the points' noise
_MAX_BINNED_SD = 20.0  # of eta: past this the inverse link bends within a bin
_BLOCK = 2**19  # rows times points in a working array


class LinearForms:
    """The distributions of ``at_mode + row @ u``, where u has an integral's weighted points."""

    def __init__(self, integral: Integral) -> None:
        self._centre = integral.weights @ integral.points
        cloud, weights = integral.points - self._centre, integral.weights
        variances, axes = np.linalg.eigh(cloud.T * weights @ cloud)
        self._root = axes * np.sqrt(np.maximum(variances, 0))
        is_small = cloud.shape[1] <= _MAX_MOMENTS_SIZE
        self._moments = PowerSums(cloud, np.tile(weights, (5, 1))) if is_small else None
        self._rule = integral.rule(_POINTS)

    def distribution(self, at_mode: Array, rows: Array, inverse_link: Transform) -> Tabulated:
        """Return the batch of distributions of the inverse link of (m,) forms."""
        location, sd = at_mode + rows @ self._centre, np.linalg.norm(rows @ self._root, axis=1)
        units = rows / np.where(sd > 0, sd, 1.0)[:, None]
        skewness, fourth = self._moments(units)[3:] if self._moments else np.zeros((2, len(rows)))
        quantiles = location[:, None] + sd[:, None] * _cornish_fisher(skewness, fourth - 3)
        mass = special.softmax(-(SCORES**2) / 2)
        moments = _mean_and_sd(inverse_link.forward(quantiles), mass)
        near_normal = (np.abs(skewness) < _MAX_SKEWNESS) & (np.abs(fourth - 3) < _MAX_KURTOSIS)
        if (far := (~near_normal | (sd > _MAX_SD)) & (sd > 0)).any():
            found = tabulate(at_mode[far], rows[far], *self._rule, inverse_link)
            quantiles[far], moments[:, far] = found.quantiles, (found.means, found.sds)
        return Tabulated(quantiles, moments[0], moments[1], inverse_link)


def tabulate(
    offsets: Array | float,
    rows: Array,
    points: Array,
    weights: Array,
    transform: Transform = IDENTITY,
) -> Tabulated:
    """Return the distributions of ``transform.forward(offset + row @ point)`` for (m, d) rows.

    The (k, d) points' weights sum to one. A histogram gives quantiles without sorting. Its bins are
    even in z / (1 + |z|), for the standardised value z, so they widen to hold any tail.
    """
    cloud = np.ascontiguousarray((points - (centre := weights @ points)).T)
    root = np.linalg.qr((cloud * np.sqrt(weights)).T, mode="r")
    location, sd = offsets + rows @ centre, np.linalg.norm(rows @ root.T, axis=1)
    units = rows / np.where(sd > 0, sd, 1.0)[:, None]
    ruler = np.arange(-_HALF, _HALF + 1.5, 0.5) / _HALF
    edges, middles = (
        x / np.maximum(1 - np.abs(x), 0.25 / _HALF) for x in (ruler[::2], ruler[1::2])
    )
    quantiles, moments = np.empty((len(rows), len(SCORES))), np.empty((2, len(rows)))
    levels, step = special.ndtr(SCORES), _BLOCK // len(weights) + 1
    for first in range(0, len(rows), step):
        for row, standard in enumerate(units[first : first + step] @ cloud, first):
            z = standard.astype(np.float32)  # ample for a bin, and twice as fast
            z /= np.abs(z) + 1
            np.add.at(mass := np.zeros(len(middles)), ((z + 1) * _HALF).astype(np.intp), weights)
            ends = np.interp(levels, mass.cumsum(), edges[1:])
            at, shares = (middles, mass) if sd[row] < _MAX_BINNED_SD else (standard, weights)
            values = transform.forward(location[row] + sd[row] * at.clip(ends[0], ends[-1]))
            quantiles[row], moments[:, row] = ends, _mean_and_sd(values, shares)
    return Tabulated(location[:, None] + sd[:, None] * quantiles, moments[0], moments[1], transform)


def _cornish_fisher(skewness: Array, kurtosis: Array) -> Array:
    """Return the (m, n_scores) quantiles of standardised variables that are close to normal."""
    z = SCORES
    terms = [(z**2 - 1) / 6, (z**3 - 3 * z) / 24, (5 * z - 2 * z**3) / 36]
    return z + np.column_stack([skewness, kurtosis, skewness**2]) @ terms


def _mean_and_sd(values: Array, weights: Array) -> Array:
    mean = values @ weights
    return np.array([mean, np.sqrt((values - mean[..., None]) ** 2 @ weights)])
