"""New rows, left-out rows and the posterior mode."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactbayes.models import MultivariateNormal
from tests.multivariate.cases import FALSE_ALARM, PRIORS, table

ROW = pd.Series({"a": 2.0, "b": -1.0, "c": 0.0})
# The LKJ evidences are good to 0.003 each, and a mixture of 20,000 covariances to about 1%.
ALLOWED = dict.fromkeys(PRIORS, 1e-9) | {"lkj": 0.03}
every_prior = pytest.mark.parametrize("name", PRIORS)


def exact_of(data, name):
    return MultivariateNormal(data, prior=PRIORS[name]).exact()


@every_prior
def test_the_predictive_density_is_a_ratio_of_evidences(name):
    fewer, more = exact_of(table(), name), exact_of(pd.concat([table(), ROW.to_frame().T]), name)
    ratio = more.log_evidence - fewer.log_evidence
    assert fewer.predictive().logpdf(ROW) == pytest.approx(ratio, abs=ALLOWED[name])
    summary, predicted = fewer.summary().iloc[:3], fewer.predict()
    np.testing.assert_allclose(predicted["latent_upper"], summary["upper"], atol=ALLOWED[name])


def test_the_lkj_predictive_conditions_maps_and_draws_coherently():
    new = exact_of(table(), "lkj").predictive()
    product = new.marginal("b").logpdf(ROW[["b"]]) + new.conditional({"b": -1}).logpdf(
        ROW[["c", "a"]]
    )
    assert product == pytest.approx(new.logpdf(ROW))
    contrast, weights = new.linear([1, -2, 0.5], 3), np.array([1, -2, 0.5])
    assert contrast.cov.iloc[0, 0] == pytest.approx(weights @ new.cov @ weights)
    draws = new.draw(1000, seed=0) @ weights + 3
    for stretch, fits in (1, True), (1.5, False):
        test = stats.kstest(stretch * draws, lambda x: contrast.by_column().cdf(x[:, None])[:, 0])
        assert (test.pvalue > FALSE_ALARM) == fits


@every_prior
def test_leaving_a_row_out_is_fitting_without_it(name):
    data = table(12).set_axis(list("ABCDEFGHIJKL"))
    data.loc["C", "a"] = 12 if name == "lkj" else 1e5  # so far out that it needs a refit
    loo = exact_of(data, name).loo().table()
    for label in "CD":
        new = exact_of(data.drop(index=label), name).predictive()
        expected = [*new.mean, *np.sqrt(np.diag(new.cov)), new.logpdf(data.loc[label])]
        assert list(loo.loc[label]) == pytest.approx(expected, rel=1e-7, abs=ALLOWED[name])


def log_posterior(model, values):
    """Up to a constant, over the means, the sds and the correlations."""
    prior, mu, sd, corr = model.prior, values[:3], values[3:6], np.eye(3)
    corr[np.triu_indices(3, 1)] = corr[np.tril_indices(3, -1)] = values[6:9]
    cov = corr * np.outer(sd, sd)
    log_likelihood = stats.multivariate_normal(mu, cov).logpdf(model.data).sum()
    if hasattr(prior, "df"):
        log_mu = stats.multivariate_normal(prior.mean, cov / prior.mean_weight).logpdf(mu)
        return log_likelihood + log_mu + stats.invwishart(prior.df, prior.scale).logpdf(cov)
    log_sd = sum(each.logpdf(x) for each, x in zip(prior.sd, sd, strict=True))
    log_mu = stats.norm(prior.mean, prior.mean_sd).logpdf(mu).sum()
    return log_likelihood + log_mu + log_sd + (prior.eta - 1) * np.log(np.linalg.det(corr))


@pytest.mark.parametrize("name", ["lkj", "wishart"])
def test_no_step_from_the_mode_gains(name):
    model = MultivariateNormal(table(), prior=PRIORS[name])
    exact = model.exact()
    mode = exact.map()
    assert list(mode.index) == list(exact.marginals)
    steps = 1e-3 * np.vstack([np.eye(9), -np.eye(9)])
    point = mode.to_numpy()[:9]
    assert max(log_posterior(model, point + step) for step in steps) < log_posterior(model, point)


def test_a_singular_sample_has_no_lkj_mode():
    with pytest.raises(ValueError, match="no mode"):
        exact_of(table(3), "lkj").map()


def test_rows_with_missing_values_are_dropped_on_request():
    data = table()
    data.loc[2, "b"] = np.nan
    for given in data, data.to_numpy(), data.astype("Float64"):
        model = MultivariateNormal(given, PRIORS["wishart"], missing="drop")
        assert "6 rows (1 dropped)" in model.describe()
        assert list(model.exact().loo().mean.index) == [0, 1, 3, 4, 5, 6]
        assert model.exact().log_evidence == exact_of(data.dropna(), "wishart").log_evidence
    with pytest.raises(ValueError, match="no row is left"):
        MultivariateNormal(data.assign(a=np.nan), missing="drop")
