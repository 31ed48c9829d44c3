"""Sample moments, the MLE, and the algebra of the normal distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

from exactbayes.models import JointNormal, MultivariateNormal, NormalInverseWishart
from tests.data import assert_matches, reference_cases, reference_data
from tests.multivariate.cases import COV, FALSE_ALARM, MEAN, PRIORS, table

NAMES = ["a", "b", "c"]
NORMAL = JointNormal(pd.Series(MEAN, NAMES), COV)
POINTS = table(5).to_numpy()


@reference_cases("multivariate_normal")
def test_reference(case):
    data = reference_data(case)[case["spec"]["columns"]]
    model = MultivariateNormal(data)
    moments, fit = model.moments, model.mle()
    got = {f"mean[{name}]": value for name, value in fit.mean.items()}
    for name, matrix in {"cov": moments.cov, "cov_mle": fit.cov, "corr": moments.corr}.items():
        got |= {f"{name}[{a},{b}]": value for (a, b), value in matrix.stack().items()}
    distances = JointNormal(moments.mean, moments.cov).mahalanobis_sq(data)
    got |= {f"mahalanobis_sq[{row}]": value for row, value in enumerate(distances)}
    got |= {"max_log_lik": fit.log_likelihood, "log_det_cov_mle": np.linalg.slogdet(fit.cov)[1]}
    assert_matches(case, got)


def test_sample_moments_match_pandas():
    data = table()
    moments = MultivariateNormal(data).moments
    pd.testing.assert_series_equal(moments.mean, data.mean())
    pd.testing.assert_frame_equal(moments.cov, data.cov())
    pd.testing.assert_frame_equal(moments.corr, data.corr())


def test_the_mle_is_the_numerical_maximum():
    data = table(12)
    model = MultivariateNormal(data)

    def cov_of(theta):
        lower = np.zeros((3, 3))
        lower[np.tril_indices(3)] = theta[3:]
        return lower @ lower.T

    def loss(theta):
        return -stats.multivariate_normal(theta[:3], cov_of(theta)).logpdf(data).sum()

    best = optimize.minimize(loss, [*MEAN, 1, 0, 1, 0, 0, 1])
    fit = model.mle()
    np.testing.assert_allclose(fit.mean, best.x[:3], atol=1e-5)
    np.testing.assert_allclose(fit.cov, cov_of(best.x), atol=1e-4)
    assert fit.log_likelihood == pytest.approx(-best.fun)
    assert model.bic() == pytest.approx(2 * best.fun + 9 * np.log(12))
    interval = stats.ttest_1samp(data["b"], 0).confidence_interval(0.9)
    assert list(fit.summary(0.9).loc["b", ["lower", "upper"]]) == pytest.approx(list(interval))


def test_bic_holds_a_known_covariance_fixed():
    data = table()
    best = stats.multivariate_normal(data.mean(), COV).logpdf(data).sum()
    bic = MultivariateNormal(data, prior=PRIORS["known"]).bic()
    assert bic == pytest.approx(-2 * best + 3 * np.log(7))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (table(3), r"no more rows \(3\) than columns \(3\)"),
        (table().assign(d=lambda t: 1e8 * (t.a - 0.1 * t.c) + 1e12), r"\['a', 'c', 'd'\].*collin"),
        (table().assign(d=0.1), r"\['d'\] of data are constant"),
    ],
)
def test_a_missing_mle_says_why(data, cause):
    with pytest.raises(ValueError, match=f"{cause}.*MLE does not exist"):
        MultivariateNormal(data, prior=NormalInverseWishart(scale=1)).mle()


@pytest.mark.parametrize("n", [1, 2, 30])
def test_log_likelihood_from_the_moments(n):
    data = table(n)
    moments = MultivariateNormal(data[["c", "a", "b"]], prior=PRIORS["known"]).moments
    expected = np.sum(stats.multivariate_normal(MEAN, COV).logpdf(data))
    assert NORMAL.log_likelihood_of(moments) == pytest.approx(expected)


def test_density_precision_and_square_root():
    twin = stats.multivariate_normal(MEAN, COV)
    assert NORMAL.logpdf(POINTS) == pytest.approx(twin.logpdf(POINTS))
    assert NORMAL.pdf({"c": 1, "a": 2, "b": 3}) == pytest.approx(twin.pdf([2, 3, 1]))
    root = linalg.sqrtm(COV)
    np.testing.assert_allclose(NORMAL.precision @ COV, np.eye(3), atol=1e-14)
    np.testing.assert_allclose(NORMAL.sqrt_cov, root)
    np.testing.assert_allclose(NORMAL.unwhiten(POINTS), MEAN + POINTS @ root)
    np.testing.assert_allclose(NORMAL.whiten(POINTS), (POINTS - MEAN) @ np.linalg.inv(root))


def test_the_mahalanobis_form_is_chi_squared_with_k_degrees_of_freedom():
    rows = np.random.default_rng(0).multivariate_normal(MEAN, COV, 2000)
    for sample in rows, NORMAL.draw(2000, seed=1):
        distances = NORMAL.mahalanobis_sq(sample)
        assert stats.kstest(distances, stats.chi2(3).cdf).pvalue > FALSE_ALARM / 2
        assert stats.kstest(distances, stats.chi2(4).cdf).pvalue < FALSE_ALARM


def test_linear_maps_agree_with_the_moments_of_mapped_data():
    data = table(9)
    fit = MultivariateNormal(data).mle()
    weights = pd.DataFrame([[1, 2, 0], [0, -1, 3]], index=["u", "v"], columns=["c", "a", "b"])
    mapped = data @ weights.T + [5, 6]
    pd.testing.assert_series_equal(fit.linear(weights, [5, 6]).mean, mapped.mean())
    pd.testing.assert_frame_equal(fit.linear(weights).cov, mapped.cov(ddof=0))
    assert fit.linear([1, -1, 0]).sd.item() == pytest.approx((data.a - data.b).std(ddof=0))


def test_conditionals_and_partial_correlations_agree_with_regression():
    data = table(9)
    fit = MultivariateNormal(data).mle()
    design = np.c_[np.ones(9), data.b]
    coef = np.linalg.lstsq(design, data[["a", "c"]])[0]
    residuals = data[["a", "c"]] - design @ coef
    given = fit.conditional({"b": 0.4})
    np.testing.assert_allclose(given.mean, [1, 0.4] @ coef)
    pd.testing.assert_frame_equal(given.cov, residuals.cov(ddof=0))
    assert fit.partial_corr.loc["a", "c"] == pytest.approx(residuals.corr().loc["a", "c"])
    pd.testing.assert_frame_equal(fit.marginal(["c", "a"]).cov, data[["c", "a"]].cov(ddof=0))


def test_a_singular_covariance_has_moments_and_draws_but_no_density():
    for singular in NORMAL.linear([[1, 1, 0], [2, 2, 0]]), JointNormal([0, 0], [[1, 2], [2, 4]]):
        spread = singular.draw(5, seed=0) - singular.mean
        np.testing.assert_allclose(2 * spread.iloc[:, 0], spread.iloc[:, 1])
        with pytest.raises(ValueError, match="singular"):
            singular.logpdf([0, 0])
    with pytest.raises(ValueError, match="positive semi-definite"):
        JointNormal([0, 0], [[1, 2], [2, 1]])


def test_scales_may_differ_by_many_orders():
    units = np.array([1e-8, 1e8, 1e3])
    scaled = JointNormal(MEAN * units, COV * np.outer(units, units))
    assert scaled.logpdf(POINTS * units) == pytest.approx(NORMAL.logpdf(POINTS) - np.log(1e3))
    lengths = (scaled.whiten(POINTS * units) ** 2).sum(axis=1)
    assert lengths == pytest.approx(NORMAL.mahalanobis_sq(POINTS))
    root = scaled.sqrt_cov.to_numpy()
    np.testing.assert_allclose(root @ root.T, scaled.cov)
    np.testing.assert_allclose(scaled.partial_corr, NORMAL.partial_corr)
