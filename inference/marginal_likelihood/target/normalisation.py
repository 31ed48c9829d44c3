"""Measure the total mass of a prior that may not integrate to one, so as to divide by it."""

import numpy as np

from exactbayes.inference.marginal_likelihood.bridge.estimator import Bridge
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.proposal.mixture import Proposal, fit_proposal
from exactbayes.inference.marginal_likelihood.record import Check, Estimate
from exactbayes.inference.marginal_likelihood.reliability.penalties import check_prior_penalties
from exactbayes.inference.marginal_likelihood.smc.particles import evaluate
from exactbayes.inference.marginal_likelihood.smc.runs import integrate
from exactbayes.inference.marginal_likelihood.target.paths import FromPrior, FromProposal, Path
from exactbayes.inference.marginal_likelihood.target.periodicity import periodic_layout
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.protocol import Array

PRIOR_MASS = "mass of the prior"
_N_DRAWS = 20_000
_OUT_OF_REACH = 1000  # a weight, over the mean weight


def path_and_prior_mass(
    target: Target, effort: Effort, rng: np.random.Generator
) -> tuple[Path, Estimate]:
    """Return a path that starts at or near the prior, and the log of the prior's mass."""
    layout = periodic_layout(target)
    if target.sampler and target.draws_follow_prior:
        path = FromPrior(layout, target.densities, target.sampler)
        if not target.may_lack_constant or _has_unit_mass(
            target, path.draw_start(_N_DRAWS, rng), rng
        ):
            return path, Estimate(0.0, 0.0, (Check(PRIOR_MASS, "passed"),))
    drawn = _forward_draws(target, rng)
    to_prior = FromProposal(target.layout, target.prior_alone(), _around(drawn, target, rng))
    mass, points, proposal = integrate(to_prior, effort, rng)
    log_weights = evaluate(to_prior._replace(start=proposal), drawn).log_ratio - mass.log_value
    cause = mass.fault or check_prior_penalties(target.terms, target.kept, points).fault
    if not cause and np.mean(log_weights > np.log(_OUT_OF_REACH)) > 0.01:
        cause = "some of its own draws lie outside the part that was integrated"
    check = Check.that(
        PRIOR_MASS, not cause, f"the prior's total mass could not be measured: {cause}"
    )
    return FromProposal(layout, target.densities, proposal), mass._replace(checks=(check,))


def _has_unit_mass(target: Target, drawn: Array, rng: np.random.Generator) -> bool:
    """Hold a hand-written density against its own draws; a missing constant shows at once."""
    prior, drawn = target.prior_alone(), drawn[np.isfinite(drawn).all(axis=1)]

    def log_prior(points: Array) -> Array:
        return np.nan_to_num(prior(points)[0], nan=-np.inf, neginf=-np.inf)

    log_mass, error = Bridge(log_prior, drawn[None], target.layout).estimate(_N_DRAWS, rng)
    return abs(log_mass) < 4 * error < 0.1


def _forward_draws(target: Target, rng: np.random.Generator) -> Array:
    """Draw as PyMC would, which ignores Potentials and transforms; NaN where it cannot."""
    size = 50 * target.dim + 1000
    if target.sampler is None:
        return np.full((size, target.dim), np.nan)
    return FromPrior(target.layout, target.densities, target.sampler).draw_start(size, rng)


def _around(drawn: Array, target: Target, rng: np.random.Generator) -> Proposal:
    """Fit a density to each coordinate's finite draws, or around the centre where it has none."""
    centre = target.centre
    points = centre + (3 + np.abs(centre)) * rng.standard_normal(drawn.shape)
    for column, values in zip(points.T, drawn.T, strict=True):
        if len(np.unique(finite := values[np.isfinite(values)])) > 20:
            column[:] = rng.choice(finite, len(column))
    complete = np.isfinite(drawn).all(axis=1) & (rng.random(len(drawn)) < 0.8)
    points[complete] = drawn[complete]
    return fit_proposal(points, np.ones(len(points)), target.layout)
