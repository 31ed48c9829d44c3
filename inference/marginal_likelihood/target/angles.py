"""Coordinates whose two ends meet, such as a phase with a uniform prior over one turn.

A ridge that leaves the box on one side comes back on the other. The piece that it cuts off in a
corner looks like a distant mode, but on the circle it is next door.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, logit

from exactbayes.models.core.protocol import Array


class Angles(NamedTuple):
    """The `columns` that are periodic: as `log_odds` of their range, or else in [-π, π]."""

    columns: NDArray[np.intp]
    log_odds: NDArray[np.bool_]

    def shift(self, points: Array, first: Array, second: Array, factors: Array) -> Array:
        """Add `factors` (m, 1) times `first` - `second` to points (m, dim), round the circles."""
        moved = points + factors * (first - second)
        shortest = (self._turns(first) - self._turns(second) + 0.5) % 1 - 0.5
        turns = (self._turns(points) + factors * shortest) % 1
        moved[:, self.columns] = np.where(self.log_odds, logit(turns), 2 * np.pi * (turns - 0.5))
        return moved

    def log_jacobian(self, points: Array) -> Array:
        """Return the log derivative (m,) of the turns, up to a constant."""
        own = points[:, self.columns[self.log_odds]]
        return (log_expit(own) + log_expit(-own)).sum(axis=1)

    def _turns(self, points: Array) -> Array:
        own = points[:, self.columns]
        return np.where(self.log_odds, expit(own), own / (2 * np.pi) + 0.5)
