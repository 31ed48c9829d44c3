"""Models whose prior PyMC draws from, or computes, differently from how it is written."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from benchmarks.evidence_suite.truth import half_normal, log_axis, quadrature
from exactbayes.inference import evidence
from exactbayes.inference.trace import posterior_tree
from tests.evidence.test_models import assert_close, with_mean


def all_successes(prior):
    with pm.Model() as model:
        pm.Binomial("y", 10, prior(), observed=10)
    return model


@pytest.mark.parametrize("shape", [0.1, 0.01, 0.001])
def test_mass_that_rounds_to_one_is_counted(shape):
    result = evidence(all_successes(lambda: pm.Beta("p", shape, shape)), seed=1)
    assert_close(result, stats.betabinom.logpmf(10, 10, shape, shape))


def test_a_hierarchy_of_proportions_near_one_keeps_its_mass():
    y = np.array([10, 10, 9, 10, 10])
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 2, pm.Exponential("b", 1), shape=5), observed=y)
    truth, _ = quadrature(
        lambda u: u - np.exp(u) + stats.betabinom.logpmf(y, 10, 2, np.exp(u)[:, None]).sum(axis=1),
        {"b": log_axis(-14, 4, 300)},
    )
    assert_close(evidence(model, seed=1), truth)


def test_chains_that_stop_where_a_proportion_rounds_to_one_are_not_trusted():
    model = all_successes(lambda: pm.Beta("p", 0.05, 0.05))
    draws = np.random.default_rng(1).beta(10.05, 0.05, 8000)
    idata = posterior_tree(model, {"p": draws[draws < 1][:4000].reshape(4, -1)})
    assert "rounds to its bound" in evidence(model, "bridge", idata=idata, seed=1).reason


def test_a_density_that_pymc_cannot_compute_beside_the_posterior_is_flagged():
    result = evidence(all_successes(lambda: pm.Kumaraswamy("p", 2, 0.05)), seed=1)
    assert "lost to rounding" in result.reason


def beta_binomial(log_concentration_sd):
    y = np.array([6, 5, 7, 6, 4, 8, 6])
    with pm.Model() as model:
        k = pm.LogNormal("k", 2, log_concentration_sd)
        pm.BetaBinomial("y", n=20, alpha=pm.Beta("p", 1, 1) * k, beta=0.7 * k, observed=y)
    return model, y


def test_rounding_noise_at_a_huge_concentration_is_not_taken_for_a_peak():
    model, y = beta_binomial(1)

    def log_joint(log_k, log_odds):
        p, k = special.expit(log_odds), np.exp(log_k)
        rows = stats.betabinom.logpmf(y, 20, (p * k)[..., None], 0.7 * k[..., None])
        return stats.norm.logpdf(log_k, 2) + np.log(p * (1 - p)) + rows.sum(axis=-1)

    truth, _ = quadrature(log_joint, {"k": log_axis(-4, 9, 90), "odds": log_axis(-7, 15, 200)})
    assert_close(evidence(model, seed=1), truth)


def test_a_posterior_that_reaches_such_concentrations_is_flagged():
    assert "lost to rounding" in evidence(beta_binomial(30)[0], seed=1).reason


def test_a_free_variable_follows_the_data_of_its_observed_parent():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", pm.Normal("x", observed=2.5), 0.5), observed=3.0)
    truth = stats.norm.logpdf(2.5) + stats.norm.logpdf(3, 2.5, np.hypot(1, 0.5))
    assert_close(evidence(model, seed=1), truth)


def test_missing_entries_of_a_multivariate_observation_are_integrated_out():
    correlation = np.array([[1, 0.6], [0.6, 1]])
    Y = np.random.default_rng(0).multivariate_normal([0, 0], correlation, 12)
    Y[[1, 4, 7], [0, 0, 1]] = np.nan
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", np.zeros(2), pm.HalfNormal("s", 2) ** 2 * correlation, observed=Y)
    seen = ~np.isnan(Y.ravel())
    unit = stats.multivariate_normal(cov=np.kron(np.eye(12), correlation)[seen][:, seen])

    def log_joint(u):
        rescaled = unit.logpdf(Y.ravel()[seen] / np.exp(u)[:, None]) - seen.sum() * u
        return half_normal(np.exp(u), 2) + u + rescaled

    assert_close(evidence(model, seed=1), quadrature(log_joint, {"s": log_axis(-3, 3, 200)})[0])


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Censored("t", pm.Normal.dist(), lower=0, upper=None),
        lambda: pm.HurdleGamma("t", psi=0.5, alpha=2, beta=2),
        lambda: pm.Mixture("t", [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]),
        lambda: pm.CustomDist("t", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, 9)),
    ],
)
def test_a_prior_with_a_point_mass_is_refused_by_name(prior):
    with pytest.raises(ValueError, match="'t' has a point mass"):
        evidence(with_mean(prior))


def test_a_deterministic_with_wrong_labels_does_not_lose_the_result():
    with pm.Model(coords={"level": list("abc")}) as model:
        pm.Deterministic("p", pm.Normal("x", shape=2), dims="level")
    assert evidence(model, seed=1).idata["posterior"]["p"].shape == (4, 1000, 2)
