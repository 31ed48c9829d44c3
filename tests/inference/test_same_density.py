"""A verdict is about `to_pymc()`, although the samplers run on other forms of it."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from exactbayes.inference import load, save, validate
from exactbayes.inference.checks import sampler_runs
from exactbayes.models import Exact
from exactbayes.models.core.protocol import Completion, SamplingForm

SHRUNK = 0.8  # the posterior variance of mu: 1 / (1 / 2² + 1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Solved(Exact):
    slip: float = 0.0

    def log_density(self, draws):
        own = self.marginals["mu"].logpdf(draws["mu"] + self.slip)
        return own + self.marginals["spare"].logpdf(draws["spare"])


@dataclass
class Mean:
    """mu ~ N(origin, 2²) and one y ~ N(mu, 1). The form samples mu / 2, and draws `spare`."""

    origin: float = 0.0
    change: object = None  # called inside the model of to_pymc()
    prior_sd: float = 2.0  # of to_pymc() alone
    factor: float = 2.0
    slip: float = 0.0
    builds: int = 0
    observed = with_observed = describe = NotImplemented

    def to_pymc(self):
        self.builds += 1
        with pm.Model() as model:
            mu = pm.Normal("mu", self.origin, self.prior_sd)
            pm.Deterministic("twice", self.factor * pm.Normal("spare"))
            pm.Normal("y", mu, 1, observed=self.origin + 1)
            if self.change:
                self.change(mu)
        return model

    def sampling_form(self):
        with pm.Model() as model:
            pm.Normal("y", 2 * pm.Normal("z"), 1, observed=1.0)

        def complete(draws, rng):
            spare = rng.standard_normal(len(draws["z"]))
            completed = {"mu": self.origin + 2 * draws["z"], "spare": spare, "twice": 2 * spare}
            return Completion(completed, stats.norm.logpdf(spare) - np.log(2))

        return SamplingForm(model, complete, by_algebra=("spare", "twice"))

    def exact(self):
        marginals = {"mu": stats.norm(self.origin + SHRUNK, SHRUNK**0.5), "spare": stats.norm()}
        log_evidence = stats.norm.logpdf(1, 0, 5**0.5)
        return Solved(marginals=marginals, log_evidence=log_evidence, slip=self.slip)


def by_smc(model):
    """Check the form that SMC runs on, which needs no compiling."""
    return validate(model, Exact(log_evidence=model.exact().log_evidence), seed=1)


def test_the_table_shows_each_form_and_where_each_estimate_comes_from(tmp_path):
    model = Mean()
    result = validate(model, seed=1)
    assert result.verdict == "agrees"
    assert model.builds == 1
    source = result.table["source"]
    assert (source["mu", "mean"], source["spare", "mean"]) == ("sampled", "algebra")
    for side in "NUTS form", "SMC form", "exact posterior":
        assert source[side, "log density"] == "density"
    assert ("NUTS form", "scattered log density") in source
    save(result, tmp_path / "result.nc")
    loaded = load(tmp_path / "result.nc")
    assert str(loaded) == str(result)
    assert ">algebra</td>" in loaded._repr_html_()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Mean(prior_sd=2.01), "log density"),
        (Mean(change=lambda mu: pm.Potential("constant", 0 * mu + 0.002)), "log density"),
        (Mean(change=lambda mu: pm.Potential("tail", -1.0 * (abs(mu) > 5))), "scattered"),
        (Mean(change=lambda mu: pm.Normal("more")), "variables that differ (more)"),
        (Mean(factor=2.001), "value of twice"),
    ],
)
def test_another_model_disagrees_before_anything_is_sampled(model, reason, monkeypatch):
    monkeypatch.delattr(sampler_runs, "sample")
    result = validate(model, seed=1)
    assert result.verdict == "disagrees"
    assert reason in result.reasons[0]


def test_a_difference_that_only_posterior_draws_meet_disagrees(monkeypatch):
    monkeypatch.setattr(sampler_runs, "_WIDEST", 0.01)
    result = by_smc(Mean(change=lambda mu: pm.Potential("step", -0.01 * (mu > 1))))
    assert result.reasons[0].startswith("SMC form, log density")


def test_bayes_rule_finds_an_error_too_small_for_the_samplers():
    model = Mean(slip=0.002)
    idata = validate(Mean(), seed=1).idata
    assert validate(model, model.exact(), idata, seed=1).reasons[0].startswith("exact posterior")


def test_rounding_is_no_disagreement_and_much_rounding_no_agreement():
    assert by_smc(Mean(origin=1e12)).verdict == "agrees"
    result = by_smc(Mean(origin=2e15))
    assert result.verdict == "inconclusive"
    assert "matches to_pymc() only to" in result.reasons[0]


def test_a_density_that_cannot_be_evaluated_is_inconclusive():
    result = by_smc(Mean(change=lambda mu: pm.Potential("undefined", 1e-9 * pm.math.sqrt(mu - 1))))
    assert result.verdict == "inconclusive"
    assert "not finite" in result.reasons[0]
