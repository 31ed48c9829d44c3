"""Tests built from a formula and a table, and what they remember of it."""

import numpy as np
import pandas as pd
import pytest

from exactbayes.models import (
    ContingencyTest,
    CorrelationTest,
    NormalMeanTest,
    ProportionTest,
    TTest,
    TwoProportionTest,
)
from tests.data import ROOT

SLEEP = pd.read_csv(ROOT / "notebooks/data/sleep.csv")
CARS = pd.read_csv(ROOT / "notebooks/data/mtcars.csv")
ONE, TWO = SLEEP.extra[:10].to_numpy(), SLEEP.extra[10:].to_numpy()
SHUFFLED = SLEEP.sample(frac=1, random_state=1)
COUNTED = CARS.groupby(["cyl", "am"]).size().rename("n").reset_index()
TOTALS = {"g": ["b", "a", "b"], "s": [3, 6, 4], "f": [5, 12, 2]}
KNOWN = {"noise_sd": 2, "slab_sd": 1}
DIFFERENCE = "the difference in mean extra, group {} minus group {}"
CASES = [
    ("extra ~ 1", SLEEP, {}, TTest(SLEEP.extra), "the mean of extra"),
    ("extra ~ group", SHUFFLED, {}, TTest(ONE, TWO), DIFFERENCE.format(1, 2)),
    ("extra ~ C(group, levels=[2, 1])", SLEEP, {}, TTest(TWO, ONE), DIFFERENCE.format(2, 1)),
    (
        "extra ~ group",
        SHUFFLED,
        {"subject": "ID"},
        TTest(ONE - TWO),
        "the mean difference in extra, group 1 minus group 2",
    ),
    ("~ b + a", {"a": ONE, "b": TWO}, {"paired": True}, TTest(TWO - ONE), "b minus a"),
    ("log(mpg) ~ 1", CARS, KNOWN, NormalMeanTest(np.log(CARS.mpg), **KNOWN), "mean of log(mpg)"),
    ("~ mpg + wt", CARS, {}, CorrelationTest(CARS.mpg, CARS.wt), "correlation of mpg and wt"),
    (
        "mpg ~ disp + C(cyl)",
        CARS,
        {"given": ["wt"]},
        CorrelationTest(CARS.mpg, CARS.disp, given=np.c_[CARS.cyl == 4, CARS.cyl == 6, CARS.wt]),
        "mpg and disp, given wt, cyl 6, cyl 8",
    ),
    ("am ~ 1", CARS, {"success": 0}, ProportionTest(19, 32), "the proportion with am = 0"),
    ("cbind(s, f) ~ 1", TOTALS, {}, ProportionTest(13, 32), "the proportion of s"),
    ("am ~ vs", CARS, {}, TwoProportionTest(6, 18, 7, 14), "with am = 1, vs 1 minus vs 0"),
    ("cbind(s, f) ~ g", TOTALS, {}, TwoProportionTest(6, 18, 7, 14), "of s, g b minus g a"),
    ("~ cyl + am", CARS, {}, ContingencyTest([[3, 8], [4, 3], [12, 2]]), "of cyl and am"),
    ("n ~ cyl + am", COUNTED, {}, ContingencyTest([[3, 8], [4, 3], [12, 2]]), "of cyl and am"),
]


@pytest.mark.parametrize(("formula", "data", "options", "plain", "effect"), CASES)
def test_a_formula_gives_the_plain_test_with_names(formula, data, options, plain, effect):
    data = pd.DataFrame(data)
    gappy = pd.concat([data, data[:1].map(lambda _: np.nan)], ignore_index=True)
    with pytest.raises(ValueError, match=r"missing or infinite values in row.*drop"):
        type(plain).from_formula(formula, gappy, **options)
    test = type(plain).from_formula(formula, gappy, missing="drop", **options)
    for name, value in plain.observed.items():
        assert test.observed[name] == pytest.approx(value)
    assert test.effect.endswith(effect)
    assert test.source[2:] == (len(data), 1)
    assert len(test.descriptives()) >= len(plain.descriptives()) > 0


def test_a_gap_costs_a_pair_its_partner_and_a_separate_sample_nothing():
    gappy = SLEEP.assign(extra=SLEEP.extra.mask(SLEEP.index == 3))
    paired = TTest.from_formula("extra ~ group", gappy, subject="ID", missing="drop")
    assert paired.t == pytest.approx(TTest(np.delete(ONE - TWO, 3)).t)
    assert paired.source[2:] == (18, 2)
    separate = TTest(gappy.extra[:10], list(TWO), missing="drop").descriptives()
    expected = gappy.groupby("group").extra.agg(["count", "mean", "std"])
    assert separate.to_numpy() == pytest.approx(expected.to_numpy())
    assert TwoProportionTest.from_outcomes([1, None, 0], [1, 1], missing="drop").trials_a == 2


@pytest.mark.parametrize(
    ("family", "formula", "data", "options", "message"),
    [
        (TTest, "mpg ~ cyl", CARS, {}, "two groups, but has 3"),
        (TTest, "mpg ~ am + vs", CARS, {}, "not 3 variables"),
        (TTest, "extra ~ group", SLEEP, {"paired": True}, "subject="),
        (TTest, "extra ~ group + (1 | ID)", SLEEP, {}, "subject="),
        (TTest, "extra ~ group", SLEEP[1:], {"subject": "ID"}, "no partner"),
        (TTest, "mpg ~ am", CARS, {"subject": "vs"}, "repeats in its group"),
        (TTest, "mpg ~ amm", CARS, {}, "did you mean 'am'"),
        (CorrelationTest, "~ mpg + wt + hp", CARS, {}, "partial"),
        (ContingencyTest, "~ cyl * am", CARS, {}, "single variables"),
    ],
)
def test_a_formula_that_does_not_fit_is_refused(family, formula, data, options, message):
    with pytest.raises(ValueError, match=message):
        family.from_formula(formula, data, **options)
