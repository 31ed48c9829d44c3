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
from exactbayes.models import MultivariateNormal
from tests.multivariate.cases import FALSE_ALARM, PRIORS, equicorrelated, table

BELOW = np.tril_indices(3, -1)


def restored(form, points):
    return form.conditional_draws(
        BatchedModel(form.model).variables(points), np.random.default_rng(0)
    ).draws


def one_draw(model):
    """Return a point of the sampling form, and the PyMC model's variables there."""
    form = model.sampling_form()
    point = np.random.default_rng(2).uniform(-1, 1, (1, BatchedModel(form.model).dim))
    return point, {name: x[0] for name, x in restored(form, point).items()}


def log_density(pymc_model, point, jacobian):
    """Evaluate PyMC's own log density at an unconstrained (1, d) point."""
    ends = np.cumsum([shape[0] for shape in BatchedModel(pymc_model).shapes])
    values = zip(pymc_model.value_vars, np.split(point[0], ends[:-1]), strict=True)
    function = pymc_model.compile_logp(jacobian=jacobian, mode="FAST_COMPILE")
    return function({variable.name: x for variable, x in values})


def log_joint(pymc_model, draw):
    point = BatchedModel(pymc_model).points({name: x[None] for name, x in draw.items()})
    return log_density(pymc_model, point, jacobian=False)


def log_jacobian(function, point):
    """Return log |det| of a map from (m, d) to (m, d) at one (1, d) point."""
    steps = 1e-5 * np.eye(point.shape[1])
    return np.linalg.slogdet((function(point + steps) - function(point - steps)) / 2e-5)[1]


def free_entries(draws, names):
    entries = [draws[name] for name in names]
    return np.hstack([x[:, *BELOW] if x.ndim == 3 else x for x in entries])


def covariance(draws):
    return draws["corr"] * draws["sd"][..., :, None] * draws["sd"][..., None, :]


@pytest.mark.parametrize(("name", "n"), [*((name, 7) for name in PRIORS), ("lkj", 2)])
def test_the_form_has_the_density_of_the_pymc_model(name, n):
    model = MultivariateNormal(table(n), prior=PRIORS[name])
    form, pymc_model, (point, draw) = model.sampling_form(), model.to_pymc(), one_draw(model)
    names = [variable.name for variable in pymc_model.free_RVs]
    expected = log_joint(pymc_model, draw)
    auxiliary = 3 * (name == "lkj")
    if auxiliary:  # the form has mu integrated out, and χ² variables added
        df = 2 * model.prior.eta + 2
        added = df * np.exp(point[0, :3]) * draw["sd"] ** 2 / model.data.var(axis=0, ddof=1)
        expected += np.sum(stats.chi2(df).logpdf(added) + np.log(added))
        names.remove("mu")
        precision, prior_precision = n * np.linalg.inv(covariance(draw)), model.prior.mean_sd**-2
        cov = np.linalg.inv(precision + np.diag(prior_precision))
        mean = cov @ (precision @ model.data.mean(axis=0) + prior_precision * model.prior.mean)
        expected -= stats.multivariate_normal(mean, cov).logpdf(draw["mu"])
    expected += log_jacobian(
        lambda x: np.c_[x[:, :auxiliary], free_entries(restored(form, x), names)], point
    )
    assert log_density(form.model, point, jacobian=True) == pytest.approx(expected, abs=1e-6)

    assert set(draw) == {v.name for v in pymc_model.free_RVs + pymc_model.deterministics}
    for variable in pymc_model.deterministics:
        given = {v: draw[v.name] for v in pymc_model.free_RVs}
        value = variable.eval(given, mode="FAST_COMPILE", on_unused_input="ignore")
        np.testing.assert_allclose(value, draw[variable.name])


@pytest.mark.parametrize("name", ["precision", "wishart", "known"])
def test_log_joint_minus_log_posterior_is_the_log_evidence(name):
    # This also pins the Wishart identity, at fractional degrees of freedom.
    model = MultivariateNormal(table(), prior=PRIORS[name])
    form, pymc_model, exact = model.sampling_form(), model.to_pymc(), model.exact()
    point, draw = one_draw(model)
    if name == "known":
        log_posterior = exact.mu.logpdf(draw["mu"])
    else:
        post, cov = exact.posterior, covariance(draw)
        log_posterior = stats.invwishart(post.df, post.scale).logpdf(cov)
        normal = stats.multivariate_normal(post.mean, cov / post.mean_weight)
        log_posterior += normal.logpdf(draw["mu"])

        def natural(points):
            draws = restored(form, points)
            return np.hstack([draws["mu"], covariance(draws)[:, *np.tril_indices(3)]])

        names = [variable.name for variable in pymc_model.free_RVs]
        log_posterior += log_jacobian(natural, point)
        log_posterior -= log_jacobian(lambda x: free_entries(restored(form, x), names), point)
    assert log_joint(pymc_model, draw) - log_posterior == pytest.approx(
        exact.log_evidence, abs=1e-6
    )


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


def test_smc_confirms_the_lkj_evidence_of_ten_nearly_collinear_columns():
    model = MultivariateNormal(equicorrelated(100, 10, 0.99))
    exact, smc = model.exact(), evidence(model, seed=1)
    assert smc.reliable, smc.reason
    error = np.hypot(exact.error, smc.standard_error)
    assert (
        abs(smc.log_evidence - exact.log_evidence) < stats.norm.isf(FALSE_ALARM / 2) * error < 0.06
    )


def test_more_columns_than_rows_in_wild_units_validate():
    data = equicorrelated(6, 10, 0.5) * np.logspace(-4, 4, 10)
    assert validate(MultivariateNormal(data), seed=1).verdict == "agrees"


def test_ten_strongly_correlated_columns_sample_cleanly():
    idata = sample(MultivariateNormal(equicorrelated(100, 10, 0.999)), seed=1)
    assert not idata["sample_stats"]["diverging"].any()
    assert min(map(effective_size, labelled_draws(idata).values())) > 2000
