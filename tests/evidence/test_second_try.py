"""What `evidence` does, and says, where SMC alone falls short."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import special, stats

from exactbayes.inference import evidence
from exactbayes.inference.graph import rules
from exactbayes.inference.marginal_likelihood import methods, record, second_try
from exactbayes.inference.marginal_likelihood.reliability import remedies
from exactbayes.inference.marginal_likelihood.smc import diagnostics
from exactbayes.inference.marginal_likelihood.smc.runs import SmcResult
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.trace import posterior_tree
from tests.evidence.test_models import assert_close


def replace_nuts(monkeypatch, model, draw):
    """Independent draws stand for the chains, which would have to be compiled."""

    def sample(_, draws, chains, **options):
        return posterior_tree(model, {"x": draw((chains, draws))})

    monkeypatch.setattr("exactbayes.inference.nuts.sampler.sample", sample)


def test_a_model_past_the_limit_goes_to_nuts_and_bridge_sampling(monkeypatch):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(30, 20)), rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("x", shape=20), 1, observed=y)
    covariance = np.linalg.inv(X.T @ X + np.eye(20))
    replace_nuts(
        monkeypatch, model, lambda n: rng.multivariate_normal(covariance @ X.T @ y, covariance, n)
    )
    monkeypatch.setattr(methods, "MAX_DIM", 10)
    result = evidence(model, seed=1)
    assert_close(result, stats.multivariate_normal.logpdf(y, cov=X @ X.T + np.eye(30)))
    assert result.method == "nuts-bridge"
    assert result.idata.posterior["x"].shape == (4, 1000, 20)
    with pytest.raises(ValueError, match="20 continuous parameters"):
        evidence(model, max_evaluations=10**6)


@pytest.mark.parametrize("signs", [[1], [1, -1]])
def test_chains_take_the_place_of_flagged_runs_only_if_they_miss_no_mode(signs, monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pt.abs(pm.Normal("x", 0, 1)), 0.1, observed=2.0)
    rng, mean, sd = np.random.default_rng(1), 2 / 1.01, 0.1 / 1.01**0.5
    replace_nuts(monkeypatch, model, lambda n: rng.choice(signs, n) * rng.normal(mean, sd, n))
    monkeypatch.setattr(
        diagnostics, "check_tails", lambda _: record.Check(record.TAIL, "failed", "heavy")
    )
    monkeypatch.setattr(
        "exactbayes.inference.marginal_likelihood.modes.mode_search.search_modes", lambda *_: []
    )
    result = evidence(model, seed=1)
    if len(signs) == 2:
        assert_close(result, np.log(2) + stats.norm.logpdf(2, 0, 1.01**0.5))
    else:
        assert (result.method, result.reliable) == ("smc", False)
        assert record.COVERAGE in result.reason


@pytest.mark.parametrize("fault", [record.SCALES, record.MODES, record.EDGES])
def test_a_fault_of_the_model_gets_no_second_try(fault):
    failed = [record.Check(name, "failed", "why") for name in (record.TAIL, fault)]
    assert second_try.may_cure(record.Estimate(0, 1, failed[:1]))
    assert not second_try.may_cure(record.Estimate(0, 1, failed))


@pytest.mark.parametrize(
    ("column", "split", "oscillating", "advice"),
    [
        (0, False, (), "'tau' is near zero"),
        (2, False, (), "'x[1]' is low"),
        (1, True, (), "'x[0]' has several modes"),
        (1, True, (1,), "oscillates in 'x'"),
    ],
)
def test_a_reason_names_the_variable_and_the_kind_of_fault(column, split, oscillating, advice):
    with pm.Model() as model:
        pm.Normal("x", 0, pm.HalfNormal("tau"), shape=2)
    points = np.random.default_rng(1).normal(size=(4000, 3))
    points[::2, column] += 10 * split
    estimate = record.Estimate(0, 1, (record.Check(record.TAIL, "failed", "heavy"),))
    found = SmcResult(estimate, points, None, np.argsort(points[:, column])[:80])
    assert advice in remedies.with_remedy(found, Target(Terms(model, None)), oscillating)[0].fault


def test_a_phase_that_winds_round_its_circle_is_followed():
    years = np.arange(1900.0, 1940)
    y = np.sin(0.7 * years) + np.random.default_rng(1).normal(0, 0.4, 40)
    with pm.Model() as model:
        angle = pm.Uniform("rate", 0.6, 0.8) * years + pm.Uniform("phase", 0, 2 * np.pi)
        pm.Normal("y", pt.sin(angle), 0.4, observed=y)
    rates, phases = 0.6 + 0.2 * (np.arange(400) + 0.5) / 400, np.arange(100) * 2 * np.pi / 100
    waves = np.sin(rates[:, None, None] * (years - 1920) + phases[:, None])
    truth = special.logsumexp(stats.norm.logpdf(y, waves, 0.4).sum(axis=2), b=1 / 40_000)
    assert_close(result := evidence(model, seed=1), truth)
    assert result.standard_error < 0.005


class Cubic(Op):
    itypes, otypes, calls = (pt.dvector,), (pt.dvector,), 0

    def perform(self, node, inputs, outputs):
        self.calls += 1
        outputs[0][0] = inputs[0] ** 3 - 3 * inputs[0]


def test_a_slow_black_box_with_local_peaks_is_called_a_few_thousand_times(monkeypatch):
    monkeypatch.setattr(rules, "_SLOW_SECONDS", 0)
    with pm.Model() as model:
        pm.Normal("y", (box := Cubic())(pm.Normal("x", 1, 1, shape=2)), 0.1, observed=[4.0, 4.0])
    x, step = np.linspace(2, 2.4, 400, retstep=True)
    one = stats.norm.pdf(x, 1) @ stats.norm.pdf(4, x**3 - 3 * x, 0.1) * step
    assert_close(evidence(model, seed=1), 2 * np.log(one))
    assert box.calls < 6000
