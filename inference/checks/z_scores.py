"""The one test behind every check: is the mean of some function of the draws what it should be?

Tail probabilities, squares and indicators are skewed, and the usual (estimate - exact) / error
raises false alarms on them. So z is the signed root of twice the log likelihood ratio under
exponential tilting. It equals the usual z for a normal, and stays standard normal far out in the
tails for the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from exactbayes.inference.nuts.convergence import effective_size
from exactbayes.models.core.types import Array

ROUNDING = 1e-9  # relative difference that two routes to one number may show


class Row(NamedTuple):
    """One line of a validation table; `source` says where the estimate comes from."""

    exact: float
    estimate: float
    error: float
    z: float
    source: str = ""


class Shape(NamedTuple):
    """A discrete distribution that stands in for that of one draw."""

    points: Array
    weights: Array

    @classmethod
    def of_sample(cls, values: NDArray) -> "Shape":
        """Give each of `values` the same weight."""
        return cls(values.ravel(), np.full(values.size, 1 / values.size))

    @property
    def mean(self) -> float:
        """The expectation."""
        return float(self.weights @ self.points)

    @property
    def sd(self) -> float:
        """The standard deviation."""
        return float(np.sqrt(self.weights @ (self.points - self.mean) ** 2))

    @property
    def kurtosis(self) -> float:
        """The fourth standardised moment, 3 for a normal; infinite for a single point."""
        if not 0 < self.sd < np.inf:
            return np.inf
        return float(self.weights @ ((self.points - self.mean) / self.sd) ** 4)


def mean_row(values: NDArray, exact: float, shape: Shape, reference_draws: float = np.inf) -> Row:
    """Hold the mean of (chain, draw) `values` against `exact`.

    `shape` is the distribution of one value, up to its location. `exact` is itself as uncertain
    as the mean of `reference_draws` independent values.
    """
    estimate = float(values.mean())
    if shape.sd == 0:
        return number_row(exact, estimate, 0.0)
    size = 1 / (1 / effective_size(values) + 1 / reference_draws)
    rate = _tilting_rate(shape, (estimate - exact) / shape.sd)
    z = np.copysign(np.sqrt(2 * size * rate), estimate - exact)
    return Row(exact, estimate, shape.sd / np.sqrt(size), float(z))


def probability_row(events: NDArray, exact: float, reference_draws: float = np.inf) -> Row:
    """Hold the frequency of (chain, draw) boolean `events` against the probability `exact`."""
    shape = Shape(np.array([0.0, 1.0]), np.array([1 - exact, exact]))
    return mean_row(events.astype(float), exact, shape, reference_draws)


def number_row(exact: float, estimate: float, error: float) -> Row:
    """Hold an estimate with a normal error against `exact`, allowing for rounding."""
    if np.isinf(estimate) or np.isinf(exact):
        return Row(exact, estimate, error, np.inf)
    error = float(np.hypot(error, ROUNDING * max(abs(exact), abs(estimate))))
    return Row(exact, estimate, error, (estimate - exact) / error if error else 0.0)


def worst_of(count: int, row: Row) -> Row:
    """Shrink the z of the worst of `count` tests, by Bonferroni, so that they count as one."""
    log_tail = min(special.log_ndtr(-abs(row.z)) + np.log(count), np.log(0.5))
    return row._replace(z=float(np.copysign(special.ndtri_exp(log_tail), row.z)))


def square_root(row: Row) -> Row:
    """Restate a row about a variance as one about the standard deviation."""
    sd = np.sqrt(row.exact)
    return Row(sd, np.sqrt(row.estimate), row.error / (2 * sd) if sd else 0.0, row.z)


def _tilting_rate(shape: Shape, shift: float) -> float:
    """Return Cramér's rate: -log P(the mean of n draws is `shift` sd from its own) / n."""
    if not np.isfinite(shift):
        return np.inf
    possible = shape.weights > 0
    points = np.sign(shift) * (shape.points[possible] - shape.mean) / shape.sd
    weights = shape.weights[possible]
    points -= weights @ points  # again: the first pass leaves the rounding of a large mean
    shift, top = abs(shift), points.max()
    if shift < 1e-6:
        return shift**2 / 2
    if shift >= top * (1 - 1e-9):
        # At the edge all draws took the extreme value; beyond it the normal rate is a stand-in.
        return -np.log(weights[points == top].sum()) + (shift - top) ** 2 / 2

    def tilted(slope: float) -> Array:
        return weights * np.exp(slope * (points - top))

    steepest = 1 / top
    while tilted(steepest) @ (points - shift) < 0:
        steepest *= 2
    slope = optimize.brentq(lambda s: tilted(s) @ (points - shift), 0, steepest, xtol=1e-300)
    return max(slope * (shift - top) - np.log(tilted(slope).sum()), 0.0)
