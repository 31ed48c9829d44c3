"""Bad scaling, degenerate data and bad input."""

import mpmath as mp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from exactbayes.models import (
    Gamma,
    GPrior,
    HalfNormal,
    InverseGamma,
    JZSPrior,
    LinearRegression,
    NormalInverseGamma,
    NormalPrior,
)
from exactbayes.models.linear.model import MAX_COLUMNS
from tests.data import example
from tests.linear.cases import PRIORS, small_data, small_model
from tests.memory import peak_bytes

CONJUGATE = NormalInverseGamma(0, 0.5, 2, 3)


def precise_posterior(X, y, sd, noise):
    """Log evidence, means and sds from the normal equations in 120-digit arithmetic."""
    with mp.workdps(120):
        A, b = mp.matrix(X.tolist()) / noise, mp.matrix(y.tolist()) / noise
        precision = A.T * A + mp.diag([mp.mpf(s) ** -2 for s in sd])
        cov = precision**-1
        mean = cov * A.T * b
        log_det = mp.log(mp.det(precision)) + 2 * sum(map(mp.log, sd))
        squares = (b.T * b - b.T * A * mean)[0]
        log_evidence = -(len(y) * mp.log(2 * mp.pi * noise**2) + log_det + squares) / 2
        sds = [mp.sqrt(cov[j, j]) for j in range(len(sd))]
        return float(log_evidence), np.array(list(mean), float), np.array(sds, float)


@pytest.mark.parametrize("shape", [(15, 6), (4, 8), (7, 7), (1, 3)])
@pytest.mark.parametrize("fault", ["scales", "equal columns", "origins", "powers"])
def test_both_sides_survive_ill_conditioning(shape, fault):
    rng, (n, p) = np.random.default_rng(1), shape
    X = rng.normal(size=shape) + rng.normal(size=(n, 1))
    y, sd = X @ rng.normal(size=p) + rng.normal(0, 0.3, n), 10 ** rng.uniform(-1, 2, p)
    X = {
        "scales": X * 10 ** rng.uniform(-20, 20, p),
        "equal columns": X[:, [0, 0, *range(2, p)]] * 2.0 ** rng.integers(-25, 25, p),
        "origins": X + 10 ** rng.uniform(0, 9, p),
        "powers": rng.uniform(100, 200, (n, 1)) ** np.arange(1, p + 1),
    }[fault]
    X[:, -1] = 1
    log_evidence, mean, sds = precise_posterior(X, y, sd, 0.3)
    tolerance = 1e-9 if fault == "scales" else 1e-6  # an origin of 1e9 leaves the data 7 digits
    model = LinearRegression(X, y, NormalPrior(0, sd, 0.3))
    table = model.exact().summary()
    assert model.exact().log_evidence == pytest.approx(log_evidence, abs=tolerance)
    assert_allclose([(table["mean"] - mean) / sds, table.sd / sds - 1], 0, atol=tolerance)
    z = np.vstack([np.zeros(p), np.eye(p)])
    beta = model.sampling_form().conditional_draws({"z": z}, rng).draws["beta"]
    sampler_sds = np.linalg.norm(beta[1:] - beta[0], axis=0)
    assert_allclose([(beta[0] - mean) / sds, sampler_sds / sds - 1], 0, atol=tolerance)


@given(
    st.sampled_from([None, GPrior(), JZSPrior()]),
    st.lists(st.integers(-12, 12), min_size=3, max_size=3),
    st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3),
    st.permutations(range(3)),
    st.permutations(range(12)),
)
def test_units_origins_and_order_change_no_bayes_factor(prior, powers, origins, columns, rows):
    X, y = small_data()
    moved = (np.column_stack([X[:, 0], y, X[:, 2]]) + origins) * 10.0 ** np.array(powers)
    frame = pd.DataFrame({"x0": moved[:, 0], "x1": 1.0, "x2": moved[:, 2]}).iloc[rows, columns]
    found = LinearRegression(frame, moved[rows, 1], prior).term_log_bf10("x0")
    assert found == pytest.approx(LinearRegression(X, y, prior).term_log_bf10("x0"), abs=1e-8)


def test_polynomial_degree_is_the_same_on_raw_and_standardised_speed():
    cars = example("cars")
    x = cars.speed.to_numpy(float)
    probabilities = [
        special.softmax(
            [LinearRegression(np.vander(v, d), cars.dist).exact().log_evidence for d in range(1, 6)]
        )
        for v in (x, stats.zscore(x), 1.609 * x + 100)
    ]
    assert_allclose(probabilities[1:], [probabilities[0]] * 2, rtol=1e-7)
    assert probabilities[0].argmax() == 1


