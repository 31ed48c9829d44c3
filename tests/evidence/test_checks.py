"""Models on which every run agrees on a wrong number, and what a result says of its checks."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from exactbayes.inference import ImproperPriorError, evidence
from exactbayes.inference.trace import posterior_tree
from tests.data import example
from tests.evidence.test_models import Z_MAX, Y, assert_close, with_mean


def test_a_result_lists_its_checks_and_says_which_were_not_run():
    model = with_mean(lambda: pm.Normal("mu"))
    checked, approximate = evidence(model, seed=1), evidence(model, "laplace", seed=1)
    assert set(checked.checks.values()) == {"passed"}
    assert "not checked" not in repr(checked)
    assert "standard error" in approximate.not_checked
    assert "not checked: " in repr(approximate)


def test_data_that_are_impossible_have_no_reliable_evidence():
    with pm.Model() as model:
        pm.Uniform("y", 0, 1, observed=2.0)
    assert evidence(model).checks["finite estimate"] == "failed"


PENALTIES = {
    "switch": lambda allowed: pt.switch(allowed, 0, -1e10),
    "mild": lambda allowed: pt.switch(allowed, 0, -50),
    "product": lambda allowed: -1e6 * ~allowed,
    "complement": lambda allowed: -1e4 * (1 - allowed),
    "floor": lambda allowed: pt.log(allowed + 1e-300),
}


def in_a_corner(penalty, edge):
    with pm.Model() as model:
        x = pm.Uniform("x", 0, 1, shape=6)
        pm.Potential("corner", penalty(x.sum() < edge))
        pm.Normal("y", pm.Normal("mu"), observed=0.0)
    return model, np.log(stats.irwinhall.cdf(edge, 6)) + stats.norm.logpdf(0, 0, 2**0.5)


@pytest.mark.parametrize("spelling", PENALTIES)
def test_a_penalty_that_no_draw_escapes_is_flagged(spelling):
    model, _ = in_a_corner(PENALTIES[spelling], 0.15)
    assert "finite penalty" in evidence(model, seed=1, potentials="likelihood").reason


def test_a_penalty_in_the_prior_that_no_draw_escapes_is_flagged():
    model, _ = in_a_corner(PENALTIES["switch"], 1e-9)  # beyond even a wide proposal's reach
    assert "finite penalty" in evidence(model, seed=1, potentials="prior").reason


def test_a_penalty_that_the_draws_escape_does_no_harm():
    model, truth = in_a_corner(PENALTIES["switch"], 2.0)
    assert_close(evidence(model, seed=1, potentials="likelihood"), truth)


def test_a_region_that_only_a_few_draws_find_is_flagged():
    model, _ = in_a_corner(lambda allowed: pt.switch(allowed, 0, -np.inf), 0.7)
    result = evidence(model, seed=1, potentials="likelihood", max_evaluations=300_000)
    assert result.checks["possible region"] == "failed"


def mixture(y, scales):
    pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", [0, 8], 2), scales, observed=y)


def by_hand(y, scales):
    z = (y[:, None] - pm.Normal("mu", [0, 8], 2)) / scales
    pm.Potential("y", pt.log((pt.exp(-z * z / 2) / scales).mean(axis=1)))


def hidden_markov(y, scales):
    def step(value, before, means, scales):
        moved = pt.logsumexp(before[:, None] + np.log([[0.8, 0.2], [0.2, 0.8]]), axis=0)
        return moved + pm.logp(pm.Normal.dist(means, scales), value)

    fixed, start = [pm.Normal("mu", [0, 8], 2), scales], pt.as_tensor(np.log([0.5, 0.5]))
    forward = pytensor.scan(step, pt.as_tensor(y), start, fixed, return_updates=False)
    pm.Potential("y", pt.logsumexp(forward[-1]))


def two_groups(likelihood, scales, n_tied):
    y = np.repeat([0.0, 8.0], 15) + np.random.default_rng(1).normal(size=30)
    y[:n_tied] = y[0]
    with pm.Model() as model:
        likelihood(y, scales())
    return evidence(model, seed=1)


def half_normal():
    return pm.HalfNormal("sd", 2, shape=2)


@pytest.mark.parametrize(
    ("likelihood", "scales", "n_tied"),
    [
        (mixture, half_normal, 2),
        (mixture, lambda: pm.Exponential("sd", 1, shape=2) ** 0.5, 4),
        (mixture, lambda: pm.HalfCauchy("sd", 1, shape=2) ** -1, 3),
        (by_hand, lambda: pm.Uniform("sd", 0, 5, shape=2), 3),
        (hidden_markov, half_normal, 3),
    ],
)
def test_an_infinite_evidence_is_flagged_with_its_scale(likelihood, scales, n_tied):
    assert "infinite: the scale set by 'sd[" in two_groups(likelihood, scales, n_tied).reason


@pytest.mark.parametrize(
    ("scales", "n_tied"),
    [
        (half_normal, 1),
        (lambda: pm.LogNormal("sd", 0, 1, shape=2), 3),
        (lambda: pm.Gamma("sd", 3, 3, shape=2), 3),
        (lambda: pm.HalfNormal("sd", 2), 3),
    ],
)
def test_a_finite_evidence_stays_reliable(scales, n_tied):
    assert two_groups(mixture, scales, n_tied).reason is None


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_a_regression_with_repeated_rows_stays_reliable(unit):
    cars = example("cars")
    speed, dist = cars["speed"].to_numpy(), unit * cars["dist"].to_numpy()
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 50 * unit) + pm.Normal("b", 0, 10 * unit) * speed
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sd", 30 * unit), observed=dist)
    assert evidence(model, seed=1).reason is None


def test_a_finite_spike_that_outweighs_the_draws_is_flagged():
    result = two_groups(mixture, lambda: pm.LogNormal("sd", 0, 5, shape=2), 5)
    assert "spike of the posterior, where the scale set by 'sd[" in result.reason


def test_a_single_point_on_a_fixed_mean_makes_the_evidence_infinite():
    with pm.Model() as model:
        y = np.append(0.0, np.random.default_rng(1).normal(0, 2, 30))
        pm.NormalMixture("y", [0.5, 0.5], 0, pt.stack([pm.HalfNormal("sd"), 3]), observed=y)
    assert "infinite: the scale set by 'sd'" in evidence(model, seed=1).reason


def wrapped_ridge(angle):
    """The data fix the sum of two angles, at a value that leaves 8% of the ridge in a corner."""
    with pm.Model() as model:
        total = angle("a") + angle("b")
        pm.Normal("y", pt.stack([pt.cos(total), pt.sin(total)]), 0.01, observed=_ON_CIRCLE)
    return model, np.log(special.i0e(1e4) / (2 * np.pi * 1e-4))


_ON_CIRCLE = np.array([np.cos(0.5), np.sin(0.5)])


@pytest.mark.parametrize(
    "angle", [lambda name: pm.Uniform(name, 0, 2 * np.pi), lambda name: pm.VonMises(name, 0, 1e-6)]
)
def test_a_ridge_is_followed_round_its_angles(angle):
    model, truth = wrapped_ridge(angle)
    assert_close(evidence(model, seed=1), truth)


def test_chains_that_keep_to_one_piece_of_a_wrapped_ridge_are_flagged():
    model, _ = wrapped_ridge(lambda name: pm.Uniform(name, 0, 2 * np.pi))
    rng = np.random.default_rng(1)
    a = rng.uniform(0.55, 2 * np.pi, (4, 1000))
    idata = posterior_tree(model, {"a": a, "b": 2 * np.pi + rng.normal(0.5, 0.01, a.shape) - a})
    assert "missed a mode" in evidence(model, "bridge", idata=idata, seed=1).reason


def test_bridge_takes_a_draw_that_rounded_to_its_bound():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 0.25), observed=10)
    draws = np.random.default_rng(1).beta(11, 0.25, (4, 2000))
    draws[0, 1500] = 1.0
    result = evidence(model, "bridge", idata=posterior_tree(model, {"p": draws}), seed=1)
    truth = stats.betabinom.logpmf(10, 10, 1, 0.25)
    assert abs(result.log_evidence - truth) < Z_MAX * result.standard_error < 0.06


def with_named_mean(prior):
    with pm.Model(coords={"row": range(len(Y)), "k": range(3)}) as model:
        pmd.Normal("y", prior(), 1, observed=pmd.as_xtensor(Y, dims=("row",)))
    return model


_EDGES = np.linspace(-np.pi, np.pi, 2001)  # SciPy's own quantiles take seconds
_VON_MISES = np.diff(stats.vonmises.cdf(_EDGES, 0.5)), _EDGES


def first_share(concentration):
    return pmd.Dirichlet("x", pmd.as_xtensor(concentration, dims=("k",)), core_dims="k").isel(k=0)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (lambda: pmd.Beta("x", 2, 3), stats.beta(2, 3)),
        (lambda: pmd.Beta("x", 0.05, 0.05), stats.beta(0.05, 0.05)),
        (lambda: pmd.Gamma("x", 2, 1), stats.gamma(2)),
        (lambda: pmd.VonMises("x", 0, 0.5), stats.rv_histogram(_VON_MISES)),
        (lambda: first_share(np.array([0.3, 0.1, 0.1])), stats.beta(0.3, 0.2)),
        (lambda: pmd.CustomDist("x", logp=lambda x: -(x**2) / 8), stats.norm(0, 2)),
    ],
)
def test_a_prior_with_named_dimensions_is_integrated_like_a_plain_one(prior, density):
    x = density.ppf((np.arange(4000) + 0.5) / 4000)
    truth = np.log(stats.norm.pdf(Y[:, None], x).prod(axis=0).mean())
    assert_close(evidence(with_named_mean(prior), seed=1), truth)


def test_group_effects_with_named_dimensions_match_plain_ones():
    y = np.array([0, 3, 7])
    with pm.Model(coords={"k": range(3)}) as named:
        rates = pmd.Gamma("rates", 2, pmd.HalfNormal("b", 1), dims="k")
        pm.Poisson("y", rates.values, observed=y)
    b = stats.halfnorm.ppf((np.arange(4000) + 0.5) / 4000)
    truth = np.log(stats.nbinom.pmf(y[:, None], 2, b / (1 + b)).prod(axis=0).mean())
    assert_close(evidence(named, seed=1), truth)


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        (lambda: pmd.Flat("x"), ImproperPriorError, "'x' is improper"),
        (lambda: pmd.HalfFlat("x"), ImproperPriorError, "'x' is improper"),
        (lambda: pmd.Censored("x", pmd.Normal.dist(), lower=0), ValueError, "'x' has a point mass"),
    ],
)
def test_a_prior_with_named_dimensions_is_refused_like_a_plain_one(prior, error, message):
    with pytest.raises(error, match=message):
        evidence(with_named_mean(prior))


def test_a_wishart_prior_keeps_fractional_degrees_of_freedom_that_are_given_as_a_tensor():
    nu, rows = 4.9, np.random.default_rng(1).normal(size=(6, 2))
    with pm.Model() as model:
        precision = pm.Wishart("precision", pt.constant(nu), np.eye(2))
        pm.MvNormal("y", np.zeros(2), tau=precision, observed=rows)
    truth = special.multigammaln((nu + 6) / 2, 2) - special.multigammaln(nu / 2, 2)
    truth -= 6 * np.log(np.pi) + (nu + 6) / 2 * np.linalg.slogdet(np.eye(2) + rows.T @ rows)[1]
    assert_close(evidence(model, seed=1), truth)


def test_the_beta_densitys_special_case_for_a_shape_of_one_is_no_penalty():
    with pm.Model() as model:
        size = pm.LogNormal("size", 5, 1)
        pm.Beta("y", size / 4, 3 * size / 4, observed=[0.22, 0.25, 0.27])
    assert evidence(model, seed=1).reason is None


def test_a_penalty_on_the_equality_of_a_rounded_value_is_flagged():
    with pm.Model() as model:
        x = pm.Normal("x")
        mean = pm.math.switch(pm.math.eq(pm.math.floor(x), 12), 0, 1000)
        pm.Normal("y", mean, observed=0.0)
    assert "penalty" in evidence(model, seed=1).reason
