"""The PyMC model, the sampling form and the exact posterior state one density."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from exactbayes import inference
from exactbayes.models import GPrior, LinearRegression, NormalInverseGamma, NormalPrior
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


MODELS = {name: small_model(name) for name in PRIORS} | awkward_models()
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def log_joint(pymc_model):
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
    exact, joint = model.exact(), log_joint(model.to_pymc())
    for seed in range(3):
        draws = exact.joint_draws(1, np.random.default_rng(seed))
        found = joint(one(draws)) - exact.log_density(draws)[0]
        assert found == pytest.approx(exact.log_evidence, abs=1e-7)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "more columns than rows"])
def test_the_sampling_form_has_the_same_density(name):
    model = MODELS[name]
    form, plain, rng = model.sampling_form(), model.to_pymc(), np.random.default_rng(0)
    shapes = {rv.name: rv.shape.eval(mode="FAST_COMPILE") for rv in form.model.free_RVs}
    point = {name: rng.uniform(0.5, 1.5, shape) for name, shape in shapes.items()}

    def restore(vector):
        draws = unflatten(vector, point, form.model)
        return one(form.conditional_draws({name: x[None] for name, x in draws.items()}, rng).draws)

    centre = flatten(point, form.model)
    slopes = [
        flatten(restore(centre + step), plain) - flatten(restore(centre - step), plain)
        for step in 1e-4 * np.eye(centre.size)
    ]
    log_jacobian = np.linalg.slogdet(np.array(slopes) / 2e-4)[1]
    restored = restore(centre)
    assert set(restored) == {rv.name for rv in plain.free_RVs + plain.deterministics}
    expected = log_joint(plain)(restored) + log_jacobian
    assert log_joint(form.model)(point) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", [conflict(), MODELS["more columns than rows"]])
def test_the_form_of_the_noise_alone_has_the_same_evidence_and_posterior(model):
    form, exact, rng = model.sampling_form(), model.exact(), np.random.default_rng(0)
    joint, t = log_joint(form.model), np.arange(-30, 25, 0.25)
    values = np.array([joint({"t": each}) for each in t])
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
    joint, like = log_joint(plain), one(exact.joint_draws(1, np.random.default_rng(0)))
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
    z = rng.normal(size=23)
    whole = log_joint(form.model)({"z": z, "noise": 1.2})
    part = log_joint(form.for_smc.model)({"z": z[:20], "noise": 1.2})
    assert whole - part == pytest.approx(stats.norm.logpdf(z[20:]).sum())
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
