"""What carries particles where a fitted proposal does not: pooling, random steps, gradients."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from exactbayes.inference.marginal_likelihood.proposal.hierarchy import fit_pooling
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.proposal.mixture import fit_proposal
from exactbayes.inference.marginal_likelihood.smc import importance, moves
from exactbayes.inference.marginal_likelihood.smc.hamiltonian import segments
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.smc.weighted_draws import StoppingRule, WeightedDraws
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.marginal_likelihood.weights import log_mean, log_sum

Y, GROUP = np.array([-2.0, 0.5, 3]), np.array([0, 1, 2])
Z_MAX = stats.norm.isf(1e-4 / 2)  # one false alarm in 10,000 for each test
EFFECTS = {
    "centred": lambda tau: pm.Normal("a", 0, tau, shape=3),
    "non-centred": lambda tau: tau * pm.Normal("a", shape=3),
    "indexed first": lambda tau: pm.Normal("a", shape=3)[GROUP] * tau,
}


@pytest.mark.parametrize("name", EFFECTS)
def test_pooling_recovers_each_groups_data_however_the_effects_are_written(name):
    with pm.Model() as model:
        pm.Normal("y", EFFECTS[name](pm.HalfNormal("tau")), 0.5, observed=Y)
    rng = np.random.default_rng(1)
    tau = np.exp(rng.normal(size=(50_000, 1)))
    variance = 1 / (tau**-2 + 4)
    noise = rng.normal(size=(len(tau), 3))
    effects = 4 * Y * variance + np.sqrt(variance) * noise
    points = np.hstack([np.log(tau), effects if name == "centred" else effects / tau])
    hierarchy = Target(Terms(model, None)).layout.hierarchy
    pooling = fit_pooling(hierarchy, points, np.full(len(tau), 1 / len(tau)))
    standard = pooling.standardise(points)[0]
    # Two parameters fitted to 50,000 draws leave errors near 0.01; a wrong map leaves ones near 1.
    assert (standard[:, 1:] - noise).std() < 0.03
    np.testing.assert_allclose(pooling.invert(standard), points, atol=1e-9)


def mover_on(model):
    target = Target(Terms(model, "likelihood"))
    path = TemperingPath(target.layout, target.densities, target.sampler)
    return ParticleMover(path, 10**6, np.random.default_rng(1), None)


@pytest.mark.parametrize("walks", [True, False])
def test_only_the_random_walk_frees_particles_from_a_proposal_that_is_far_too_narrow(
    walks, monkeypatch
):
    monkeypatch.setattr(moves, "_WALK_SWEEPS", moves._WALK_SWEEPS * walks)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 1e4), observed=0.0)
    mover = mover_on(model)
    cloud = mover.evaluate(mover.rng.uniform(-1, 1, (4000, 1)))
    narrow = fit_proposal(cloud.points / 100, np.ones(4000), FlowLayout.plain(1), search=False)
    moved = mover.mix(cloud, narrow, 1.0, sweeps=1).points.ravel()
    assert (stats.kstest(moved, "norm").pvalue > 1e-4) == walks


@np.errstate(all="ignore")
def test_log_sum_agrees_with_scipy_at_the_extremes():
    columns = np.array([[0, -1e4], [-800, -801], [-np.inf, 3], [-np.inf] * 2, [np.inf, 0]]).T
    np.testing.assert_allclose(log_sum(columns), special.logsumexp(columns, axis=0), atol=1e-15)
    assert np.isnan(log_sum(np.array([np.nan, 0])))


@np.errstate(all="ignore")
def test_the_bridge_recovers_mass_that_a_narrow_proposal_misses():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 30, shape=40), observed=np.zeros(40))
    mover, truth = mover_on(model), 40 * stats.norm.logpdf(0, 0, np.hypot(30, 1))
    lagging = mover.evaluate(np.repeat([0.35, 1], [14, 26]) * mover.rng.normal(size=(2000, 40)))
    proposal = fit_proposal(lagging.points, np.ones(2000), FlowLayout.plain(40), search=False)
    drawn = WeightedDraws(mover, proposal, 0.02, 2000)
    drawn.grow(4000)
    assert log_mean(drawn.log_weights) < truth - 0.3
    gradient, goal = mover.path.densities.gradient, StoppingRule(0.05, 0.05, 0, 2000, 1500)
    bridged = importance._bridge(mover, gradient, drawn, lagging, goal)
    assert abs(bridged.log_evidence - truth) < Z_MAX * bridged.error < 0.3


@np.errstate(all="ignore")
def test_chains_that_cannot_enter_a_funnel_are_not_used():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.LogNormal("tau", 0, 2), shape=15)
    mover = mover_on(model)
    exact = mover.evaluate(mover.path.draw_start(2000, mover.rng))
    assert next(segments(mover, mover.path.densities.gradient, exact), None) is None
