"""The posterior distribution of the probability of success at new rows."""

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.logistic.power_sums import PowerSums, nanoseconds_per_vector
from exactbayes.models.numerics.integral import Integral

_SCORES, _SCORE_WEIGHTS = hermegauss(24)
# Within these, the Cornish-Fisher series and the Gauss-Hermite rule are accurate.
_MAX_SKEWNESS, _MAX_KURTOSIS, _MAX_SD = 0.2, 0.1, 2.0
_BINS, _BINNED_SDS = 2000, 12.0
_ROWS_PER_BLOCK = 8


def probability_table(integral: Integral, at_mode: Array, rows: Array, tail: float) -> pd.DataFrame:
    """Summarise the probabilities whose log odds are ``at_mode + rows @ u``, for (m, p) rows."""
    centre = integral.weights @ integral.points
    cloud = integral.points - centre
    location = at_mode + rows @ centre
    sd, skewness, kurtosis = _shape(cloud, integral.weights, rows)

    def probability(scores: Array) -> Array:
        standard = _cornish_fisher(scores[:, None], skewness, kurtosis)
        return special.expit(location + sd * standard)

    table = np.vstack(
        [
            *_mean_and_sd(probability(_SCORES), _SCORE_WEIGHTS / _SCORE_WEIGHTS.sum()),
            probability(special.ndtri([tail, 1 - tail])),
        ]
    )
    near_normal = (np.abs(skewness) < _MAX_SKEWNESS) & (np.abs(kurtosis) < _MAX_KURTOSIS)
    for row in np.flatnonzero(~near_normal | (sd > _MAX_SD)):
        offsets = cloud @ rows[row]
        table[:2, row] = _mean_and_sd(special.expit(location[row] + offsets), integral.weights)
        bounds = _quantiles(offsets / sd[row], integral.weights, [tail, 1 - tail])
        table[2:, row] = special.expit(location[row] + sd[row] * bounds)
    mean, sd_latent, lower, upper = table
    return pd.DataFrame(
        {
            "mean": mean,
            "sd_latent": sd_latent,
            "sd_observed": np.sqrt(np.maximum(mean * (1 - mean), 0)),
            "latent_lower": lower,
            "latent_upper": upper,
        }
    )


def _shape(cloud: Array, weights: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Return the sd, skewness and excess kurtosis of ``cloud @ row`` for each row."""
    if 3.0 * len(rows) > nanoseconds_per_vector(rows.shape[1], 4):
        moments = PowerSums(cloud, dict.fromkeys((2, 3, 4), weights))(rows)
    else:
        moments = np.empty((3, len(rows)))
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            offsets = rows[block] @ cloud.T
            squares = offsets * offsets
            moments[:, block] = [
                each @ weights for each in (squares, squares * offsets, squares**2)
            ]
    varies = moments[0] > 0
    variance = np.where(varies, moments[0], 1.0)
    return np.sqrt(moments[0]), moments[1] / variance**1.5, moments[2] / variance**2 - 3 * varies


def _cornish_fisher(z: Array, skewness: Array, kurtosis: Array) -> Array:
    first = z + skewness * (z**2 - 1) / 6
    return first + kurtosis * (z**3 - 3 * z) / 24 - skewness**2 * (2 * z**3 - 5 * z) / 36


def _mean_and_sd(values: Array, weights: Array) -> tuple[Array, Array]:
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def _quantiles(standard: Array, weights: Array, levels: list[float]) -> Array:
    """Return weighted quantiles of standardised values from a fine histogram, without sorting."""
    bins = np.clip((standard / _BINNED_SDS + 1) * (_BINS / 2), 0, _BINS - 1).astype(np.intp)
    below = np.r_[0.0, np.bincount(bins, weights, _BINS).cumsum()]
    return np.interp(levels, below, np.linspace(-_BINNED_SDS, _BINNED_SDS, _BINS + 1))
