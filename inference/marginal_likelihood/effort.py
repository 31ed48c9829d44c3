"""How much work a model gets.

Work is counted in elementwise operations, some 1e9 a second, and never by the clock, so that a
seed fixes the result on any machine. Only a limit that the caller sets is in seconds.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.clock import Clock
from exactbayes.inference.marginal_likelihood.modes.mode_search import evaluations_per_climb
from exactbayes.inference.marginal_likelihood.record import Estimate
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath

_BUDGET = 3e10  # the default: about as long as a user waits before interrupting
_PATIENCE = 5e8  # the work worth doing for more precision than a decision needs
_SEARCH = 3e7  # for modes: small beside the time that building the densities takes
_SWEEP = 3e7  # of all the particles: with less, the overhead of NumPy calls would dominate
_FROM_PRIOR = 1.5e9  # the work worth doing for a start that assumes nothing about the modes
_AMPLE_SWEEPS = 200  # in which tempering from the prior nearly always ends
_CLIMBS_TO_AGREE = 16  # they miss a basin with a third of the prior about once in 700 times


def work_per_point(path: TemperingPath) -> float:
    """Add to the density's cost that of drawing a point and of evaluating the proposal."""
    return path.densities.cost + 700 + 200 * path.dim + path.dim**2 / 2


class Effort(NamedTuple):
    """The caller's choices (see `evidence`), and the numbers of evaluations that follow."""

    precision: float | None
    max_evaluations: int | None
    runs: int
    executor: Executor | None
    clock: Clock

    def for_half(self) -> "Effort":
        """Return the effort for each of two integrals whose errors and evaluations add up."""
        precision, budget = self.precision, self.max_evaluations
        return self._replace(
            precision=precision and precision / np.sqrt(2),
            max_evaluations=budget and -(-budget // 2),
            clock=self.clock.share(2),
        )

    def given(self, mass: Estimate) -> "Effort":
        """Return the effort for prior times likelihood, once the prior's log mass is known."""
        share = self.for_half() if mass.error else self
        return share._replace(clock=self.clock._replace(log_mass=mass.log_value))

    def particles(self, path: TemperingPath) -> int:
        """Enough for a run to fit a covariance matrix, and more where they come cheap."""
        for_shape = min(10 * path.dim + path.dim**2 / 3, 40 * path.dim)
        return int(np.clip(_SWEEP / work_per_point(path), 200, 800) + for_shape)

    def sweeps_from_prior(self, path: TemperingPath) -> float:
        """Return how long a run persists with the prior, the safer start, where it has a choice."""
        return _FROM_PRIOR / (self.particles(path) * work_per_point(path))

    def climbs_for_laplace_start(self, path: TemperingPath) -> int:
        """Return the climbs that must agree on a peak for tempering to start there; 0 for never.

        A cheap model has no need of that, and the peak of a hierarchy lies far from its mass.
        """
        costly = self.sweeps_from_prior(path) < _AMPLE_SWEEPS
        affordable = _CLIMBS_TO_AGREE * evaluations_per_climb(path) < self.budget(path) / 3
        return _CLIMBS_TO_AGREE if costly and affordable and not path.layout.hierarchy else 0

    def budget(self, path: TemperingPath) -> int:
        fewest = _AMPLE_SWEEPS * self.particles(path) * self.runs
        return self.max_evaluations or int(max(_BUDGET / work_per_point(path), fewest))

    def patience(self, path: TemperingPath) -> int:
        return int(_PATIENCE / work_per_point(path))

    def for_search(self, path: TemperingPath) -> float:
        cheap = _SEARCH / (path.densities.cost + 20 * path.dim)
        return min(max(cheap, 10 * self.particles(path)), self.budget(path) / 10)
