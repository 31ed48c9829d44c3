"""The probit link, and a binary response with an offset and weights."""

import numpy as np
import pytest
from scipy import special, stats

from exactbayes.models import LogisticRegression, NormalPrior, SeparationError
from tests.data import example
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density


def probit(formula, **options):
    return LogisticRegression.from_formula(formula, example("mtcars"), link="probit", **options)


def test_the_maximum_and_its_errors_are_those_of_r():
    fit = probit("am ~ wt + hp", weights="gear").mle()
    np.testing.assert_allclose(fit.coef, [11.0312542258, -4.7491037465, 0.0222746161], rtol=1e-6)
    np.testing.assert_allclose(fit.se, [2.0384206356, 0.8291421958, 0.0047488242], rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(-16.88807203)


def test_the_evidence_against_a_grid():
    cars, grid = example("mtcars"), np.arange(-5, 10, 0.01)
    p = special.ndtr(grid[:, None] - cars.wt.to_numpy())
    logs = stats.bernoulli.logpmf(cars.am, p) @ cars.gear + stats.norm.logpdf(grid, 0, 2)
    exact = probit("am ~ offset(-wt)", weights="gear", prior=NormalPrior(0, 2)).exact()
    assert exact.log_evidence == pytest.approx(special.logsumexp(logs) + np.log(0.01), abs=1e-6)


def test_both_sides_state_one_density():
    model = probit("cbind(carb, 8 - carb) ~ wt + offset(qsec / 9)", weights="gear")
    assert_form_has_the_textbook_density(model)
    assert_bayes_rule_holds(model)


def test_the_origin_of_an_offset_changes_nothing():
    first, second = (probit(f"am ~ wt + offset(drat + {c})").exact() for c in (0, 50))
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-6)


def test_separation_and_odds_ratios_are_refused():
    with pytest.raises(SeparationError):
        probit("am ~ wt + gear").mle()
    with pytest.raises(ValueError, match="give no odds ratios"):
        probit("am ~ wt").mle().odds_ratios()
