"""What a result calls its numbers, and what the tests make of labelled input."""

import numpy as np
import pandas as pd
import pytest

from exactbayes.models import (
    CorrelationTest,
    NormalMeanTest,
    ProportionTest,
    TTest,
    t_test_log_bf10,
)

Y, OTHER = [0.9, 1.4, 0.2, 0.7, 1.1], [0.1, 1.5, -0.9, 0.3, 0.8]
TESTS = [
    TTest(Y),
    TTest(Y, OTHER),
    NormalMeanTest(Y, noise_sd=1, slab_sd=2),
    ProportionTest(5, 12),
    CorrelationTest(Y, OTHER),
]


@pytest.mark.parametrize("test", TESTS)
def test_the_estimate_under_h1_is_printed_first_and_each_is_named(test):
    exact = test.exact()
    first, second = str(exact).partition("\nEstimates")[2].splitlines()[3:5]
    assert first.startswith(f"{test.parameter} under H1")
    assert second.startswith(f"{test.parameter} averaged over H0 and H1")
    assert exact.estimates()["mean"].tolist()[:2] == [exact.slab.mean(), exact.averaged.mean()]
    assert (exact.bf10, exact.bf01) == pytest.approx(np.exp([exact.log_bf10, -exact.log_bf10]))


def test_a_bayes_factor_past_floating_point_is_infinite():
    test = TTest.from_statistic(60, 5000)
    assert (test.exact().bf10, test.exact().bf01) == (np.inf, 0)
    assert test.bayes_factor_by_scale([1]).bf10.item() == np.inf


@pytest.mark.parametrize(
    "pair", [lambda a, b: TTest(a, b, paired=True), CorrelationTest, t_test_log_bf10]
)
def test_rows_with_different_labels_are_not_paired(pair):
    frame = pd.DataFrame({"a": [2, np.nan, 3, 7, 4], "b": [5, 9, np.nan, 4, 8]})
    with pytest.raises(ValueError, match="different row labels"):
        pair(frame.a.dropna(), frame.b.dropna())
    with pytest.raises(ValueError, match="different row labels"):
        pair(frame.dropna().a, frame.dropna().b[::-1])


def test_a_labelled_slab_is_read_by_name():
    assert ProportionTest(5, 12, slab=pd.Series({"b": 9.0, "a": 2.0})).slab == (2, 9)


def test_labels_that_read_as_one_number_are_not_merged():
    with pytest.raises(ValueError, match="not labels"):
        ProportionTest.from_outcomes(pd.Series(["1", "01", "1"]))


def test_counts_may_be_whole_within_rounding():
    seven = 0.07 * 100
    assert t_test_log_bf10(2, seven) == t_test_log_bf10(2, 7)
    assert ProportionTest(seven, 100).successes == TTest.from_statistic(2, seven).df + 1 == 7
    with pytest.raises(ValueError, match="whole number"):
        t_test_log_bf10(2, 7.001)


def test_tests_of_other_sizes_or_statistics_have_other_sample_spaces():
    others = ProportionTest(5, 1000), TTest(Y[:4]), TTest(Y, OTHER, equal_variance=True)
    assert len({test.sample_space for test in (*TESTS, *others)}) == 8
    assert TTest(Y, OTHER, equal_variance=False, scale=2).sample_space == TESTS[1].sample_space
