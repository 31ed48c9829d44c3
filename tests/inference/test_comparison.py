import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

from exactbayes.inference import Evidence, compare_models, marginal_likelihood
from exactbayes.inference.observations import check_comparable
from exactbayes.models import (
    CorrelationTest,
    GPrior,
    JZSPrior,
    LinearRegression,
    LogisticRegression,
    NormalPrior,
    ProportionTest,
    SpikeSlabRegression,
    TTest,
)
from tests.data import example

CARS, MTCARS = example("cars"), example("mtcars")
Z_MAX = stats.norm.isf(1e-4 / 2)


def degrees(data=CARS, prior=None):
    terms = ["speed", "I(speed**2)", "I(speed**3)"]
    return {
        degree: LinearRegression.from_formula(f"dist ~ {' + '.join(terms[:degree])}", data, prior)
        for degree in (1, 2, 3)
    }


def test_probabilities_follow_from_evidences_and_prior_weights():
    models = degrees()
    table = compare_models(models, prior={1: 1, 2: 30, 3: 2}).table
    log_evidence = np.array([model.exact().log_evidence for model in models.values()])
    expected = special.softmax(log_evidence + np.log([1, 30, 2]))
    assert list(table.index) == [2, 1, 3]
    np.testing.assert_allclose(table.loc[[1, 2, 3], "probability"], expected)
    np.testing.assert_allclose(table.loc[[1, 2, 3], "log_bf"], log_evidence - log_evidence[1])
    np.testing.assert_allclose(np.log(table["bf10"]), table["log_bf"], atol=1e-12)
    assert table.loc[1, "bic"] == pytest.approx(424.892932, abs=1e-6)  # R's BIC(lm(dist ~ speed))


def test_units_and_origin_do_not_change_the_choice_of_degree():
    moved = CARS.assign(speed=stats.zscore(CARS.speed), dist=CARS.dist * 0.3048 + 7)
    raw, standardised = (compare_models(degrees(data)).table for data in (CARS, moved))
    np.testing.assert_allclose(raw["probability"], standardised["probability"], rtol=1e-8)


def test_the_average_prediction_is_the_mixture_of_the_models():
    models, new = degrees(), CARS.iloc[[49, 3]]
    comparison = compare_models(models)
    upper = comparison.predict(new, 0.9)["observed_upper"]
    assert list(upper.index) == [49, 3]
    weights = comparison.table["probability"]
    below = sum(
        weights[n] * m.exact().predictive(new).observed.cdf(upper) for n, m in models.items()
    )
    np.testing.assert_allclose(below, 0.95)
    chosen = comparison.predict(new, model=comparison.best)
    np.testing.assert_allclose(chosen, models[1].exact().predict(new))


@pytest.mark.parametrize("family", [LogisticRegression, SpikeSlabRegression])
def test_every_regression_has_an_averaged_prediction(family):
    models = {x: family.from_formula(f"am ~ {x}", MTCARS) for x in ("wt", "drat")}
    comparison, new = compare_models(models), MTCARS[:3]
    weights = comparison.table["probability"]
    expected = sum(weights[x] * each.exact().predict(new)["mean"] for x, each in models.items())
    np.testing.assert_allclose(comparison.predict(new)["mean"], expected, rtol=1e-6)


def by_hand(y=CARS.dist):
    with pm.Model() as model:
        pm.Normal("anything", pm.Normal("slope", 0, 2) * CARS.speed.values, 15, observed=y)
    return model


def test_a_plain_pymc_model_ties_with_its_exact_twin():
    twin = LinearRegression(CARS.speed, CARS.dist, NormalPrior(0, 2, noise_sd=15))
    table = compare_models({"ours": twin, "plain": by_hand()}, seed=1).table
    loser = table.iloc[1]
    assert 0 < loser["log_bf_error"] < 0.02
    assert abs(loser["log_bf"]) < Z_MAX * loser["log_bf_error"]
    assert loser["probability_error"] == pytest.approx(loser["log_bf_error"] / 4, rel=1e-3)
    assert np.isnan(table.loc["plain", "bic"])


def test_an_unreliable_evidence_gives_no_probabilities(monkeypatch):
    doubtful = Evidence(-1.0, 0.1, False, "the runs differ", "smc", None)
    monkeypatch.setattr(marginal_likelihood, "evidence", lambda *_, **__: doubtful)
    comparison = compare_models({"line": degrees()[1], "plain": by_hand()})
    assert comparison.table["probability"].isna().all()
    with pytest.raises(ValueError, match="the runs differ"):
        _ = comparison.best


