"""The PyMC model and the sampling form state the density that the exact side integrates."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

from exactbayes.inference import evidence, sample, validate
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.inference.nuts.convergence import effective_size
from exactbayes.inference.trace import labelled_draws
from exactbayes.models import MultivariateNormal, NormalInverseWishart
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density
from tests.multivariate.cases import FALSE_ALARM, PRIORS, equicorrelated, table

BELOW = np.tril_indices(3, -1)


def restored(form, points):
    return form.conditional_draws(
        BatchedModel(form.model).variables(points), np.random.default_rng(0)
    ).draws


@pytest.mark.parametrize(("name", "n"), [*((name, 7) for name in PRIORS), ("lkj", 2)])
def test_the_form_and_the_exact_result_have_the_density_of_the_pymc_model(name, n):
    # This also pins the Wishart identity, at fractional degrees of freedom.
    model = MultivariateNormal(table(n), prior=PRIORS[name])
    assert_form_has_the_textbook_density(model)
    assert_bayes_rule_holds(model)


def test_the_pymc_model_keeps_its_digits_for_collinear_columns():
    data = table(3000).assign(c=lambda t: t.a + t.b)
    model = MultivariateNormal(data, prior=NormalInverseWishart())
    assert_form_has_the_textbook_density(model)
    assert_bayes_rule_holds(model, allowed=1e-4)


@pytest.mark.parametrize("name", ["precision", "wishart"])
def test_the_wishart_posterior_density_is_scipys(name):
    exact = MultivariateNormal(table(), prior=PRIORS[name]).exact()
    post, draws = exact.posterior, exact.joint_draws(4, np.random.default_rng(0))
    covs = draws["corr"] * draws["sd"][:, :, None] * draws["sd"][:, None, :]
    natural = [
        stats.invwishart(post.df, post.scale).logpdf(cov)
        + stats.multivariate_normal(post.mean, cov / post.mean_weight).logpdf(mu)
        for cov, mu in zip(covs, draws["mu"], strict=True)
    ]
    # Up to a constant, the Jacobian is |cov|^(k + 1) times that of the Wishart's factorisation.
    diagonal = np.linalg.diagonal(draws["wishart_chol_corr"])
    jacobian = 4 * np.linalg.slogdet(covs)[1] + np.log(diagonal) @ [2, 1, 0]
    jacobian += np.log(draws["wishart_diagonal"]).sum(axis=1)
    assert np.ptp(exact.log_density(draws) - natural - jacobian) < 1e-9


@pytest.mark.slow
def test_plain_pymc_sampling_matches_the_exact_answer():
    model = MultivariateNormal(table(30)[["a", "b"]])
    idata = pm.sample(
        500, tune=500, chains=2, cores=1, model=model.to_pymc(), random_seed=0, progressbar=False
    )
    draws = labelled_draws(idata)
    marginals = model.exact().marginals
    z_max = stats.norm.isf(FALSE_ALARM / 2 / len(marginals))
    for label, marginal in marginals.items():
        allowed = z_max * marginal.std() / np.sqrt(effective_size(draws[label]))
        assert abs(draws[label].mean() - marginal.mean()) < allowed < marginal.std() / 2, label


@pytest.mark.parametrize("eta", [0.7, 1, 5])
def test_pymcs_lkj_density_is_normalised(eta):
    # Row i of the factor is a point on a half-sphere. Its density over the unit ball below is the
    # last coordinate's power p, which has the integral π^(i/2) Γ(p/2 + 1) / Γ((p + i)/2 + 1).
    for k in (2, 6):
        rows = np.tril(np.random.default_rng(k).uniform(0.1, 1, (k, k)))
        chol = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        i = np.arange(k)
        power = 2 * eta - 3 + k - i
        ball = i / 2 * np.log(np.pi) - np.log(special.poch(power / 2 + 1, i / 2))
        got = pm.logp(pm.LKJCorr.dist(n=k, eta=eta), chol).eval(mode="FAST_COMPILE")
        assert got == pytest.approx(power @ np.log(np.diag(chol)) - ball.sum())


def test_the_forms_prior_draws_are_lkj_with_the_stated_sds():
    model = MultivariateNormal(table(), prior=PRIORS["lkj"])
    form = model.sampling_form()
    draws = restored(form, pm.draw(form.model["z"], 2000, random_seed=0, mode="FAST_COMPILE"))
    shape = model.prior.eta + 0.5
    for i, j in zip(*BELOW, strict=True):
        for beta, fits in (shape, True), (shape + 1.5, False):
            test = stats.kstest(draws["corr"][:, i, j], stats.beta(beta, beta, -1, 2).cdf)
            assert (test.pvalue > FALSE_ALARM / 4) == fits
    assert stats.kstest(draws["sd"][:, 2], stats.gamma(4, scale=0.2).cdf).pvalue > FALSE_ALARM / 4


@pytest.mark.parametrize("name", ["lkj", "wishart", "known"])
def test_the_pymc_model_simulates_and_scores_rows(name):
    model = MultivariateNormal(table(), prior=PRIORS[name])
    with model.to_pymc(), pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        idata = pm.sample_prior_predictive(5, random_seed=0)
        idata["posterior"] = idata["prior"]
        pm.compute_log_likelihood(idata, progressbar=False)
    assert idata["prior_predictive"]["x"].dims == ("chain", "draw", "row", "column")
    assert idata["log_likelihood"]["x"].shape == (1, 5, 7)


def test_the_forms_data_do_not_grow_with_the_rows():
    for prior in PRIORS.values():
        forms = [MultivariateNormal(table(n), prior=prior).sampling_form() for n in (2, 500)]
        few, many = ([x.get_value().shape for x in form.model.data_vars] for form in forms)
        assert few == many


@pytest.mark.parametrize("name", ["precision", "wishart", "known"])
def test_each_conjugate_prior_validates(name):
    assert validate(MultivariateNormal(table(), prior=PRIORS[name]), seed=1).verdict == "agrees"


@pytest.mark.slow
def test_smc_confirms_the_lkj_evidence_of_ten_nearly_collinear_columns():
    model = MultivariateNormal(equicorrelated(100, 10, 0.99))
    exact, smc = model.exact(), evidence(model, seed=1)
    assert smc.reliable, smc.reason
    error = np.hypot(exact.error, smc.standard_error)
    assert (
        abs(smc.log_evidence - exact.log_evidence) < stats.norm.isf(FALSE_ALARM / 2) * error < 0.06
    )


@pytest.mark.slow
def test_more_columns_than_rows_in_wild_units_validate():
    data = equicorrelated(6, 10, 0.5) * np.logspace(-4, 4, 10)
    assert validate(MultivariateNormal(data), seed=1).verdict == "agrees"


@pytest.mark.slow
def test_ten_strongly_correlated_columns_sample_cleanly():
    idata = sample(MultivariateNormal(equicorrelated(100, 10, 0.999)), seed=1)
    assert not idata["sample_stats"]["diverging"].any()
    assert min(map(effective_size, labelled_draws(idata).values())) > 2000
