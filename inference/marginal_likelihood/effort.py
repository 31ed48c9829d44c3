"""How much work a model gets.

Work is counted in elementwise operations, some 1e9 a second, and never by the clock, so that a
seed fixes the result on any machine.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.modes.mode_search import evaluations_per_climb
from exactbayes.inference.marginal_likelihood.target.paths import Path

_BUDGET = 3e10
_PATIENCE = 5e8  # the work worth doing for more precision than a decision needs
_SCOUTING = 3e7
_SWEEP = 3e7
_CLIMBS_TO_AGREE = 16
_FROM_PRIOR = 1.5e9
_AMPLE_SWEEPS = 200


def work_per_point(path: Path) -> float:
    """Add to the density's cost that of drawing a point and of evaluating the proposal."""
    dim = len(path.layout.order)
    return path.densities.cost + 700 + 200 * dim + dim**2 / 2


class Effort(NamedTuple):
    """The caller's choices (see `evidence`), and the numbers of evaluations that follow."""

    precision: float | None
    max_evaluations: int | None
    runs: int
    executor: Executor | None

    def for_half(self) -> "Effort":
        """Return the effort for each of two integrals whose errors and evaluations add up."""
        precision, budget = self.precision, self.max_evaluations
        return self._replace(
            precision=precision and precision / np.sqrt(2),
            max_evaluations=budget and -(-budget // 2),
        )

    def particles(self, path: Path) -> int:
        """Enough for a run to fit a covariance matrix, and more where they come cheap."""
        dim = len(path.layout.order)
        for_shape = min(10 * dim + dim**2 / 3, 40 * dim)
        return int(np.clip(_SWEEP / work_per_point(path), 200, 800) + for_shape)

    def sweeps_from_prior(self, path: Path) -> float:
        """Return how long a run persists with the prior, the safer start, where it has a choice."""
        return _FROM_PRIOR / (self.particles(path) * work_per_point(path))

    def climbs_for_shortcut(self, path: Path) -> int:
        """Return the climbs that must agree on a peak for tempering to start there; 0 for never.

        A cheap model has no need of that, and the peak of a hierarchy lies far from its mass.
        """
        costly = self.sweeps_from_prior(path) < _AMPLE_SWEEPS
        affordable = _CLIMBS_TO_AGREE * evaluations_per_climb(path) < self.budget(path) / 3
        return _CLIMBS_TO_AGREE if costly and affordable and not path.layout.hierarchy else 0

    def budget(self, path: Path) -> int:
        fewest = 200 * self.particles(path) * self.runs
        return self.max_evaluations or int(max(_BUDGET / work_per_point(path), fewest))

    def patience(self, path: Path) -> int:
        return int(_PATIENCE / work_per_point(path))

    def scouting(self, path: Path) -> float:
        cheap = _SCOUTING / (path.densities.cost + 20 * len(path.layout.order))
        return min(max(cheap, 10 * self.particles(path)), self.budget(path) / 10)
