"""Poisson and negative binomial regression, against R, outside values and plain grids."""

from functools import cache

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from exactbayes import models as m
from exactbayes.models.counts.exact.shape import ShapePosterior
from exactbayes.models.counts.families import WeighedFamilies
from exactbayes.models.counts.sampled import _log_scaled_rising_factorial
from tests.data import assert_matches, example, reference_cases, reference_data
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density

FAMILIES = {"poisson": m.PoissonRegression, "negative_binomial": m.NegativeBinomialRegression}
both = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
RATES = "y ~ x + offset(log(time))"


def rates(n_rows=12):
    rng = np.random.default_rng(0)
    x, time = rng.normal(size=n_rows), rng.lognormal(2, 1, n_rows)
    y = rng.poisson(time * np.exp(x / 2 - 1) * rng.gamma(2, 0.5, n_rows))
    return pd.DataFrame({"y": y, "x": x, "time": time, "n": rng.integers(0, 4, n_rows)})


@reference_cases("glm_evidence", "glm_mle")
def test_reference_values(case):
    spec = case["spec"]
    if spec["family"] not in FAMILIES or "|" in spec["formula"]:
        pytest.skip("not a regression of counts without groups")
    prior = m.NormalPrior(0, spec.get("coefficient_sd", 1))
    model = FAMILIES[spec["family"]].from_formula(spec["formula"], reference_data(case), prior)
    if case["kind"] == "glm_evidence":
        assert_matches(case, {"log_evidence": model.exact().log_evidence})
        return
    fit = model.mle()
    got = {f"{key}[{j}]": x for key in ("coef", "se") for j, x in enumerate(getattr(fit, key))}
    assert_matches(case, got | {"log_lik": fit.log_likelihood, "shape": getattr(fit, "shape", 0)})


def test_the_maxima_are_those_of_r():
    formula, data = "breaks ~ wool + tension", example("warpbreaks")
    fit = m.NegativeBinomialRegression.from_formula(formula, data).mle()
    np.testing.assert_allclose(
        [fit.shape, fit.shape_se, fit.deviance, fit.null_deviance, fit.aic, fit.se["wool[T.B]"]],
        [9.94438544, 2.56132648, 53.7225707, 75.46397911, 408.76380778, 0.1009613994],
        rtol=1e-6,
    )
    poisson = m.PoissonRegression.from_formula(formula, data)
    assert poisson.mle().dispersion == pytest.approx(4.26152188)
    assert poisson.exact().dispersion == pytest.approx(4.26152188, rel=1e-4)
    assert "overdispersed" in repr(poisson.exact())


def test_offset_and_weights_as_in_statsmodels():
    sm, data = pytest.importorskip("statsmodels.api"), rates()
    fit = m.PoissonRegression.from_formula(RATES, data, weights="n").mle()
    long = data.loc[data.index.repeat(data.n)]
    X = sm.add_constant(long[["x"]])
    other = sm.GLM(long.y, X, sm.families.Poisson(), exposure=long.time).fit(tol=1e-12)
    np.testing.assert_allclose([fit.coef, fit.se], [other.params, other.bse], rtol=1e-6)
    np.testing.assert_allclose(fit.predict(long)["mean"], other.fittedvalues, rtol=1e-6)
    np.testing.assert_allclose(
        [fit.log_likelihood, fit.deviance, fit.null_deviance, fit.df_resid, fit.bic],
        [other.llf, other.deviance, other.null_deviance, other.df_resid, other.bic_llf],
    )


@cache
def grid(family, counts):
    """Return nodes of the log mean, each one's law of y, and the log of its mass."""
    eta, log_cv = np.arange(-12, 16, 0.02), np.arange(-15, 3.5, 0.2)[:, None]
    logs = stats.norm.logpdf(eta, 1, 2) + np.log(0.02)
    shape = np.exp(-2 * log_cv)

    def log_pmf(y, exposure=1.0):
        mean = exposure * np.exp(eta)
        if family is m.PoissonRegression:
            return stats.poisson.logpmf(y, mean)
        rising = sum(np.log1p(k / shape) for k in range(y))
        tail = (y + shape) * np.log1p(mean / shape)
        return rising + y * np.log(mean) - special.gammaln(y + 1) - tail

    if family is m.NegativeBinomialRegression:
        logs = logs + log_cv - np.exp(log_cv) + np.log(0.2)
    return log_pmf, logs + sum(map(log_pmf, counts))


@both
@pytest.mark.parametrize("counts", [(3, 0, 14, 6, 1), (20, 22, 19), (0, 0)])
def test_evidence_prediction_and_leave_one_out_against_a_grid(family, counts):
    data = pd.DataFrame({"y": counts, "time": 1.0})
    exact = family.from_formula("y ~ 1 + offset(log(time))", data, m.NormalPrior(1, 2)).exact()
    log_pmf, logs = grid(family, counts)
    truth = special.logsumexp(logs)
    assert exact.log_evidence == pytest.approx(truth, abs=3e-6)  # each is aimed at 1e-6
    cdf = np.cumsum([np.exp(logs - truth + log_pmf(y, 1.5)).sum() for y in range(40)])
    observed = exact.predictive({"time": [1.5]}).observed
    np.testing.assert_allclose(observed.cdf(np.arange(40)[:, None])[:, 0], cdf, atol=3e-3)
    assert observed.ppf(0.6) == np.searchsorted(cdf, 0.6)
    left_out = truth - special.logsumexp(logs - log_pmf(counts[0]))
    assert exact.loo().table()["log_density"].iloc[0] == pytest.approx(left_out, abs=5e-3)


