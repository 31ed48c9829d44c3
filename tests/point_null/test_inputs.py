"""Containers, invariances and refusals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exactbayes.models import (
    CorrelationTest,
    NormalMeanTest,
    ProportionTest,
    TTest,
    t_test_log_bf10,
)

X, Y = [3, 1, 4, 1, 5, 9, 2, 6], [2, 7, 1, 8, 2, 8, 1, 9]
BUILDERS = [
    lambda x, y: NormalMeanTest(x, noise_sd=2, slab_sd=3),
    lambda x, y: TTest(x, y),
    lambda x, y: TTest(x, y, paired=True),
    CorrelationTest,
]


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize(
    "container",
    [
        np.array,
        lambda values: np.array(values, np.float32)[:, None],
        lambda values: np.array(values, np.uint8),
        lambda values: pd.Series(values, index=[5, 2, 7, 0, 1, 3, 6, 4], dtype="Int64"),
        lambda values: pd.Series(values, dtype="category"),
        pl.Series,
    ],
)
def test_every_container_gives_the_same_answer(build, container):
    assert build(container(X), container(Y)).exact().log_bf10 == build(X, Y).exact().log_bf10


@pytest.mark.parametrize("build", BUILDERS)
def test_changing_the_callers_array_changes_nothing(build):
    x = np.array(X, float)
    test = build(x, Y)
    x[:] = np.arange(8)
    pd.testing.assert_frame_equal(test.bayes_factor_by_n(), build(X, Y).bayes_factor_by_n())


@given(
    order=st.permutations(range(8)),
    unit=st.integers(-600, 600).map(lambda power: 2.0**power),
    origin=st.integers(-(10**12), 10**12),
    alternative=st.sampled_from(["two-sided", "less", "greater"]),
)
def test_row_order_units_and_origin_change_nothing(order, unit, origin, alternative):
    def log_factors(x, y, unit, null):
        tests = [
            NormalMeanTest(x, noise_sd=unit, slab_sd=3 * unit, null=null, alternative=alternative),
            TTest(x, null=null, alternative=alternative),
            TTest(x, y[y > y.min()], null=unit, alternative=alternative),
            TTest(x, y, paired=True, alternative=alternative),
            CorrelationTest(x, y, alternative=alternative),
        ]
        return [test.exact().log_bf10 for test in tests]

    x, y = (unit * (np.array(values)[order] + origin) for values in (X, Y))
    expected = log_factors(np.array(X), np.array(Y), 1, 2)
    assert log_factors(x, y, unit, unit * (2 + origin)) == pytest.approx(expected, abs=1e-9)


def test_swapping_the_columns_mirrors_a_t_test_and_keeps_a_correlation():
    greater, less = TTest(X, Y[:5], alternative="greater"), TTest(Y[:5], X, alternative="less")
    assert greater.exact().log_bf10 == pytest.approx(less.exact().log_bf10)
    assert greater.exact().slab.mean() == pytest.approx(-less.exact().slab.mean())
    assert CorrelationTest(X, Y).exact().log_bf10 == CorrelationTest(Y, X).exact().log_bf10


SHUFFLED = pd.Series(Y).iloc[::-1]
REFUSALS = [
    ("slab_sd.*improper", lambda: NormalMeanTest(X, noise_sd=1, slab_sd=np.inf)),
    ("scale.*improper", lambda: TTest(X, scale=np.inf)),
    ("scale.*improper", lambda: t_test_log_bf10(2, 10, scale=[1, np.inf])),
    ("slab.*improper", lambda: ProportionTest(1, 3, slab=(0, 0))),
    ("eta.*improper", lambda: CorrelationTest(X, Y, eta=0)),
    ("noise_sd must be positive", lambda: NormalMeanTest(X, noise_sd=0, slab_sd=1)),
    ("y has missing.*row 1", lambda: TTest([1, np.nan, 2])),
    ("no variation in y", lambda: TTest([1, 1, 1])),
    ("no variation in y - other", lambda: TTest(np.add(X, 0.1), X, paired=True)),
    ("too few observations", lambda: TTest([1.0])),
    ("too few observations", lambda: TTest([1.0], [2.0])),
    ("needs the second sample", lambda: TTest(X, paired=True)),
    ("numbers of rows differ", lambda: TTest(X, Y[:4], paired=True)),
    ("different orders", lambda: TTest(pd.Series(X), SHUFFLED, paired=True)),
    ("different orders", lambda: CorrelationTest(pd.Series(X), SHUFFLED)),
    ("slab_df must be at least 1", lambda: TTest(X, slab_df=0.5)),
    ("did you mean 'two-sided'", lambda: TTest(X, alternative="two.sided")),
    ("prior_null", lambda: TTest(X, prior_null=1)),
    ("lower < upper", lambda: TTest(X, null_interval=(0.1, -0.1))),
    (r"must be \(lower, upper\)", lambda: TTest(X, null_interval=0.1)),
    ("must contain the null", lambda: ProportionTest(1, 3, null_interval=(0.1, 0.2))),
    ("leaves no values", lambda: ProportionTest(1, 3, null_interval=(0, 0.6), alternative="less")),
    ("must not exceed trials", lambda: ProportionTest(4, 3)),
    ("successes must be a whole number", lambda: ProportionTest(1.5, 3)),
    ("null must lie strictly", lambda: ProportionTest(1, 3, null=1)),
    ("0 or 1, unlike row 2", lambda: ProportionTest.from_outcomes([0, 1, 2])),
    ("x is constant", lambda: CorrelationTest([0.1, 0.1, 0.1], [1, 2, 4])),
    ("perfectly correlated", lambda: CorrelationTest(X, np.multiply(X, -0.3))),
    ("at least 3 pairs", lambda: CorrelationTest([1, 2], [2, 1])),
    ("r must lie strictly", lambda: CorrelationTest.from_statistic(1, 10)),
    ("n must be a whole number", lambda: t_test_log_bf10(2, [10, 1])),
    ("n must be a whole number", lambda: TTest.from_statistic(2, 1)),
    ("at least 3", lambda: t_test_log_bf10(2, 1, 1)),
    ("do not broadcast", lambda: t_test_log_bf10([1, 2], [5, 6, 7])),
    ("t has missing", lambda: t_test_log_bf10([1, np.nan], 5)),
    ("built from a summary", lambda: ProportionTest(1, 3).bayes_factor_by_n()),
    ("sizes must not exceed", lambda: TTest(X).bayes_factor_by_n([9])),
    ("scales must be positive", lambda: CorrelationTest(X, Y).bayes_factor_by_scale([0])),
    ("false_rejection", lambda: TTest(X).exact().decide(false_rejection=-1)),
    ("t must not exceed", lambda: TTest.from_statistic(1e31, 5)),
    ("scale must lie between", lambda: TTest(X, scale=1e-31)),
    ("trials must not exceed", lambda: ProportionTest(1, 10**16)),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[each[0] for each in REFUSALS])
def test_bad_input_is_refused_with_its_cause(message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize(("t", "n"), [(1e30, 2), (1e30, 50), (0, 1e15)])
def test_input_at_the_limits_is_answered(t, n, scale):
    sides = [
        TTest.from_statistic(t, n, scale=scale, alternative=side).exact().log_bf10
        for side in ("less", "greater")
    ]
    whole = t_test_log_bf10(t, n, scale=scale)
    assert np.logaddexp(*sides) - np.log(2) == pytest.approx(whole, abs=1e-8)
