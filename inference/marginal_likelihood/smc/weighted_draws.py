"""Independent draws from a fitted proposal and the prior, with their importance weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.target.path import Particles, concatenate
from exactbayes.inference.marginal_likelihood.weights import kish_size, log_sum, resample
from exactbayes.models.core.types import Array

_LARGEST_BATCH = 2**19  # numbers held at once


class StoppingRule(NamedTuple):
    """When one run may stop drawing."""

    error: float  # the standard error that it aims for
    fallback_error: float  # the one that will do after `patience` evaluations
    patience: int
    n_draws: int  # posterior draws to return
    n_effective: float  # the least that they must be worth


class WeightedDraws:
    """All the weights drawn from one proposal, and a weighted sample of bounded size."""

    def __init__(
        self, mover: ParticleMover, proposal: FlowMixture, prior_share: float, capacity: int
    ) -> None:
        self.prior_share = prior_share
        self._walker, self.proposal, self._capacity = mover, proposal, 4 * capacity
        self._kept: list[Particles] = []
        self._kept_log_weights = self.log_weights = np.empty(0)

    @property
    def size(self) -> int:
        return len(self.log_weights)

    def efficiency(self) -> float:
        """Return the effective share of the draws."""
        return float(np.nan_to_num(kish_size(softmax(self.log_weights)))) / self.size

    def missing(self, goal: StoppingRule) -> int:
        """Project how many more draws the goal needs."""
        variance = np.fmin(self.size**2 * softmax(self.log_weights).var(ddof=1), self.size)
        modest = max(variance / goal.fallback_error**2, goal.patience)
        for_draws = goal.n_effective * (1 + variance)
        needed = max(min(variance / goal.error**2, modest), for_draws)
        return max(0, int(np.ceil(needed)) - self.size)

    def grow(self, size: int) -> None:
        """Add about `size` draws."""
        n_batches = -(-size * self.proposal.dim // _LARGEST_BATCH)
        added = [self._add(-(-size // n_batches)) for _ in range(n_batches)]
        self.log_weights = np.concatenate([self.log_weights, *added])
        self._walker.clock.note(self.log_weights)

    def resample(self, size: int) -> Particles:
        """Return equally weighted draws from the posterior."""
        weights = np.nan_to_num(softmax(self._kept_log_weights), nan=1.0)
        return concatenate(self._kept).take(resample(weights, size, self._walker.rng.random()))

    def _add(self, size: int) -> Array:
        rng = self._walker.rng
        points = self.proposal.draw(size, rng)
        if (from_prior := np.flatnonzero(rng.random(size) < self.prior_share)).size:
            points[from_prior] = self._walker.path.draw_start(from_prior.size, rng)
        particles = self._walker.evaluate(points)
        log_weights = particles.log_weights(self.proposal, self.prior_share)
        self._kept.append(particles)
        self._kept_log_weights = np.concatenate([self._kept_log_weights, log_weights])
        if len(self._kept_log_weights) > 2 * self._capacity:
            each = log_sum(self._kept_log_weights) - np.log(self._capacity)
            self._kept = [self.resample(self._capacity)]
            self._kept_log_weights = np.full(self._capacity, each)
        return log_weights
