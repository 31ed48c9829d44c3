"""The PyMC side: the same density as the exact side, the real prior, and samplers that mix."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import rewrite_pregrad
from scipy import integrate, special, stats

from exactbayes.inference import validate
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.models import CorrelationTest, NormalMeanTest, ProportionTest, TTest

Y = np.array([0.9, 1.4, 0.2, 0.7, 1.1])
UNCOMPILED = {"mode": "FAST_COMPILE"}
TESTS = [
    NormalMeanTest(Y, noise_sd=1.3, slab_sd=100, null=0.2, prior_null=0.3),
    TTest.from_statistic(40, 2, slab_location=0.4, slab_df=3, null_interval=(-0.2, 0.1)),
    TTest.from_statistic(25, 400, 300, alternative="less"),
    ProportionTest(9, 12, 0.4, (0.5, 2), alternative="greater", null_interval=(0.3, 0.5)),
    CorrelationTest.from_statistic(0.9, 4, eta=0.7, null=-0.3),
]
each_test = pytest.mark.parametrize("test", TESTS, ids=lambda test: type(test).__name__)


def log_joint(model, points):
    """Evaluate a model's log density at unconstrained points (m, dim)."""
    batched = BatchedModel(model)
    function = batched.function([sum(term.sum() for term in batched.log_terms().values())])
    return function(len(points), *points.T)[0]


def log_evidence(model):
    grid = np.linspace(-4.5, 4.5, 1201)
    log_terms = log_joint(model, np.sinh(grid)[:, None]) + np.log(np.cosh(grid))
    return special.logsumexp(log_terms[np.isfinite(log_terms)]) + np.log(grid[1] - grid[0])


@each_test
def test_the_forms_integrate_to_the_evidence_and_the_bayes_factor(test):
    exact = test.exact()
    assert log_evidence(test.sampling_form().model) == pytest.approx(exact.log_evidence, abs=1e-8)
    null, alternative = map(log_evidence, test.hypotheses())
    assert alternative - null == pytest.approx(exact.log_bf10, abs=1e-8)


@each_test
def test_nuts_sees_the_indicator_summed_out(test):
    points = np.random.default_rng(1).normal(scale=[1.5, 4], size=(50, 2))
    summed = log_joint(test.sampling_form().model, points[:, :1])
    expected = summed + stats.logistic.logpdf(points[:, 1])
    np.testing.assert_allclose(log_joint(test.to_pymc(), points), expected, atol=1e-9)


def test_the_transform_of_the_pick_is_invertible():
    batched = BatchedModel(TESTS[1].to_pymc())
    points = np.random.default_rng(1).normal(scale=[1, 6], size=(200, 2))
    draws = batched.variables(points)
    assert set(draws["pick"].astype(int)) == {0, 1, 2}
    np.testing.assert_allclose(batched.points(draws), points, atol=1e-5)


@pytest.mark.parametrize("test", TESTS[:2] + TESTS[3:], ids=lambda test: type(test).__name__)
def test_log_joint_less_log_posterior_is_the_evidence(test):
    model, exact, step = test.to_pymc(indicator=True), test.exact(), 1e-4
    outputs = [model.logp(), *model.replace_rvs_by_values([model[test.parameter]])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, **UNCOMPILED)
    point = model.initial_point() | {"is_null": 0}
    (_, left), (log_density, value), (_, right) = (
        evaluate(point | {"position": 0.3 + shift}) for shift in (-step, 0, step)
    )
    log_posterior = np.log(exact.averaged.pdf(value) * (right - left) / (2 * step))
    assert log_density - log_posterior == pytest.approx(exact.log_evidence, abs=1e-6)


def prior_draws(test, indicator=False):
    options = {"random_seed": 1, "return_inferencedata": False, "compile_kwargs": UNCOMPILED}
    return pm.sample_prior_predictive(600, model=test.to_pymc(indicator), **options)


@pytest.mark.parametrize("indicator", [False, True])
def test_prior_draws_are_those_of_the_spike_and_slab(indicator):
    draws = prior_draws(TESTS[0], indicator)
    is_null, mu = draws["is_null"] == 1, draws["mu"]
    assert (is_null == (mu == 0.2)).all()
    # Three tests: a false alarm about 3 times in 10,000.
    assert stats.binomtest(is_null.sum(), is_null.size, 0.3).pvalue > 1e-4
    assert stats.kstest(mu[~is_null], stats.norm(0.2, 100).cdf).pvalue > 1e-4
    assert stats.kstest((draws["y"] - mu[:, None]).ravel(), stats.norm(0, 1.3).cdf).pvalue > 1e-4
    # A pseudo-prior that leaked into the slab would narrow it like this.
    assert stats.kstest(mu[~is_null] * 0.5, stats.norm(0.2, 100).cdf).pvalue < 1e-4