@pytest.mark.parametrize("prior", [None, GPrior(), JZSPrior()])
def test_coefficients_are_in_the_users_units(prior):
    exact = LinearRegression.from_formula("dist ~ speed", example("cars"), prior).exact()
    assert exact.predict(pd.DataFrame({"speed": [21]}))["mean"][0] == pytest.approx(
        exact.mean @ [1, 21]
    )


def test_prediction_applies_the_training_transform():
    cars = example("mtcars")
    model = LinearRegression.from_formula("mpg ~ scale(wt) * C(cyl) + poly(hp, 2)", cars)
    assert_allclose(
        model.least_squares().predict(cars[:2])["mean"], model.least_squares().fitted[:2]
    )
    assert_allclose(model.exact().predict(cars[:2]), model.exact().predict(cars)[:2])


def test_the_default_prior_does_not_inflate_small_noise():
    X, _ = small_data(40)
    model = LinearRegression(X, X[:, 0] + np.random.default_rng(0).normal(0, 1e-6, 40))
    assert model.exact().marginals["sigma"].ppf(0.5) == pytest.approx(
        model.least_squares().sigma, rel=0.03
    )


def test_a_prior_far_from_the_data():
    exact = LinearRegression([[1]], [10], NormalPrior(0, 0.5, 0.5)).exact()
    assert exact.log_evidence == pytest.approx(-100.5724, abs=1e-4)


@pytest.mark.parametrize("y", [[1, 1, 1], [2.5], [0, 0]])
def test_degenerate_responses(y):
    X = np.ones((len(y), 1))
    expected = stats.multivariate_t.logpdf(y, 0 * X[:, 0], 1.5 * (np.eye(len(y)) + 2), df=4)
    assert LinearRegression(X, y, CONJUGATE).exact().log_evidence == pytest.approx(expected)
    for prior in (None, NormalPrior(0, 1), GPrior(), JZSPrior()):
        with pytest.raises(ValueError, match=r"constant|one row"):
            LinearRegression(X, y, prior).exact()


def test_r_squared_of_zero():
    data = {"x": [-1, 1, -1, 1], "y": [1, 1, -1, -1]}
    model = LinearRegression.from_formula("y ~ x", pd.DataFrame(data), GPrior(4))
    assert model.term_log_bf10("x") == pytest.approx(-np.log(5) / 2)
    assert model.least_squares().r_squared == pytest.approx(0, abs=1e-15)
    for prior in (None, JZSPrior()):
        assert -2 < LinearRegression(model.design, model.y, prior).term_log_bf10("x") < 0


def test_an_exact_fit():
    X, _ = small_data()
    y = X @ [0.1, 0.2, 0.3]
    fit = LinearRegression(X, y).least_squares()
    assert (fit.sigma, fit.r_squared, fit.log_likelihood) == (0, 1, np.inf)
    assert "sigma 0" in repr(fit)
    two, one = (LinearRegression(Z, y, GPrior(9)).exact().log_evidence for Z in (X, X[:, 1]))
    assert two - one == pytest.approx(9 / 2 * np.log(10))
    away_from_zero = NormalPrior(0, 1, noise_variance=InverseGamma(1e-3, 1e-3))
    assert_allclose(LinearRegression(X, y, away_from_zero).exact().mean, fit.coef, atol=1e-3)
    for prior in (None, JZSPrior(), NormalPrior(0, 1, HalfNormal(1))):
        for call in (LinearRegression.exact, LinearRegression.sampling_form, LinearRegression.bic):
            with pytest.raises(ValueError, match="exact"):
                call(LinearRegression(X, y, prior))


def test_equal_columns():
    X, y = small_data()
    frame = pd.DataFrame(X, columns=["a", "one", "b"]).assign(twin=X[:, 0])
    exact, single = LinearRegression(frame, y).exact(), LinearRegression(X, y).exact()
    assert exact.log_evidence == pytest.approx(single.log_evidence)
    assert_allclose(exact.mean[["a", "twin"]], single.mean["x0"] / 2)
    assert "rank 3" in LinearRegression(frame, y).describe()
    with pytest.raises(ValueError, match=r"\['a', 'twin'\] are collinear"):
        LinearRegression(frame, y).least_squares()
    with pytest.raises(ValueError, match=r"\['a', 'twin'\] are collinear"):
        LinearRegression(frame, y, GPrior()).exact()


def test_more_columns_than_rows():
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(4, 6)), rng.normal(size=4)
    expected = stats.multivariate_t.logpdf(y, np.zeros(4), 1.5 * (np.eye(4) + 2 * X @ X.T), df=4)
    assert LinearRegression(X, y, CONJUGATE).exact().log_evidence == pytest.approx(expected)
    default = LinearRegression(X, y).exact()
    assert np.isfinite(default.summary()).all(axis=None)
    assert default.log_evidence == pytest.approx(
        LinearRegression(np.eye(4), y).exact().log_evidence
    )
    with pytest.raises(ValueError, match="4 rows cannot determine 6"):
        LinearRegression(X, y).least_squares()


