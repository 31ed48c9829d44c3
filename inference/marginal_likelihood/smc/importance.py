"""Estimate the evidence by importance sampling from a proposal fitted to posterior particles.

Given the proposal the draws are independent, so the estimate is unbiased and its error is known,
however badly the particles had mixed. Weights with a heavy tail understate that error. Then
Hamiltonian chains measure the mass that the draws seldom reach, and a bridge joins the two.
"""

from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.bridge.estimator import solve_bridge
from exactbayes.inference.marginal_likelihood.modes.mode_search import cover
from exactbayes.inference.marginal_likelihood.modes.peaks import AtPoints, Peak
from exactbayes.inference.marginal_likelihood.proposal.layout import Layout
from exactbayes.inference.marginal_likelihood.proposal.mixture import Proposal, fit_proposal
from exactbayes.inference.marginal_likelihood.smc.hamiltonian import N_CHAINS, stretches
from exactbayes.inference.marginal_likelihood.smc.particles import Particles, Walker, concatenate
from exactbayes.inference.marginal_likelihood.smc.tempering import Tempered
from exactbayes.inference.marginal_likelihood.smc.weighted_draws import Goal, Pool, log_weights_of
from exactbayes.inference.marginal_likelihood.smc.weights import (
    log_mean,
    resample,
    standard_error,
    tail_index,
)

HEAVY_TAIL = 0.5  # the Pareto shape beyond which the weights have no variance
_WILD_TAIL = 0.7  # and that beyond which more draws hardly help (Vehtari and others)
_PRIOR_SHARES = 0.02, 0.4  # the least and most drawn from the prior, which bounds every weight
_MAX_REFITS = 3
_LIGHT_TAIL = 0.4
_CHEAP_SEARCH = 20_000  # numbers in the particles


class Weighted(NamedTuple):
    """The outcome of importance sampling, with draws from the posterior."""

    proposal: Proposal
    prior_share: float
    log_evidence: float
    error: float
    tail: float  # the Pareto shape of the terms that were averaged
    largest_log_weight: float
    draws: Particles  # dependent draws are neighbours, so that ArviZ sees the dependence
    witnesses: Particles  # posterior particles that came by Markov moves, not by these weights


def importance_sample(
    walker: Walker, tempered: Tempered, peaks: list[Peak], goal: Goal
) -> Weighted:
    """Draw until the goal is met, starting afresh from a better fit while that promises to pay."""
    particles, gradient = tempered.particles, walker.path.densities.gradient
    settled = tempered.fitting if particles.points.size > _CHEAP_SEARCH else None
    proposal = _fit(walker, particles, peaks, settled)
    # Where the data say little the prior is itself a fair proposal, and it knows a funnel's neck.
    prior_efficiency = np.exp(tempered.log_evidence - log_mean(particles.log_ratio))
    prior_share = float(np.clip(np.sqrt(prior_efficiency) / 2, *_PRIOR_SHARES))
    for n_refits in range(_MAX_REFITS + 1):
        size, is_last = len(particles.points), n_refits == _MAX_REFITS
        pool = Pool(walker, proposal, prior_share, max(goal.n_draws, 2 * size))
        filled = _fill(pool, walker, goal, size, can_refit=not is_last)
        is_heavy = tail_index(pool.log_weights) > HEAVY_TAIL
        if gradient and is_heavy and (filled or n_refits):
            if bridged := _bridge(walker, gradient, pool, particles, goal):
                return bridged
            gradient = None  # another fit would not make the chains mix
        if (filled and not is_heavy) or is_last or walker.spent >= walker.budget:
            break
        proposal, particles = _refit(walker, pool, particles, peaks)
    weights = pool.log_weights
    figures = log_mean(weights), standard_error(weights), tail_index(weights), weights.max()
    return Weighted(proposal, prior_share, *figures, pool.resample(goal.n_draws), particles)


def _fill(pool: Pool, walker: Walker, goal: Goal, size: int, can_refit: bool) -> bool:
    """Draw until the goal is met or the budget is spent; False if that is not worth waiting for."""
    pool.grow(min(2 * size, 4000))
    while (missing := min(pool.missing(goal), walker.budget - walker.spent)) > 0:
        tail = tail_index(pool.log_weights)
        # A refit costs as much as some sixty sweeps, but is worth far more against a doubtful tail.
        worth = (60 if tail < _LIGHT_TAIL else 12) * size + pool.size / 2
        if can_refit and pool.efficiency() < 0.5 and missing > worth:
            return False
        if pool.size > 8 * size and tail > _WILD_TAIL:
            return False
        pool.grow(min(max(missing, pool.size // 8), 2 * pool.size))
    return True


def _bridge(
    walker: Walker, gradient: AtPoints, pool: Pool, particles: Particles, goal: Goal
) -> Weighted | None:
    """Lengthen the chains and the pool together until the goal is met; None if they do not mix."""
    given, batch = np.empty((N_CHAINS, 0)), pool.size // 2
    for stretch in stretches(walker, gradient, particles):
        log_weights = log_weights_of(stretch, pool.proposal, pool.prior_share)
        given = np.hstack([given, log_weights.reshape(N_CHAINS, -1)])
        log_evidence, error = solve_bridge(given, pool.log_weights)
        if not goal.fallback_error < error < np.inf or walker.spent >= walker.budget:
            draws = stretch.take(resample(np.ones(len(log_weights)), goal.n_draws, 0.5))
            figures = log_evidence, error, 0.0, max(given.max(), pool.log_weights.max())
            return Weighted(pool.proposal, pool.prior_share, *figures, draws, stretch)
        pool.grow(batch)
    return None


def _fit(
    walker: Walker, particles: Particles, peaks: list[Peak], settled: Layout | None = None
) -> Proposal:
    """Fit with a layout that is `settled`, or else search for one."""
    weights, layout = np.ones(len(particles.points)), settled or walker.path.layout
    proposal = fit_proposal(particles.points, weights, layout, search=settled is None)
    typical_log_weight = np.median(log_weights_of(particles, proposal, _PRIOR_SHARES[0]))
    return cover(proposal, peaks, float(typical_log_weight), walker.rng)


def _refit(
    walker: Walker, pool: Pool, particles: Particles, peaks: list[Peak]
) -> tuple[Proposal, Particles]:
    """Double the particles, with the pool's help where its weights are even enough, and mix."""
    size = len(particles.points)
    n_fresh = int(min(3 * size, pool.efficiency() * pool.size))
    joined = concatenate([particles, pool.resample(max(n_fresh, 1))])
    doubled = joined.take(resample(np.ones(len(joined.points)), 2 * size, walker.rng.random()))
    mover = pool.proposal if pool.efficiency() > 0.1 else _fit(walker, joined, peaks)
    particles = walker.mix(doubled, mover, 1.0, sweeps=3)
    return _fit(walker, concatenate([joined, particles]), peaks), particles
