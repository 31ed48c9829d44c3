"""One polynomial in place of the many rows whose linear predictor barely moves over the posterior.

Each row's log likelihood is expanded in Hermite polynomials of its standardised linear predictor.
Under a normal posterior that is the best series of its degree, and it needs no derivatives.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.power_sums import PowerSums, nanoseconds_per_vector
from exactbayes.models.glm.rows import Rows

_DEGREES = (2, 3, 4, 6, 8)  # a higher odd degree costs nearly as much as the next even one
_NODES, _WEIGHTS = hermite_e.hermegauss(_DEGREES[-1] + 2)  # they show one term past any series
_MAX_SD = 0.4  # of a row's eta: farther out, the logit's series diverges
_USUAL_POINTS = 100_000  # about what an integral asks for, which decides what is worth preparing


class Series(NamedTuple):
    """The polynomial of the `expanded` rows, and the cost of a point with the other rows."""

    sums: PowerSums
    expanded: np.ndarray
    nanoseconds: float

    def __call__(self, points: Array) -> Array:
        # Far out, where there is no mass, higher powers are kept from outgrowing the square.
        reach = np.sqrt(points.shape[1]) + 7
        stretch = np.maximum(np.linalg.norm(points, axis=1) / reach, 1)
        sums = self.sums(points / stretch[:, None])
        return sums[0] + stretch * sums[1] + stretch**2 * sums[2] + sums[3:].sum(axis=0)


def nanoseconds_per_row(size: int) -> float:
    """Estimate the cost of one row's own likelihood at one point."""
    return 8.0 + 0.07 * size


def cheapest_series(likelihood: Likelihood, rows: Rows, allowed: float) -> Series | None:
    """Expand rows whose remainders' sds sum to at most `allowed`; None if that saves nothing."""
    (n_rows, size), sd = rows.matrix.shape, np.linalg.norm(rows.matrix, axis=1)
    eta = rows.offset + np.minimum(sd, _MAX_SD) * _NODES[:, None]
    norms = np.sqrt(special.factorial(np.arange(len(_NODES))))
    basis = hermite_e.hermevander(_NODES, len(_NODES) - 1) / norms
    values = likelihood.kernel(eta, rows.y, rows.trials) * rows.weights
    terms = basis.T * (_WEIGHTS / _WEIGHTS.sum()) @ values
    best, least = None, n_rows * nanoseconds_per_row(size) * _USUAL_POINTS
    for degree in _DEGREES:
        remainders = np.where(sd > _MAX_SD, np.inf, np.linalg.norm(terms[degree + 1 :], axis=0))
        ordered = np.sort(remainders)
        expanded = remainders < np.r_[ordered, np.inf][np.searchsorted(ordered.cumsum(), allowed)]
        per_vector = nanoseconds_per_vector(size, degree)
        per_point = per_vector + (~expanded).sum() * nanoseconds_per_row(size)
        if (cost := per_point * _USUAL_POINTS + per_vector * expanded.sum()) < least:
            best, least = (degree + 1, expanded, per_point), cost
    if best is None:
        return None
    kept, expanded, per_point = best
    powers = np.linalg.solve(np.vander(_NODES, increasing=True), basis)[:kept, :kept]
    units = rows.matrix[expanded] / np.where(sd > 0, sd, 1.0)[expanded, None]
    return Series(PowerSums(units, powers @ terms[:kept, expanded]), expanded, per_point)
