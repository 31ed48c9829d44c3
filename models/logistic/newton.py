"""Newton's method for the logistic likelihood, alone or times a standard normal prior.

Each Hessian is formed in coordinates that the one before it has whitened, so it is near the
identity however badly the columns are scaled, and forming it loses no digits.
"""

from typing import NamedTuple

import numpy as np

from exactbayes.models.core.protocol import Array

_CHUNK = 2048  # rows whose whitened copy stays in the cache
_SETTLED = 1e-8
_ROUNDING_MAY_SHOW = 1e-4


class Rows(NamedTuple):
    """Rows (n, p), and their successes and trials, each (n,)."""

    matrix: Array
    successes: Array
    trials: Array

    def pick(self, rows: slice | np.ndarray) -> "Rows":
        """Return some of the rows."""
        return Rows(self.matrix[rows], self.successes[rows], self.trials[rows])

    def log_likelihood(self, log_odds: Array) -> float:
        """Return the log likelihood at (n,) log odds, without binomial coefficients."""
        against = np.where(log_odds > 0, self.trials - self.successes, self.successes)
        distance = np.abs(log_odds)
        return -float(against @ distance + self.trials @ np.log1p(np.exp(-distance)))

    def derivatives(self, log_odds: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature, of each row's term in its log odds."""
        ratio = np.exp(-np.abs(log_odds))
        rarer = self.trials * ratio / (1 + ratio)  # the expected count of the rarer outcome
        slope = np.where(
            log_odds > 0, rarer - (self.trials - self.successes), self.successes - rarer
        )
        return slope, rarer / (1 + ratio)


class Ascent(NamedTuple):
    """A point (p,), its log odds (n,), and a square root (p, p) of the inverse curvature there."""

    point: Array
    log_odds: Array
    root: Array
    converged: bool = False


def maximise(rows: Rows, start: Ascent, prior_precision: float, max_steps: int) -> Ascent:
    """Climb the log likelihood less ``prior_precision * |point|² / 2``."""
    point, log_odds, root, _ = start
    last_change = np.inf
    for _ in range(max_steps):
        gradient, curvature = _whitened_derivatives(rows, log_odds, root)
        gradient -= prior_precision * point @ root
        values, axes = np.linalg.eigh(curvature + prior_precision * root.T @ root)
        scales = np.maximum(values, 1e-12 * values[-1] + 1e-100) ** -0.5
        root = root @ axes * scales
        step = root @ (gradient @ axes * scales)
        move = rows.matrix @ step
        # Under separation this stays large while the gradient vanishes.
        change = np.max(np.abs(move) / (1 + np.abs(log_odds)))
        length = _step_length(rows, Ascent(point, log_odds, root), step, move, prior_precision)
        point, log_odds = point + length * step, log_odds + length * move
        if change < _SETTLED or last_change / 2 < change < _ROUNDING_MAY_SHOW:
            return Ascent(point, log_odds, root, converged=True)
        last_change = change
    return Ascent(point, log_odds, root)


def _whitened_derivatives(rows: Rows, log_odds: Array, root: Array) -> tuple[Array, Array]:
    gradient, curvature = np.zeros(len(root)), np.zeros(root.shape)
    for start in range(0, len(log_odds), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        slope, weights = rows.pick(chunk).derivatives(log_odds[chunk])
        whitened = root.T @ rows.matrix[chunk].T
        gradient += whitened @ slope
        whitened *= np.sqrt(weights)
        curvature += whitened @ whitened.T
    return gradient, curvature


def _step_length(rows: Rows, here: Ascent, step: Array, move: Array, precision: float) -> float:
    """Halve the step until it gains. One that moves no log odds by over 1 is sure to."""

    def height(length: float) -> float:
        point = here.point + length * step
        penalty = precision * float(point @ point) / 2
        return rows.log_likelihood(here.log_odds + length * move) - penalty

    length, reach = 1.0, np.abs(move).max()
    level = height(0.0) if reach > 1 else 0.0
    while length * reach > 1 and not height(length) >= level:
        length /= 2
    return length
