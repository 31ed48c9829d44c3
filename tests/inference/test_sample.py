import _thread
import pickle
import signal
import threading
from functools import partial

import arviz as az
import numba
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from exactbayes.inference import ConvergenceWarning, sample, validate
from exactbayes.inference.nuts import native_gradient
from exactbayes.models import Exact


def normal_mean(y, prior_sd=0.6):
    with pm.Model(coords={"row": range(len(y))}) as model:
        mu = pm.Normal("mu", 0, pm.Data("prior_sd", prior_sd))
        pm.Deterministic("twice", 2 * mu)
        pm.Normal("y", mu, 1.7, observed=pm.Data("data", y, dims="row"), dims="row")
    return model


def posterior(y, prior_sd=0.6):
    variance = 1 / (len(y) / 1.7**2 + prior_sd**-2)
    return Exact(marginals={"mu": stats.norm(variance * sum(y) / 1.7**2, np.sqrt(variance))})


Y = np.array([2.1, 3.4, 0.9, 4.2])


def test_new_data_reuse_the_compiled_code_and_get_their_own_posterior():
    assert validate(normal_mean(Y), posterior(Y), seed=1).verdict == "agrees"
    latest = native_gradient._recent[-1]
    other = np.linspace(-9, 2, 11)
    idata = sample(normal_mean(other, 3.0), seed=1)
    assert native_gradient._recent[-1] is latest
    assert validate(pm.Model(), posterior(other, 3.0), idata).verdict == "agrees"
    assert validate(pm.Model(), posterior(Y), idata).verdict == "disagrees"


def test_a_seed_fixes_the_draws_and_a_generator_moves_on():
    first, again = (sample(normal_mean(Y), seed=3).posterior["mu"] for _ in range(2))
    assert first.equals(again)
    rng = np.random.default_rng(3)
    first, second = (sample(normal_mean(Y), seed=rng).posterior["mu"] for _ in range(2))
    assert not first.equals(second)


def test_arviz_works_on_the_result_even_after_the_model_changes(tmp_path):
    model = normal_mean(Y)
    idata = pickle.loads(pickle.dumps(sample(model, seed=1)))
    model.set_data("data", Y + 100)
    expected = stats.norm.logpdf(Y, idata.posterior["mu"].values[..., None], 1.7)
    np.testing.assert_allclose(idata.log_likelihood["y"], expected)
    assert list(az.summary(idata).index) == ["mu", "twice"]
    assert az.loo(idata).n_data_points == len(Y)
    log_prior = stats.norm.logpdf(idata.posterior["mu"], 0, 0.6)
    np.testing.assert_allclose(idata.log_prior["mu"], log_prior)
    assert "conflict" in az.psense_summary(idata)["diagnosis"]["mu"]
    assert az.plot_ppc_dist(idata).viz["figure"].item().axes
    idata.to_netcdf(tmp_path / "draws.nc")


def test_a_short_run_warns():
    with pytest.warns(ConvergenceWarning, match="too few"):
        sample(normal_mean(Y), draws=20, seed=1)


def test_a_funnel_warns_of_its_divergences():
    with pm.Model() as funnel:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("log_sd", 0, 3)), shape=5)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        idata = sample(funnel, target_accept=0.6, seed=1)
    found = az.diagnose(idata, show_diagnostics=False, return_diagnostics=True)[1]
    assert found["divergent"]["n_divergent"] > 0
    assert found["bfmi"]["failed_chains"]


def test_arviz_sees_trajectories_that_are_cut_short(monkeypatch):
    def cut_short(**options):
        monkeypatch.setattr(nutpie, "sample", partial(nutpie.sample, **options))
        idata = sample(normal_mean(Y), seed=1, compute_convergence_checks=False)
        return az.diagnose(idata, show_diagnostics=False, return_diagnostics=True)[1]["treedepth"]

    assert cut_short()["n_max"] == 0 < cut_short(maxdepth=1)["n_max"]


def test_discrete_variables_are_sampled_too():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.3), 1, observed=1.2)
    odds = 0.3 * stats.norm.pdf(1.2, 1) / (0.7 * stats.norm.pdf(1.2))
    exact = Exact(marginals={"z": stats.bernoulli(odds / (1 + odds))})
    assert validate(model, exact, sample(model, seed=1)).verdict == "agrees"


def test_a_single_precision_variable_is_sampled_correctly():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.6, dtype="float32"), 1.7, observed=Y)
    assert validate(model, posterior(Y), seed=1).verdict == "agrees"


def test_ctrl_c_raises_instead_of_returning_part_of_a_run():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    sample(normal_mean(Y), seed=1)
    threading.Timer(1.0, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        sample(normal_mean(Y), tune=5_000_000, seed=1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pm.Model(), {}, "no free parameter"),
        ("y ~ x", {}, "must be a pm.Model"),
        (pm.Model(), {"seed": 1.5}, "seed must be a whole number"),
        (pm.Model(), {"draws": 0}, "draws must be a whole number"),
    ],
)
def test_bad_input_names_its_cause(model, options, message):
    with pytest.raises(ValueError, match=message):
        sample(model, **options)


def test_a_free_variable_and_data_of_its_type_do_not_share_compiled_code():
    def model(observed):
        with pm.Model() as model:
            data = pm.Data("data", 3.0) if observed else None
            pm.Normal("y", pm.Normal("mu"), 1, shape=(), observed=data)
        return model

    for observed, truth in (False, stats.norm()), (True, stats.norm(1.5, np.sqrt(0.5))):
        idata = sample(model(observed), seed=1)
        assert validate(pm.Model(), Exact(marginals={"mu": truth}), idata).verdict == "agrees"


def test_many_inputs_and_a_multi_index_are_sampled():
    cells = pd.MultiIndex.from_product([["a"], [1, 2]])
    with pm.Model(coords={"cell": cells}) as model:
        pm.Normal("mu", sum(pm.Data(f"x{k}", 0.1) for k in range(32)), dims="cell")
    draws = sample(model, seed=1).posterior["mu"]
    assert list(draws["cell"].values) == list(cells)
    assert abs(draws.mean() - 3.2) < stats.norm.isf(1e-4 / 2) * az.mcse(draws.mean("cell").values)


def test_a_numba_that_links_its_code_another_way_is_refused(monkeypatch):
    monkeypatch.delattr("numba.core.codegen.CPUCodeLibrary._optimize_final_module")
    with pytest.raises(ImportError, match="release of numba"):
        numba.cfunc("int64()", pipeline_class=native_gradient._OwnCopies)(lambda: 0)
