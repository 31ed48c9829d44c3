"""The LKJ posterior, against a plain grid and against weighted draws from the prior."""

import numpy as np
import pytest
from scipy import special, stats

from exactbayes.models import LKJPrior, MultivariateNormal
from exactbayes.models.multivariate.exact.lkj_chart import Chart
from exactbayes.models.priors.scale import Exponential, Gamma, HalfCauchy, InverseGamma, LogNormal
from tests.multivariate.cases import (
    FALSE_ALARM,
    PRIORS,
    equicorrelated,
    misfits,
    own_draws,
    summaries,
    table,
)


def on_a_grid(model, log_sds, fisher_z):
    """Return the log evidence of two columns, and the mean and sd of some quantities."""
    prior, (n, _) = model.prior, model.data.shape
    (d0, d1), scatter = model.data.mean(axis=0) - prior.mean, np.cov(model.data.T, ddof=0) * n
    a, b, z = np.meshgrid(log_sds, log_sds, fisher_z, sparse=True)
    s0, s1, rho, free = np.exp(a), np.exp(b), np.tanh(z), np.cosh(z) ** -2
    t0, t1 = prior.mean_sd**2
    v0, v1, v01 = t0 + s0**2 / n, t1 + s1**2 / n, rho * s0 * s1 / n
    det = v0 * v1 - v01**2
    squares = scatter[0, 0] / s0**2 + scatter[1, 1] / s1**2 - 2 * rho * scatter[0, 1] / s0 / s1
    squares = squares / free + (d0**2 * v1 + d1**2 * v0 - 2 * v01 * d0 * d1) / det
    log_joint = -(n - 1) * (a + b + np.log(free) / 2) - (squares + np.log(det)) / 2
    log_joint += prior.sd[0].logpdf(s0) + prior.sd[1].logpdf(s1) + a + b
    log_joint += prior.eta * np.log(free) - special.betaln(0.5, prior.eta)
    cell = np.diff(log_sds)[0] ** 2 * np.diff(fisher_z)[0]
    weights = special.softmax(log_joint)
    mu = prior.mean[0] + t0 * (v1 * d0 - v01 * d1) / det
    moments = {}
    for label, x, within in (
        ("mu[x0]", mu, t0 - t0**2 * v1 / det),
        ("sd[x1]", s1, 0),
        ("corr[x0, x1]", rho, 0),
        ("partial_corr[x0, x1]", rho, 0),
    ):
        mean = np.sum(weights * x)
        moments[label] = mean, np.sqrt(np.sum(weights * ((x - mean) ** 2 + within)))
    return special.logsumexp(log_joint) + np.log(cell / n) - n * np.log(2 * np.pi), moments


TWO_COLUMNS = {
    "default": (equicorrelated(15, 2, 0.6), None, (-2, 2.5), (-3, 4)),
    "two rows": (equicorrelated(2, 2, 0), LKJPrior(3, Exponential(1), 0, 2), (-5, 3.5), (-5, 5)),
    "strong": (equicorrelated(8, 2, 0.99), LKJPrior(0.6, Gamma(2, 1), 1, 0.5), (-2.5, 3), (-2, 8)),
    "a mode for each sign": (
        0.002 * equicorrelated(40, 2, 0),
        LKJPrior(2, InverseGamma(2, 2), 0, 1),
        (-3.8, -1),
        (-6, 6),
    ),
    "a mode for each mean": (
        9 + equicorrelated(20, 2, 0),
        LKJPrior(2, HalfCauchy(1), 0, 1.25),
        (-1.5, 4),
        (-3, 5),
    ),
}


@pytest.mark.parametrize("name", TWO_COLUMNS)
def test_two_columns_against_a_grid(name):
    data, prior, log_sds, fisher_z = TWO_COLUMNS[name]
    model = MultivariateNormal(data, prior=prior)
    exact = model.exact()
    log_evidence, moments = on_a_grid(
        model, np.linspace(*log_sds, 130), np.linspace(*fisher_z, 130)
    )
    assert exact.method == "quadrature"
    assert exact.error < 2e-6
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-5)
    for label, (mean, sd) in moments.items():
        marginal = exact.marginals[label]
        assert [marginal.mean(), marginal.std()] == pytest.approx([mean, sd], abs=1e-3 * sd), label


