from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from exactbayes.inference import validate
from exactbayes.inference.checks.same_density import log_joint
from exactbayes.models import LogisticRegression, PoissonRegression
from exactbayes.models.priors.coefficients import NormalPrior
from tests.data import example
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density
from tests.logistic.cases import SEPARATED, simulate

MTCARS = LogisticRegression.from_formula("am ~ wt + hp", example("mtcars"))
COUNTS = LogisticRegression(SEPARATED[0], [0, 2, 3, 7], NormalPrior([1, -1], [2, 3]), trials=7)
COLLINEAR = LogisticRegression(simulate(20, 2)[0][:, [0, 1, 1]], simulate(20, 2)[1])


@pytest.mark.parametrize("model", [MTCARS, COUNTS, COLLINEAR], ids=["raw", "counts", "collinear"])
def test_the_form_and_the_exact_posterior_have_the_density_of_the_plain_model(model):
    assert_form_has_the_textbook_density(model)
    assert_bayes_rule_holds(model)


def test_log_joint_minus_log_posterior_is_the_evidence():
    model = LogisticRegression([-2.0, -1, 1, 2], [0, 1, 1, 1], NormalPrior(0.5, 3))
    exact, logp = model.exact(), model.to_pymc().compile_logp(mode="FAST_COMPILE")
    posterior = exact.marginals["beta[x0]"]
    for beta in posterior.ppf([0.01, 0.5, 0.99]):
        difference = logp({"beta": np.array([beta])}) - np.log(posterior.pdf(beta))
        assert difference == pytest.approx(exact.log_evidence, abs=1e-4)


def test_the_plain_model_serves_pymcs_own_tools():
    idata, options = COUNTS.exact().draw(5, chains=1, seed=0), {"mode": "FAST_COMPILE"}
    with COUNTS.to_pymc():
        pm.compute_log_likelihood(idata, progressbar=False, compile_kwargs=options)
        pm.set_data({"X": np.ones((2, 2)), "trials": [3, 9]}, coords={"obs": [0, 1]})
        new = pm.sample_posterior_predictive(
            idata, predictions=True, progressbar=False, compile_kwargs=options
        )
    chance = stats.logistic.cdf(idata.posterior["beta"].values @ SEPARATED[0].T)
    np.testing.assert_allclose(idata.log_likelihood["y"], stats.binom.logpmf(COUNTS.y, 7, chance))
    assert new.predictions["y"].shape == (1, 5, 2)


@pytest.mark.parametrize(
    "model",
    [MTCARS, COUNTS, LogisticRegression(*SEPARATED), LogisticRegression(*simulate(200, 8))],
    ids=["raw", "counts", "separated", "sampled reference"],
)
def test_the_samplers_agree(model):
    assert validate(model, seed=1).verdict == "agrees"


def test_the_samplers_reject_the_laplace_evidence():
    wrong = replace(MTCARS.exact(), log_evidence=MTCARS.laplace().log_evidence)
    assert validate(MTCARS, exact=wrong, seed=1).verdict == "disagrees"


@pytest.mark.slow
def test_plain_pymc_samples_the_textbook_model():
    model = LogisticRegression(*simulate(80, 3))
    idata = pm.sample(model=model.to_pymc(), random_seed=1, progressbar=False)
    assert validate(model, idata=idata, seed=1).verdict == "agrees"


@pytest.mark.parametrize("family", ["logit", "probit", "Poisson"])
def test_the_moments_of_many_rows_give_their_density_near_the_mode_and_far_from_it(family):
    rng, size = np.random.default_rng(0), 8000
    X = np.column_stack([np.ones(size), rng.standard_t(4, size), np.arange(size) < 12])
    y, weights = rng.binomial(3, special.expit(0.3 * X[:, 1])), rng.integers(3, size=size)
    if family == "Poisson":
        model = PoissonRegression(X, y, weights=weights)
    else:
        model = LogisticRegression(X, y, trials=3, link=family, weights=weights)
    form = model.sampling_form()
    assert 0 < len(form.model["near::offset"].get_value()) < size / 2
    radii = form.model["near::radius"].get_value() * np.r_[0.01, 0.5, 0.99, 0.99, 1.01, 5]
    draws = {"u": radii[:, None] * stats.uniform_direction(3).rvs(6, rng)}
    completed, log_ratio = form.conditional_draws(draws, rng)
    found = log_joint(form.model, draws) + log_ratio
    np.testing.assert_allclose(found, log_joint(model.to_pymc(), completed), 0, 1e-5)


def test_pymc_gets_trials_past_32_bits_whole():
    model = LogisticRegression.from_formula("cbind(k, m) ~ 1", {"k": [3e9] * 2, "m": [5e9] * 2})
    assert_bayes_rule_holds(model, allowed=1e-3)  # log factorials of 1e11 round at 1e-5
