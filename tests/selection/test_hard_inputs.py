import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exactbayes.models import BetaBinomial, LinearRegression, SpikeSlabRegression
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from tests.data import example
from tests.memory import traced
from tests.selection.cases import MTCARS, assert_equals_one_by_one, simulated

PROPER = [None, NormalInverseGamma(0.2, 0.5, 2, 3), NormalPrior(0, 2, 0.8)]
SCALE_FREE = [None, GPrior(), JZSPrior()]


@pytest.mark.parametrize("prior", PROPER)
def test_equal_and_constant_columns_under_a_proper_slab(prior):
    X, y = simulated(20, 2, seed=1, signal=1)
    X = X.assign(twin=X["x0"], constant=7.0, zero=0.0)
    exact, _ = assert_equals_one_by_one(SpikeSlabRegression(X, y, prior))
    assert exact.inclusion["twin"] == pytest.approx(exact.inclusion["x0"])
    assert exact.inclusion["zero"] == pytest.approx(0.5)


@pytest.mark.parametrize("prior", PROPER)
def test_more_predictors_than_rows_under_a_proper_slab(prior):
    X, y = simulated(4, 6, seed=2)
    exact, truth = assert_equals_one_by_one(SpikeSlabRegression(X, y, prior), rtol=1e-6)
    new = simulated(2, 6, seed=3)[0]
    np.testing.assert_allclose(
        exact.predict(new)["sd_latent"], truth.predictive(new.to_numpy())[0].std(), rtol=1e-6
    )


@pytest.mark.parametrize("prior", [GPrior(), JZSPrior()])
def test_zellners_priors_count_a_collinear_subset_by_its_rank(prior):
    X, y = simulated(20, 1, seed=1, signal=1)
    X = X.assign(fahrenheit=1.8 * X["x0"] + 1e6, constant=0.1)
    exact = SpikeSlabRegression(X, y, prior).exact()
    alone = LinearRegression(X[["one", "x0"]], y, prior)
    log_bf = exact.best_models().set_index("terms")["log_bf10"].to_dict()
    assert log_bf["x0", "fahrenheit"] == pytest.approx(alone.term_log_bf10("x0"))
    mean = exact.summary()["mean"]
    assert mean["beta[x0]"] == pytest.approx(1.8 * mean["beta[fahrenheit]"])
    assert exact.marginals["beta[constant]"].atoms == {0.0: 1.0}

    wide = SpikeSlabRegression(*simulated(4, 6, seed=2), prior).exact()
    models = wide.best_models(64)
    np.testing.assert_allclose(models["log_bf10"][models["terms"].map(len) >= 3], 0, atol=1e-9)
    assert np.isfinite(wide.summary()).all(axis=None)


@pytest.mark.parametrize("prior", [*SCALE_FREE, *PROPER[1:]])
def test_prior_inclusion_of_one_and_zero(prior):
    formula = "mpg ~ qsec + hp + drat + wt"
    model = SpikeSlabRegression.from_formula(formula, MTCARS, prior, [1, 0.2, 0.2, 0])
    exact, _ = assert_equals_one_by_one(model)
    assert list(exact.inclusion[["qsec", "wt"]]) == [1, 0]
    assert all("qsec" in terms and "wt" not in terms for terms in exact.best_models()["terms"])
    assert (exact.summary().loc["beta[wt]"] == 0).all()
    by_name = {"wt": 0, "drat": 0.2, "hp": 0.2}
    same = SpikeSlabRegression.from_formula(formula, MTCARS, prior, by_name, forced=["qsec"])
    assert same.exact().log_evidence == exact.log_evidence
    assert "always in: qsec" in same.describe()


@pytest.mark.parametrize("prior", SCALE_FREE)
def test_r_squared_of_zero(prior):
    data = pd.DataFrame({"x": [-1, 1, -1, 1], "y": [1, 1, -1, -1]})
    model = SpikeSlabRegression.from_formula("y ~ x", data, prior, family="normal")
    assert assert_equals_one_by_one(model)[0].inclusion["x"] < 0.5


def test_an_exact_fit_is_right_or_named():
    X, _ = simulated(10, 3, seed=1)
    y = 2 + 3 * X["x1"]
    best = SpikeSlabRegression(X, y, GPrior(10)).exact().best_models(1)
    assert best["log_bf10"].item() == pytest.approx(4 * np.log(11))
    for prior in (None, JZSPrior()):
        with pytest.raises(ValueError, match=r"\['x1'\] fit the response exactly"):
            SpikeSlabRegression(X, y, prior).exact()


