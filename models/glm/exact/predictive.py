"""The posterior distribution of the mean of one trial, at new rows."""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.power_sums import PowerSums
from exactbayes.models.numerics.distributions import SCORES, Tabulated
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.line import Transform

_MAX_SKEWNESS, _MAX_KURTOSIS = 0.2, 0.1  # within these the Cornish-Fisher series is accurate
_MAX_MOMENTS_SIZE = 30  # fourth moments cost p⁴ a point, and past this more than they save
_MAX_SD = 2.0  # of eta: over a wider range the inverse link is too sharp for the scores' spacing
_POINTS = 2**16  # give a tail probability of 2.5% to better than 0.001
_BIN = 0.01  # in sds: a histogram finer than that noise gives quantiles without sorting
_CENTRES = np.arange(-12 + _BIN / 2, 12, _BIN)  # wider than the points
_MAX_BINNED_SD = 20.0  # of eta: past this the inverse link bends within a bin


class LinearForms:
    """The distributions of ``at_mode + row @ u``, where u has an integral's weighted points."""

    def __init__(self, integral: Integral) -> None:
        self._centre = integral.weights @ integral.points
        cloud, weights = integral.points - self._centre, integral.weights
        variances, axes = np.linalg.eigh(cloud.T * weights @ cloud)
        self._root = axes * np.sqrt(np.maximum(variances, 0))
        is_small = cloud.shape[1] <= _MAX_MOMENTS_SIZE
        self._moments = PowerSums(cloud, np.tile(weights, (5, 1))) if is_small else None
        points, self._weights = integral.rule(_POINTS)
        self._cloud = np.ascontiguousarray((points - self._centre).T)

    def distribution(self, at_mode: Array, rows: Array, inverse_link: Transform) -> Tabulated:
        """Return the batch of distributions of the inverse link of (m,) forms."""
        location, sd = at_mode + rows @ self._centre, np.linalg.norm(rows @ self._root, axis=1)
        units = rows / np.where(sd > 0, sd, 1.0)[:, None]
        skewness, fourth = self._moments(units)[3:] if self._moments else np.zeros((2, len(rows)))
        quantiles = location[:, None] + sd[:, None] * _cornish_fisher(skewness, fourth - 3)
        mass = special.softmax(-(SCORES**2) / 2)
        moments = _mean_and_sd(inverse_link.forward(quantiles), mass)
        near_normal = (np.abs(skewness) < _MAX_SKEWNESS) & (np.abs(fourth - 3) < _MAX_KURTOSIS)
        for row in np.flatnonzero((~near_normal | (sd > _MAX_SD)) & (sd > 0)):
            standard = units[row] @ self._cloud
            bins = np.clip(standard / _BIN + len(_CENTRES) / 2, 0, len(_CENTRES) - 1)
            mass = np.bincount(bins.astype(np.intp), self._weights, len(_CENTRES))
            levels = np.interp(special.ndtr(SCORES), mass.cumsum(), _CENTRES + _BIN / 2)
            quantiles[row] = location[row] + sd[row] * levels
            at, mass = (_CENTRES, mass) if sd[row] < _MAX_BINNED_SD else (standard, self._weights)
            moments[:, row] = _mean_and_sd(inverse_link.forward(location[row] + sd[row] * at), mass)
        return Tabulated(quantiles, moments[0], moments[1], inverse_link)


def _cornish_fisher(skewness: Array, kurtosis: Array) -> Array:
    """Return the (m, n_scores) quantiles of standardised variables that are close to normal."""
    z = SCORES
    terms = [(z**2 - 1) / 6, (z**3 - 3 * z) / 24, (5 * z - 2 * z**3) / 36]
    return z + np.column_stack([skewness, kurtosis, skewness**2]) @ terms


def _mean_and_sd(values: Array, weights: Array) -> Array:
    mean = values @ weights
    return np.array([mean, np.sqrt((values - mean[..., None]) ** 2 @ weights)])
