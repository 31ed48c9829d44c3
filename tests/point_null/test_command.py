"""The command line's test of two samples."""

import json

import pytest

from exactbayes.cli.main import main
from exactbayes.models import TTest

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