@pytest.mark.parametrize("prior", SCALE_FREE)
def test_a_nearly_exact_fit_and_nearly_collinear_powers(prior):
    X, y = simulated(30, 3, seed=4, signal=1e8)
    assert_equals_one_by_one(SpikeSlabRegression(X, y, prior), rtol=1e-5)
    x = np.linspace(2000, 2020, 30)
    powers = x[:, None] ** np.arange(4)
    assert_equals_one_by_one(SpikeSlabRegression(powers, np.sin(x / 3), prior), rtol=1e-5)


def test_a_constant_response_or_one_row_needs_a_stated_prior():
    X = np.array([[1, 0.3], [1, 2.0], [1, -1.0]])
    for rows, prior in [(3, None), (1, None), (3, GPrior()), (1, JZSPrior())]:
        with pytest.raises(ValueError, match=r"constant|one row"):
            SpikeSlabRegression(X[:rows], np.ones(rows), prior)
        assert_equals_one_by_one(SpikeSlabRegression(X[:rows], np.ones(rows), PROPER[1]))


@pytest.mark.parametrize("prior", SCALE_FREE)
@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_order_units_and_origin_change_no_probability(prior, seed):
    (X, y), rng = simulated(25, 5, seed), np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-9, 10, 6)
    moved = ((X + rng.normal(0, 1e4, 6)) * units).assign(one=1.0)
    rows, columns = rng.permutation(25), rng.permutation(6)
    exact = SpikeSlabRegression(X, y, prior).exact()
    other = SpikeSlabRegression(
        moved.iloc[rows, columns], (y[rows] - 1e4) * units[0], prior
    ).exact()
    np.testing.assert_allclose(other.inclusion[exact.inclusion.index], exact.inclusion, rtol=1e-7)
    assert other.best_models(32)["probability"].sum() == pytest.approx(1)
    slope = other.marginals["beta[x0]"].std() * units[1] / units[0]
    assert slope == pytest.approx(exact.marginals["beta[x0]"].std())


def test_nested_polynomials_have_the_same_bayes_factors_on_raw_and_standardised_speed():
    cars, formula = example("cars"), "dist ~ speed + I(speed**2) + I(speed**3)"
    standardised = cars.assign(speed=(cars["speed"] - cars["speed"].mean()) / cars["speed"].std())
    raw, scaled = (
        SpikeSlabRegression.from_formula(formula, data).exact() for data in (cars, standardised)
    )
    for degree in (1, 2, 3):
        terms = tuple(raw.inclusion.index[:degree])
        log_bf = [
            x.best_models().set_index("terms")["log_bf10"].to_dict()[terms] for x in (raw, scaled)
        ]
        assert log_bf[0] == pytest.approx(log_bf[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_inclusion": 1.2}, "prior_inclusion must lie between 0 and 1"),
        ({"prior_inclusion": np.nan}, "prior_inclusion has missing"),
        ({"prior_inclusion": [0.5] * 3}, "there are 2 terms"),
        ({"prior_inclusion": {"wtt": 0.3}}, "did you mean 'wt'"),
        ({"prior_inclusion": {"wt": 0}, "forced": "wt"}, "forced, but"),
        ({"forced": ["Hp"]}, "did you mean 'hp'"),
        ({"prior": NormalPrior(0, 1)}, "conjugate only if noise_sd"),
        ({"prior": "jzs"}, "prior must be"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        SpikeSlabRegression.from_formula("mpg ~ wt + hp", MTCARS, **options)


def test_a_bad_rate_and_an_empty_choice_are_named():
    with pytest.raises(ValueError, match="b must be positive"):
        BetaBinomial(1, 0)
    with pytest.raises(ValueError, match="no terms to select"):
        SpikeSlabRegression.from_formula("mpg ~ 1", MTCARS)


def test_too_much_is_refused_at_once_in_little_memory():
    X, y = simulated(60, 30, seed=1)
    levels = pd.DataFrame({f"f{j}": np.roll(list("abcde") * 12, j) for j in range(25)}).assign(y=y)
    factors = SpikeSlabRegression.from_formula(f"y ~ {' + '.join(levels.columns[:-1])}", levels)
    started = time.process_time()
    for job, limit in [
        (lambda: SpikeSlabRegression(X, y).term_log_bf10("x0"), "every subset"),
        (lambda: factors.term_log_bf10("f0"), "every subset"),
        (lambda: SpikeSlabRegression(np.ones((60, 501)), y), "limit is 500"),
    ]:
        with traced() as memory, pytest.raises(ValueError, match=limit):
            job()
        assert memory.peak < 5e6
    assert time.process_time() - started < 2
    assert len(SpikeSlabRegression(X, y, forced=X.columns[1:26]).exact().best_models(99)) == 32
