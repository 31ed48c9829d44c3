"""The exact posterior against dense n × n algebra, grids and its own draws."""

import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from exactbayes.models import (
    GPrior,
    HalfNormal,
    JZSPrior,
    LinearRegression,
    NormalInverseGamma,
    NormalPrior,
)
from tests.data import assert_matches, example, reference_cases, reference_data
from tests.linear.cases import (
    MEAN,
    PRECISION,
    PRIORS,
    PROPER,
    SD,
    conflict,
    dense_log_evidence,
    small_data,
    small_model,
)

every_prior = pytest.mark.parametrize("name", PRIORS)


@every_prior
def test_evidence_is_the_density_of_y(name):
    expected = dense_log_evidence(name, *small_data())
    assert small_model(name).exact().log_evidence == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", PROPER)
def test_predictive_is_a_ratio_of_evidences(name):
    X, y = small_data()
    whole = small_model(name)
    if name == "default":  # its covariance would change with the rows
        expected = dense_log_evidence(name, X, y) - dense_log_evidence(name, X, y, slice(-1))
        found = whole.exact().loo().elpd_i.values[-1]
    else:
        part = LinearRegression(X[:-1], y[:-1], whole.prior).exact()
        expected = whole.exact().log_evidence - part.log_evidence
        found = np.log(part.predictive(X[-1:]).observed.pdf(y[-1]))
    assert found == pytest.approx(expected, abs=1e-7)


@every_prior
def test_marginals_predictions_and_covariance_match_the_draws(name):
    exact, size = small_model(name).exact(), 60_000
    rng = np.random.default_rng(1)
    draws = exact.joint_draws(size, rng)
    new = np.array([[5.0, 1.0, -4.0]])
    latent = draws["beta"] @ new[0]
    observed = latent + draws.get("sigma", 1.7) * rng.normal(size=size)
    columns = [*draws["beta"].T, *(draws[key] for key in ("sigma", "g") if key in draws)]
    marginals = [*exact.marginals.values(), *exact.predictive(new)]
    levels = np.array([0.01, 0.3, 0.5, 0.9, 0.999])
    # One false alarm in 10,000 over at most 8 priors x 40 checks, with two tails each.
    z_max = stats.norm.isf(1e-4 / 640)
    allowed = z_max * np.sqrt(levels * (1 - levels) / size)
    for marginal, values in zip(marginals, [*columns, latent, observed], strict=True):
        quantiles = marginal.ppf(levels)
        assert_allclose(marginal.cdf(quantiles), levels, rtol=1e-9)
        assert (np.abs((values[:, None] <= quantiles).mean(axis=0) - levels) < allowed).all()
    widened = np.median(latent) + 1.1 * (latent - np.median(latent))
    below = (widened[:, None] <= exact.predictive(new).latent.ppf(levels)).mean(axis=0)
    assert (np.abs(below - levels) > allowed).any(), "a 10% error in the sd must show"
    assert np.sqrt(new @ exact.cov.values @ new.T) == pytest.approx(exact.predict(new).sd_latent[0])
    assert new @ exact.mean == pytest.approx(exact.predict(new)["mean"][0])


@pytest.mark.parametrize("name", [name for name in PRIORS if name != "known noise"])
def test_moments_of_sigma_and_the_noise_in_a_prediction(name):
    exact = small_model(name).exact()
    sigma, grid = exact.marginals["sigma"], np.geomspace(0.05, 400, 3000)
    mass = sigma.pdf(grid) * grid * np.log(grid[1] / grid[0])
    second = sigma.std() ** 2 + sigma.mean() ** 2
    assert_allclose([mass.sum(), mass @ grid, mass @ grid**2], [1, sigma.mean(), second], rtol=1e-6)
    row = exact.predict([[5.0, 1.0, -4.0]]).iloc[0]
    assert row.sd_observed**2 - row.sd_latent**2 == pytest.approx(second, rel=1e-8)


def test_known_noise_gives_ridge_and_a_plug_in_that_is_too_narrow():
    X, y = small_data()
    exact = LinearRegression(X, y, NormalPrior(0, 0.8, 1.7)).exact()
    penalised = X.T @ X + (1.7 / 0.8) ** 2 * np.eye(3)
    ridge = np.linalg.solve(penalised, X.T @ y)
    assert_allclose(exact.map(), ridge)
    assert_allclose(exact.cov, 1.7**2 * np.linalg.inv(penalised))
    plug_in = exact.plug_in_predictive(X[:2]).table()
    assert_allclose(plug_in.observed_upper, stats.norm.ppf(0.975, X[:2] @ ridge, 1.7))
    assert (plug_in.sd_latent == 0).all()
    assert (plug_in.sd_observed < exact.predict(X[:2]).sd_observed).all()


