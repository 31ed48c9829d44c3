"""The maximum-likelihood fit with group terms, against lme4's ``glmer`` with tolPwrss=1e-12."""

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m
from tests.data import example

SHARE = "cbind(incidence, size - incidence)"
# With nAGQ=25: the last coefficient and its standard error, the sd, and the first herd's effect.
GLMER = {
    "logit": [-1.57947078, 0.42759457, 0.64751848, 0.59302483],
    "probit": [-0.79753176, 0.20443844, 0.33964813, 0.32193905],
    "log": [-1.38999834, 0.40925676, 0.4947324, 0.44775952],
}


@pytest.mark.parametrize("link", GLMER)
def test_adaptive_quadrature_gives_glmers_fit(link):
    data, right = example("cbpp"), "~ C(period) + (1 | herd)"
    if link == "log":
        model = m.PoissonRegression.from_formula(f"incidence {right} + offset(log(size))", data)
    else:
        model = m.LogisticRegression.from_formula(f"{SHARE} {right}", data, link=link)
    fit = model.mle()
    found = fit.coef.iloc[-1], fit.se.iloc[-1], fit.group_sd.iloc[0], fit.effects.iloc[0]
    np.testing.assert_allclose(found, GLMER[link], atol=5e-5)


def test_one_node_gives_glmers_laplace_fit_of_correlated_slopes():
    model = m.LogisticRegression.from_formula(
        f"{SHARE} ~ period + (period | herd)", example("cbpp")
    )
    fit = model.mle(n_agq=1)
    found = [*fit.coef, *fit.se, *fit.group_sd, *fit.group_corr, *fit.effects[:2]]
    expected = [-0.910825, -0.602426, 0.394194, 0.176230, 1.067100, 0.341679, -0.861897]
    np.testing.assert_allclose(found, [*expected, 0.105214, 0.205796], atol=1e-4)
    assert fit.log_likelihood == pytest.approx(-92.087618, abs=1e-5)


def test_identical_groups_give_the_fit_without_groups():
    data = pd.DataFrame({"y": [0, 19, 1, 2, 14, 4] * 5, "x": [0, 1] * 15, "g": np.arange(30) // 6})
    plain = m.NegativeBinomialRegression.from_formula("y ~ x", data).mle()
    fit = m.NegativeBinomialRegression.from_formula("y ~ x + (1 | g)", data).mle()
    assert fit.group_sd.iloc[0] < 1e-4
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-6)
    np.testing.assert_allclose([*fit.coef, fit.shape], [*plain.coef, plain.shape], rtol=1e-4)


def test_groups_with_one_outcome_each_have_no_maximum():
    data = pd.DataFrame({"y": np.repeat([0, 1, 0, 1, 1, 0], 4), "g": np.arange(24) // 4})
    with pytest.raises(ValueError, match="grows without bound"):
        m.LogisticRegression.from_formula("y ~ (1 | g)", data).mle()
