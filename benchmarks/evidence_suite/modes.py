"""Posteriors with several modes."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import gammaln, logsumexp

from benchmarks.evidence_suite.case import case
from benchmarks.evidence_suite.truth import (
    normal_mean_evidence,
    normal_mean_posterior,
    normal_mixture,
)


def _normal_modes(prior_sd, weights, means, covariances):
    x, modes = (
        pm.Normal("x", 0, prior_sd, shape=len(means[0])),
        list(zip(means, covariances, strict=True)),
    )
    parts = [pm.logp(pm.MvNormal.dist(mean, covariance), x) for mean, covariance in modes]
    pm.Potential("likelihood", pt.logsumexp(pt.stack(parts) + np.log(weights)))
    prior = prior_sd**2 * np.eye(len(means[0]))
    masses = np.log(weights) + [
        stats.multivariate_normal(cov=c + prior).logpdf(m) for m, c in modes
    ]
    gains = [np.linalg.solve(c + prior, prior[0]) for _, c in modes]
    centres = [gain @ mean for gain, mean in zip(gains, means, strict=True)]
    sds = [np.sqrt(prior_sd**2 * (1 - gain[0])) for gain in gains]
    return logsumexp(masses), {"x[0]": normal_mixture(masses, centres, sds)}


@case("separated modes, unequal weight and shape")
def separated_modes(rng):
    means = np.array([[-8.0, -8, 6, 0], [8, 7, -5, 3], [0, 9, 9, -9]])
    shapes = [np.eye(4), 0.09 * np.eye(4), 0.5 * (0.1 * np.eye(4) + 0.9)]
    return _normal_modes(8, [0.2, 0.5, 0.3], means, shapes)


@case("a narrow and a broad mode in 20 dimensions")
def narrow_mode(rng):
    means = rng.normal(0, 2.5, (2, 20))
    return _normal_modes(4, [0.3, 0.7], means, [0.25 * np.eye(20), 0.09 * np.eye(20)])


def _mixture_data(rng):
    return np.repeat([-5.0, 0, 6], [2, 3, 3]) + 0.5 * rng.normal(size=8)


def _mixture_truth(y, means):
    """Sum over every assignment of the observations to three components."""
    pm.Deterministic("total", means.sum())
    subsets = [y[list(each)] for each in itertools.product([False, True], repeat=len(y))]
    masses = np.array(
        [normal_mean_evidence(each, 6, 0.5) + gammaln(1 + len(each)) for each in subsets]
    )
    centres, sds = np.array([normal_mean_posterior(each, 6, 0.5) for each in subsets]).T
    labels = np.array(list(itertools.product(range(3), repeat=len(y))))
    members = np.array([(labels == k) @ 2 ** np.arange(len(y))[::-1] for k in range(3)])
    terms = masses[members].sum(axis=0)
    total = normal_mixture(terms, centres[members].sum(axis=0), np.hypot.reduce(sds[members]))
    first = normal_mixture(terms, centres[members[0]], sds[members[0]])
    return logsumexp(terms) + gammaln(3) - gammaln(3 + len(y)), {"total": total, "mu[0]": first}


@case("label-switching mixture")
def label_switching(rng):
    y = _mixture_data(rng)
    weights, means = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", 0, 6, shape=3)
    pm.NormalMixture("y", weights, means, 0.5, observed=y)
    return _mixture_truth(y, means)


@case("mixture with discrete indicators")
def indicators(rng):
    y = _mixture_data(rng)
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=len(y))
    means = pm.Normal("mu", 0, 6, shape=3)
    pm.Normal("y", means[z], 0.5, observed=y)
    return _mixture_truth(y, means)


@case("ordered means")
def ordered(rng):
    y = _mixture_data(rng)
    means = pm.Normal(
        "mu", 0, 6, shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1]
    )
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), means, 0.5, observed=y)
    # Ordering an exchangeable prior changes neither the evidence nor the sum of the means.
    truth, marginals = _mixture_truth(y, means)
    return truth, {"total": marginals["total"]}
