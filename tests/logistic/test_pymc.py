from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from exactbayes.inference import validate
from exactbayes.models.logistic import LogisticRegression
from exactbayes.models.priors.coefficients import NormalPrior
from tests.data import example
from tests.logistic.cases import SEPARATED, simulate

MTCARS = LogisticRegression.from_formula("am ~ wt + hp", example("mtcars"))
COUNTS = LogisticRegression(SEPARATED[0], [0, 2, 3, 7], NormalPrior([1, -1], [2, 3]), trials=7)
COLLINEAR = LogisticRegression(simulate(20, 2)[0][:, [0, 1, 1]], simulate(20, 2)[1])


@pytest.mark.parametrize("model", [MTCARS, COUNTS, COLLINEAR], ids=["raw", "counts", "collinear"])
def test_the_sampling_form_has_the_density_of_the_plain_model(model):
    form, size = model.sampling_form(), len(model.design.columns)
    plain, fast = (each.compile_logp(mode="FAST_COMPILE") for each in (model.to_pymc(), form.model))
    rng = np.random.default_rng(0)
    u = np.vstack([np.zeros(size), np.eye(size), 3 * rng.normal(size=(3, size))])
    beta = form.conditional_draws({"u": u}, rng).draws["beta"]
    log_jacobian = np.linalg.slogdet(beta[1 : size + 1] - beta[0])[1]
    for each, coefficients in zip(u, beta, strict=True):
        assert fast({"u": each}) == pytest.approx(plain({"beta": coefficients}) + log_jacobian)


def test_log_joint_minus_log_posterior_is_the_evidence():
    model = LogisticRegression([-2.0, -1, 1, 2], [0, 1, 1, 1], NormalPrior(0.5, 3))
    exact, log_joint = model.exact(), model.to_pymc().compile_logp(mode="FAST_COMPILE")
    posterior = exact.marginals["beta[x0]"]
    for beta in posterior.ppf([0.01, 0.5, 0.99]):
        difference = log_joint({"beta": np.array([beta])}) - np.log(posterior.pdf(beta))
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
