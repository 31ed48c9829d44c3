"""Which variables are integrated out, and whether the integral is right."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

from benchmarks.evidence_suite.truth import log_axis, normal_given_scales, observed_with_noise
from exactbayes.inference import evidence
from exactbayes.inference.marginal_likelihood.marginalise.normal import NotIntegrable
from exactbayes.inference.marginal_likelihood.marginalise.sparsity import Pattern
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms

RNG = np.random.default_rng(0)
X, Y, GROUP = RNG.normal(size=(12, 6)), RNG.normal(size=12), np.arange(12) % 6
Z_MAX = stats.norm.isf(1e-4 / 2)  # one false alarm in 10,000


def with_effects(observe):
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        observe(pm.Normal("b", 0, scale, shape=6), scale)
    return Terms(model, "likelihood")


# The mean of the observations, and its matrix in b.
LINEAR = {
    "shared axes": (lambda b, s: X @ b, lambda s: X),
    "diagonal": (lambda b, s: s * b[GROUP], lambda s: s * np.eye(6)[GROUP]),
    "border": (lambda b, s: b[GROUP] / s + b[0], lambda s: np.eye(6)[GROUP] / s + np.eye(1, 6)),
    "a pattern that no trial point shows": (
        lambda b, s: b[GROUP] + (s > 40) * (X @ b),
        lambda s: np.eye(6)[GROUP] + (s > 40) * X,
    ),
    "dense": (lambda b, s: pt.cos(s * X) @ b.cumsum(), lambda s: np.cos(s * X) @ np.tri(6)),
}


@pytest.mark.parametrize("name", LINEAR)
@np.errstate(invalid="ignore")
def test_the_integral_is_the_normal_marginal_likelihood(name):
    mean, matrix = LINEAR[name]
    terms = with_effects(lambda b, s: pm.Normal("y", mean(b, s), 0.5, observed=Y))
    scales = np.array([1e-6, 0.3, 2.0, 50.0])
    found = Target(terms, terms.conditionally_normal()).densities(np.log(scales)[:, None])[1]
    covariances = [s**2 * matrix(s) @ matrix(s).T + 0.25 * np.eye(12) for s in scales]
    expected = [stats.multivariate_normal(cov=each).logpdf(Y) for each in covariances]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_the_two_linear_coefficients_of_a_curve_are_integrated_out():
    with pm.Model() as model:
        curve = pm.Normal("floor") + pm.Normal("size") * pt.exp(-pm.LogNormal("rate") * GROUP)
        pm.Normal("y", curve, observed=Y)
    assert Terms(model, "likelihood").conditionally_normal() == [model["floor"], model["size"]]


@pytest.mark.parametrize(
    "observe",
    [
        lambda b, s: pm.StudentT("y", 4, mu=X @ b, observed=Y),
        lambda b, s: pm.Normal("y", X @ b**2, observed=Y),
        lambda b, s: pm.Normal("y", b[0] * b[1], observed=Y),
        lambda b, s: pm.Normal("y", X @ b, pt.exp(b[0]), observed=Y),
        lambda b, s: pm.Normal("y", pt.switch(b[0] > 40, 0, X @ b), observed=Y),
        lambda b, s: pm.TruncatedNormal("y", X @ b, lower=-50, observed=Y),
        lambda b, s: pm.NormalMixture("y", [0.5, 0.5], pt.stack([b[0], b[1] + 1e3]), 1, observed=Y),
        lambda b, s: pm.Normal("y", pm.Laplace("child", b, 1)[GROUP], observed=Y),
    ],
)
def test_a_variable_that_only_looks_normal_or_has_other_children_is_kept(observe):
    assert with_effects(observe).conditionally_normal() == []


@pytest.mark.parametrize("sizes", [(1,) * 9, (3, 2, 3, 1), (30,), (26, 27)])
@pytest.mark.parametrize("n_border", [0, 2])
def test_a_bordered_block_matrix_factorises_as_the_whole_matrix_does(sizes, n_border):
    rng, dim = np.random.default_rng(1), sum(sizes) + n_border
    linked = linalg.block_diag(*(np.ones((k, k)) for k in (*sizes, n_border))) > 0
    linked[dim - n_border :] = linked[:, dim - n_border :] = True
    order = rng.permutation(dim)
    linked, noise = linked[order][:, order], rng.uniform(-1, 1, (3, dim, dim))
    matrices = (noise + noise.mT) * linked + 2 * dim * np.eye(dim)
    pattern, vectors = Pattern(linked), rng.normal(size=(3, dim))
    assert len(pattern.probes) == max(sizes) + n_border
    factor = pattern.factorise(pattern.read(np.moveaxis(pattern.probes @ matrices, 0, -1)))
    solve, log_determinants = pattern.cholesky.solve, np.linalg.slogdet(matrices)[1]
    np.testing.assert_allclose(2 * np.log(factor[:dim]).sum(axis=0), log_determinants)
    solved = solve(factor, solve(factor, vectors), transposed=True)
    np.testing.assert_allclose(np.matvec(matrices, solved), vectors)
    draws = solve(factor, vectors, transposed=True)
    np.testing.assert_allclose(
        np.vecdot(draws, np.matvec(matrices, draws)), np.vecdot(vectors, vectors)
    )


def test_an_integral_that_rounding_spoils_is_noticed_and_sampled_instead():
    with pm.Model() as model:
        tau = pm.LogNormal("tau", 0, 12)  # a tenth of the posterior lies below 1e-8
        pm.Normal("y", pm.Normal("theta", pm.Normal("mu", 0, 10), tau, shape=12), observed=Y)
    terms = Terms(model, None)
    with pytest.raises(NotIntegrable), np.errstate(all="ignore"):
        Target(terms, terms.conditionally_normal()).variables(np.log([[1.0], [3e-8]]), RNG)
    truth, _ = normal_given_scales(
        Y,
        "mu",
        lambda tau: 100 + observed_with_noise(tau * np.eye(13, 12), 1),
        stats.lognorm(12).logpdf,
        {"tau": log_axis(-80, 5, 400)},
    )
    result = evidence(model, seed=1)
    assert abs(result.log_evidence - truth) < Z_MAX * result.standard_error < 0.05


def test_a_hierarchy_far_beyond_the_samplers_limit_is_integrated():
    y = np.random.default_rng(1).normal(0, 2, 1000)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, pt.sqrt(pm.Uniform("v", 0, 9)), shape=1000), observed=y)
    variances = np.linspace(0, 9, 900)
    heights = stats.norm.logpdf(y, 0, np.sqrt(1 + variances[:, None])).sum(axis=1)
    truth = heights.max() + np.log(np.trapezoid(np.exp(heights - heights.max()), variances) / 9)
    result = evidence(model, seed=1)
    assert abs(result.log_evidence - truth) < Z_MAX * result.standard_error < 0.05
    assert result.idata["posterior"]["a"].shape == (4, 1000, 1000)
