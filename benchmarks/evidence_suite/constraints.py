"""Variables that are confined: to a simplex, an interval or the positive definite matrices."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import multigammaln

from benchmarks.evidence_suite.case import case
from benchmarks.evidence_suite.truth import (
    Axis,
    log_axis,
    normal_mean_evidence,
    normal_mean_posterior,
    quadrature,
)


@case("simplex")
def simplex(rng):
    counts, alpha = np.array([40, 0, 3, 0, 12, 1, 0, 7]), np.full(8, 0.5)
    pm.Multinomial("y", counts.sum(), pm.Dirichlet("p", alpha), observed=counts)
    after = alpha + counts
    marginals = {f"p[{k}]": stats.beta(a, after.sum() - a) for k, a in enumerate(after)}
    return stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum()), marginals


def _cut_normal_truth(y, prior_sd, *ends):
    mean, sd = normal_mean_posterior(y, prior_sd, 1)
    (after,), (before,) = (
        np.diff(stats.norm.cdf(ends, *each)) for each in [(mean, sd), (0, prior_sd)]
    )
    posterior = stats.truncnorm(*(np.array(ends) - mean) / sd, mean, sd)
    return normal_mean_evidence(y, prior_sd, 1) + np.log(after / before), {"mu": posterior}


@case("truncated prior")
def truncated(rng):
    y = rng.normal(0.7, 1, 20)
    pm.Normal("y", pm.Truncated("mu", pm.Normal.dist(0, 2), lower=1, upper=4), 1, observed=y)
    return _cut_normal_truth(y, 2, 1, 4)


@case("Potential that cuts the prior", potentials="prior")
def cut_by_potential(rng):
    y, mu = rng.normal(0.7, 1, 20), pm.Normal("mu", 0, 2)
    pm.Potential("above_one", pt.switch(mu > 1, 0, -np.inf))
    pm.Normal("y", mu, 1, observed=y)
    return _cut_normal_truth(y, 2, 1, np.inf)


@case("likelihood zero on 99.98% of the prior")
def mostly_zero(rng):
    y = rng.uniform(-0.5, 0.5, (5, 2)) + np.array([2.0, -1])
    centre = pm.Normal("centre", 0, 3, shape=2)
    pm.Uniform("y", centre - 0.5, centre + 0.5, observed=y)
    ends = np.array([y.max(axis=0) - 0.5, y.min(axis=0) + 0.5]) / 3
    marginals = {f"centre[{k}]": stats.truncnorm(*ends[:, k], scale=3) for k in range(2)}
    return np.log(np.diff(stats.norm.cdf(ends), axis=0)).sum(), marginals


def _wishart(rng, k, n):
    y, nu = rng.normal(size=(n, k)) @ (np.eye(k) + 0.6), k + 2
    pm.MvNormal("y", np.zeros(k), tau=pm.Wishart("precision", nu=nu, V=np.eye(k)), observed=y)
    scatter = np.eye(k) + y.T @ y
    gammas = multigammaln((nu + n) / 2, k) - multigammaln(nu / 2, k)
    truth = gammas - n * k / 2 * np.log(np.pi) - (nu + n) / 2 * np.linalg.slogdet(scatter)[1]
    scales = np.linalg.inv(scatter).diagonal()
    return truth, {f"precision[{j}, {j}]": stats.chi2(nu + n, scale=scales[j]) for j in range(k)}


case("Wishart precision, 3 columns")(partial(_wishart, k=3, n=30))
case("Wishart precision, 7 columns")(partial(_wishart, k=7, n=60))


@case("LKJ covariance")
def lkj(rng):
    y = rng.normal(size=(25, 2)) @ np.array([[1, 0.8], [0, 0.6]])
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1.0))
    pm.MvNormal("y", np.zeros(2), chol=chol, observed=y)
    (sxx, sxy), (_, syy) = y.T @ y

    def log_joint(log_a, log_b, z):
        a, b, r = np.exp(log_a), np.exp(log_b), np.tanh(z)
        prior = log_a - a + log_b - b + np.log(0.75 * (1 - r**2) ** 2)
        quadratic = (sxx / a**2 - 2 * r * sxy / (a * b) + syy / b**2) / (1 - r**2)
        return prior - len(y) * np.log(2 * np.pi * a * b * np.sqrt(1 - r**2)) - quadratic / 2

    axes = {f"chol_stds[{j}]": log_axis(-1.5, 2, 70) for j in range(2)}
    return quadrature(log_joint, axes | {"chol_corr[0, 1]": Axis(-1, 3.5, 70, np.tanh)})