@pytest.mark.parametrize(
    "other",
    [
        LinearRegression.from_formula("log(dist) ~ speed", CARS),
        LinearRegression.from_formula("dist ~ speed", CARS[1:]),
        by_hand(CARS.dist + 1),
    ],
)
def test_different_observations_are_refused(other):
    with pytest.raises(ValueError, match="different observations"):
        compare_models([degrees()[1], other])


def test_two_binary_columns_with_the_same_count_are_told_apart():
    data = MTCARS.assign(other=MTCARS.am.values[::-1])
    with pytest.raises(ValueError, match="different observations"):
        compare_models(
            [LogisticRegression.from_formula(f"{y} ~ wt", data) for y in ("am", "other")]
        )


def plain(distribution, y, **parameters):
    with pm.Model() as model:
        distribution("y", **parameters, observed=np.asarray(y))
    return model


def censored(distribution, y, upper):
    return plain(pm.Censored, y, dist=distribution, lower=None, upper=upper)


LOGISTIC, LINEAR = (
    f.from_formula("am ~ wt", MTCARS) for f in (LogisticRegression, LinearRegression)
)


@pytest.mark.parametrize(
    "models",
    [
        [LOGISTIC, LINEAR],
        [LOGISTIC, plain(pm.Normal, MTCARS.am)],
        [plain(pm.Bernoulli, MTCARS.am, p=0.4), LINEAR],
        [plain(pm.Poisson, CARS.dist, mu=40), by_hand()],
        [censored(pm.Normal.dist(), [0.5, 1], 1), plain(pm.Normal, [0.5, 1])],
        [plain(pm.HurdleGamma, [0, 1.5], psi=0.5, alpha=1, beta=1), plain(pm.Normal, [0, 1.5])],
    ],
)
def test_a_mass_is_not_ranked_against_a_density(models):
    with pytest.raises(ValueError, match="mass and the other a density"):
        compare_models(models)


@pytest.mark.parametrize(
    "models",
    [
        [ProportionTest(5, 10), ProportionTest(5, 1000)],
        [plain(pm.Poisson, 5, mu=4), ProportionTest(5, 10), plain(pm.Binomial, 5, n=99, p=0.5)],
        [TTest.from_statistic(2, 10), TTest.from_statistic(2, 100)],
        [TTest.from_statistic(2, 10, 30), TTest.from_statistic(2, 20, 20)],
        [CorrelationTest(CARS.speed, CARS.dist), CorrelationTest(*np.tile(CARS.values.T, 2))],
        [LINEAR, LinearRegression(MTCARS.wt.values, MTCARS.am.values[::-1])],
    ],
)
def test_equal_numbers_from_different_samples_are_refused(models):
    with pytest.raises(ValueError, match="different observations"):
        compare_models(models)


def test_models_of_one_sample_space_are_accepted():
    counts = [
        plain(pm.Poisson, [1, 3], mu=2),
        plain(pm.Binomial, [1, 3], n=9, p=0.5),
        censored(pm.Poisson.dist(2), [1, 3], 3),
    ]
    check_comparable(dict(enumerate(counts)))
    paired = TTest(CARS.dist, CARS.speed, paired=True)
    check_comparable({"pairs": paired, "differences": TTest(CARS.dist - CARS.speed)})
    tests = ProportionTest(5, 10), TTest(CARS.dist), CorrelationTest(CARS.speed, CARS.dist)
    for model in LOGISTIC, LINEAR, *tests:
        check_comparable({"ours": model, "in PyMC": model.to_pymc()})


def test_reordered_rows_of_a_measured_response_are_accepted():
    shuffled = degrees(CARS.sample(frac=1, random_state=1))[1]
    np.testing.assert_allclose(compare_models([degrees()[1], shuffled]).table["probability"], 0.5)


def test_prior_weights_are_matched_by_name():
    a, b = (LinearRegression.from_formula(f"mpg ~ {x}", MTCARS) for x in ("wt", "disp"))
    for first, second in ("a", "b"), (1, 0), ((1, "x"), (2, "y")):
        weights = {second: 0.99, first: 0.01}
        for prior in weights, pd.Series(weights), [0.01, 0.99]:
            table = compare_models({first: a, second: b}, prior=prior).table
            assert table["probability"].to_dict()[second] == pytest.approx(0.937, abs=5e-4)


def test_arbitrary_constants_must_cancel():
    zellner, jzs = degrees(prior=GPrior(50))[1], degrees(prior=JZSPrior(0.5))[2]
    assert compare_models([zellner, jzs]).table["probability"].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="do not cancel"):
        compare_models([zellner, degrees()[1]])