@pytest.mark.parametrize(("n", "level"), [(20, 13.75), (20, 10.0), (20, 25.0), (5000, 269.7)])
def test_conflict_between_prior_and_data_gives_two_modes(n, level):
    model = conflict(n, level)
    y, log_sigma = model.y, np.linspace(-6, 18, 400_001)
    variance = np.exp(2 * log_sigma)
    joint = stats.halfcauchy.logpdf(np.sqrt(variance)) + log_sigma - np.log(n) / 2
    joint -= (n - 1) / 2 * np.log(2 * np.pi * variance) + n * y.var() / (2 * variance)
    joint += stats.norm.logpdf(y.mean(), 0, np.sqrt(1 + variance / n))
    assert ((joint[1:-1] > joint[:-2]) & (joint[1:-1] > joint[2:])).sum() == 2
    exact, weights = model.exact(), special.softmax(joint)
    step = log_sigma[1] - log_sigma[0]
    assert exact.log_evidence == pytest.approx(special.logsumexp(joint, b=step), abs=1e-7)
    assert exact.marginals["sigma"].cdf(1) == pytest.approx(weights[variance < 1].sum(), abs=1e-7)
    share = n / (n + variance)
    below = weights @ stats.norm.cdf(1.0, share * y.mean(), np.sqrt(1 - share + 1e-300))
    assert exact.marginals["beta[x0]"].cdf(1.0) == pytest.approx(below, abs=1e-7)


@every_prior
@pytest.mark.parametrize("outlier", [0.0, 25.0])
def test_leave_one_out_is_a_ratio_of_evidences(name, outlier):
    X, y = small_data()
    y[4] += outlier
    loo = LinearRegression(X, y, PRIORS[name]).exact().loo()
    whole = dense_log_evidence(name, X, y)
    for row in (0, 4):
        others = dense_log_evidence(name, X, y, np.arange(len(y)) != row)
        assert loo.elpd_i.values[row] == pytest.approx(whole - others, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in PROPER if name != "default"])
@pytest.mark.parametrize(("n", "outlier", "units"), [(12, 0, 1), (12, 1e7, 1), (3, 0, 1e6)])
def test_leave_one_out_equals_refitting(name, n, outlier, units):
    X, y = small_data(n)
    X, y[1] = X * units, y[1] + outlier
    exact = LinearRegression(X, y, PRIORS[name]).exact()
    table = exact.loo().table()
    for row in range(3):
        without = LinearRegression(np.delete(X, row, 0), np.delete(y, row), PRIORS[name]).exact()
        prediction = without.predict(X[[row]]).iloc[0]
        expected = [prediction["mean"], prediction.sd_observed]
        expected.append(exact.log_evidence - without.log_evidence)
        assert_allclose(table.iloc[row], expected, rtol=1e-6)


def test_under_jzs_a_row_with_its_own_column_has_no_predictive_variance():
    X, y = small_data()
    X[:, 2] = np.arange(12) == 4
    sd = LinearRegression(X, y, JZSPrior()).exact().loo().sd
    assert list(np.flatnonzero(np.isinf(sd))) == [4]


def test_mle_is_least_squares():
    model = small_model("default")
    pd.testing.assert_series_equal(model.mle().coef, model.least_squares().coef)


def test_arviz_compares_leave_one_out_results():
    cars = example("cars")
    loos = {
        f: LinearRegression.from_formula(f, cars).exact().loo()
        for f in ("dist ~ 1", "dist ~ speed")
    }
    table = az.compare(loos, round_to="none")
    assert list(table.index) == ["dist ~ speed", "dist ~ 1"]
    assert table.elpd.iloc[0] == pytest.approx(loos["dist ~ speed"].elpd_i.sum())
    assert 2 < table.p.iloc[0] < 4  # two coefficients and the noise


@every_prior
@pytest.mark.parametrize("column", [0, 2])
def test_term_bayes_factor_is_a_ratio_of_two_models(name, column):
    X, y = small_data()
    model, kept = small_model(name), np.arange(3) != column
    prior = model.prior
    if isinstance(prior, NormalPrior):
        prior = NormalPrior(
            MEAN[kept], SD[kept], prior.noise_sd, noise_variance=prior.noise_variance
        )
    elif isinstance(prior, NormalInverseGamma):
        cov = np.linalg.inv(PRECISION) if prior.precision.ndim == 2 else np.diag(SD**2)
        slope = cov[kept, column] / cov[column, column]
        given_zero = cov[kept][:, kept] - np.outer(slope, cov[column, kept])
        mean = MEAN[kept] - slope * MEAN[column]
        prior = NormalInverseGamma(mean, np.linalg.inv(given_zero), 2.5, 3.5)
    smaller = LinearRegression(X[:, kept], y, prior).exact().log_evidence
    expected = model.exact().log_evidence - smaller
    assert model.term_log_bf10(f"x{column}") == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("X", [np.ones((12, 1)), small_data()[0]])
def test_term_bayes_factor_is_the_savage_dickey_ratio(X):
    model = LinearRegression(X, small_data()[1], NormalPrior(0.3, 2, HalfNormal(3)))
    ratio = stats.norm.pdf(0, 0.3, 2) / model.exact().marginals["beta[x0]"].pdf(0)
    assert model.term_log_bf10("x0") == pytest.approx(np.log(ratio), abs=1e-5)


