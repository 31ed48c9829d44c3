"""The closed forms, against SciPy's distributions and Bayes' rule."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from exactbayes.inference.results.saved_exact import SavedExact
from exactbayes.models import MultivariateNormal, NormalInverseWishart
from exactbayes.models.core.result import Exact
from exactbayes.models.multivariate.exact.wishart import wishart_correlation
from exactbayes.models.numerics.distributions import InverseChi
from tests.multivariate.cases import (
    COV,
    FALSE_ALARM,
    MEAN,
    PRIORS,
    misfits,
    own_draws,
    summaries,
    table,
)


def log_density(prior, mu, cov):
    normal = stats.multivariate_normal(prior.mean, cov / prior.mean_weight)
    return normal.logpdf(mu) + stats.invwishart(prior.df, prior.scale).logpdf(cov)


@pytest.mark.parametrize(
    "data", [table(1), table(2), table(), table().assign(c=lambda t: t.a), table().assign(b=1)]
)
def test_bayes_rule_holds_at_any_point_for_any_data(data):
    model = MultivariateNormal(data, prior=PRIORS["wishart"])
    exact = model.exact()
    for mu, cov in (MEAN, COV), (-MEAN, np.diag([0.5, 3, 1])):
        log_likelihood = np.sum(stats.multivariate_normal(mu, cov).logpdf(data))
        ratio = log_density(model.prior, mu, cov) - log_density(exact.posterior, mu, cov)
        assert log_likelihood + ratio == pytest.approx(exact.log_evidence, abs=1e-10)


def test_known_covariance_against_all_rows_as_one_normal():
    data = table()
    model = MultivariateNormal(data, prior=PRIORS["known"])
    prior, exact = model.prior, model.exact()
    cov = np.kron(np.eye(7), COV) + np.kron(np.ones((7, 7)), prior.mean_cov)
    centre, rows = np.tile(prior.mean, 7), data.to_numpy().ravel()
    assert exact.log_evidence == pytest.approx(stats.multivariate_normal(centre, cov).logpdf(rows))
    gain = np.tile(prior.mean_cov, 7) @ np.linalg.inv(cov)
    mean_cov = prior.mean_cov - gain @ np.tile(prior.mean_cov, 7).T
    np.testing.assert_allclose(exact.mu.cov, mean_cov)
    np.testing.assert_allclose(exact.summary()["mean"], prior.mean + gain @ (rows - centre))
    np.testing.assert_allclose(exact.summary()["sd"], np.sqrt(np.diag(mean_cov)))


@pytest.mark.parametrize("name", ["wishart", "precision", "known"])
def test_the_predictive_is_a_ratio_of_evidences(name):
    data = table()
    before, after = (MultivariateNormal(x, prior=PRIORS[name]).exact() for x in (data[:-1], data))
    expected = after.log_evidence - before.log_evidence
    assert before.predictive().logpdf(data.iloc[-1]) == pytest.approx(expected)


def test_the_predictive_t_has_the_right_parts():
    t = MultivariateNormal(table(), prior=PRIORS["wishart"]).exact().predictive()
    twin, x = stats.multivariate_t(t.mean, t.scale, t.df), np.array([0.2, 3.0, -1.0])
    pair = stats.multivariate_t(t.mean[:2], t.scale.iloc[:2, :2], t.df).logpdf(x[:2])
    assert t.marginal(["a", "b"]).logpdf(x[:2]) == pytest.approx(pair)
    given = t.conditional({"b": 3.0, "a": 0.2})
    assert given.logpdf(-1.0) == pytest.approx(twin.logpdf(x) - pair)
    one = stats.t(given.df, given.mean.item(), np.sqrt(given.scale.iloc[0, 0]))
    assert given.cov.iloc[0, 0] == pytest.approx(one.var())
    distances = t.mahalanobis_sq(t.draw(5000, seed=0)) / 3
    assert stats.kstest(distances, stats.f(3, t.df).cdf).pvalue > FALSE_ALARM
    assert stats.kstest(3 * distances, stats.chi2(3).cdf).pvalue < FALSE_ALARM


def test_marginals_against_scipys_inverse_wishart():
    exact = MultivariateNormal(table(2), prior=PRIORS["wishart"]).exact()
    post, rng = exact.posterior, np.random.default_rng(0)

    def scipy_draws(df):
        cov = stats.invwishart(df, post.scale).rvs(20_000, rng)
        noise = np.matvec(np.linalg.cholesky(cov), rng.standard_normal((len(cov), 3)))
        return summaries(post.mean + noise / np.sqrt(post.mean_weight), cov, "abc")

    assert not misfits(exact.marginals, scipy_draws(post.df))
    assert not misfits(exact.marginals, own_draws(exact, 20_000))
    wrong = misfits(exact.marginals, scipy_draws(post.df - 1))
    assert {label.split("[")[0] for label in wrong} == {"mu", "sd", "corr", "partial_corr"}


@pytest.mark.parametrize(("rho", "df"), [(0.3, 2.1), (-0.95, 19), (0.999, 21), (0.99, 5000)])
def test_the_correlations_density_against_mpmath(rho, df):
    marginal = wishart_correlation(np.arctanh(rho), df)
    for r in marginal.ppf([0.001, 0.5, 0.99]):
        with mpmath.workdps(30):
            p, x, m = mpmath.mpf(rho), mpmath.mpf(r), mpmath.mpf(df)
            constant = (m - 1) * mpmath.gammaprod([m], [m + 0.5]) / mpmath.sqrt(2 * mpmath.pi)
            kernel = (1 - p**2) ** (m / 2) * (1 - x**2) ** ((m - 3) / 2) / (1 - p * x) ** (m - 0.5)
            series = mpmath.nsum(
                lambda j, m=m, z=(1 + p * x) / 2: (
                    mpmath.rf(0.5, j) ** 2 / mpmath.rf(m + 0.5, j) / mpmath.factorial(j) * z**j
                ),
                [0, 300],
            )
        assert marginal.pdf(r) == pytest.approx(float(constant * kernel * series), rel=1e-8)


def test_an_sds_moments_and_density():
    sd = InverseChi(5.5, 2.0)
    moments = [integrate.quad(lambda x, p=p: x**p * sd.pdf(x), 0, np.inf)[0] for p in range(3)]
    assert moments == pytest.approx([1, sd.mean(), sd.mean() ** 2 + sd.std() ** 2])
    assert sd.cdf(sd.ppf([0.01, 0.9])) == pytest.approx([0.01, 0.9])
    assert InverseChi(2.0, 1.0).std() == np.inf


def test_the_posterior_serves_as_the_next_prior():
    data = table()
    first = MultivariateNormal(data[:3], prior=PRIORS["precision"]).exact()
    second = MultivariateNormal(data[3:], prior=first.posterior).exact()
    whole = MultivariateNormal(data, prior=PRIORS["precision"]).exact()
    assert first.log_evidence + second.log_evidence == pytest.approx(whole.log_evidence)
    np.testing.assert_allclose(second.summary(), whole.summary())


def test_hundreds_of_columns_build_only_the_marginals_asked_for():
    data = np.random.default_rng(0).standard_normal((20, 200))
    exact = MultivariateNormal(data, prior=NormalInverseWishart()).exact()
    assert len(exact.marginals) == 200 * 201
    assert exact.marginals["mu[x7]"].mean() == pytest.approx(data[:, 7].mean())
    with pytest.raises(ValueError, match="too many: the limit is 5000"):
        exact.draw(2000)


@pytest.mark.parametrize("n", [2, 400])
def test_the_summary_of_many_columns_is_that_of_each_marginal(n):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(n, 9)) + 3 * rng.normal(size=(n, 1))
    exact = MultivariateNormal(data, NormalInverseWishart()).exact()
    pd.testing.assert_frame_equal(exact.summary(0.9), Exact.summary(exact, 0.9), rtol=0, atol=1e-9)


def test_a_correlation_is_found_in_either_order():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=["a", "b, cm", "c"])
    exact = MultivariateNormal(data, NormalInverseWishart()).exact()
    for marginals in exact.marginals, SavedExact.of(exact, 100).marginals:
        assert marginals["corr[b, cm, a]"] is marginals["corr[a, b, cm]"]
        assert marginals["partial_corr[c, a]"] is marginals["partial_corr[a, c]"]
        assert "corr[a, a]" not in marginals
        assert len(marginals) == 12
