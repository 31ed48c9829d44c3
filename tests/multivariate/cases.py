"""Data and priors that the multivariate tests share."""

import numpy as np
import pandas as pd
from scipy import stats

from exactbayes.models import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    NormalInverseWishart,
)
from exactbayes.models.priors.scale import Gamma

FALSE_ALARM = 1e-4  # for each test
Z_MAX = stats.norm.isf(FALSE_ALARM / 2)
COV = np.array([[2.0, 0.9, -0.4], [0.9, 1.5, 0.2], [-0.4, 0.2, 0.7]])
MEAN = np.array([1.0, -2.0, 0.5])

# Off-centre, with no unit scale and fractional degrees of freedom, so that any slip shows.
PRIORS = {
    "lkj": LKJPrior(1.4, [Gamma(3, 2), Gamma(2, 1.5), Gamma(4, 5)], [0.3, -1, 2], [0.7, 2, 1.3]),
    "precision": LKJPrecisionPrior(1.3, [0.6, 0.4, 1.1], [0.3, -1, 2], 0.7),
    "wishart": NormalInverseWishart([0.3, -1, 2], 1.9, 5.5, 1.7 * COV[::-1, ::-1]),
    "known": KnownCovariance(COV, [0.3, -1, 2], 0.3 * COV[::-1, ::-1]),
}


def table(n=7):
    rows = np.random.default_rng(n).multivariate_normal(MEAN, COV, n)
    return pd.DataFrame(rows, columns=["a", "b", "c"])


def equicorrelated(n, k, correlation):
    rng = np.random.default_rng([n, k])
    own, shared = rng.standard_normal((n, k)), rng.standard_normal((n, 1))
    return np.sqrt(1 - correlation) * own + np.sqrt(correlation) * shared


def summaries(mu, cov, columns):
    """Label the textbook summaries of (m, k) means and (m, k, k) covariances."""
    sd, precision = np.sqrt(np.einsum("mii->mi", cov)), np.linalg.inv(cov)
    values = {}
    for i, a in enumerate(columns):
        values |= {f"mu[{a}]": mu[:, i], f"sd[{a}]": sd[:, i]}
        for j, b in list(enumerate(columns))[i + 1 :]:
            scale = np.sqrt(precision[:, i, i] * precision[:, j, j])
            values[f"corr[{a}, {b}]"] = cov[:, i, j] / sd[:, i] / sd[:, j]
            values[f"partial_corr[{a}, {b}]"] = -precision[:, i, j] / scale
    return values


def own_draws(exact, size):
    draws = exact.joint_draws(size, np.random.default_rng(1))
    cov = draws["corr"] * draws["sd"][:, :, None] * draws["sd"][:, None, :]
    values = summaries(draws["mu"], cov, exact.coords["column"])
    a, b = exact.coords["column"][:2]
    np.testing.assert_allclose(draws["partial_corr"][:, 0, 1], values[f"partial_corr[{a}, {b}]"])
    return values


def misfits(marginals, draws):
    """Return the labels whose draws fail Kolmogorov and Smirnov's test, after Bonferroni."""
    assert set(marginals) == set(draws)
    p_values = {name: stats.kstest(x, marginals[name].cdf).pvalue for name, x in draws.items()}
    return [name for name, p in p_values.items() if p < FALSE_ALARM / len(draws)]
