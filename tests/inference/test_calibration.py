from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest

from exactbayes.inference import calibrate, sample, validate
from exactbayes.models import GPrior, LinearRegression, NormalPrior
from tests.data import example

CARS = example("cars")
MODEL = LinearRegression.from_formula("dist ~ speed", CARS)


def exact_sampler(model, seed):
    return model.exact().draw(250, seed=seed)


def test_our_nuts_is_calibrated():
    result = calibrate(MODEL, fits=10, seed=1)
    assert result.verdict == "agrees"
    assert result.idata.posterior["rank"].shape == (1, 10, 3)


def test_a_bias_that_ranks_cannot_see_is_exposed():
    def biased(model, seed):
        idata = exact_sampler(model, seed)
        idata.posterior["sigma"] = idata.posterior["sigma"] + 0.05 * idata.posterior["sigma"].std()
        return idata

    result = calibrate(MODEL, biased, fits=30, seed=1)
    assert result.verdict == "disagrees"
    assert result.reasons[0].startswith("sigma, score mean")
    assert result.table.loc["ranks of sigma", "z"].abs().max() < result.threshold


def test_ranks_see_a_sampler_that_is_far_too_confident():
    def narrow(model, seed):
        idata = exact_sampler(model, seed)
        sigma = idata.posterior["sigma"]
        idata.posterior["sigma"] = sigma.mean() + (sigma - sigma.mean()) / 4
        return idata

    result = calibrate(MODEL, narrow, fits=30, seed=1)
    assert result.table.loc[("ranks of sigma", "score sd"), "z"] > result.threshold


def test_workers_do_not_change_the_result():
    with ThreadPoolExecutor(2) as executor:
        spread = calibrate(MODEL, exact_sampler, fits=6, seed=1, executor=executor)
    assert spread.table.equals(calibrate(MODEL, exact_sampler, fits=6, seed=1).table)


def test_short_fits_are_inconclusive():
    result = calibrate(MODEL, lambda model, seed: model.exact().draw(5, seed=seed), fits=5, seed=1)
    assert result.verdict == "inconclusive"


def test_an_improper_prior_is_refused():
    with pytest.raises(ValueError, match="improper prior"):
        calibrate(LinearRegression.from_formula("dist ~ speed", CARS, GPrior(50)))


@pytest.mark.slow
def test_nuts_passes_where_mean_field_advi_is_caught():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 1)) + 0.4 * rng.standard_normal((30, 2))
    model = LinearRegression(
        X, X @ [1, -1] + rng.standard_normal(30), NormalPrior(0, 2, noise_sd=1)
    )
    assert validate(model, idata=sample(model, seed=1), seed=1).verdict == "agrees"
    fit = pm.fit(20_000, model=model.to_pymc(), random_seed=1, progressbar=False)
    result = validate(model, idata=fit.sample(4000, random_seed=1), seed=1)
    assert result.verdict == "disagrees"
    assert result.table.xs("correlation", level="statistic")["z"].max() > result.threshold