def test_a_count_is_predicted_smoothly_where_its_mean_is_the_greater_unknown():
    exact = m.PoissonRegression.from_formula(RATES, rates()).exact()
    table = exact.predict({"x": [0.0], "time": [1e9]})
    miss = (table.observed_upper - table.latent_upper) / table.sd_latent
    assert abs(miss.item()) < 0.01


@both
def test_the_units_of_the_exposure_change_nothing(family):
    first, second = (
        family.from_formula(RATES, rates().eval(f"time = time * {c}")) for c in (1, 1e7)
    )
    assert first.exact().log_evidence == pytest.approx(second.exact().log_evidence, abs=1e-5)
    assert first.term_log_bf10("x") == pytest.approx(second.term_log_bf10("x"), abs=1e-5)


@both
def test_a_weight_is_so_many_copies_of_a_row(family):
    data, formula = rates(), "y ~ offset(log(time))"
    model = family.from_formula(formula, data, weights="n")
    exact = model.exact()
    for copies in (
        family.from_formula(formula, data.loc[data.index.repeat(data.n)]).exact(),
        model.with_observed(model.observed).exact(),
    ):
        assert copies.log_evidence == pytest.approx(exact.log_evidence, abs=1e-5)
    np.testing.assert_allclose(exact.loo().elpd_i, copies.loo().elpd_i, atol=5e-3)
    assert_form_has_the_textbook_density(model)
    assert_bayes_rule_holds(model)


@both
def test_counts_of_a_billion(family):
    y = np.random.default_rng(0).poisson(1e9, 4)
    model = family(np.ones(4), y)
    exact = model.exact()
    assert exact.error < 1e-5
    assert exact.log_evidence == pytest.approx(model.laplace().log_evidence, abs=0.05)


@both
def test_pymc_gets_counts_past_32_bits_whole(family):
    model = family(np.ones(4), np.random.default_rng(0).poisson(5e9, 4))
    assert_bayes_rule_holds(model, allowed=1e-3)  # log factorials of 1e11 round at 1e-5


@pytest.mark.parametrize("shape", [1e-3, 1, 999, 1001, 1e9, 1e100])
def test_the_rising_factorial_keeps_its_digits_for_any_shape(shape):
    counts = [0, 1, 7, 3000]
    found = _log_scaled_rising_factorial(pt.constant(shape, dtype=float), np.array(counts, float))
    expected = [np.log1p(np.arange(k) / shape).sum() for k in counts]
    np.testing.assert_allclose(found.eval(mode="FAST_COMPILE"), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("shape", [2, 1e9])
def test_the_series_for_many_rows_gives_the_plain_integral(shape, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = rng.poisson(np.exp(1 + x / 5) * rng.gamma(shape, 1 / shape, 1500))
    posterior = m.NegativeBinomialRegression(np.c_[np.ones(1500), x], y)._posterior()
    assert posterior._series(1e-3, 1e4)
    quick = posterior.integrate(tolerance=1e-3)
    monkeypatch.setattr(ShapePosterior, "_series", lambda *_: None)
    plain = posterior.integrate(tolerance=1e-3)
    assert quick.log_integral == pytest.approx(plain.log_integral, abs=2e-3)


def test_the_weighed_bayes_factor_is_a_ratio_of_summed_evidences():
    models = {name: family.from_formula(RATES, rates()) for name, family in FAMILIES.items()}
    larger = [model.exact().log_evidence for model in models.values()]
    smaller = [
        family.from_formula("y ~ offset(log(time))", rates()).exact().log_evidence
        for family in FAMILIES.values()
    ]
    expected = np.logaddexp(*larger) - np.logaddexp(*smaller)
    assert WeighedFamilies(models).term_log_bf10("x") == pytest.approx(expected, abs=1e-5)


@both
def test_a_level_with_only_zeros_has_no_maximum(family):
    model = family.from_formula("y ~ g", {"y": [3, 15, 0, 0], "g": list("aabb")})
    with pytest.raises(m.SeparationError, match=r"g\[T.b\].* only zero counts"):
        model.mle()
    assert model.exact().rate_ratios().loc["g[T.b]", "upper"] < 1


def test_the_shape_has_no_maximum_without_overdispersion():
    with pytest.raises(ValueError, match="no overdispersion"):
        m.NegativeBinomialRegression(np.ones(4), [4, 5, 5, 6]).mle()


@both
@pytest.mark.parametrize(
    ("column", "value"), [("y", -1), ("y", 0.5), ("n", -1), ("n", 0.5), ("time", 0), ("time", -2)]
)
def test_a_bad_value_names_its_row(family, column, value):
    data = rates().astype(float).set_axis(list("abcdefghijkl"))
    data.loc["h", column] = value
    for missing in ("raise", "drop"):
        with pytest.raises(ValueError, match=r"whole and not negative.*'h'|'h'.*must be positive"):
            family.from_formula(RATES, data, weights="n", missing=missing)
