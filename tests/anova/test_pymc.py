"""The PyMC model of an analysis of variance is Rouder's, and its forms have that density."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from exactbayes.inference import validate
from exactbayes.inference.checks.same_density import log_joint
from exactbayes.models import Anova
from exactbayes.models.anova.exact.models import Models
from exactbayes.models.anova.layout import Factor
from tests.densities import assert_form_has_the_textbook_density, scattered_draws


def table():
    """Six people in a 3 × 2 design, twice over, less a few rows."""
    rng = np.random.default_rng(0)
    rows = itertools.product("pqrstu", "abc", "xy", "12")
    data = pd.DataFrame(rows, columns=["id", "a", "b", "item"]).iloc[:-1].drop([4, 31])
    return data.assign(x=rng.normal(size=len(data)), y=rng.normal(50, 3, len(data)))


CASES = {
    "between, with a covariate": ("y ~ a * b + x", {}),
    "within": ("y ~ a * b", {"subject": "id"}),
    "crossed": ("y ~ a + id + id:a + item", {"random": ["id", "item"]}),
}


@pytest.mark.parametrize(("formula", "options"), CASES.values(), ids=CASES)
def test_the_form_has_the_textbook_density(formula, options):
    assert_form_has_the_textbook_density(Anova.from_formula(formula, table(), **options))


def test_each_hypothesis_is_the_textbook_density_on_its_part():
    model, rng = Anova.from_formula("y ~ a * b", table(), subject="id"), np.random.default_rng(0)
    for is_null, form in zip((True, False), model.hypothesis_forms(), strict=True):
        draws = scattered_draws(form.model, rng)
        completed, log_ratio = form.conditional_draws(draws, rng)
        expected = log_joint(form.model, draws) + log_ratio + np.log(model.prior_null)
        assert_allclose(log_joint(model.to_pymc(), completed), expected)
        assert completed["effect"].any() != is_null


def test_the_textbook_density_is_the_one_written_by_hand():
    data = table()
    model = Anova.from_formula("y ~ b + id", data, random="id")
    mu, variance, g, theta, u = 49, 7.0, np.array([0.3, 2]), 0.8, np.linspace(-1, 2, 6)
    mean = mu + np.where(data.b == "x", 1, -1) * theta / np.sqrt(2) + u[data.id.factorize()[0]]
    expected = (
        stats.norm.logpdf(data.y, mean, np.sqrt(variance)).sum()
        + stats.norm.logpdf(np.r_[theta, u], 0, np.sqrt(variance * g.repeat([1, 6]))).sum()
        + stats.invgamma.logpdf(g, 0.5, scale=np.array([0.5, 1]) ** 2 / 2).sum()
        - np.log(variance)
    )
    point = {"mu": mu, "sigma2": variance, "g": g, "theta": [theta], "u_id": u[:, None]}
    assert_allclose(
        log_joint(model.to_pymc(), {k: np.array([x]) for k, x in point.items()}), expected
    )


@pytest.mark.parametrize(
    ("owner", "name", "row"),
    [(Models, "_log_jacobian", "log evidence"), (Factor, "contrasts", "log BF10")],
)
def test_a_slip_in_the_evidence_or_in_the_contrasts_disagrees(owner, name, row, monkeypatch):
    right = getattr(owner, name).fget
    monkeypatch.setattr(owner, name, property(lambda self: 1.3 * right(self)))
    model = Anova.from_formula("y ~ a", table())
    exact = model.exact()
    found = validate(model, exact, exact.draw(seed=1), seed=1)
    assert found.verdict == "disagrees"
    assert any(reason.startswith(row) for reason in found.reasons)
