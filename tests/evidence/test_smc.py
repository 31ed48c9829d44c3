"""SMC on models with known evidence: the number, its error bar, its draws and its checks."""

import pickle
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from benchmarks.evidence_suite import SUITE
from benchmarks.evidence_suite.truth import log_axis, normal_given_scales, observed_with_noise
from exactbayes.inference import evidence, validate
from exactbayes.inference.marginal_likelihood.clock import Clock, SoFar
from exactbayes.inference.marginal_likelihood.proposal.layout import plan_layout
from exactbayes.inference.marginal_likelihood.proposal.mixture import fit_proposal
from exactbayes.inference.marginal_likelihood.smc import diagnostics
from exactbayes.inference.marginal_likelihood.smc import runs as smc
from exactbayes.inference.marginal_likelihood.smc.weighted_draws import StoppingRule
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.models import Exact

Z_MAX = stats.norm.isf(1e-3 / 2 / len(SUITE))  # one false alarm in 1000 over all the models


@pytest.mark.parametrize("name", SUITE)
def test_the_error_bar_covers_the_truth_and_the_draws_pass_validation(name):
    model, truth, options, marginals = SUITE[name]()
    result = evidence(model, seed=1, **options)
    assert result.reliable, result.reason
    assert abs(result.log_evidence - truth) < Z_MAX * result.standard_error < 0.06
    assert validate(model, Exact(marginals=marginals), result.idata, seed=1).verdict == "agrees"


def test_the_standard_error_is_neither_too_small_nor_too_large():
    model, truth, *_ = SUITE["initval"]()
    results = [evidence(model, seed=seed) for seed in range(30)]
    scatter = sum(((each.log_evidence - truth) / each.standard_error) ** 2 for each in results)
    assert stats.chi2.ppf(5e-4, 30) < scatter < stats.chi2.isf(5e-4, 30)


def test_the_draws_fail_validation_against_a_wrong_claim():
    model = SUITE["initval"]().model
    wrong = Exact(marginals={"p": stats.beta(33, 13)})
    assert validate(model, wrong, evidence(model, seed=1).idata, seed=1).verdict == "disagrees"


def test_a_narrow_mode_behind_a_discrete_index_is_found():
    rng, sds = np.random.default_rng(1), np.array([1.0, 0.1])
    centres = 3 * rng.choice([-1.0, 1.0], (2, 10))  # equally far out, so both modes matter
    with pm.Model() as model:
        k, x = pm.Bernoulli("k", 0.5), pm.Normal("x", 0, 5, shape=10)
        pm.Normal("y", x - pt.as_tensor(centres)[k], pt.as_tensor(sds)[k], observed=np.zeros(10))
    masses = stats.norm.logpdf(centres, 0, np.hypot(5, sds)[:, None]).sum(axis=1)
    result = evidence(model, seed=1)
    error = result.log_evidence - special.logsumexp(masses, b=0.5)
    assert abs(error) < Z_MAX * result.standard_error < 0.05


HALVES = np.full(2, 0.5)
MIXTURES = {
    "weighted": lambda logs: pt.log(0.5 * pt.exp(logs[0]) + 0.5 * pt.exp(logs[1])),
    "mean": lambda logs: pt.log(pt.exp(logs).mean()),
    "dot": lambda logs: pt.log(HALVES @ pt.exp(logs)),
    "softplus": lambda logs: logs[0] + pt.softplus(logs[1] - logs[0]) - np.log(2),
    # The modes are so far apart that the larger component is the whole sum.
    "maximum": lambda logs: pt.maximum(logs[0], logs[1]) - np.log(2),
    "max": lambda logs: logs.max() - np.log(2),
    "switch": lambda logs: pt.switch(logs[0] > logs[1], logs[0], logs[1]) - np.log(2),
}


@pytest.mark.parametrize("spelling", [*MIXTURES, "products"])
def test_a_narrow_mode_is_found_however_its_mixture_is_written(spelling):
    rng, sds = np.random.default_rng(1), np.array([[1.0], [0.15]])
    centres = 2 * rng.choice([-1.0, 1.0], (2, 10))
    with pm.Model() as model:
        logs = pm.logp(pm.Normal.dist(centres, sds), pm.Normal("x", 0, 3, shape=10))
        by_products = pt.log(pt.exp(logs).prod(axis=1).mean())
        mixture = MIXTURES.get(spelling, lambda _: by_products)(logs.sum(axis=1))
        pm.Potential("likelihood", mixture)
    masses = stats.norm.logpdf(centres, 0, np.hypot(3, sds)).sum(axis=1)
    result = evidence(model, seed=1)
    error = result.log_evidence - special.logsumexp(masses, b=0.5)
    assert abs(error) < Z_MAX * result.standard_error < 0.05


