"""Each family's verdict is about its own `to_pymc()`, and its two sides share no arithmetic."""

from dataclasses import replace

import pytest

from exactbayes import models as m
from exactbayes.inference import validate
from exactbayes.models.gaussian_linear.sampled import priors
from tests.data import example

CARS = example("mtcars")
WITH_PRIOR_WIDTH = {
    "linear": lambda w: m.LinearRegression.from_formula(
        "mpg ~ wt", CARS, m.NormalPrior(0, 30 * w, noise_sd=m.HalfNormal(5))
    ),
    "selection": lambda w: m.SpikeSlabRegression.from_formula(
        "mpg ~ wt + hp", CARS, m.JZSPrior(0.35 * w)
    ),
    "logistic": lambda w: m.LogisticRegression.from_formula(
        "am ~ wt", CARS, m.DesignScaledPrior(2.5 * w)
    ),
    "multivariate": lambda w: m.MultivariateNormal(
        CARS[["mpg", "wt"]], prior=m.LKJPrior(sd=m.HalfNormal(5 * w))
    ),
    "gp": lambda w: m.GaussianProcess(CARS.wt, CARS.mpg, noise_sd=m.HalfNormal(5 * w)),
    "point null": lambda w: m.TTest(CARS.qsec, null=17.5, scale=0.7 * w),
}


@pytest.mark.parametrize("build", WITH_PRIOR_WIDTH.values(), ids=WITH_PRIOR_WIDTH)
def test_a_prior_that_is_30_percent_off_in_to_pymc_disagrees(build, monkeypatch):
    model, other = build(1.0), build(1.3).to_pymc()
    monkeypatch.setattr(type(model), "to_pymc", lambda self: other)
    result = validate(model, seed=1)
    assert result.verdict == "disagrees"
    assert "log density" in result.reasons[0]


def test_the_factor_n_dropped_from_the_default_prior_on_one_side_disagrees(monkeypatch):
    cars, stated = example("cars"), priors.coefficient_prior

    def without_n(prior, *rest):
        return stated(replace(prior, spread=prior.spread / len(cars) ** 0.5), *rest)

    monkeypatch.setattr(priors, "coefficient_prior", without_n)
    result = validate(m.LinearRegression.from_formula("dist ~ speed", cars), seed=1)
    assert result.verdict == "disagrees"
    slope = result.table.loc["beta[speed]", "mean"]
    assert (slope["exact"], slope["estimate"]) == pytest.approx((3.90, 2.73), abs=0.05)
