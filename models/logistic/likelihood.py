"""The log likelihood at many points at once, in standard deviations u from the posterior mode.

With many rows, the log odds of most barely move over the posterior. Those rows are replaced by one
Taylor polynomial, as far as a bound on its remainder allows, and then cost nothing per point.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.logistic.newton import Rows
from exactbayes.models.logistic.power_sums import PowerSums, nanoseconds_per_vector

_BLOCK = 2**15  # rows times points held in the cache
_ROWS_PER_PRODUCT = 1000  # so many factors of at most 2 cannot overflow
_NANOSECONDS_PER_ROW = 8.0
_MAX_EXPANDED_SD = 0.4  # of a row's log odds; the series converges only within π
# By degree k, the greatest |softplus⁽ᵏ⁺¹⁾| / softplus'', rounded up.
_REMAINDER = {3: 1.0, 4: 1.0, 6: 1.1, 8: 4.0}


class LogLikelihood:
    """Maps (m, p) points to (m,) log likelihoods, where the log odds are ``at_mode + matrix @ u``.

    Parameters
    ----------
    allowed
        The mean error that expanding rows may cause; zero keeps every row as it is.
    n_points
        About how many points will be asked for, which decides what is worth preparing.
    """

    def __init__(self, rows: Rows, at_mode: Array, allowed: float, n_points: int) -> None:
        degree, expanded, self.nanoseconds = _plan(rows, at_mode, allowed, n_points)
        self._series = None
        if degree:
            self._series = _Series(rows.pick(expanded), at_mode[expanded], degree)
            rows, at_mode = rows.pick(~expanded), at_mode[~expanded]
        self._rows, self._at_mode = rows, at_mode

    @property
    def is_expanded(self) -> bool:
        return self._series is not None

    def __call__(self, points: Array) -> Array:
        total = self._series(points) if self._series else np.zeros(len(points))
        for first in range(0, len(self._at_mode), _ROWS_PER_PRODUCT):
            chunk = slice(first, first + _ROWS_PER_PRODUCT)
            total += _row_by_row(self._rows.pick(chunk), self._at_mode[chunk], points)
        return total


def _row_by_row(rows: Rows, at_mode: Array, points: Array) -> Array:
    forms = np.column_stack([rows.matrix, at_mode])
    single = (rows.trials == 1).all()
    if single:
        forms *= 1 - 2 * rows.successes[:, None]  # now the log odds against what was seen
    extended = np.vstack([points.T, np.ones(len(points))])
    total, step = np.empty(len(points)), max(_BLOCK // len(forms), 1)
    for start in range(0, len(points), step):
        log_odds = forms @ extended[:, start : start + step]
        above = np.maximum(log_odds, 0)
        below = np.subtract(log_odds, above, out=log_odds)
        factors = np.exp(below - above)
        factors += 1
        if single:  # one logarithm for all the rows
            loss = above.sum(axis=0) + np.log(factors.prod(axis=0))
        else:
            loss = (rows.trials - rows.successes) @ above - rows.successes @ below
            loss += rows.trials @ np.log(factors)
        total[start : start + step] = -loss
    return total


def _plan(
    rows: Rows, at_mode: Array, allowed: float, n_points: int
) -> tuple[int, NDArray[np.bool_], float]:
    """Return the cheapest degree (0 for none), the rows to expand, and the cost of a point."""
    n_rows, size = rows.matrix.shape
    sd = np.sqrt(np.einsum("ij,ij->i", rows.matrix, rows.matrix))
    curvature = rows.derivatives(at_mode)[1]
    per_row = _NANOSECONDS_PER_ROW + 0.07 * size
    best, least = (0, np.zeros(n_rows, bool), n_rows * per_row), n_rows * per_row * n_points
    for degree, ratio in _REMAINDER.items():
        per_vector = nanoseconds_per_vector(size, degree)
        if not allowed or per_vector * n_points > least:
            break
        normal_moment = 2 ** ((degree + 1) / 2) * math.gamma(degree / 2 + 1) / math.sqrt(math.pi)
        bounds = curvature * sd ** (degree + 1) * ratio * normal_moment / math.factorial(degree + 1)
        bounds[sd > _MAX_EXPANDED_SD] = np.inf
        ordered = np.sort(bounds)
        expanded = bounds < np.r_[ordered, np.inf][np.searchsorted(ordered.cumsum(), allowed)]
        per_point = per_vector + (n_rows - expanded.sum()) * per_row
        if (cost := per_point * n_points + per_vector * expanded.sum()) < least:
            best, least = (degree, expanded, per_point), cost
    return best


class _Series:
    """The Taylor polynomial of some rows' log likelihood about the mode."""

    def __init__(self, rows: Rows, at_mode: Array, degree: int) -> None:
        slope, curvature = rows.derivatives(at_mode)
        self._constant = rows.log_likelihood(at_mode)
        self._gradient = slope @ rows.matrix
        self._reach = np.sqrt(rows.matrix.shape[1]) + 8
        # Softplus's k-th derivative is its second times a polynomial in the probability.
        probability, factor = special.expit(at_mode), Polynomial([1.0])
        weights = {}
        for power in range(2, degree + 1):
            weights[power] = -curvature * factor(probability) / math.factorial(power)
            factor = (factor * Polynomial([0, 1, -1])).deriv()
        self._sums = PowerSums(rows.matrix, weights)

    def __call__(self, points: Array) -> Array:
        sums = self._sums(points)
        # Far out, where there is no mass, higher powers are kept from outgrowing the square.
        shrink = self._reach / np.maximum(np.linalg.norm(points, axis=1), self._reach)
        higher = sum(each * shrink**power for power, each in enumerate(sums[1:], start=3))
        return self._constant + points @ self._gradient + sums[0] + higher
