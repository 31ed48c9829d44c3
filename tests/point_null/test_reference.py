"""Outside reference values, and inputs that trip other tools."""

import numpy as np
import pytest

from exactbayes.models import (
    CorrelationTest,
    NormalMeanTest,
    ProportionTest,
    TTest,
    t_test_log_bf10,
)
from tests.data import assert_matches, reference_cases, reference_data


def column(table, choice):
    for name, values in choice.get("where", {}).items():
        table = table[table[name].isin(values)]
    return table[choice["column"]]


@reference_cases("ttest_jzs")
def test_t_test_of_data(case):
    spec, table = case["spec"], reference_data(case)
    test = TTest(
        *(column(table, spec[key]) for key in "xy" if key in spec),
        paired=spec["design"] == "paired",
        equal_variance=True,
        null=spec["mu0"],
        scale=spec["r"],
        alternative=spec["alternative"],
    )
    assert_matches(case, {"log_bf10": test.exact().log_bf10, "t": test.t, "df": test.df})


@reference_cases("ttest_jzs_summary")
def test_t_test_of_a_statistic(case):
    spec = case["spec"]
    summary = spec["t"], spec["n1"], spec.get("n2")
    test = TTest.from_statistic(*summary, scale=spec["r"], alternative=spec["alternative"])
    assert_matches(case, {"log_bf10": test.exact().log_bf10})
    if spec["alternative"] == "two-sided":
        assert_matches(case, {"log_bf10": t_test_log_bf10(*summary, scale=spec["r"])})


@reference_cases("binomial_point_null")
def test_proportion(case):
    spec = case["spec"]
    exact = ProportionTest(spec["k"], spec["n"], spec["p0"], (spec["a"], spec["b"])).exact()
    log_m0 = exact.log_evidence - np.logaddexp(0, exact.log_bf10) + np.log(2)
    got = {"log_bf10": exact.log_bf10, "log_m0": log_m0, "log_m1": log_m0 + exact.log_bf10}
    assert_matches(case, got)


@reference_cases("correlation_bf")
def test_correlation(case):
    spec, table = case["spec"], reference_data(case)
    test = CorrelationTest(table[spec["x"]], table[spec["y"]], eta=1 / spec["kappa"])
    assert_matches(case, {"log_bf10": test.exact().log_bf10, "r": test.r, "n": test.n})


def test_a_correlation_against_the_alternative_does_not_cancel():
    exact = CorrelationTest.from_statistic(-0.8, 100, alternative="greater").exact()
    assert np.exp(exact.log_bf10) == pytest.approx(0.012615, abs=5e-7)


@pytest.mark.parametrize("t", [4.999, 5.001])
def test_no_approximation_takes_over_at_t_of_five(t):
    exact = TTest.from_statistic(t, 10, alternative="less").exact()
    assert exact.log_bf10 == pytest.approx(-2.342, abs=5e-4)


def test_a_huge_bayes_factor_does_not_overflow():
    exact = TTest.from_statistic(60, 5000).exact()
    assert exact.log_bf10 == pytest.approx(1350.99, abs=5e-3)
    assert exact.prob_null == 0
    assert exact.averaged.mean() == exact.slab.mean()


def test_the_probability_of_a_point_null():
    test = NormalMeanTest([0.9, 1.4, 0.2, 0.7, 1.1], noise_sd=1, slab_sd=2)
    assert test.exact().prob_null == pytest.approx(0.4406, abs=5e-5)


def test_a_prior_far_from_a_single_observation():
    exact = NormalMeanTest([10], noise_sd=0.5, slab_sd=0.5).exact()
    assert exact.log_evidence + np.log(2) == pytest.approx(-100.5724, abs=5e-5)
