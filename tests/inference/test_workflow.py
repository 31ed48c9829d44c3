import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from exactbayes import models as m
from exactbayes.inference import exact_draws, load, prior_draws, save
from tests.data import example
from tests.families import FAMILIES, table

CARS = example("cars")
Z_MAX = stats.norm.isf(1e-4 / 100)  # 1 false alarm in 10,000 over fifty rows, two tails each


def line(sd):
    prior = m.NormalPrior(0, sd, noise_sd=m.HalfNormal(25))
    return m.LinearRegression.from_formula("dist ~ speed", CARS, prior)


def test_the_log_prior_and_likelihood_are_the_stated_densities(tmp_path):
    save(line(30).exact(), tmp_path / "fit.nc")
    draws = exact_draws(load(tmp_path / "fit.nc"), 10, seed=1)
    beta, sigma = (draws.posterior[name].values for name in ("beta", "sigma"))
    np.testing.assert_allclose(draws.log_prior["beta"], stats.norm.logpdf(beta, 0, 30).sum(-1))
    np.testing.assert_allclose(draws.log_prior["sigma"], stats.halfnorm.logpdf(sigma, 0, 25))
    mean = beta[..., :1] + beta[..., 1:] * CARS.speed.values
    expected = stats.norm.logpdf(CARS.dist.values, mean, sigma[..., None])
    np.testing.assert_allclose(draws.log_likelihood["y"], expected)
    assert draws.prior_predictive["y"].shape == (1, 10, 50)


def test_power_scaling_tells_a_prior_that_fights_the_data():
    wide, narrow = (az.psense_summary(exact_draws(line(sd), seed=1)) for sd in (100, 0.3))
    assert set(wide["diagnosis"]) == {"✓"}
    assert "conflict" in narrow["diagnosis"]["beta[speed]"]


def test_coefficients_stand_in_for_the_slab_that_the_exact_side_never_draws():
    exact = FAMILIES["selection"].build(table()).exact()
    draws, fitted = exact_draws(exact, 5, seed=1), exact.design.matrix
    mean, sigma = draws.posterior["beta"].values @ fitted.T, draws.posterior["sigma"].values
    expected = stats.norm.logpdf(table().y.values, mean, sigma[..., None])
    np.testing.assert_allclose(draws.log_likelihood["y"], expected)
    assert "log_prior" not in draws.children


def test_a_process_is_replicated_given_the_other_rows_as_loo_pit_assumes():
    kernel = m.kernels.Matern(40, 5)
    exact = m.GaussianProcess(CARS.speed, CARS.dist, kernel=kernel).exact()
    draws, loo = exact_draws(exact, 500, 1, seed=1), exact.loo()
    new = draws.posterior_predictive["y"].values[0]
    weights = np.exp(-draws.log_likelihood["y"].values[0])
    weights /= weights.sum(axis=0)
    errors = loo.sd * np.sqrt((weights**2).sum(axis=0))
    assert np.abs(((weights * new).sum(axis=0) - loo.mean) / errors).max() < Z_MAX


def test_prior_draws_of_a_users_model_have_the_priors_spread():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 3), 4, observed=[1.0])
    y = prior_draws(model, 4000, seed=1).prior_predictive["y"].values.ravel()
    assert stats.kstest(y, stats.norm(0, 4).cdf).pvalue < 1e-4 < stats.kstest(y / 5, "norm").pvalue


def test_what_cannot_be_drawn_is_refused():
    anova = FAMILIES["anova"].build(table())
    with pytest.raises(ValueError, match="flat prior"):
        prior_draws(anova)
    with pytest.raises(ValueError, match="use sample"):
        exact_draws(anova)