def test_a_neck_that_can_be_neither_integrated_nor_followed_is_never_confidently_wrong():
    y, memory = np.random.default_rng(0).normal(size=13), np.eye(13) - 0.6 * np.eye(13, k=-1)
    with pm.Model() as model:
        shocks, start = pm.Normal("shocks", shape=13), [pt.zeros(())]
        state = pytensor.scan(lambda e, x: 0.6 * x + e, [shocks], start, return_updates=False)
        pm.Normal("y", state, pm.HalfNormal("noise"), observed=y)
    loadings = np.linalg.inv(memory)[np.append(range(13), 0)]
    truth, _ = normal_given_scales(
        y,
        "state",
        lambda noise: observed_with_noise(loadings, noise),
        stats.halfnorm.logpdf,
        {"noise": log_axis(-12, 2, 200)},
    )
    result = evidence(model, seed=1)
    assert not result.reliable or abs(result.log_evidence - truth) < Z_MAX * result.standard_error


def test_a_precision_is_met_or_reported_as_missed():
    model, truth, *_ = SUITE["logistic regression"]()
    met = evidence(model, seed=1, precision=0.001)
    assert met.reliable
    assert abs(met.log_evidence - truth) / Z_MAX < met.standard_error <= 0.001
    missed = evidence(model, seed=1, precision=1e-5, max_evaluations=50_000)
    assert not missed.reliable
    assert "max_evaluations" in missed.reason


def test_a_budget_too_small_for_tempering_is_reported():
    result = evidence(SUITE["priors as wide as 1e7"]().model, seed=1, max_evaluations=3000)
    assert "before the particles reached the posterior" in result.reason
    assert "NOT reliable" in repr(result)


def test_a_seed_gives_one_result_whatever_does_the_runs():
    distributed = pytest.importorskip("distributed")
    model = SUITE["LKJ covariance"]().model
    alone = evidence(model, seed=5, runs=3)
    with ThreadPoolExecutor(3) as threads:
        assert evidence(model, seed=5, runs=3, executor=threads).log_evidence == alone.log_evidence
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        remote = evidence(model, seed=5, runs=3, executor=client.get_executor())
    assert remote.log_evidence == alone.log_evidence
    assert evidence(model, seed=6, runs=3).log_evidence != alone.log_evidence


def test_the_result_pickles_with_its_draws_and_deterministics():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        mu = pm.Normal("mu", dims="side")
        pm.Normal("y", pm.Deterministic("total", mu.sum()), observed=1.0)
    result = pickle.loads(pickle.dumps(evidence(model, seed=1)))
    posterior = result.idata["posterior"]
    assert posterior["mu"].dims == ("chain", "draw", "side")
    np.testing.assert_allclose(posterior["total"], posterior["mu"].sum("side"))


def run_on(mean, stop=None):
    """One run on a model whose evidence is the same for `mean` and `-mean`."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 5), 0.01, observed=mean)
    target = Target(Terms(model, None))
    path = TemperingPath(target.layout, target.densities, target.sampler)
    goal = StoppingRule(0.01, 0.01, 0, 1000, 750)
    rng = np.random.default_rng(int(abs(mean)))
    return smc._run(path, 300, [], None, 10**5, goal, rng, Clock(SoFar()), stop)


def fault_of(runs):
    return next((check.fault for check in diagnostics.check_runs(runs, []) if check.fault), None)


def test_a_check_that_meets_nan_fails():
    good = run_on(3.0)
    for field, name in [
        ("tail", "tail of the weights"),
        ("error", "agreement of runs"),
        ("largest_log_weight", "coverage of the draws"),
        ("log_evidence", "agreement with tempering from the prior"),
    ]:
        bad = good._replace(weighted=good.weighted._replace(**{field: np.nan}))
        outcomes = {check.name: check.outcome for check in diagnostics.check_runs([good, bad], [])}
        assert outcomes[name] == "failed"


def test_runs_that_found_different_mass_are_caught():
    right, left, far = run_on(3.0), run_on(-3.0), run_on(4.0)
    assert fault_of([right, right]) is None
    assert "differ by" in fault_of([right, far])
    assert "does not reach" in fault_of([right, left])
    inflated = right._replace(tempered=right.tempered._replace(log_evidence=5.0))
    assert "tempering finds" in fault_of([inflated, inflated])


def test_a_run_stops_when_told_to():
    stop = threading.Event()
    stop.set()
    with pytest.raises(CancelledError):
        run_on(3.0, stop)


def test_a_fitted_proposal_is_the_density_of_its_own_draws():
    rng = np.random.default_rng(1)
    scale = np.log(rng.gamma(2, size=(4000, 1)))
    points = np.hstack([scale, scale**2 + np.exp(scale) * rng.standard_t(5, size=(4000, 2))])
    points[:1000] += 30
    proposal = fit_proposal(points, np.ones(4000), plan_layout([1, 2], [True, False]))
    assert len(proposal.flows) > 1
    drawn = proposal.draw(200_000, rng)
    moved = proposal.step(drawn, proposal.log_parts(drawn), 0.7, rng)
    for sample in drawn, moved:  # the weights of a box of volume one average to one
        weights = (np.abs(sample - 0.5) < 0.5).all(axis=1) / np.exp(proposal.log_density(sample))
        assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.1
