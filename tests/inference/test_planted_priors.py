"""Each family's verdict is about its own `to_pymc()`, and its two sides share no arithmetic."""

import pytest

from exactbayes import models as m
from exactbayes.inference import validate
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
