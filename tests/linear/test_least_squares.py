"""Least squares against R and the textbook formulas."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from exactbayes.models import LinearRegression
from tests.data import assert_matches, example, reference_cases, reference_data
from tests.linear.cases import small_data


def r_name(column):
    return re.sub(r"\[T\.(\w+)\]", r"\1", column).replace(" ", "").replace("**", "^")


@reference_cases("ols")
def test_matches_r(case):
    spec, data = case["spec"], reference_data(case)
    data = data.astype(dict.fromkeys(spec.get("factor_levels", ()), "category"))
    model = LinearRegression.from_formula(spec["formula"], data)
    fit = model.least_squares()
    summary = fit.summary(spec["level"]).rename(columns={"lower": "ci_lower", "upper": "ci_upper"})
    got = {f"{key}[{r_name(column)}]": value for (column, key), value in summary.stack().items()}
    for (row, key), value in (
        fit.predict(pd.DataFrame(spec["new_data"]), spec["level"]).stack().items()
    ):
        name = "fit" if key == "mean" else key.replace("latent", "mean").replace("observed", "pred")
        got[f"{name}[{row}]"] = value
    got |= {k: getattr(fit, k) for k in ("sigma", "df_resid", "r_squared", "adj_r_squared", "aic")}
    got |= {"f_statistic": fit.f_test.statistic, "log_lik": fit.log_likelihood, "bic": model.bic()}
    assert_matches(case, got)


def test_a_straight_line_follows_the_textbook():
    cars = example("cars")
    x, y, n = cars.speed.to_numpy(), cars.dist.to_numpy(), len(cars)
    fit = LinearRegression.from_formula("dist ~ speed", cars).least_squares()
    slope = np.corrcoef(x, y)[0, 1] * y.std() / x.std()
    assert_allclose(fit.coef, [y.mean() - slope * x.mean(), slope])
    assert_allclose(fit.se, fit.sigma / (np.sqrt(n) * x.std()) * np.sqrt([np.mean(x**2), 1]))
    at_21 = fit.predict(pd.DataFrame({"speed": [21]})).iloc[0]
    assert at_21["mean"] == pytest.approx(fit.coef @ [1, 21])
    assert at_21.se_latent**2 == pytest.approx(
        fit.sigma**2 / n * (1 + (21 - x.mean()) ** 2 / x.var())
    )
    assert at_21.se_observed**2 - at_21.se_latent**2 == pytest.approx(fit.sigma**2)


@pytest.mark.parametrize("n", [12, 4500])  # one block of rows, and several
def test_the_fit_is_a_projection(n):
    X, y = small_data(n)
    fit = LinearRegression(X, y).least_squares()
    orthonormal = np.linalg.svd(X, full_matrices=False).U
    other = np.cos(np.arange(n))
    assert_allclose(fit.project(other), orthonormal @ (other @ orthonormal), atol=1e-12)
    assert_allclose(fit.fitted, fit.project(y))
    assert_allclose(fit.leverage, (orthonormal**2).sum(axis=1))
    assert_allclose(fit.residuals @ X, 0, atol=1e-9)
    assert fit.rss == pytest.approx(fit.residuals @ fit.residuals)
    assert_allclose(fit.cov, fit.rss / (n - 3) * np.linalg.inv(X.T @ X))


def test_least_squares_maximises_the_likelihood():
    X, y = small_data()
    fit = LinearRegression(X, y).least_squares()
    best = optimize.minimize(
        lambda v: -stats.norm.logpdf(y, X @ v[:3], np.exp(v[3])).sum(), np.ones(4)
    )
    assert_allclose([*fit.coef, np.log(fit.sigma_mle)], best.x, atol=1e-4)
    assert fit.log_likelihood == pytest.approx(-best.fun)


def test_wald_tests_equal_comparisons_of_nested_fits():
    cars = example("mtcars")
    full, nested = (
        LinearRegression.from_formula(formula, cars).least_squares()
        for formula in ("mpg ~ wt + C(cyl)", "mpg ~ wt")
    )
    statistic = (nested.rss - full.rss) / 2 / full.sigma**2
    assert_allclose(full.wald_test("C(cyl)"), [statistic, 2, 28, stats.f.sf(statistic, 2, 28)])
    t = (nested.coef["wt"] + 4) / nested.se["wt"]
    assert_allclose(nested.wald_test([0, 1], -4), [t**2, 1, 30, 2 * stats.t.sf(abs(t), 30)])
    with pytest.raises(ValueError, match="independent rows"):
        nested.wald_test([[0, 1], [0, 2]])


def test_the_variance_is_unbiased_and_the_intervals_cover():
    X, _ = small_data(6)
    rng, runs, truth = np.random.default_rng(4), 600, X @ [1.2, 2.0, -0.5]
    results = []
    for y in rng.normal(truth, 1.4, (runs, 6)):
        fit = LinearRegression(X, y).least_squares()
        row, fresh = fit.predict(X[:1], 0.8).iloc[0], rng.normal(truth[0], 1.4)
        results.append([
            fit.sigma**2 / 1.4**2,
            row.latent_lower < truth[0] < row.latent_upper,
            row.observed_lower < fresh < row.observed_upper,
            fit.sigma_mle**2 / 1.4**2,
            row.latent_lower < fresh < row.latent_upper,
        ])  # fmt: skip
    z = (np.mean(results, axis=0) - [1, 0.8, 0.8, 1, 0.8]) / stats.sem(results)
    z_max = stats.norm.isf(1e-4 / 6)  # one false alarm in 10,000: three checks, two tails each
    assert (np.abs(z[:3]) < z_max).all()
    assert (np.abs(z[3:]) > z_max).all(), "the two usual mistakes must show"
