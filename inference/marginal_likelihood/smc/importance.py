"""Estimate the evidence by importance sampling from a proposal fitted to posterior particles.

Given the proposal the draws are independent, so the estimate is unbiased and its error is known,
however badly the particles had mixed. Weights with a heavy tail understate that error. Then
Hamiltonian chains measure the mass that the draws seldom reach, and a bridge joins the two.
"""

from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood import weights
from exactbayes.inference.marginal_likelihood.modes.mode_search import cover
from exactbayes.inference.marginal_likelihood.modes.peaks import AtPoints, LaplacePeak
from exactbayes.inference.marginal_likelihood.optimal_bridge import solve_bridge
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.inference.marginal_likelihood.smc.hamiltonian import N_CHAINS, segments
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.smc.tempering import TemperingResult
from exactbayes.inference.marginal_likelihood.smc.unwinding import fit_unwound
from exactbayes.inference.marginal_likelihood.smc.weighted_draws import StoppingRule, WeightedDraws
from exactbayes.inference.marginal_likelihood.target.path import Particles, concatenate

HEAVY_TAIL = 0.5  # the Pareto shape beyond which the weights have no variance
_WILD_TAIL = 0.7  # and that beyond which more draws hardly help (Vehtari et al. 2024)
_PRIOR_SHARES = 0.02, 0.4  # the least and most drawn from the prior, which bounds every weight
_MAX_REFITS = 3  # each doubles the particles
_LIGHT_TAIL = 0.4  # a Pareto shape that is safely under `HEAVY_TAIL`, given its noise
_CHEAP_SEARCH = 20_000  # numbers in the particles, up to which layouts are always compared again


class ImportanceResult(NamedTuple):
    """The outcome of importance sampling, with draws from the posterior."""

    proposal: FlowMixture
    prior_share: float
    log_evidence: float
    error: float
    tail: float  # the Pareto shape of the terms that were averaged
    largest_log_weight: float
    draws: Particles  # dependent draws are neighbours, so that ArviZ sees the dependence
    moved: Particles  # posterior particles that came by Markov moves, not by these weights


def importance_sample(
    mover: ParticleMover, tempered: TemperingResult, peaks: list[LaplacePeak], goal: StoppingRule
) -> ImportanceResult:
    """Draw until the goal is met, starting afresh from a better fit while that promises to pay."""
    particles, gradient = tempered.particles, mover.path.densities.gradient
    settled = tempered.fitting if particles.points.size > _CHEAP_SEARCH else None
    proposal = _fit(mover, particles, peaks, settled)
    # Where the data say little the prior is itself a fair proposal, and it knows a funnel's neck.
    prior_efficiency = np.exp(tempered.log_evidence - weights.log_mean(particles.log_ratio))
    prior_share = float(np.clip(np.sqrt(prior_efficiency) / 2, *_PRIOR_SHARES))
    for n_refits in range(_MAX_REFITS + 1):
        size, is_last = len(particles.points), n_refits == _MAX_REFITS
        drawn = WeightedDraws(mover, proposal, prior_share, max(goal.n_draws, 2 * size))
        filled = _fill(drawn, mover, goal, size, can_refit=not is_last)
        is_heavy = weights.tail_index(drawn.log_weights) > HEAVY_TAIL
        if gradient and is_heavy and (filled or n_refits):
            if bridged := _bridge(mover, gradient, drawn, particles, goal):
                return bridged
            gradient = None  # another fit would not make the chains mix
        if (filled and not is_heavy) or is_last or mover.spent >= mover.budget:
            break
        proposal, particles = _refit(mover, drawn, particles, peaks)
    logs, draws = drawn.log_weights, drawn.resample(goal.n_draws)
    figures = weights.log_mean(logs), weights.standard_error(logs), weights.tail_index(logs)
    return ImportanceResult(proposal, prior_share, *figures, logs.max(), draws, particles)


def _fill(
    drawn: WeightedDraws, mover: ParticleMover, goal: StoppingRule, size: int, can_refit: bool
) -> bool:
    """Draw until the goal is met or the budget is spent; False if that is not worth waiting for."""
    drawn.grow(min(2 * size, 4000))
    while (missing := min(drawn.missing(goal), mover.budget - mover.spent)) > 0:
        tail = weights.tail_index(drawn.log_weights)
        # A refit costs as much as some sixty sweeps, but is worth far more against a doubtful tail.
        worth = (60 if tail < _LIGHT_TAIL else 12) * size + drawn.size / 2
        if can_refit and drawn.efficiency() < 0.5 and missing > worth:
            return False
        if drawn.size > 8 * size and tail > _WILD_TAIL:
            return False
        # Under a time limit the steps are short, so that the last one does not pass it by much.
        longest = 2 * drawn.size if mover.clock.deadline == np.inf else drawn.size // 8 + 1
        drawn.grow(min(max(missing, drawn.size // 8), longest))
    return True


def _bridge(
    mover: ParticleMover,
    gradient: AtPoints,
    drawn: WeightedDraws,
    particles: Particles,
    goal: StoppingRule,
) -> ImportanceResult | None:
    """Lengthen the chains and the draws together until the goal is met; None if they do not mix."""
    given, batch = np.empty((N_CHAINS, 0)), drawn.size // 2
    for segment in segments(mover, gradient, particles):
        log_weights = segment.log_weights(drawn.proposal, drawn.prior_share)
        given = np.hstack([given, log_weights.reshape(N_CHAINS, -1)])
        log_evidence, error = solve_bridge(given, drawn.log_weights)
        if not goal.fallback_error < error < np.inf or mover.spent >= mover.budget:
            draws = segment.take(weights.resample(np.ones(len(log_weights)), goal.n_draws, 0.5))
            figures = log_evidence, error, 0.0, max(given.max(), drawn.log_weights.max())
            return ImportanceResult(drawn.proposal, drawn.prior_share, *figures, draws, segment)
        drawn.grow(batch)
    return None


def _fit(
    mover: ParticleMover,
    particles: Particles,
    peaks: list[LaplacePeak],
    settled: FlowLayout | None = None,
) -> FlowMixture:
    """Fit with a layout that is `settled`, or else search for one."""
    equal, layout = np.ones(len(particles.points)), settled or mover.path.layout
    proposal = fit_unwound(mover.path, particles.points, equal, layout, settled is None)
    typical_log_weight = np.median(particles.log_weights(proposal, _PRIOR_SHARES[0]))
    return cover(proposal, peaks, float(typical_log_weight))


def _refit(
    mover: ParticleMover, drawn: WeightedDraws, particles: Particles, peaks: list[LaplacePeak]
) -> tuple[FlowMixture, Particles]:
    """Double the particles, with weighted draws where their weights are even enough, and mix."""
    size = len(particles.points)
    n_fresh = int(min(3 * size, drawn.efficiency() * drawn.size))
    joined = concatenate([particles, drawn.resample(max(n_fresh, 1))])
    rows = weights.resample(np.ones(len(joined.points)), 2 * size, mover.rng.random())
    kernel = drawn.proposal if drawn.efficiency() > 0.1 else _fit(mover, joined, peaks)
    particles = mover.mix(joined.take(rows), kernel, 1.0, sweeps=3)
    return _fit(mover, concatenate([joined, particles]), peaks), particles
