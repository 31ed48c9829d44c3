"""ML and REML, against lme4 and the dense likelihood."""

import numpy as np
import pytest
from scipy import stats

from exactbayes.models import LinearRegression
from tests.data import assert_matches, reference_cases, reference_data
from tests.mixed.brute_force import covariance_of, grouped

fit = LinearRegression.from_formula


@reference_cases("mixed_ml")
def test_lme4(case):
    model = fit(case["spec"]["formula"], reference_data(case))
    ml, reml = model.mle(), model.mle(reml=True)
    found = {"log_lik": ml.log_likelihood, "sigma": ml.sigma}
    found |= {"reml_log_lik": reml.log_likelihood, "reml_sigma": reml.sigma}
    found |= {f"{k}[{j}]": x for k in ("coef", "se") for j, x in enumerate(getattr(ml, k))}
    assert_matches(case, found)
    assert ml.singular == ("dyestuff2" in case["id"])


@pytest.mark.parametrize("noise_sd", [None, "se"])
def test_the_reported_fit_is_the_maximum_of_the_dense_likelihood(noise_sd):
    data = grouped(80)
    data["y"] += np.linspace(-1, 1, 6)[data.g] * data.x
    model = fit("y ~ x + (x | g)", data, noise_sd=noise_sd)
    ml, X = model.mle(), model.design.matrix
    residual = data.y - X @ ml.coef

    def covariance(a, b, r, sigma):
        root = np.array([[a, 0], [b * r, b * np.sqrt(1 - r**2)]])
        noise = data.se**2 if noise_sd else np.full(80, sigma**2)
        return covariance_of(data.g, X, root) + np.diag(noise)

    best = np.array([*ml.group_sd, *ml.group_corr, ml.sigma or 1.0])
    V = covariance(*best)
    assert ml.log_likelihood == pytest.approx(stats.multivariate_normal(cov=V).logpdf(residual))
    for step in 1 - 0.02 * np.eye(4)[: 4 - bool(noise_sd)]:
        worse = stats.multivariate_normal(cov=covariance(*best * step)).logpdf(residual)
        assert worse < ml.log_likelihood
    np.testing.assert_allclose(ml.cov, np.linalg.inv(X.T @ np.linalg.solve(V, X)))
    fitted = data.y - covariance(0, 0, 0, best[3]) @ np.linalg.solve(V, residual)
    np.testing.assert_allclose(ml.predict(data)["mean"], fitted)
    effects = ml.effects.to_numpy().reshape(6, 2)[data.g]
    np.testing.assert_allclose(np.vecdot(X, effects + ml.coef.to_numpy()), fitted)
