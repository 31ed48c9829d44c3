"""The PyMC model of a mixed model is the textbook's, and its sampling form has that density."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from exactbayes import models as m
from exactbayes.inference.checks.same_density import log_joint
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.gaussian_linear.sampled import integrated_effects
from exactbayes.models.gaussian_linear.sampled.elimination_op import Elimination
from tests.densities import assert_form_has_the_textbook_density


def table(n=60):
    """Unbalanced and crossed, with a group of one row and a row of weight zero."""
    rng = np.random.default_rng(0)
    g, h = np.r_[7, rng.integers(0, 7, n - 1)], rng.integers(0, 4, n)
    x, t = rng.normal(3, 2, (2, n))
    y = 40 + x + rng.normal(0, 2, 8)[g] + rng.normal(size=4)[h] + rng.normal(size=n)
    by_row = {"count": np.r_[1, 0, rng.integers(1, 4, n - 2)], "se": rng.uniform(0.5, 2, n)}
    return pd.DataFrame({"y": y, "x": x, "t": t, "g": g, "h": h} | by_row)


CASES = {
    "three correlated effects": ("y ~ x + (x + t | g)", {"group_eta": 0.7}),
    "crossed slopes, JZS": ("y ~ x + (x | h) + (x || g)", {"prior": m.JZSPrior()}),
    "two terms of a factor, weights and an offset": (
        "y ~ x + offset(t) + (1 | g) + (1 | h) + (0 + x + t | g)",
        {"weights": "count", "prior": m.NormalInverseGamma(0, 0.01, 2, 3)},
    ),
    "nested, known noise": (
        "y ~ 1 + (1 | h/g)",
        {"noise_sd": "se", "group_sd": {"h": m.HalfCauchy(2)}},
    ),
    "a distant origin": ("I(y + 1e6) ~ x + (1 | g)", {"prior": m.NormalPrior(0, 1e7)}),
    "no groups, all else": ("y ~ x + offset(t)", {"weights": "count", "noise_sd": "se"}),
    "no groups, weights": ("y ~ x", {"weights": "count", "prior": m.JZSPrior()}),
}


@pytest.mark.parametrize(("formula", "options"), CASES.values(), ids=CASES)
def test_the_form_has_the_textbook_density(formula, options):
    assert_form_has_the_textbook_density(
        m.LinearRegression.from_formula(formula, table(), **options)
    )


def test_the_textbook_density_is_the_one_written_by_hand():
    data, rng = table(), np.random.default_rng(1)
    prior = m.NormalPrior(0, 30, m.HalfNormal(4))
    model = m.LinearRegression.from_formula(
        "y ~ x + offset(t) + (x | g)", data, prior, weights="count", group_sd=m.Exponential(0.5)
    )
    beta, sigma, sd, rho, z = (
        np.array([38, 0.5]),
        1.7,
        np.array([2, 0.3]),
        -0.4,
        rng.normal(size=(8, 2)),
    )
    chol = np.linalg.cholesky([[1, rho], [rho, 1]])
    effects = (z @ chol.T * sd)[data.g] + beta
    mean = data.t + effects[:, 0] + effects[:, 1] * data.x
    expected = (
        data["count"] @ stats.norm.logpdf(data.y, mean, sigma)
        + stats.norm.logpdf(beta, 0, 30).sum()
        + stats.halfnorm.logpdf(sigma, scale=4)
        + stats.expon.logpdf(sd, scale=2).sum()
        + stats.beta.logpdf(rho, 2, 2, loc=-1, scale=2)
        + stats.norm.logpdf(z).sum()
    )
    point = {"beta": beta, "sigma": sigma, "sd_g": sd, "chol_corr_g": chol, "z_g": z}
    assert_allclose(
        log_joint(model.to_pymc(), {k: np.array([x]) for k, x in point.items()}), expected
    )


@pytest.mark.parametrize("df", [0.0, 58.0], ids=["given the noise", "without it"])
def test_the_gradient_of_the_elimination_is_its_slope(df):
    data, rng = table(), np.random.default_rng(2)
    X, places = np.c_[np.ones(60), data.x], np.array([[1, 0], [2, 3]])
    groupings = [Grouping(data.g.to_numpy(), X, 8), Grouping(data.h.to_numpy(), X, 4)]
    reduced = integrated_effects.IntegratedEffects.of(
        X, data.y.to_numpy(), groupings, np.array([7]), [places, 3 * (places > 0) + places]
    )

    def evaluate(entries):
        function = Elimination().differentiated().function()
        return function(entries, np.array(df), *reduced.compressed.levels_last())

    point = np.r_[0, rng.uniform(0.5, 2, 7), 1, 30]
    slopes = [evaluate(point + step)[0] - evaluate(point - step)[0] for step in 1e-4 * np.eye(10)]
    assert_allclose(evaluate(point)[1], np.array(slopes) / 2e-4, rtol=1e-5, atol=1e-4)


def test_too_many_crossed_effects_are_refused_by_the_form_alone(monkeypatch):
    monkeypatch.setattr(integrated_effects, "MAX_DENSE", 5)
    model = m.LinearRegression.from_formula("y ~ x + (1 | g) + (1 | h)", table())
    with pytest.raises(ValueError, match="outside the largest factor, and here are 6"):
        model.sampling_form()
    assert "effect_h" in model.to_pymc().named_vars
