import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from exactbayes.models import LogisticRegression, SeparationError
from tests.data import assert_matches, example, reference_cases, reference_data
from tests.logistic.cases import SEPARATED, simulate


@reference_cases("logistic_mle")
def test_against_r(case):
    spec = case["spec"]
    model = LogisticRegression.from_formula(spec["formula"], reference_data(case))
    fit = model.mle()
    table = fit.summary(spec["level"]).rename(
        columns={"lower": "wald_lower", "upper": "wald_upper"}
    )
    got = {f"{column}[{row}]": value for (row, column), value in table.stack().items()}
    got |= {f"prob[{row}]": p for row, p in enumerate(fit.predict(spec["new_data"])["mean"])}
    got |= {"log_lik": fit.log_likelihood, "deviance": fit.deviance, "aic": fit.aic}
    assert_matches(case, got | {"null_deviance": fit.null_deviance, "bic": model.bic()})


def test_a_table_of_counts_has_its_textbook_answer():
    s, f = np.array([10, 30, 12]), np.array([20, 15, 12])
    data = pd.DataFrame({"s": s, "f": f, "g": ["a", "b", "c"]})
    fit = pickle.loads(pickle.dumps(LogisticRegression.from_formula("cbind(s, f) ~ g", data).mle()))
    log_odds, variance = np.log(s / f), 1 / s + 1 / f
    assert fit.odds_ratios().odds_ratio.iloc[1] == pytest.approx(4)
    assert fit.se.iloc[1] == pytest.approx(np.sqrt(variance[:2].sum()))
    assert fit.summary().p_value.iloc[1] == pytest.approx(2 * stats.norm.sf(np.log(4) / 0.5))
    assert fit.log_likelihood == pytest.approx(stats.binom.logpmf(s, s + f, s / (s + f)).sum())
    assert (fit.deviance, fit.df_resid) == pytest.approx((0, 0), abs=1e-10)
    g_test = stats.chi2_contingency([s, f], lambda_="log-likelihood")
    assert fit.null_deviance == pytest.approx(g_test.statistic)
    woolf = ((log_odds - np.average(log_odds, weights=1 / variance)) ** 2 / variance).sum()
    assert fit.wald_test("g") == pytest.approx((woolf, 2, stats.chi2.sf(woolf, 2)))
    upper = special.expit(log_odds + stats.norm.isf(0.05) * np.sqrt(variance))
    np.testing.assert_allclose(fit.predict(data, prob=0.9).latent_upper, upper)
    np.testing.assert_allclose(fit.predict(data).se_latent, np.sqrt(s * f / (s + f) ** 3))


@pytest.mark.parametrize("rare", [False, True])
def test_many_rows_reach_the_maximum_whether_or_not_a_sample_sees_every_column(rare):
    X, y = simulate(40_000, 3)
    if rare:
        X[:, 2], y[:2] = np.arange(len(y)) < 2, [0, 1]
    fit = LogisticRegression(X, y).mle()
    chance = special.expit(X @ fit.coef.to_numpy())
    np.testing.assert_allclose((y - chance) @ X, 0, atol=1e-8)
    np.testing.assert_allclose(fit.cov, np.linalg.inv(X.T * chance * (1 - chance) @ X), rtol=1e-7)


def test_units_and_a_large_origin_cost_no_digits():
    data = example("mtcars")
    base = LogisticRegression.from_formula("am ~ wt + hp", data).mle()
    moved = data.assign(wt=data.wt * 1e-12, hp=data.hp + 1.7e9)
    fit = LogisticRegression.from_formula("am ~ wt + hp", moved).mle()
    np.testing.assert_allclose(fit.summary().z[1:], base.summary().z[1:], rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(base.log_likelihood, abs=1e-6)


def rare_level_without_failures():
    X, y = simulate(30_000, 4)
    X[:, 3], y[0] = np.arange(len(y)) == 0, 1
    return X, y


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (*SEPARATED, r"x1.*\(complete separation"),
        (SEPARATED[0], [1, 1, 1, 1], r"every trial is a success \(complete"),
        (SEPARATED[0] * [1, 1e-9], [0, 0, 1, 1], r"\(complete"),
        ([[1, 4], [1, 5], [1, 5], [1, 6]], [0, 0, 1, 1], "quasi-complete"),
        ([[1, 0], [1, 1]], [[3, 4], [5, 0]], "quasi-complete"),
        (*simulate(3000, 8, strength=1e9), r"\(complete"),
        (*rare_level_without_failures(), r"\['x3'\].*quasi-complete"),
    ],
)
def test_separation_is_named(X, y, message):
    with pytest.raises(SeparationError, match=f"does not exist.*{message}"):
        LogisticRegression(X, y).mle()
    with pytest.raises(ValueError, match="does not exist"):
        LogisticRegression(X, y).bic()


def test_the_slightest_overlap_is_not_separation():
    x, y = np.array([-2, -1, 1e-6, -1e-6, 1, 2]), np.array([0, 0, 0, 1, 1, 1])
    fit = LogisticRegression(np.c_[np.ones(6), x], y).mle()
    # The outer rows pull by 2 exp(-slope), and the overlapping pair pulls back by 1e-6.
    assert fit.coef["x1"] == pytest.approx(np.log(2e6), rel=1e-5)


def test_collinear_columns_are_named():
    data = example("mtcars").assign(kg=lambda d: d.wt * 453.6)
    with pytest.raises(ValueError, match=r"\['wt', 'kg'\] are collinear"):
        LogisticRegression.from_formula("am ~ wt + hp + kg", data).mle()
    with pytest.raises(ValueError, match="collinear in these 4 row"):
        LogisticRegression(*simulate(4, 6)).mle()
