"""Estimate the evidence by importance sampling from a proposal fitted to posterior particles.

Given the proposal the draws are independent, so the estimate is unbiased and its error is known,
however badly the particles had mixed.
"""

from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.particles import Particles, Walker, concatenate
from exactbayes.inference.marginal_likelihood.peaks import Peak
from exactbayes.inference.marginal_likelihood.proposal import Proposal, fit_proposal
from exactbayes.inference.marginal_likelihood.scouting import cover
from exactbayes.inference.marginal_likelihood.tempering import Tempered
from exactbayes.inference.marginal_likelihood.weights import (
    effective_size,
    log_mean,
    log_sum,
    normalised,
    resample,
    standard_error,
    tail_index,
)
from exactbayes.models.protocol import Array

WILD_TAIL = 0.7  # the Pareto shape beyond which more draws hardly help (Vehtari and others)
_PRIOR_SHARES = 0.02, 0.4  # the least and most drawn from the prior, which bounds every weight
_MAX_REFITS = 3
_LARGEST_BATCH = 2**19  # numbers


class Goal(NamedTuple):
    """When one run may stop drawing."""

    error: float  # the standard error that it aims for
    fallback_error: float  # the one that will do after `patience` evaluations
    patience: int
    n_draws: int  # posterior draws to return


class Weighted(NamedTuple):
    """The outcome of importance sampling, with draws from the posterior."""

    proposal: Proposal
    prior_share: float
    log_weights: Array
    draws: Particles  # copies of a draw are neighbours, so that ArviZ sees the dependence
    witnesses: Particles  # posterior particles that came by Markov moves, not by these weights

    @property
    def log_evidence(self) -> float:
        return log_mean(self.log_weights)

    @property
    def error(self) -> float:
        return standard_error(self.log_weights)


def log_weights_of(particles: Particles, proposal: Proposal, prior_share: float) -> Array:
    """Return the log ratio of the posterior, unnormalised, to the density of the draws."""
    fitted = np.log1p(-prior_share) + proposal.log_density(particles.points)
    drawn = np.logaddexp(fitted, np.log(prior_share) + particles.log_start)
    return np.where(particles.log_ratio > -np.inf, particles.log_density() - drawn, -np.inf)


def importance_sample(
    walker: Walker, tempered: Tempered, peaks: list[Peak], goal: Goal
) -> Weighted:
    """Draw until the goal is met, starting afresh from a better fit while that promises to pay."""
    particles = tempered.particles
    proposal = _fit(walker, particles, peaks)
    # Where the data say little the prior is itself a fair proposal, and it knows a funnel's neck.
    prior_efficiency = np.exp(tempered.log_evidence - log_mean(particles.log_ratio))
    prior_share = float(np.clip(np.sqrt(prior_efficiency) / 2, *_PRIOR_SHARES))
    for refits_left in range(_MAX_REFITS, -1, -1):
        size = len(particles.points)
        pool = _Pool(walker, proposal, prior_share, max(goal.n_draws, 2 * size))
        if _fill(pool, walker, goal, size, can_refit=refits_left > 0) or not refits_left:
            break
        proposal, particles = _refit(walker, pool, particles, peaks)
    return Weighted(
        pool.proposal, prior_share, pool.log_weights, pool.resample(goal.n_draws), particles
    )


def _fill(pool: "_Pool", walker: Walker, goal: Goal, size: int, can_refit: bool) -> bool:
    """Draw until the goal is met or the budget is spent; False if that is not worth waiting for."""
    pool.grow(min(2 * size, 4000))
    while (missing := min(pool.missing(goal), walker.budget - walker.spent)) > 0:
        if can_refit and pool.efficiency() < 0.5 and missing > 12 * size + pool.size / 2:
            return False
        if pool.size > 8 * size and tail_index(pool.log_weights) > WILD_TAIL:
            return False
        pool.grow(min(max(missing, pool.size // 8), 2 * pool.size))
    return True


def _fit(walker: Walker, particles: Particles, peaks: list[Peak]) -> Proposal:
    proposal = fit_proposal(particles.points, np.ones(len(particles.points)), walker.path.layout)
    typical_log_weight = np.median(log_weights_of(particles, proposal, _PRIOR_SHARES[0]))
    return cover(proposal, peaks, float(typical_log_weight), walker.rng)


def _refit(
    walker: Walker, pool: "_Pool", particles: Particles, peaks: list[Peak]
) -> tuple[Proposal, Particles]:
    """Double the particles, with the pool's help where its weights are even enough, and mix."""
    size = len(particles.points)
    n_fresh = int(min(3 * size, pool.efficiency() * pool.size))
    joined = concatenate([particles, pool.resample(max(n_fresh, 1))])
    doubled = joined.take(resample(np.ones(len(joined.points)), 2 * size, walker.rng.random()))
    particles = walker.mix(doubled, _fit(walker, joined, peaks), 1.0, sweeps=3)
    return _fit(walker, concatenate([joined, particles]), peaks), particles


class _Pool:
    """All the weights drawn from one proposal, and a weighted sample of bounded size."""

    def __init__(
        self, walker: Walker, proposal: Proposal, prior_share: float, capacity: int
    ) -> None:
        self.prior_share = prior_share
        self._walker, self.proposal, self._capacity = walker, proposal, 4 * capacity
        self._kept: list[Particles] = []
        self._kept_log_weights = self.log_weights = np.empty(0)

    @property
    def size(self) -> int:
        return len(self.log_weights)

    def efficiency(self) -> float:
        return float(np.nan_to_num(effective_size(normalised(self.log_weights)))) / self.size

    def missing(self, goal: Goal) -> int:
        """Project how many more draws the goal needs."""
        variance = min(standard_error(self.log_weights), 1.0) ** 2 * self.size
        modest = max(variance / goal.fallback_error**2, goal.patience)
        for_draws = 0.75 * goal.n_draws * (1 + variance)
        needed = max(min(variance / goal.error**2, modest), for_draws)
        return max(0, int(np.ceil(needed)) - self.size)

    def grow(self, size: int) -> None:
        n_batches = -(-size * self.proposal.dim // _LARGEST_BATCH)
        added = [self._add(-(-size // n_batches)) for _ in range(n_batches)]
        self.log_weights = np.concatenate([self.log_weights, *added])

    def resample(self, size: int) -> Particles:
        weights = np.nan_to_num(normalised(self._kept_log_weights), nan=1.0)
        return concatenate(self._kept).take(resample(weights, size, self._walker.rng.random()))

    def _add(self, size: int) -> Array:
        rng = self._walker.rng
        points = self.proposal.draw(size, rng)
        if (from_prior := np.flatnonzero(rng.random(size) < self.prior_share)).size:
            points[from_prior] = self._walker.path.draw_start(from_prior.size, rng)
        particles = self._walker.evaluate(points)
        log_weights = log_weights_of(particles, self.proposal, self.prior_share)
        self._kept.append(particles)
        self._kept_log_weights = np.concatenate([self._kept_log_weights, log_weights])
        if len(self._kept_log_weights) > 2 * self._capacity:
            each = log_sum(self._kept_log_weights) - np.log(self._capacity)
            self._kept = [self.resample(self._capacity)]
            self._kept_log_weights = np.full(self._capacity, each)
        return log_weights