def test_a_vague_noise_prior_with_no_rows_to_spare():
    X, y = small_data(3)
    exact = LinearRegression(X, y, NormalPrior(0, 2, Gamma(0.3, 1))).exact()
    sigmas = stats.gamma.ppf((np.arange(4000) + 0.5) / 4000, 0.3)
    variances, axes = np.linalg.eigh(4 * X @ X.T)
    densities = stats.norm.pdf(y @ axes, 0, np.sqrt(variances + sigmas[:, None] ** 2)).prod(axis=1)
    assert exact.log_evidence == pytest.approx(np.log(densities.mean()), abs=1e-4)
    with pytest.raises(ValueError, match="too vague"):
        LinearRegression(X, y, NormalPrior(0, 2, Gamma(1e-3, 1))).exact()


def test_containers_agree_and_are_copied():
    X, y = (np.round(4 * part) for part in small_data())
    expected = LinearRegression(X, y).exact().log_evidence
    shuffled = np.random.default_rng(0).permutation(12)
    for inputs in [
        (X.tolist(), y.tolist()),
        (X.astype(int), y.astype(np.float32)[:, None]),
        (pd.DataFrame(X, index=shuffled).astype("Int64"), pd.Series(y, shuffled, "Float64")),
        (pl.DataFrame(X), pl.Series(y)),
    ]:
        assert LinearRegression(*inputs).exact().log_evidence == pytest.approx(expected, abs=1e-12)
    model = LinearRegression(X, y)
    X[:], y[:] = 0, 0
    assert model.exact().log_evidence == expected


@pytest.mark.parametrize("name", PRIORS)
def test_other_observations_keep_the_prior(name):
    model = small_model(name)
    other = model.with_observed({"y": 100 * model.y})
    assert other.describe() == model.describe()
    assert_allclose(other.observed["y"], 100 * model.y)


def test_prior_settings_by_column_name():
    cars, by_name = example("cars"), pd.Series({"speed": 2.0, "Intercept": 30.0})
    named, ordered = (
        LinearRegression.from_formula("dist ~ speed", cars, NormalPrior(0, sd, noise_variance=225))
        for sd in (by_name, [30, 2])
    )
    assert named.exact().log_evidence == ordered.exact().log_evidence
    assert ordered.exact().cov.equals(
        LinearRegression(ordered.design, cars.dist, NormalPrior(0, [30, 2], 15)).exact().cov
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda X, y: LinearRegression(X, y[1:]), "X has 12, y has 11"),
        (lambda X, y: LinearRegression(X, np.r_[np.nan, y[1:]]), "y has missing .* row 0"),
        (lambda X, y: LinearRegression(X, y, "flat"), "prior must be"),
        (lambda X, y: LinearRegression(X, y, NormalPrior(0, [1, 2])), "sd has length 2"),
        (lambda X, y: LinearRegression(X, y, NormalPrior({"x0": 1}, 1)), "no value for"),
        (lambda X, y: LinearRegression(X, y, NormalPrior(0, [1, 0, 1])), "sd must be positive"),
        (lambda X, y: NormalPrior(0, np.inf), "sd has missing or infinite"),
        (lambda X, y: NormalPrior(0, 1, -1), "noise_sd must be positive"),
        (lambda X, y: NormalPrior(0, 1, 1, noise_variance=1), "not both"),
        (lambda X, y: NormalInverseGamma(0, np.ones((2, 2)), 1, 1), "positive definite"),
        (lambda X, y: NormalInverseGamma(0, [[1, 1], [0, 1]], 1, 1), "symmetric"),
        (lambda X, y: NormalInverseGamma(0, 1, 0, 1), "shape must be positive"),
        (lambda X, y: GPrior(0), "g must be positive"),
        (lambda X, y: LinearRegression(X[:3], y[:3]).least_squares(), "degrees of freedom"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build(*small_data())


def test_too_many_columns_are_refused_at_once():
    def build():
        with pytest.raises(ValueError, match=f"limit is {MAX_COLUMNS}"):
            LinearRegression(np.ones((2, MAX_COLUMNS + 1)), [1, 2])

    assert peak_bytes(build) < 20e6


def test_many_rows_need_no_second_copy_of_the_data():
    X = np.random.default_rng(0).normal(size=(100_000, 20))
    model = LinearRegression(X[:, 1:], X[:, 0])
    model.sampling_form()  # pays for the imports
    fresh = model.with_observed(model.observed)
    assert peak_bytes(lambda: (fresh.exact(), fresh.sampling_form())) < X.nbytes / 2
