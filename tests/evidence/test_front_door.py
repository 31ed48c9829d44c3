"""Finished results in comparisons, limits of time, and missing discrete responses."""

import re
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from exactbayes.inference import compare_models, evidence, load, save
from exactbayes.inference.marginal_likelihood.smc import diagnostics
from exactbayes.inference.marginal_likelihood.target.missing import without_missing

Y = np.array([3, 1, 4, 2])
Z_MAX = stats.norm.isf(1e-4 / 2)  # one false alarm in 10,000 for each test
# Under a unit exponential rate the total is geometric, and is split evenly at random.
TRUTH = stats.nbinom.logpmf(10, 1, 1 / 5) + stats.multinomial.logpmf(Y, 10, [0.25] * 4)


def counts(y=Y):
    with pm.Model() as model:
        pm.Poisson("y", pm.Exponential("rate", 1), observed=y)
    return model


def assert_close(result):
    assert result.reliable, result.reason
    assert abs(result.log_evidence - TRUTH) < Z_MAX * result.standard_error < 0.06


def test_a_finished_result_compares_with_a_potential_but_not_with_other_data(tmp_path):
    found = evidence(counts(), seed=1, max_seconds=600)
    assert not found.out_of_time
    with pm.Model() as by_hand:
        pm.Potential("y", pm.logp(pm.Poisson.dist(pm.Exponential("rate", 1)), Y))
    results = compare_models([found, by_hand], seed=1, precision=0.001).results
    assert results[0] is found
    assert results[1].standard_error <= 0.001
    assert_close(results[1])
    save(found, tmp_path / "found.nc")
    saved = load(tmp_path / "found.nc")
    assert compare_models([found, saved]).table["probability"].tolist() == pytest.approx([0.5] * 2)
    for each in found, saved, replace(found, observations=None):
        with pytest.raises(ValueError, match="different observations"):
            compare_models([each, counts(Y + 1)])
    with pytest.raises(ValueError, match="idata"):
        compare_models([found, found], idata=found.idata)


def test_a_time_limit_ends_a_call_that_would_take_hours():
    found = evidence(counts(), seed=1, precision=1e-7, max_evaluations=10**12, max_seconds=0.5)
    assert found.out_of_time
    assert not found.reliable
    assert re.match("log evidence so far.*raise max_seconds", repr(found))


def test_an_interruption_gives_the_estimate_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(diagnostics, "check_runs", interrupt)
    with pytest.raises(KeyboardInterrupt, match="NOT checked") as caught:
        evidence(counts(), seed=1)
    value, error = map(float, re.search(r"(\S+) ± (\S+),", str(caught.value)).groups())
    assert abs(value - TRUTH) < Z_MAX * error < 0.06


@pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value encountered in cast")
def test_missing_counts_are_left_out_unless_something_depends_on_them():
    model = counts(np.append(Y, np.nan))
    assert_close(found := evidence(model, seed=1))
    posterior = found.idata.posterior
    assert (posterior["y"].values[..., :4] == Y).all()
    assert (posterior["y"].values[..., 4:] == posterior["y_unobserved"].values).all()
    predictive = stats.nbinom(11, 5 / 6)  # repeated draws leave at least a quarter that count
    error = predictive.std() / np.sqrt(1000)
    assert abs(posterior["y_unobserved"].mean() - predictive.mean()) < Z_MAX * error
    with model:
        pm.Normal("z", model["y"].sum(), observed=12.0)
    assert without_missing(model).free_RVs == model.free_RVs
