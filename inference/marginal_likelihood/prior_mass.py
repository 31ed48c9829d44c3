"""Measure the total mass of a prior that may not integrate to one, so as to divide by it.

MCMC needs no constant, so PyMC leaves it out of an ordered or otherwise cut prior. The evidence is
then the ratio of two integrals: of prior times likelihood, and of the prior alone.
"""

import numpy as np

from exactbayes.inference.graph.model import join
from exactbayes.inference.graph.rules import SLOW_COST
from exactbayes.inference.graph.search import is_black_box
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.optimal_bridge import Bridge
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture, fit_proposal
from exactbayes.inference.marginal_likelihood.record import PRIOR_MASS, Check, Estimate
from exactbayes.inference.marginal_likelihood.reliability.penalties import check_prior_penalties
from exactbayes.inference.marginal_likelihood.smc.runs import integrate
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.marginal_likelihood.target.periodic import find_angles, find_oscillating
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.weights import OUT_OF_REACH
from exactbayes.models.core.types import Array

_N_DRAWS = 20_000  # they show a constant that is off by about 0.01


def path_and_prior_mass(
    target: Target, effort: Effort, rng: np.random.Generator
) -> tuple[TemperingPath, Estimate]:
    """Return a path that starts at or near the prior, and the log of the prior's mass."""
    is_slow = target.densities.cost >= SLOW_COST and target.terms.has(is_black_box)
    traits = find_angles(target), find_oscillating(target), is_slow
    known = sum(target.terms.log_masses.values(), 0.0)
    if target.sampler and target.draws_follow_prior and _has_unit_mass(target, rng):
        path = TemperingPath(target.layout, target.densities, target.sampler, *traits)
        return path, Estimate(known, 0.0, (Check(PRIOR_MASS, "passed"),))
    drawn = _forward_draws(target, 50 * target.dim + 1000, rng)
    to_prior = TemperingPath(target.layout, target.prior_alone(), _around(drawn, target, rng))
    mass, points, proposal, _ = integrate(to_prior, effort, rng)
    log_weights = to_prior._replace(start=proposal).evaluate(drawn).log_ratio - mass.log_value
    cause = check_prior_penalties(target, points).fault or mass.fault
    if not cause and np.mean(log_weights > OUT_OF_REACH) > 0.01:
        cause = "some of its own draws lie outside the part that was integrated"
    fault = f"the prior's total mass could not be measured: {cause}"
    path = TemperingPath(target.layout, target.densities, proposal, *traits)
    return path, Estimate(
        known + mass.log_value, mass.error, (Check.that(PRIOR_MASS, not cause, fault),)
    )


def _has_unit_mass(target: Target, rng: np.random.Generator) -> bool:
    """Hold a hand-written density against its own draws; a missing constant shows at once."""
    if not target.may_lack_constant:
        return True
    drawn = _forward_draws(target, _N_DRAWS, rng)
    prior, drawn = target.prior_alone(), drawn[np.isfinite(drawn).all(axis=1)]

    def log_prior(points: Array) -> Array:
        return np.nan_to_num(prior(points)[0], nan=-np.inf, neginf=-np.inf)

    log_mass, error = Bridge(log_prior, drawn[None], target.layout).estimate(_N_DRAWS, rng)
    return abs(log_mass) < 4 * error < 0.1


def _forward_draws(target: Target, size: int, rng: np.random.Generator) -> Array:
    """Draw as PyMC would, which ignores Potentials and transforms; NaN where it cannot."""
    if target.sampler is None:
        return np.full((size, target.dim), np.nan)
    return join(size, target.sampler(size, rng=rng))


def _around(drawn: Array, target: Target, rng: np.random.Generator) -> FlowMixture:
    """Fit a density to each coordinate's finite draws, or around the centre where it has none."""
    centre = target.centre
    points = centre + (3 + np.abs(centre)) * rng.standard_normal(drawn.shape)
    for column, values in zip(points.T, drawn.T, strict=True):
        if len(np.unique(finite := values[np.isfinite(values)])) > 20:
            column[:] = rng.choice(finite, len(column))
    complete = np.isfinite(drawn).all(axis=1) & (rng.random(len(drawn)) < 0.8)
    points[complete] = drawn[complete]
    return fit_proposal(points, np.ones(len(points)), target.layout)