def test_a_factor_leaves_with_all_its_columns():
    fits = [
        LinearRegression.from_formula(f, example("mtcars"))
        for f in ("mpg ~ wt + C(cyl)", "mpg ~ wt")
    ]
    expected = fits[0].exact().log_evidence - fits[1].exact().log_evidence
    assert fits[0].term_log_bf10("C(cyl)") == pytest.approx(expected)
    with pytest.raises(ValueError, match="intercept has no Bayes factor"):
        fits[0].term_log_bf10("Intercept")
    with pytest.raises(ValueError, match="did you mean 'wt'"):
        fits[0].term_log_bf10("wtt")


@pytest.mark.parametrize(("curvature", "best"), [(0.0, 1), (0.5, 2)])
def test_evidence_chooses_the_feature_map(curvature, best):
    x = np.linspace(-2, 2, 60)
    y = 1 + x + curvature * x**2 + np.random.default_rng(0).normal(0, 0.3, 60)
    evidences = [
        LinearRegression(x, y, NormalPrior(0, 2, 0.3), features=lambda x, d=d: np.vander(x, d + 1))
        .exact()
        .log_evidence
        for d in range(4)
    ]
    assert np.argmax(evidences) == best


def test_bic_tracks_the_evidence_and_the_prior_fades():
    gaps, pulls = [], []
    for n in (100, 10_000, 100_000):
        X, y = small_data(n)
        model = LinearRegression(X, y, PRIORS["known noise"])
        fit, exact = model.least_squares(), model.exact()
        best = stats.norm.logpdf(fit.residuals, 0, 1.7).sum()
        assert model.bic() == pytest.approx(-2 * best + 3 * np.log(n))
        # Laplace's method gives the term that BIC leaves out.
        left_out = stats.norm.logpdf(fit.coef, MEAN, SD).sum()
        left_out -= np.linalg.slogdet(X.T @ X / (2 * np.pi * n * 1.7**2))[1] / 2
        gaps.append(abs(exact.log_evidence + model.bic() / 2 - left_out))
        pulls.append(np.abs(exact.mean - fit.coef).max())
    assert gaps[2] < gaps[0] / 100
    assert pulls[2] < pulls[0] / 100


@pytest.mark.parametrize(("n", "noise"), [(5, 1.0), (40, 1e-6), (100_000, 30.0)])
def test_zellner_formulas_agree_with_the_general_route(n, noise):
    X, _ = small_data(n)
    y = X[:, 0] + np.random.default_rng(2).normal(0, noise, n)
    total = n * y.var()
    unexplained = LinearRegression(X, y).least_squares().rss / total
    half = (n - 1) / 2
    null = special.gammaln(half) - half * np.log(np.pi * total) - np.log(n) / 2

    def given(g):  # Liang, Paulo, Molina, Clyde and Berger (2008), equation 6
        return (half - 1) * np.log1p(g) - half * np.log1p(g * unexplained)

    log_g = np.linspace(-10, 70, 4001)
    mixed = given(np.exp(log_g)) + stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=n / 8) + log_g
    jzs = mixed.max() + np.log(integrate.trapezoid(np.exp(mixed - mixed.max()), log_g))
    for prior, log_bf in [(GPrior(), given(n)), (JZSPrior(0.5), jzs)]:
        found = LinearRegression(X, y, prior).exact()
        assert found.log_evidence == pytest.approx(null + log_bf, abs=1e-7)
        assert "flat prior on the intercept" in found.arbitrary_constant


@reference_cases("regression_jzs")
def test_jzs_reference(case):
    spec, data = case["spec"], reference_data(case)

    def log_evidence(right):
        formula = f"{spec['response']} ~ {right}"
        return (
            LinearRegression.from_formula(formula, data, JZSPrior(spec["r"])).exact().log_evidence
        )

    subsets = {key: key.partition("[")[2][:-1] for key in case["expected"]}
    assert_matches(case, {k: log_evidence(s) - log_evidence("1") for k, s in subsets.items()})


@reference_cases("linear_evidence_conjugate")
def test_radiata_pine(case):
    pine = reference_data({"data": "data/radiata.csv"})
    prior = NormalInverseGamma([3000, 185], [0.06, 6], 3, 180_000)
    found = {
        x: LinearRegression.from_formula(f"y ~ center({x})", pine, prior).exact().log_evidence
        for x in "xz"
    }
    own = found[case["spec"].get("predictors", "x")[0]]
    assert_matches(case, {"log_evidence": own, "bf21": np.exp(found["z"] - found["x"])})


@every_prior
def test_models_and_results_pickle(name):
    model = small_model(name)
    exact = model.exact()
    again, result = pickle.loads(pickle.dumps((model, exact)))
    assert again.describe() == model.describe()
    pd.testing.assert_frame_equal(result.summary(), again.exact().summary())


def test_the_exact_side_imports_no_sampler():
    script = """
import sys
from exactbayes.models import LinearRegression
model = LinearRegression([[1, 0], [1, 1], [1, 3], [1, 4]], [1, 3, 2, 6])
repr(model.exact()), repr(model.least_squares()), model.exact().predict([[1, 2]])
assert not {"pymc", "pytensor", "arviz", "xarray", "numba", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
