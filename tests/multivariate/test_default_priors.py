"""No setting that is left out overrules the data."""

import numpy as np
import pytest

from exactbayes.models import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    MultivariateNormal,
    NormalInverseWishart,
)

NOISE = np.random.default_rng(0).normal(size=(50, 2))


def holds(marginal, value):
    lower, upper = marginal.ppf(np.array([0.1, 0.9]))
    return lower < value < upper


@pytest.mark.parametrize("kind", [LKJPrior, LKJPrecisionPrior, NormalInverseWishart])
def test_a_correlation_near_one_stays_there(kind):
    model = MultivariateNormal(NOISE @ [[1, 1], [0, 1e-3]], kind())
    assert holds(model.exact().marginals["corr[x0, x1]"], model.moments.corr.iloc[0, 1])


@pytest.mark.parametrize(
    "prior",
    [
        LKJPrior(mean=0),
        LKJPrecisionPrior(mean=0),
        NormalInverseWishart(mean=0),
        KnownCovariance(1, mean=0),
    ],
)
def test_a_distant_prior_mean_gets_a_width_that_reaches_the_data(prior):
    marginals = MultivariateNormal(NOISE + 1000, prior).exact().marginals
    assert holds(marginals["mu[x0]"], 1000 + NOISE[:, 0].mean())
    assert "sd[x0]" not in marginals or holds(marginals["sd[x0]"], NOISE[:, 0].std())


@pytest.mark.parametrize("shape", [(50, 2), (15, 10), (5, 10)])
def test_loosely_tied_columns_keep_the_whole_default_scale(shape):
    data = np.random.default_rng(0).normal(size=shape)
    prior = MultivariateNormal(data, NormalInverseWishart()).prior
    np.testing.assert_allclose(np.diag(prior.scale), data.var(axis=0, ddof=1))
    assert prior.mean_weight == 0.16
