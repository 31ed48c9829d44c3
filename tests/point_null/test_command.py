"""The command line's tests."""

import json

import pandas as pd
import pytest

from exactbayes.cli.main import main
from exactbayes.models import (
    ContingencyTest,
    CorrelationTest,
    ProportionTest,
    TTest,
    TwoProportionTest,
)
from tests.data import ROOT

SUMMARIES = "test --means 3 0 --sds 4 1 --n 10 --n-other 60 --exact-only"


@pytest.mark.parametrize(("choice", "equal"), [("both", None), ("equal", True), ("unequal", False)])
def test_the_option_chooses_the_variances(choice, equal, capsys):
    assert main([*SUMMARIES.split(), "--variances", choice, "--json"]) == 0
    expected = TTest.from_summary(3, 4, 10, 0, 1, 60, equal_variance=equal).exact()
    assert json.loads(capsys.readouterr().out)["exact"]["bf10"] == expected.bf10


def test_the_text_names_the_estimands_and_gives_both_factors(capsys):
    assert main(SUMMARIES.split()) == 0
    text = capsys.readouterr().out
    assert text.index("delta under H1") < text.index("delta averaged over H0 and H1")
    assert "\nequal " in text
    assert "\nunequal " in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--t 2 --n 9 --n-other 8 --variances unequal", "give --means and --sds"),
        ("--t 2 --n 9 --variances equal", "two independent samples"),
        ("--means 1 2 --n 9 --n-other 8", "go together"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(line, message, capsys):
    assert main(["test", *line.split()]) == 2
    assert message in capsys.readouterr().err


def run(line, capsys):
    file, *rest = line.split()
    file = str(ROOT / "notebooks/data" / file) if file.endswith(".csv") else file
    assert main(["test", file, *rest, "--exact-only", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


CARS = pd.read_csv(ROOT / "notebooks/data/mtcars.csv")
CHOICES = {
    "mtcars.csv am": ("proportion", lambda: ProportionTest(13, 32)),
    "mtcars.csv am --kind t": ("t", lambda: TTest(CARS.am)),
    "mtcars.csv am~vs": ("proportions", lambda: TwoProportionTest(6, 18, 7, 14)),
    "mtcars.csv am vs --kind proportions": (
        "proportions",
        lambda: TwoProportionTest(13, 32, 14, 32),
    ),
    "mtcars.csv am vs": ("contingency", lambda: ContingencyTest([[12, 7], [6, 7]])),
    "mtcars.csv am~cyl --fixed rows": (
        "contingency",
        lambda: ContingencyTest([[3, 8], [4, 3], [12, 2]], "rows"),
    ),
    "mtcars.csv mpg~wt": ("correlation", lambda: CorrelationTest(CARS.mpg, CARS.wt)),
    "mtcars.csv mpg hp qsec --given wt": (
        "correlation",
        lambda: CorrelationTest(CARS.mpg, CARS.hp, given=CARS.wt),
    ),
    "--counts 5 1 --counts 2 7": ("contingency", lambda: ContingencyTest([[5, 1], [2, 7]])),
    "--successes 1 --n 9 --successes-other 4 --n-other 8": (
        "proportions",
        lambda: TwoProportionTest(1, 9, 4, 8),
    ),
}


@pytest.mark.parametrize("line", CHOICES)
def test_the_columns_and_options_choose_the_test(line, capsys):
    (kind, build), found = CHOICES[line], run(line, capsys)["exact"]
    assert found["kind"] == kind
    assert found["log_bf10"] == pytest.approx(build().exact().log_bf10)


def test_the_choice_is_explained(capsys):
    assert "the test is --kind proportion" in run("mtcars.csv am", capsys)["data"]["notes"][0]
