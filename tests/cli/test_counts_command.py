"""The command for counts, and the probit link."""

import pytest

from exactbayes import models
from tests.data import example


def test_the_families_are_weighed_unless_one_is_named(run):
    line = "counts warpbreaks.csv 'breaks ~ wool' --term wool --at wool=A --mle"
    for option, family in {
        "": models.NegativeBinomialRegression,
        "--family poisson": models.PoissonRegression,
    }.items():
        status, document = run(f"{line} {option}")
        exact = family.from_formula("breaks ~ wool", example("warpbreaks")).exact()
        assert status == 0
        assert document["exact"]["log_evidence"] == pytest.approx(exact.log_evidence)
        assert ("overdispersed" in str(document)) == bool(option)


def test_the_link_and_the_weights_reach_the_model(run):
    _, document = run("logistic mtcars.csv 'am ~ wt' --link probit --weights gear")
    model = models.LogisticRegression.from_formula(
        "am ~ wt", example("mtcars"), link="probit", weights="gear"
    )
    assert document["exact"]["log_evidence"] == pytest.approx(model.exact().log_evidence)