def test_prior_draws_of_t_follow_the_cut_slab():
    test = TTest.from_statistic(1, 5, scale=0.5, slab_df=np.inf, null_interval=(-0.5, 0.5))
    draws, inside = prior_draws(test), stats.truncnorm(-1, 1, scale=0.5)
    is_null, delta = draws["is_null"] == 1, draws["delta"]
    outside = stats.truncnorm(1, np.inf, scale=0.5)
    levels = stats.nct.cdf(draws["t"], 4, delta * np.sqrt(5))
    assert stats.kstest(delta[is_null], inside.cdf).pvalue > 1e-4
    assert stats.kstest(abs(delta[~is_null]), outside.cdf).pvalue > 1e-4
    assert stats.kstest(levels, "uniform").pvalue > 1e-4


def test_draws_of_r_are_those_of_bivariate_normal_samples():
    test = CorrelationTest.from_statistic(0.1, 4, null=0.7, prior_null=1 - 1e-12)
    pairs = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], (20_000, 4))
    simulated = stats.pearsonr(pairs[..., 0], pairs[..., 1], axis=1).statistic
    assert stats.ks_2samp(prior_draws(test)["r"], simulated).pvalue > 1e-4


def test_the_evidence_of_r_is_a_density():
    test = CorrelationTest.from_statistic(0.1, 6, eta=2, null=0.5)
    density = np.vectorize(lambda r: np.exp(test.with_observed({"r": r}).exact().log_evidence))
    assert integrate.fixed_quad(density, -1, 1, n=60)[0] == pytest.approx(1, abs=1e-6)


def test_plain_pymc_mixes_under_a_very_wide_slab():
    test = NormalMeanTest(Y + 1.5, noise_sd=1, slab_sd=1e6)
    exact, model = test.exact(), test.to_pymc()
    assert 0.3 < exact.prob_null < 0.8
    idata = pm.sample(model=model, chains=4, cores=1, random_seed=1, progressbar=False)
    assert not idata.sample_stats.diverging.any()
    assert validate(test, idata=idata, seed=1).verdict == "agrees"
    wrong = NormalMeanTest(Y + 1.5, noise_sd=1, slab_sd=2e6)
    assert validate(wrong, idata=idata, seed=1).verdict == "disagrees"

    # Replicates follow each draw's own hypothesis, not the prior odds.
    options = {"return_inferencedata": False, "progressbar": False, "compile_kwargs": UNCOMPILED}
    y = pm.sample_posterior_predictive(idata, model=model, random_seed=1, **options)["y"]
    noise = y - idata.posterior["mu"].values[..., None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    "test",
    [
        NormalMeanTest(Y, noise_sd=1, slab_sd=2),
        NormalMeanTest(Y, noise_sd=1, slab_sd=100),
        NormalMeanTest(Y + 16, noise_sd=1, slab_sd=1e6),
        NormalMeanTest(Y, noise_sd=1, slab_sd=2, null_interval=(-0.5, 0.5)),
    ],
    ids=["narrow", "wide", "P(H0) of 1e-302", "interval"],
)
def test_the_samplers_agree(test):
    result = validate(test, seed=1)
    assert result.verdict == "agrees", result
    assert not result.idata.sample_stats.diverging.any()


@pytest.mark.parametrize("test", [TTest.from_statistic(5.5, 30, scale=1e4), TESTS[4]])
def test_the_gradient_that_nuts_uses_is_the_slope_of_the_density(test):
    model, step = test.to_pymc(), 1e-5
    # The samplers rewrite the graph before they differentiate it.
    log_density = rewrite_pregrad(model.logp())
    gradient = pt.grad(log_density, model.value_vars[0])
    batched = BatchedModel(model).function([log_density, gradient])
    values, slopes = batched(3, 0.4 + step * np.array([-1, 0, 1]), np.full(3, 2.0))
    assert slopes[1] == pytest.approx((values[2] - values[0]) / (2 * step), abs=1e-6)
