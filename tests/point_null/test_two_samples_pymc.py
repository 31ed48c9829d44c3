"""The PyMC side of the t-test whose variances may differ."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from exactbayes.inference import validate
from exactbayes.models import TTest
from tests.point_null.test_pymc import UNCOMPILED, log_joint

SUMMARIES = 1.5, 2.0, 7, 0.0, 1.0, 12
TESTS = [
    TTest.from_summary(*SUMMARIES, prior_null=0.3),
    TTest.from_summary(*SUMMARIES, equal_variance=False, slab_df=3, null_interval=(-0.1, 0.3)),
]


def log_evidence(model):
    grid = np.linspace(-3.6, 3.6, 91)
    points = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    log_terms = log_joint(model, np.sinh(points)) + np.log(np.cosh(points)).sum(axis=1)
    return special.logsumexp(log_terms[np.isfinite(log_terms)]) + 2 * np.log(grid[1] - grid[0])


@pytest.mark.parametrize("test", TESTS)
def test_the_forms_integrate_to_the_evidence_and_the_bayes_factor(test):
    exact = test.exact()
    assert log_evidence(test.sampling_form().model) == pytest.approx(exact.log_evidence, abs=1e-5)
    null, alternative = map(log_evidence, test.hypotheses())
    assert alternative - null == pytest.approx(exact.log_bf10, abs=1e-5)


def test_the_pymc_model_gives_the_evidence_by_bayes_rule():
    test = TESTS[0]
    exact, density = test.exact(), test.to_pymc().compile_logp(**UNCOMPILED)
    point = {"is_null": 1, "delta_h1": 0.4, "is_equal_variance": 1, "log_sd_ratio_unequal": 0.6}
    unused_delta, unused_ratio = stats.cauchy.logpdf([0.4, 0.6], scale=[test.scale, np.log(2)])
    equal = exact.by_variance.loc["equal"]
    both_null = np.log(equal.probability * equal.prob_null) + unused_delta + unused_ratio
    assert density(point) - both_null == pytest.approx(exact.log_evidence, abs=1e-8)
    # With unequal variances, summing over the hypotheses and delta leaves the ratio's density.
    angles, weights = special.roots_legendre(48)
    deltas, point["is_equal_variance"] = np.tan(angles * np.pi / 2), 0
    terms = np.exp([density(point | {"is_null": 0, "delta_h1": delta}) for delta in deltas])
    joint = terms @ (weights * np.pi / 2 * (1 + deltas**2)) + np.exp(density(point) - unused_delta)
    found = np.log(joint / exact.marginals["log_sd_ratio"].pdf(0.6))
    assert found == pytest.approx(exact.log_evidence, abs=1e-6)


def test_the_model_draws_the_statistics_of_normal_samples():
    model = pm.do(TESTS[0].to_pymc(), {"delta": 0.8, "log_sd_ratio": np.log(3)})
    ratio, t = pm.draw([model.sample_log_sd_ratio, model.t], 1500, random_seed=1, **UNCOMPILED)
    rng = np.random.default_rng(1)
    y, other = rng.normal(0.8 * np.sqrt(5), 3, (7, 20_000)), rng.normal(0, 1, (12, 20_000))
    # Two tests: a false alarm about twice in 10,000.
    assert stats.ks_2samp(t, stats.ttest_ind(y, other).statistic).pvalue > 1e-4
    assert stats.ks_2samp(ratio, np.log(y.std(0, ddof=1) / other.std(0, ddof=1))).pvalue > 1e-4
    assert stats.ks_2samp(t, stats.ttest_ind(y, 3 * other).statistic).pvalue < 1e-4


def test_the_samplers_agree_when_a_large_effect_is_tied_to_the_ratio():
    result = validate(TTest.from_summary(12, 2, 6, 0, 1, 40), seed=1)
    assert result.verdict == "agrees", result