@pytest.mark.parametrize("n", [1, 3])
def test_three_columns_against_weighted_prior_draws(n):
    # A prior near the data, or too few of its draws would carry weight.
    sd = [Gamma(6, 4), Gamma(5, 4), Gamma(8, 8)]
    model = MultivariateNormal(table(n), prior=LKJPrior(3.3, sd, [0.7, -1.5, 0.8], [0.7, 0.9, 0.4]))
    prior, exact, rng, size = model.prior, model.exact(), np.random.default_rng(0), 200_000
    # With ν = 2η + k - 1, a Wishart's correlation is LKJ(η).
    wishart = stats.wishart(2 * prior.eta + 2, np.eye(3)).rvs(size, rng)
    scale = np.column_stack([each.ppf(rng.random(size)) for each in prior.sd])
    scale /= np.sqrt(np.einsum("mii->mi", wishart))
    cov = wishart * scale[:, :, None] * scale[:, None, :]
    mu = rng.normal(prior.mean, prior.mean_sd, (size, 3))
    misses = model.data - mu[:, None]
    squares = np.sum(misses @ np.linalg.inv(cov) * misses, axis=(1, 2))
    weights = np.exp(-(squares + n * np.linalg.slogdet(2 * np.pi * cov)[1]) / 2)

    values = summaries(mu, cov, "abc")
    z_max = stats.norm.isf(FALSE_ALARM / 2 / (3 * len(values) + 1))
    allowed = z_max * np.hypot(weights.std() / weights.mean() / np.sqrt(size), exact.error)
    assert allowed < 0.2, "too noisy to catch a lost factor"
    assert exact.log_evidence == pytest.approx(np.log(weights.mean()), abs=allowed)
    weights /= weights.sum()
    for label, x in values.items():
        for level in (0.1, 0.5, 0.9):
            excess = (x < exact.marginals[label].ppf(level)) - level
            variance = np.sum((weights * excess) ** 2) + level * (1 - level) / exact.effective_draws
            assert abs(weights @ excess) < z_max * np.sqrt(variance), label


def test_draws_follow_the_marginals():
    exact = MultivariateNormal(table(), prior=PRIORS["lkj"]).exact()
    draws = own_draws(exact, 3000)
    assert not misfits(exact.marginals, draws)
    assert misfits(exact.marginals, draws | {"sd[a]": 1.1 * draws["sd[a]"]}) == ["sd[a]"]


def test_ten_columns_meet_the_error_target():
    exact = MultivariateNormal(equicorrelated(20, 10, 0.9)).exact()
    assert exact.method == "importance sampling"
    assert exact.error <= 0.003
    assert exact.effective_draws > 20_000


def test_a_chart_locates_the_covariance_that_it_maps_to():
    model = MultivariateNormal(table(3))
    chart, root = Chart(model.moments.scatter_root, 2, model.prior), np.tril(np.ones((3, 3)))
    found = chart.basis @ chart.lower_roots(chart.locate(root)[None])[0][..., 0]
    np.testing.assert_allclose(found @ found.T, root @ root.T, rtol=1e-3)


def test_an_infinite_variance_is_reported():
    exact = MultivariateNormal([[0.5, 1, 2]], prior=LKJPrior(2, HalfCauchy(1), 0, 1)).exact()
    assert exact.marginals["sd[x0]"].std() == np.inf


def test_collinear_columns_have_a_posterior_only_while_the_prior_outweighs_them():
    equal = table().assign(c=lambda t: t.a)
    for method in MultivariateNormal(equal).exact, MultivariateNormal(equal).sampling_form:
        with pytest.raises(ValueError, match=r"\['a', 'c'\] of data are collinear.*infinite"):
            method()
    model = MultivariateNormal(equal[["a", "c"]].to_numpy()[:3], prior=LKJPrior(eta=3))
    expected, _ = on_a_grid(model, np.linspace(-4, 3, 130), np.linspace(-4, 6, 130))
    assert model.exact().log_evidence == pytest.approx(expected, abs=1e-5)


def test_a_posterior_with_hundreds_of_modes_is_refused():
    model = MultivariateNormal(
        equicorrelated(20, 6, 0) / 1000, prior=LKJPrior(sd=LogNormal(0, 0.3))
    )
    with pytest.raises(ValueError, match="too many modes"):
        model.exact()
