"""The PyMC model, the sampling form and the exact posterior state one density."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from exactbayes import inference
from exactbayes.inference.checks.same_density import log_joint
from exactbayes.models import (
    GPrior,
    LinearRegression,
    NormalInverseGamma,
    NormalPrior,
    UnitInformationPrior,
)
from exactbayes.models.gaussian_linear.sampled import priors
from tests.data import example
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density
from tests.linear.cases import PRIORS, conflict, small_data, small_model


def awkward_models():
    X, y = small_data()
    wide = np.random.default_rng(0).normal(size=(2, 3)) * [1e-6, 1, 1e6]
    return {
        "more columns than rows": LinearRegression(wide, y[:2], PRIORS["half-normal sd"]),
        "equal columns": LinearRegression(X[:, [0, 1, 0]], y),
        "raw powers of years": LinearRegression(np.vander(2000 + np.arange(12.0), 3), y),
        "intercept alone": LinearRegression(X[:, 1], y, GPrior()),
        "a constant in two columns": LinearRegression(
            np.c_[X[:, 0], 3 * (X[:, 2] > X[0, 2]), -2 * (X[:, 2] <= X[0, 2])], y, PRIORS["JZS"]
        ),
        "no intercept": LinearRegression(X[:, [0, 2]], y, PRIORS["JZS"]),
    }


def hard_models():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 23)), rng.normal(size=60)
    dates = np.c_[X[:, :2] * 30 + 1.7e9, np.ones(60)]
    powers = np.vander(np.linspace(100, 120, 60), 6)
    return {
        "dates": LinearRegression(dates, y),
        "dates, g-prior": LinearRegression(dates, y + 1e6, GPrior()),
        "fifth powers": LinearRegression(powers, y),
        "fifth powers, JZS": LinearRegression(powers, y, PRIORS["JZS"]),
        "wide": LinearRegression(np.c_[X[:8], np.ones(8)], y[:8], UnitInformationPrior(0, 1)),
        "more columns than SMC moves": LinearRegression(X, y),
        "two modes": conflict(),
    }


MODELS = {name: small_model(name) for name in PRIORS} | awkward_models()
HARD = hard_models()
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def log_joint_function(pymc_model):
    """Return the log density as a function of the untransformed free variables."""
    plain = pm.model.transform.conditioning.remove_value_transforms(pymc_model)
    function = plain.compile_logp(mode="FAST_COMPILE")
    return lambda point: float(function({rv.name: point[rv.name] for rv in plain.free_RVs}))


def one(draws):
    return {name: values[0] for name, values in draws.items()}


def flatten(point, pymc_model):
    return np.concatenate([np.ravel(point[rv.name]) for rv in pymc_model.free_RVs])


def unflatten(vector, like, pymc_model):
    names = [rv.name for rv in pymc_model.free_RVs]
    parts = np.split(vector, np.cumsum([np.size(like[name]) for name in names])[:-1])
    return {
        name: part.reshape(np.shape(like[name])) for name, part in zip(names, parts, strict=True)
    }


@every_model
def test_log_joint_minus_log_posterior_is_the_log_evidence(model):
    assert_bayes_rule_holds(model, allowed=1e-7)


@pytest.mark.parametrize("model", [*MODELS.values(), *HARD.values()], ids=[*MODELS, *HARD])
def test_the_sampling_form_has_the_same_density(model):
    assert_form_has_the_textbook_density(model)


@pytest.mark.parametrize("name", ["dates", "fifth powers", "fifth powers, JZS"])
def test_pymc_itself_evaluates_an_ill_conditioned_prior(name):
    exact = HARD[name].exact()
    draws = exact.joint_draws(1, np.random.default_rng(0))
    plain = pm.model.transform.conditioning.remove_value_transforms(HARD[name].to_pymc())
    found = plain.compile_logp()({rv.name: draws[rv.name][0] for rv in plain.free_RVs})
    assert found - exact.log_density(draws)[0] == pytest.approx(exact.log_evidence, abs=1e-4)


@pytest.mark.parametrize("model", [conflict(), MODELS["more columns than rows"]])
def test_the_form_of_the_noise_alone_has_the_same_evidence_and_posterior(model):
    form, exact, rng = model.sampling_form(), model.exact(), np.random.default_rng(0)
    t = np.arange(-30, 25, 0.25)
    values = log_joint(form.model, {"t": t})
    assert form.by_algebra == ("beta",)
    assert special.logsumexp(values, b=0.25) == pytest.approx(exact.log_evidence, abs=1e-7)
    draws = {"t": rng.choice(t, 20_000, p=special.softmax(values))}
    beta, marginal = (
        form.conditional_draws(draws, rng).draws["beta"][:, 0],
        exact.marginals["beta[x0]"],
    )
    assert stats.kstest(beta, marginal.cdf).pvalue > 1e-4
    assert stats.kstest(beta + 0.1 * marginal.std(), marginal.cdf).pvalue < 1e-4


@pytest.mark.parametrize("name", PRIORS)
def test_map_maximises_the_log_joint(name):
    model = small_model(name)
    plain, exact = model.to_pymc(), model.exact()
    joint, like = log_joint_function(plain), one(exact.joint_draws(1, np.random.default_rng(0)))
    start = {"beta": exact.mean, "slopes": exact.mean.iloc[[0, 2]], "intercept": exact.mean.iloc[1]}
    best = optimize.minimize(
        lambda v: -max(joint(unflatten(v, like, plain)), -1e6),
        flatten(start | {"sigma": 1.5, "sigma2": 2.0, "g": 2.0}, plain),
    )
    found = unflatten(best.x, like, plain)
    beta = found["beta"] if "beta" in found else np.insert(found["slopes"], 1, found["intercept"])
    assert_allclose(exact.map(), beta, atol=1e-4)
    sigma = found.get("sigma", np.sqrt(found.get("sigma2", 1.7**2)))
    assert exact.plug_in_predictive([[0, 0, 0]]).observed.std()[0] == pytest.approx(sigma, abs=1e-4)


@pytest.mark.parametrize(
    "prior", [NormalPrior(0.2, 0.7, 1.3), None, NormalInverseGamma(0, 2, 3, 4)]
)
def test_the_form_for_smc_integrates_the_other_coordinates_out(prior):
    data = np.random.default_rng(0).normal(size=(60, 24))
    form, rng = (
        LinearRegression(data[:, 1:], data[:, 0], prior).sampling_form(),
        np.random.default_rng(1),
    )
    z = rng.normal(size=(1, 23))
    whole = log_joint(form.model, {"z": z, "noise": [1.2]})
    part = log_joint(form.for_smc.model, {"z": z[:, :20], "noise": [1.2]})
    assert whole - part == pytest.approx(stats.norm.logpdf(z[:, 20:]).sum())
    beta = form.conditional_draws({"z": np.zeros((9, 20)), "noise": np.ones(9)}, rng).draws["beta"]
    assert np.linalg.matrix_rank(beta - beta[0], tol=1e-9) == 3


def test_the_form_holds_nothing_the_size_of_the_data():
    form = small_model("default", n=5000).sampling_form()
    assert max(data.get_value().size for data in form.model.data_vars) == 3


def test_pymc_predicts_new_rows_from_exact_draws():
    model, new = small_model("default"), np.array([[3.0, 1.0, -1.0]])
    exact = model.exact()
    with model.to_pymc():
        pm.set_data({"X": new}, coords={"obs": [0]})
        draws = pm.sample_posterior_predictive(
            exact.draw(500, seed=1), predictions=True, random_seed=2, progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )["predictions"]["y"].values.ravel()  # fmt: skip
    predictive = exact.predictive(new)
    assert stats.kstest(draws, predictive.observed.cdf).pvalue > 1e-4
    assert stats.kstest(draws, predictive.latent.cdf).pvalue < 1e-4


def badly_scaled():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4)) + rng.normal(size=(200, 1))
    X, y = (
        X * np.array([1e-8, 1, 1e12, 0]) + np.array([0, 1e6, 0, 1]),
        X[:, 0] + rng.normal(size=200),
    )
    return LinearRegression(X, y, NormalPrior(0, [1e9, 10, 10, 1e7]))


@pytest.mark.parametrize(
    "model",
    [badly_scaled(), MODELS["more columns than rows"], conflict()],
    ids=["badly scaled", "more columns than rows", "two modes"],
)
def test_the_samplers_agree(model):
    result = inference.validate(model, seed=1)
    assert result.verdict == "agrees", result


@pytest.mark.slow
def test_plain_pm_sample_recovers_the_posterior():
    model = LinearRegression.from_formula("mpg ~ wt + hp + qsec", example("mtcars"))
    idata = pm.sample(
        2000, chains=2, cores=1, model=model.to_pymc(), random_seed=1, progressbar=False
    )
    result = inference.validate(model, idata=idata, seed=1)
    assert result.verdict == "agrees", result


def test_a_slip_in_the_samplers_default_prior_is_caught(monkeypatch):
    def without_the_factor_n(prior, data, constant, right=priors.coefficient_prior):
        found = right(prior, data, constant)
        return found._replace(root=found.root / np.sqrt(len(data.y)))

    monkeypatch.setattr(priors, "coefficient_prior", without_the_factor_n)
    model = LinearRegression.from_formula("dist ~ speed", example("cars"))
    assert inference.validate(model, seed=1).verdict == "disagrees"
