"""Posteriors, curves and decisions."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from exactbayes.models import CorrelationTest, NormalMeanTest, ProportionTest, TTest

Y = np.array([0.9, 1.4, 0.2, 0.7, 1.1, -0.6, 0.4])
OTHER = np.array([0.3, 0.8, -0.5, 0.9, 0.1, -0.2, -0.9])
TESTS = [
    NormalMeanTest(Y, noise_sd=1.3, slab_sd=2, null=0.1, prior_null=0.3),
    NormalMeanTest(Y, noise_sd=1.3, slab_sd=2, null_interval=(-0.2, 0.3)),
    TTest(Y, OTHER, paired=True, null=0.1, alternative="greater"),
    TTest(Y, OTHER),
    TTest(Y, slab_location=0.4, slab_df=3, null_interval=(-np.inf, 0.1)),
    ProportionTest.from_outcomes(Y > 0.3, null=0.4, slab=(2, 3), alternative="less"),
    CorrelationTest(Y, OTHER, eta=2, null=0.2),
]
each_test = pytest.mark.parametrize("test", TESTS, ids=lambda test: type(test).__name__)
LEVELS = np.array([1e-6, 0.01, 0.2, 0.5, 0.9, 1 - 1e-6])


def test_the_posterior_under_a_normal_slab_is_the_conjugate_one():
    variance = 1 / (Y.size / 1.3**2 + 1 / 2**2)
    mean, sd = variance * (Y.sum() / 1.3**2 + 0.1 / 2**2), np.sqrt(variance)
    expected = {
        "two-sided": stats.norm(mean, sd),
        "less": stats.truncnorm(-np.inf, (0.1 - mean) / sd, mean, sd),
    }
    for alternative, truth in expected.items():
        slab = replace(TESTS[0], alternative=alternative).exact().slab
        x = truth.ppf(LEVELS)
        np.testing.assert_allclose(slab.ppf(LEVELS), x, atol=1e-7)
        np.testing.assert_allclose(slab.pdf(x), truth.pdf(x), atol=1e-9)
        np.testing.assert_allclose([slab.mean(), slab.std()], [truth.mean(), truth.std()])


def test_the_posterior_under_a_beta_slab_is_the_conjugate_one():
    slab, truth = ProportionTest(0, 25, slab=(0.5, 0.5)).exact().slab, stats.beta(0.5, 25.5)
    np.testing.assert_allclose(slab.ppf(LEVELS), truth.ppf(LEVELS), rtol=1e-5)
    np.testing.assert_allclose([slab.mean(), slab.std()], [truth.mean(), truth.std()])


def test_the_density_at_the_null_gives_the_bayes_factor():
    exact = TTest(Y, OTHER, scale=0.4).exact()
    ratio = stats.cauchy.pdf(0, scale=0.4) / exact.slab.pdf(0.0)
    assert np.log(ratio) == pytest.approx(exact.log_bf10, abs=1e-9)


@each_test
def test_the_averaged_posterior_is_a_whole_distribution(test):
    exact = test.exact()
    averaged, null = exact.averaged, test.null_region
    atoms = {null.lower: exact.prob_null} if null.is_point else {}
    assert averaged.atoms == pytest.approx(atoms, rel=1e-15, abs=0)
    assert exact.marginals[test.parameter] is averaged
    assert exact.marginals["is_null"].mean() == pytest.approx(exact.prob_null)
    on_null = averaged.cdf(null.upper) - averaged.cdf(null.lower - 1e-12)
    assert on_null == pytest.approx(exact.prob_null)

    cuts = np.unique(np.clip([-9, *null, 9], *np.clip(test.support, -9, 9)))
    moments = [
        integrate.tanhsinh(
            lambda x, k=k: x**k * averaged.pdf(x), cuts[:-1], cuts[1:], maxlevel=7
        ).integral.sum()
        + sum(place**k * mass for place, mass in averaged.atoms.items())
        for k in range(3)
    ]
    mean, sd = averaged.mean(), averaged.std()
    np.testing.assert_allclose(moments, [1, mean, mean**2 + sd**2], atol=1e-7)

    x = averaged.ppf(LEVELS)
    assert (averaged.cdf(x - 1e-9) < LEVELS).all()
    assert (averaged.cdf(x) >= LEVELS - 1e-12).all()


@each_test
def test_joint_draws_follow_the_posterior(test):
    exact, size = test.exact(), 20_000
    draws = exact.joint_draws(size, np.random.default_rng(1))
    values, is_null = draws[test.parameter], draws["is_null"] == 1
    assert (is_null == (np.clip(values, *test.null_region) == values)).all()
    # The Dvoretzky-Kiefer-Wolfowitz band: a false alarm at most once in 10,000, atoms or not.
    band = np.sqrt(np.log(2 / 1e-4) / (2 * size))
    x = np.sort(values)[::100]
    observed = (values[:, None] <= x).mean(axis=0)
    assert np.abs(observed - exact.averaged.cdf(x)).max() < band
    assert np.abs(observed - exact.slab.cdf(x)).max() > band


@each_test
def test_prior_odds_move_the_probability_and_not_the_bayes_factor(test):
    even, sceptical = (replace(test, prior_null=prior).exact() for prior in (0.5, 0.9))
    assert sceptical.log_bf10 == even.log_bf10 == -even.log_bf01
    assert sceptical.prob_null == pytest.approx(0.9 / (0.9 + 0.1 * np.exp(even.log_bf10)))


def test_swapping_two_half_lines_changes_the_sign():
    below, above = (TTest(Y, null_interval=ends).exact() for ends in [(-np.inf, 0), (0, np.inf)])
    assert below.log_bf10 == pytest.approx(-above.log_bf10)
    assert below.log_bf10 > 0


@each_test
def test_a_narrow_interval_is_the_point(test):
    point = replace(test, null_interval=None)
    narrow = replace(test, null_interval=np.add(point.null_region, [-1e-9, 1e-9]))
    assert narrow.exact().log_bf10 == pytest.approx(point.exact().log_bf10, abs=1e-7)


@each_test
def test_both_curves_pass_through_the_result(test):
    exact = test.exact()
    by_scale, by_n = test.bayes_factor_by_scale(), test.bayes_factor_by_n()
    assert (by_scale.index.name, by_n.index.name) == ("scale", "n")
    assert by_n.index[-1] in (Y.size, Y.size + OTHER.size)
    for row in by_scale.loc[test.slab_scale], by_n.iloc[-1]:
        assert dict(row) == pytest.approx(
            {"log_bf10": exact.log_bf10, "bf10": exact.bf10, "prob_null": exact.prob_null}
        )


def test_a_wider_slab_ends_by_favouring_the_null():
    curve = TTest.from_statistic(4, 30).bayes_factor_by_scale([1, 1e4, 1e5])
    assert curve.prob_null.iloc[0] < 0.02
    assert curve.prob_null.iloc[-1] > 0.99
    assert curve.log_bf10.diff().iloc[-1] == pytest.approx(-np.log(10), abs=1e-6)


def test_the_curve_by_n_tests_the_first_rows():
    curve = TTest([1, 1, 1, 2, 4], alternative="less").bayes_factor_by_n()
    assert list(curve.index) == [4, 5]
    assert curve.log_bf10[4] == TTest([1, 1, 1, 2], alternative="less").exact().log_bf10
    two_samples = TTest(Y[:6], OTHER[:3]).bayes_factor_by_n([6])
    assert two_samples.log_bf10[6] == TTest(Y[:4], OTHER[:2]).exact().log_bf10
    long = NormalMeanTest(np.sin(np.arange(5000)), noise_sd=1, slab_sd=1).bayes_factor_by_n()
    assert len(long) <= 500
    assert long.index[-1] == 5000


@pytest.mark.parametrize(
    "build",
    [
        lambda shift: NormalMeanTest(Y + shift, noise_sd=1, slab_sd=2, null=shift),
        lambda shift: TTest(Y + shift, null=shift, alternative="greater"),
        lambda shift: TTest(Y + shift, OTHER, null=shift),
        lambda shift: TTest(Y + shift, OTHER, null=shift, paired=True),
    ],
)
def test_moving_the_data_with_the_null_changes_no_curve(build):
    here, there = build(0), build(5)
    pd.testing.assert_frame_equal(here.bayes_factor_by_n(), there.bayes_factor_by_n())
    pd.testing.assert_frame_equal(here.bayes_factor_by_scale(), there.bayes_factor_by_scale())


def test_the_decision_has_the_smaller_expected_loss():
    exact = TESTS[0].exact()
    odds = exact.prob_null / (1 - exact.prob_null)
    cautious = exact.decide(false_rejection=19, false_retention=1)
    assert cautious == ("retain", 0.05, 19 * exact.prob_null, pytest.approx(1 - exact.prob_null))
    assert exact.decide(false_retention=1.01 * odds).action == "reject"
    assert exact.decide(false_retention=0.99 * odds).action == "retain"


def test_a_huge_loss_counts_even_where_the_probability_rounds_to_one():
    exact = NormalMeanTest([0.0], noise_sd=1, slab_sd=1e20).exact()
    assert exact.prob_null == 1
    assert exact.decide(false_retention=1e21).action == "reject"


@each_test
def test_models_and_results_pickle(test):
    exact = test.exact()
    summary = exact.summary()
    assert repr(pickle.loads(pickle.dumps(test))) == repr(test)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(exact)).summary(), summary)


@each_test
def test_its_own_observations_give_the_same_test(test):
    again = test.with_observed(test.observed).exact()
    assert again.log_evidence == pytest.approx(test.exact().log_evidence, abs=1e-12)


def test_the_exact_side_imports_no_heavy_library():
    script = (
        "import sys; from exactbayes.models import TTest;"
        "repr(TTest([1, 2, 4], alternative='less').exact());"
        "print({'pymc', 'pytensor', 'arviz', 'xarray', 'numba', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
