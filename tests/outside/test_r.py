"""Every family against R's figures on the example data, which ``r_values.R`` computes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m
from tests.data import example

IN_R = pd.read_csv(Path(__file__).with_name("r_values.csv"), index_col="case")["value"]
CARS, MTCARS, WARPBREAKS = map(example, ["cars", "mtcars", "warpbreaks"])
A, B = (rows.to_numpy() for _, rows in example("sleep").groupby("group").extra)

# R's error sets each tolerance: rounding, that of `integrate` (1.2e-4), or lme4's optimiser.
ROUNDING, INTEGRATED, OPTIMISED = 1e-6, 1.2e-4, 1e-3


def log_bf(model):
    return model.exact().log_bf10


def mle(family, formula, data, **options):
    return family.from_formula(formula, data, **options).mle()


def table(fit):
    return [*fit.coef, *fit.se, fit.log_likelihood]


def jzs_regression():
    full, empty = (
        m.LinearRegression.from_formula(formula, MTCARS, m.JZSPrior()).exact()
        for formula in ("mpg ~ wt + qsec + am", "mpg ~ 1")
    )
    return full.log_evidence - empty.log_evidence


def inclusion():
    terms = ["wt", "hp", "qsec", "disp", "drat", "am"]
    model = m.SpikeSlabRegression.from_formula(f"mpg ~ {' + '.join(terms)}", MTCARS, m.GPrior())
    return model.exact().inclusion[terms]


def least_squares():
    return table(m.LinearRegression.from_formula("mpg ~ wt * C(cyl)", MTCARS).least_squares())


def probit():
    fit = mle(m.LogisticRegression, "vs ~ mpg", MTCARS, link="probit")
    return [*fit.coef, fit.log_likelihood]


def negative_binomial():
    fit = mle(m.NegativeBinomialRegression, "breaks ~ wool + tension", WARPBREAKS)
    return [*fit.coef, fit.log_likelihood, fit.shape]


def lmer(formula, data, reml):
    return table(m.LinearRegression.from_formula(formula, example(data)).mle(reml=reml))


def glmer():
    formula = "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)"
    fit = mle(m.LogisticRegression, formula, example("cbpp"))
    return [*fit.coef, *dict(fit.group_sd).values()]


def gears(**options):
    return log_bf(m.ContingencyTest.from_columns(MTCARS.gear, MTCARS.vs, **options))


OURS = {
    "one-sample t": (INTEGRATED, lambda: log_bf(m.TTest(A))),
    "paired t": (INTEGRATED, lambda: log_bf(m.TTest(B, A, paired=True))),
    "two-sample t": (INTEGRATED, lambda: log_bf(m.TTest(B, A, equal_variance=True, scale=1))),
    "one-sided t": (
        INTEGRATED,
        lambda: log_bf(m.TTest(B, A, equal_variance=True, alternative="greater")),
    ),
    "correlation": (INTEGRATED, lambda: log_bf(m.CorrelationTest(CARS.speed, CARS.dist))),
    "table": (ROUNDING, gears),
    "table, fixed rows": (ROUNDING, lambda: gears(fixed="rows")),
    "JZS regression": (INTEGRATED, jzs_regression),
    "one-way ANOVA": (
        INTEGRATED,
        lambda: log_bf(m.Anova.from_formula("breaks ~ tension", WARPBREAKS)),
    ),
    "inclusion": (ROUNDING, inclusion),
    "lm": (ROUNDING, least_squares),
    "logit": (ROUNDING, lambda: table(mle(m.LogisticRegression, "am ~ wt + hp", MTCARS))),
    "probit": (ROUNDING, probit),
    "Poisson": (
        ROUNDING,
        lambda: table(mle(m.PoissonRegression, "breaks ~ wool * tension", WARPBREAKS)),
    ),
    "negative binomial": (ROUNDING, negative_binomial),
    "lmer": (OPTIMISED, lambda: lmer("Reaction ~ Days + (Days | Subject)", "sleepstudy", False)),
    "lmer, nested REML": (OPTIMISED, lambda: lmer("Y ~ N + (1 | B/V)", "oats", True)),
    "glmer": (OPTIMISED, glmer),
    "covariance": (ROUNDING, lambda: m.MultivariateNormal(example("iris").iloc[:, :4]).mle().cov),
}


@pytest.mark.parametrize("case", IN_R.index.unique())
def test_we_get_what_r_gets(case):
    tolerance, ours = OURS[case]
    np.testing.assert_allclose(np.ravel(ours()), IN_R[[case]], rtol=0, atol=tolerance)
