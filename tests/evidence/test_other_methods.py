"""Bridge sampling, Laplace's method and PyMC's own SMC."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import signal, stats

from benchmarks.evidence_suite import SUITE
from exactbayes.inference import evidence

Z_MAX = stats.norm.isf(1e-4 / 2)  # one false alarm in 10,000 for each test


def beta_chains(seed, a=33, b=12, correlation=0.6):
    """Autocorrelated draws, by default from the posterior of the suite's binomial model."""
    shocks = np.random.default_rng(seed).normal(size=(4, 1600)) * np.sqrt(1 - correlation**2)
    scores = signal.lfilter([1], [1, -correlation], shocks)[:, 100:]
    return from_dict({"posterior": {"p": stats.beta.ppf(stats.norm.cdf(scores), a, b)}})


def test_the_bridge_error_allows_for_autocorrelation():
    model, truth, *_ = SUITE["initval"]()
    results = [evidence(model, "bridge", idata=beta_chains(seed), seed=seed) for seed in range(30)]
    scatter = sum(((each.log_evidence - truth) / each.standard_error) ** 2 for each in results)
    assert stats.chi2.ppf(5e-4, 30) < scatter < stats.chi2.isf(5e-4, 30)
    assert results[0].reliable


@pytest.mark.parametrize(
    ("chains", "message"),
    [({"a": 12, "b": 12}, "other data"), ({"correlation": 0.995}, "cannot be trusted")],
)
def test_bridge_flags_draws_that_are_not_the_posteriors(chains, message):
    result = evidence(SUITE["initval"]().model, "bridge", idata=beta_chains(1, **chains), seed=1)
    assert message in result.reason


def test_bridge_flags_chains_that_all_sit_in_one_mode():
    model = SUITE["separated modes, unequal weight and shape"]().model
    draws = np.random.default_rng(1).normal(size=(4, 1000, 4)) + np.array([-8, -8, 6, 0]) * 64 / 65
    result = evidence(model, "bridge", idata=from_dict({"posterior": {"x": draws}}), seed=1)
    assert "missed a mode" in result.reason


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ({"q": np.full((2, 50), 0.5)}, "no draws of"),
        ({"p": np.full((2, 50), 1.5)}, "support"),
        ({"p": np.full((2, 50, 3), 0.5)}, "shapes"),
        ({"p": np.full((1, 4), 0.5)}, "too few"),
    ],
)
def test_bridge_refuses_draws_that_do_not_fit_the_model(posterior, message):
    with pytest.raises(ValueError, match=message):
        evidence(SUITE["initval"]().model, "bridge", idata=from_dict({"posterior": posterior}))


def test_bridge_reads_the_axes_of_draws_by_name():
    means = np.arange(6.0).reshape(2, 3)
    with pm.Model(coords={"row": range(2), "column": range(3)}) as model:
        pm.Normal("x", means, dims=("row", "column"))
    draws = np.random.default_rng(1).normal(means.T, size=(4, 1000, 3, 2))
    idata = from_dict({"posterior": {"x": draws}}, dims={"x": ["column", "row"]})
    result = evidence(model, "bridge", idata=idata, seed=1)
    assert abs(result.log_evidence) < Z_MAX * result.standard_error < 0.05


@pytest.mark.slow
def test_a_bambi_model_gives_one_evidence_by_smc_and_by_bridge_from_its_own_fit():
    bambi, rng = pytest.importorskip("bambi"), np.random.default_rng(1)
    year, group = rng.normal(2000, 8, 300), rng.integers(15, size=300)
    log_odds = (year - 2000) / 8 + rng.normal(size=15)[group]
    data = pd.DataFrame({"y": rng.logistic(log_odds) > 0, "year": year, "g": group.astype(str)})
    model = bambi.Model("y ~ year + (1 | g)", data.astype({"y": int}), family="bernoulli")
    model.set_alias({"Intercept": "baseline"})  # so that it cannot be known by its name
    idata = model.fit(2000, chains=4, cores=1, target_accept=0.9, random_seed=1, progressbar=False)
    smc = evidence(model.backend.model, seed=1)
    bridge = evidence(model.backend.model, "bridge", idata=idata, seed=1)
    assert (smc.reason, bridge.reason) == (None, None)
    error = np.hypot(smc.standard_error, bridge.standard_error)
    assert abs(smc.log_evidence - bridge.log_evidence) < Z_MAX * error < 0.05
    assert "1|g_offset" not in idata["posterior"]


@pytest.mark.parametrize("name", ["parameters near 1e-8", "priors as wide as 1e7"])
def test_laplace_is_exact_for_a_normal_posterior_but_never_called_reliable(name):
    model, truth, *_ = SUITE[name]()
    result = evidence(model, "laplace", seed=1)
    assert result.log_evidence == pytest.approx(truth, abs=1e-6)
    assert not result.reliable
    assert "approximation" in repr(result)


def test_pymcs_own_smc_returns_the_same_record_but_is_not_called_reliable(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=1.0)
    result = evidence(model, "pymc-smc", seed=1)
    # One stage of 4000 prior draws, whose weights have a relative sd of 0.6.
    assert abs(result.log_evidence - stats.norm.logpdf(1, 0, 2**0.5)) < Z_MAX * 0.6 / 4000**0.5
    assert not result.reliable
    result.idata.to_netcdf(tmp_path / "draws.nc")
