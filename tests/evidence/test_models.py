"""What counts as a model's prior, its likelihood and its evidence, and what is refused."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from benchmarks.evidence_suite.truth import normal_mean_evidence
from exactbayes.inference import ImproperPriorError, evidence
from exactbayes.models import LinearRegression
from tests.data import example

Y = np.array([0.9, 1.4, 0.2, 0.7, 1.1])
Z_MAX = stats.norm.isf(1e-4 / 2)  # one false alarm in 10,000 for each test


def assert_close(result, truth):
    assert result.reliable, result.reason
    assert abs(result.log_evidence - truth) < Z_MAX * result.standard_error < 0.06


def with_mean(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=Y)
    return model


def test_a_family_gives_draws_in_the_users_terms():
    model = LinearRegression.from_formula("dist ~ speed", example("cars"))
    result = evidence(model, seed=1)
    assert_close(result, model.exact().log_evidence)
    assert result.idata["posterior"]["beta"].shape == (4, 1000, 2)


def test_without_free_variables_the_evidence_is_the_likelihood():
    result = evidence(with_mean(lambda: 0.5))
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(Y, 0.5).sum())
    assert (result.standard_error, result.reliable) == (0, True)


@pytest.mark.parametrize("method", ["smc", "laplace", "pymc-smc"])
@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Flat("level", initval=1.0),
        lambda: pm.HalfFlat("level"),
        lambda: pm.GaussianRandomWalk("level", init_dist=pm.Flat.dist(), shape=5),
    ],
)
def test_an_improper_prior_is_refused_by_name(prior, method):
    with pytest.raises(ImproperPriorError, match="'level'"):
        evidence(with_mean(prior), method)


def two_scales(value):
    parts = (pm.logp(pm.Normal.dist(0, sd), value) for sd in (1, 1e6))
    return pt.logaddexp(*parts) - np.log(2)


def draw_two_scales(rng, size):
    return rng.normal(size=size) * rng.choice([1, 1e6], size)


def draw_normal(rng, size):
    return rng.normal(0, 2, size)


@pytest.mark.parametrize("random", [None, draw_normal])
def test_a_hand_written_prior_without_its_constant_is_normalised(random):
    model = with_mean(lambda: pm.CustomDist("mu", logp=lambda x: -(x**2) / 8, random=random))
    assert_close(evidence(model, seed=1), normal_mean_evidence(Y, 2, 1))


def test_a_hand_written_prior_on_two_scales_keeps_both():
    model = with_mean(lambda: pm.CustomDist("mu", logp=two_scales, random=draw_two_scales))
    truth = special.logsumexp([normal_mean_evidence(Y, sd, 1) for sd in (1, 1e6)], b=0.5)
    assert_close(evidence(model, seed=1), truth)


def test_a_prior_that_pymc_cuts_without_renormalising_is_normalised():
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Normal.dist())
        pm.Normal("y", observed=0.0)
    assert_close(evidence(model, seed=1), stats.norm.logpdf(0))


def test_a_car_prior_gets_the_constant_that_pymc_omits():
    ring = np.roll(np.eye(5), 1, axis=0) + np.roll(np.eye(5), -1, axis=0)
    model = with_mean(lambda: pm.CAR("field", np.zeros(5), ring, alpha=0.8, tau=2.0))
    covariance = np.linalg.inv(2 * (2 * np.eye(5) - 0.8 * ring)) + np.eye(5)
    assert_close(evidence(model, seed=1), stats.multivariate_normal(cov=covariance).logpdf(Y))


def test_a_circular_prior_is_integrated_over_one_turn():
    angles = np.linspace(-np.pi, np.pi, 200, endpoint=False)
    likelihood = stats.norm.pdf(Y[:, None], np.cos(angles)).prod(axis=0)
    truth = np.log(2 * np.pi * np.mean(likelihood * stats.vonmises.pdf(angles, 1, 3)))
    assert_close(evidence(with_mean(lambda: pt.cos(pm.VonMises("angle", 3, 1))), seed=1), truth)


def test_a_potential_is_counted_as_the_caller_says_and_never_guessed():
    model = with_mean(lambda: pm.Normal("mu", 0, 2))
    with model:
        pm.Potential("half", pt.log(0.5) + 0 * model["mu"])
    truth = normal_mean_evidence(Y, 2, 1)
    assert "'half' was counted as likelihood" in evidence(model, seed=1).reason
    assert_close(evidence(model, seed=1, potentials="likelihood"), truth + np.log(0.5))
    assert_close(evidence(model, seed=1, potentials={"half": "prior"}), truth)


def test_a_discrete_variable_alone_is_summed_exactly_and_drawn():
    result = evidence(with_mean(lambda: pm.Binomial("k", 3, 0.4)), seed=1)
    joint = stats.binom.pmf(range(4), 3, 0.4) * stats.norm.pdf(Y[:, None], range(4)).prod(axis=0)
    assert result.log_evidence == pytest.approx(np.log(joint.sum()))
    ones = int((result.idata["posterior"]["k"] == 1).sum())
    assert stats.binomtest(ones, 4000, joint[1] / joint.sum()).pvalue > 1e-4


def test_indicators_that_share_an_observation_are_summed_jointly():
    # The shapes are those of one indicator for each observation, but neighbours interact.
    def mean():
        return pm.Normal("mu", 0, 2) + pm.Bernoulli("z", 0.3, shape=5).cumsum()

    terms = [
        stats.bernoulli.logpmf(z, 0.3).sum() + normal_mean_evidence(Y - np.cumsum(z), 2, 1)
        for z in itertools.product([0, 1], repeat=5)
    ]
    assert_close(evidence(with_mean(mean), seed=1), special.logsumexp(terms))


def test_an_indicator_for_each_of_many_observations_is_summed_on_its_own():
    y = np.random.default_rng(1).normal(size=60)
    with pm.Model() as model:
        pm.Normal("y", 2 * pm.Bernoulli("z", 0.3, shape=60), observed=y)
    truth = np.log(0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y, 2)).sum()
    assert evidence(model, seed=1).log_evidence == pytest.approx(truth)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: pm.Poisson("count", 3), "'count' has no fixed, finite set"),
        (lambda: pm.Bernoulli("z", 0.5, shape=30).sum(), "'z' have more than 4096 joint states"),
        (lambda: pm.Normal("x", shape=2001).sum(), "2001 continuous parameters"),
        (lambda: pt.log(-pm.HalfNormal("x")), "likelihood is zero or undefined"),
    ],
)
def test_a_model_out_of_reach_is_refused_with_the_cause(prior, message):
    with pytest.raises(ValueError, match=message):
        evidence(with_mean(prior), seed=1, max_evaluations=10_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "brige"}, "did you mean 'bridge'"),
        ({"method": "bridge"}, "idata"),
        ({"precision": 0}, "precision must be positive"),
        ({"runs": 1}, "runs"),
        ({"potentials": "data"}, "potentials"),
        ({"potentials": {"absent": "prior"}}, "absent"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        evidence(with_mean(lambda: pm.Normal("mu")), **options)
