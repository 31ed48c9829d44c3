"""The PyMC side: the same density as the exact side, and samplers that agree with it."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

from exactbayes.models import GaussianProcess, LogNormal, kernels
from tests.data import example
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density
from tests.gp.oracle import KERNELS, fixed_model, wiggly

UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer=None)


def log_joint(pymc_model, point=None):
    logp = pymc_model.logp()
    return pymc_model.compile_fn(logp, inputs=pymc_model.value_vars, mode=UNCOMPILED)(point or {})


def with_priors(model):
    """Put a prior on every hyperparameter, centred on its number."""
    *priors, noise = (LogNormal(np.log(value), 0.7) for value in model.settings)
    kernel = model.layout.with_settings(priors).kernel
    return GaussianProcess(model.x, model.y, kernel=kernel, noise_sd=noise, mean=model.mean)


@pytest.mark.parametrize("name", KERNELS)
def test_both_pymc_forms_have_the_exact_density(name):
    fixed = fixed_model(name)
    model = with_priors(fixed)
    expected = fixed.exact().log_evidence - len(model.free) * np.log(0.7 * np.sqrt(2 * np.pi))
    point = {f"{name}_log__": np.log(value) for name, value in fixed.hyperparameters.items()}
    assert log_joint(model.to_pymc(), point) == pytest.approx(expected, abs=1e-9)
    assert_form_has_the_textbook_density(model)


@pytest.mark.parametrize(("scale", "expected"), [(1, -1.42206), (1e-3, 53.83998)])
def test_a_column_shaped_response_in_any_units(scale, expected):
    x = np.linspace(0, 1, 8)
    options = {"kernel": kernels.SquaredExponential(scale, 0.3), "noise_sd": 0.1 * scale, "mean": 0}
    model = GaussianProcess(x, scale * np.sin(5 * x)[:, None], **options)
    assert model.exact().log_evidence == pytest.approx(expected, abs=1e-5)
    assert log_joint(model.to_pymc()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_sides_agree_far_from_the_origin_with_a_mean_function_and_noise_by_row(scale):
    base = fixed_model("matern 1/2")
    model = GaussianProcess(
        base.x + 1.7e9,
        scale * base.y,
        kernel=scale**2 * base.kernel,
        noise_sd=scale * np.linspace(0.01, 0.5, 25),
        mean=lambda x: scale * np.cos(x),
    )
    exact, pymc_model, new = model.exact(), model.to_pymc(), 1.7e9 + np.array([0.0, 4.4])
    for form in pymc_model, model.sampling_form().model:
        assert log_joint(form) == pytest.approx(exact.log_evidence, abs=1e-8)

    with pymc_model:
        latent = pymc_model.gp.conditional("f", new)
        observed = pymc_model.gp.conditional("y_new", pm.Data("new", new), pred_noise=True)
    table = exact.predict(new)
    for variable, sd in (latent, table.sd_latent), (observed, table.sd_observed):
        mean, covariance = pytensor.function([], variable.owner.inputs[-2:], mode=UNCOMPILED)()
        np.testing.assert_allclose(mean, table["mean"], rtol=1e-8)
        np.testing.assert_allclose(np.sqrt(np.diag(covariance)), sd, rtol=1e-8)


@pytest.mark.parametrize("name", ["a length for each", "markov sum"])
def test_the_closed_form_gradient_matches_finite_differences(name):
    form = with_priors(fixed_model(name, n=70)).sampling_form().model
    point = {value.name: 0.1 for value in form.value_vars}
    gradient = form.compile_fn(form.dlogp(), inputs=form.value_vars, mode=UNCOMPILED)(point)
    logp = form.compile_fn(form.logp(), inputs=form.value_vars, mode=UNCOMPILED)
    slopes = [logp(point | {k: 0.1 + 1e-6}) - logp(point | {k: 0.1 - 1e-6}) for k in point]
    np.testing.assert_allclose(gradient, np.array(slopes) / 2e-6, atol=1e-6)


def test_a_long_series_is_sampled_whole_and_held_against_the_dense_model_on_a_subset(monkeypatch):
    from exactbayes.inference import validate

    model = fixed_model("matern 5/2", n=50_000, noise_sd=np.linspace(0.2, 0.4, 50_000))
    result = validate(model, seed=1)
    assert result.verdict == "agrees"
    assert any("1,000 of the 50,000 rows" in note for note in result.notes)
    with pytest.raises(ValueError, match="dense covariance matrix"):
        log_joint(model.to_pymc())
    monkeypatch.setattr("exactbayes.models.gp.sampled.semiseparable._POLYNOMIAL", (1, 1, 0.33))
    assert "nothing was sampled" in str(validate(model, seed=1).notes)


def test_a_singular_covariance_has_no_density_in_the_form():
    assert (
        log_joint(fixed_model("squared exponential", noise_sd=0).sampling_form().model) == -np.inf
    )


def test_the_default_model_has_one_density_on_both_sides_noise_floor_included():
    x = np.linspace(0, 10, 12)
    model = GaussianProcess(x, 100 * x, kernel=kernels.Linear())
    assert model.exact().marginals["noise_sd"].ppf(0.5) < model.noise_floor
    assert_bayes_rule_holds(model, allowed=1e-3)  # the covariance has a condition number of 1e11
    assert_form_has_the_textbook_density(model)
    assert_bayes_rule_holds(GaussianProcess(*wiggly(20)))


@pytest.mark.slow
def test_plain_pymc_sampling_matches_the_exact_posterior_at_default_priors():
    data = example("mcycle")[::4]
    model = GaussianProcess(data.times, data.accel)
    posterior = pm.sample(
        model=model.to_pymc(), chains=2, random_seed=1, progressbar=False
    ).posterior
    limit = stats.norm.isf(1e-4 / 6)  # 1 false alarm in 10,000: three means, two tails each
    for name, marginal in model.exact().marginals.items():
        draws = posterior[name].values
        allowed = limit * az.mcse(draws, method="mean")
        assert abs(draws.mean() - marginal.mean()) < allowed < 0.25 * marginal.std(), name


def test_the_default_model_passes_validation_with_a_log_likelihood_for_every_row():
    from exactbayes.inference import validate

    data = example("mcycle")[::-3]
    model = GaussianProcess(data.times, data.accel)
    result = validate(model, seed=1)
    assert result.verdict == "agrees"
    assert not result.idata.sample_stats["diverging"].any()
    draw = result.idata.isel(chain=1, draw=7)
    amplitude, length_scale, noise_sd = (draw.posterior[name].item() for name in model.free)
    kernel = kernels.Matern(amplitude, length_scale)
    fixed = GaussianProcess(data.times, data.accel, kernel=kernel, noise_sd=noise_sd)
    np.testing.assert_allclose(draw.log_likelihood["y"], fixed.exact().loo().elpd_i)
