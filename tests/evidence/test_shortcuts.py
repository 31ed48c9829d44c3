"""Repeated rows, the ICAR prior and discrete variables with very many values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from exactbayes.inference import ImproperPriorError, evidence
from exactbayes.inference.graph.model import total
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from tests.evidence.test_models import assert_close

N = 2000
_rng = np.random.default_rng(0)
X, (GROUP, Y) = _rng.integers(0, 2, (N, 3)) * 1.0, _rng.integers(0, 3, (2, N))


def linear(X=X, group=GROUP):
    return pm.Normal("a", shape=3)[group] + pt.dot(X, pm.Normal("b", shape=3))


REPEATING = {
    "logistic": lambda: pm.Bernoulli("y", logit_p=linear(), observed=Y > 0),
    "data": lambda: pm.Poisson(
        "y", pt.exp(linear(pm.Data("X", X), pm.Data("g", GROUP))), observed=pm.Data("n", Y)
    ),
    "softmax": lambda: pm.Categorical("y", logit_p=X @ pm.Normal("b", shape=(3, 3)), observed=Y),
    "ordinal": lambda: pm.OrderedLogistic("y", linear(), np.array([-1.0, 1.0]), observed=Y),
    "inflated": lambda: pm.ZeroInflatedPoisson("y", 0.5, pt.exp(linear()), observed=Y),
    "summed": lambda: pm.Potential("y", -pt.abs(Y - linear()).sum()),
}
LINKED = {
    "cumulative": lambda: pm.Laplace("y", pt.cumsum(linear()), 1, observed=Y),
    "lagged": lambda: pm.Laplace("y", (mean := linear())[1:] + mean[:-1], 1, observed=Y[1:]),
    "over rows": lambda: pm.Laplace("y", pt.special.softmax(linear()), 1, observed=Y),
    "centred": lambda: pm.Laplace("y", (mean := linear()) - mean.mean(), 1, observed=Y),
    "own effect": lambda: pm.Laplace("y", pm.Normal("x", shape=N), 1, observed=Y),
    "threshold": lambda: pm.Laplace("y", np.arange(N) > pm.Normal("x", 5, 3), 1, observed=Y),
}


@pytest.mark.parametrize("name", [*REPEATING, *LINKED])
def test_merging_repeated_rows_saves_work_and_keeps_the_density(name):
    with pm.Model() as model:
        (REPEATING | LINKED)[name]()
    terms = Terms(model, None)
    batched, sums = terms.batched, (terms.total(terms.likelihood), total(terms.likelihood))
    merged, whole = (batched.of_points([each], batched.continuous) for each in sums)
    points = np.random.default_rng(1).normal(size=(5, batched.dim))
    np.testing.assert_allclose(merged(points), whole(points), rtol=1e-11)
    assert name in LINKED or merged.function.cost < whole.function.cost / 10


def on_a_map(links, sigma=lambda: 0.7):
    with pm.Model() as model:
        field = pm.ICAR("field", W=links + links.T, sigma=sigma(), zero_sum_stdev=0.2)
        pm.Normal("y", field, 0.5, observed=Y[:5])
    return model


def test_an_icar_prior_is_normalised():
    links = np.eye(5, k=1, dtype=int) + np.eye(5, k=3, dtype=int)
    precision = (np.diag((links + links.T).sum(axis=0)) - links - links.T) / 0.7**2 + 1
    covariance = np.linalg.inv(precision) + 0.25 * np.eye(5)
    truth = stats.multivariate_normal.logpdf(Y[:5], cov=covariance)
    assert_close(evidence(on_a_map(links), seed=1), truth)


def test_an_icar_prior_with_islands_or_an_unknown_scale_is_refused():
    with pytest.raises(ImproperPriorError, match=r"'field'.* 2 parts"):
        evidence(on_a_map(np.eye(5, k=2, dtype=int)))
    with pytest.raises(ImproperPriorError, match=r"write sigma \* pm.ICAR"):
        evidence(on_a_map(np.eye(5, k=1, dtype=int), lambda: pm.HalfNormal("sigma")))


def test_a_million_values_alone_are_summed_exactly():
    with pm.Model() as model:
        pm.DiscreteUniform("y", 1, pm.DiscreteUniform("n", 1, 10**6), observed=[9e4, 3e5, 2e5])
    result, sizes = evidence(model, seed=1), np.arange(3e5, 1e6 + 1)
    assert result.log_evidence == pytest.approx(np.log((sizes**-3).sum() / 1e6), abs=1e-9)
    median = sizes[np.searchsorted(np.cumsum(sizes**-3), (sizes**-3).sum() / 2)]
    assert stats.binomtest(int((result.idata.posterior["n"] < median).sum()), 4000).pvalue > 1e-4


@pytest.mark.parametrize("unit", [1, 2000])
def test_a_million_values_beside_a_real_parameter_are_sampled(unit):
    first, second, both = unit * 60, unit * 50, unit * 30  # caught on each of two occasions
    with pm.Model() as model:
        n, p = pm.DiscreteUniform("n", first + second - both, 10**6), pm.Beta("p", 1, 1)
        pm.Binomial("first", n, p, observed=first)
        pm.Binomial("again", [first, n - first], p, observed=[both, second - both])
    n = np.arange(first + second - both, 10**6 + 1)
    ways = stats.binom.logpmf(
        [[first], [both], [second - both]], [n, 0 * n + first, n - first], 0.5
    )
    chance = special.betaln(first + second + 1, 2 * n - first - second + 1) + 2 * n * np.log(2)
    assert_close(
        found := evidence(model, seed=1), special.logsumexp(ways.sum(0) + chance, b=1 / len(n))
    )
    assert found.idata.posterior["n"].dtype.kind == "i"


def test_one_value_in_a_million_that_the_draws_miss_is_flagged():
    with pm.Model() as model:
        is_it = pt.eq(pm.DiscreteUniform("k", 1, 10**6), 777_123)
        pm.Normal("y", pm.Normal("x", 0, 0.1) + 6 * is_it, 1, observed=6.0)
    assert evidence(model, seed=1).checks["every value of 'k'"] == "failed"
