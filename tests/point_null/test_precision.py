"""The Bayes factors against mpmath, over the whole stated range."""

import itertools

import numpy as np
import pytest
from scipy import stats

from exactbayes.models import (
    CorrelationTest,
    NormalMeanTest,
    ProportionTest,
    TTest,
    t_test_log_bf10,
)
from exactbayes.models.point_null.exact import jzs
from tests.point_null import precise

FORMS = [
    {},
    {"alternative": "less"},
    {"alternative": "greater", "null_interval": (-0.01, 0.02)},
    {"null_interval": (-0.2, 0.1)},
]


def assert_within_stated_error(test, expected):
    exact = test.exact()
    assert exact.error < 1e-7
    assert exact.log_bf10 == pytest.approx(expected, abs=exact.error + 1e-10, rel=1e-14)


@pytest.mark.parametrize("n", [2, 7, 10**7])
@pytest.mark.parametrize(("t", "scale"), [(0, 0.7), (3, 1e-3), (-25, 1e3), (700, 0.7)])
def test_jzs(t, n, scale):
    expected = precise.jzs(t, n - 1, n, scale)
    assert t_test_log_bf10(t, n, scale=scale) == pytest.approx(expected, abs=jzs.ERROR)


@pytest.mark.parametrize(("t", "n"), [(-12, 6)])
def test_one_sided_jzs_against_the_data(t, n):
    test = TTest.from_statistic(t, n, alternative="greater")
    assert_within_stated_error(test, precise.one_sided_jzs(t, n - 1, n, test.scale))


@pytest.mark.parametrize("n", [2, 3, 30, 10**4, 10**7])
def test_the_one_sided_factors_average_to_the_two_sided_one(n):
    # The sides integrate the noncentral t over the effect; the whole integrates over a variance.
    for t, scale in itertools.product([0, 0.7, -4, 40, -700], [1e-3, 0.7, 1e3]):
        sides = [
            TTest.from_statistic(t, n, scale=scale, alternative=side).exact().log_bf10
            for side in ("less", "greater")
        ]
        whole = t_test_log_bf10(t, n, scale=scale)
        assert np.logaddexp(*sides) - np.log(2) == pytest.approx(whole, abs=1e-9)


@pytest.mark.parametrize(
    ("summary", "form"),
    list(zip([(300, 2), (400, 10**7), (-6, 4, 9), (2.5, 40)], FORMS, strict=True)),
)
def test_an_informed_normal_slab(summary, form):
    test = TTest.from_statistic(*summary, slab_location=0.4, scale=0.3, slab_df=np.inf, **form)
    assert_within_stated_error(test, precise.t_test_with_normal_slab(test))


def test_an_informed_student_slab_against_scipy():
    test = TTest.from_statistic(2.2, 20, 25, slab_location=0.35, scale=0.102, slab_df=3)
    slab, root_size = stats.t(3, 0.35, 0.102), np.sqrt(20 * 25 / 45)
    fit = slab.expect(lambda delta: stats.nct.pdf(2.2, 43, delta * root_size), lb=-2, ub=4)
    assert test.exact().log_bf10 == pytest.approx(np.log(fit / stats.t.pdf(2.2, 43)), abs=1e-8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("shift", "slab_sd"), [(0, 1e-3), (0.5, 2), (-30, 1e9), (500, 3)])
def test_normal_mean(shift, slab_sd, form):
    y = np.array([0.9, -1.4, 0.2]) + shift
    test = NormalMeanTest(y, noise_sd=1.7, slab_sd=slab_sd, slab_mean=0.3, **form)
    assert_within_stated_error(test, precise.normal_mean(test))


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_the_evidence_keeps_its_digits_far_from_the_null(alternative):
    exact = NormalMeanTest([1e7], noise_sd=1, slab_sd=1e8, alternative=alternative).exact()
    expected = stats.norm.logpdf(1e7, scale=1e8) - np.log(2) * (alternative == "two-sided")
    assert exact.log_evidence == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "form", [{}, {"alternative": "less"}, {"alternative": "greater", "null_interval": (0.2, 0.31)}]
)
@pytest.mark.parametrize(
    ("successes", "trials", "slab"),
    [(0, 1, (1, 1)), (25, 25, (0.01, 0.01)), (9, 40, (60, 2)), (3, 10**7, (0.5, 0.5))],
)
def test_proportion(successes, trials, slab, form):
    test = ProportionTest(successes, trials, 0.3, slab, **form)
    assert_within_stated_error(test, precise.proportion(test))


def test_a_proportion_of_a_trillion_trials():
    test = ProportionTest(500_001_000_000, 10**12, slab=(2, 3))
    assert_within_stated_error(test, precise.proportion(test))


@pytest.mark.parametrize(
    ("r", "n", "eta", "form"),
    [
        (0.999, 3, 1, FORMS[0]),
        (0.97, 26, 3, FORMS[1]),
        (-0.02, 10**7, 1, FORMS[2]),
        (0.15, 400, 20, FORMS[3]),
        (0.99999, 900, 0.6, {"null": 0.9}),
    ],
)
def test_correlation(r, n, eta, form):
    test = CorrelationTest.from_statistic(r, n, eta=eta, **form)
    assert_within_stated_error(test, precise.correlation(test))


def test_a_batch_broadcasts_and_equals_single_calls():
    rng = np.random.default_rng(1)
    t, n = rng.standard_cauchy((700, 1)) * 5, rng.integers(2, 500, (700, 1))
    scales = np.array([0.01, 1.0])
    batch = t_test_log_bf10(t, n, 12, scale=scales)
    singly = np.vectorize(t_test_log_bf10)(t, n, 12, scales)
    assert batch.shape == (700, 2)
    np.testing.assert_allclose(batch, singly, atol=1e-10)
    assert t_test_log_bf10([], 10).shape == (0,)
