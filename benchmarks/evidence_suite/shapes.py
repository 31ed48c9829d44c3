"""Posteriors with one mode but an awkward shape or scale."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from benchmarks.evidence_suite.case import case
from benchmarks.evidence_suite.truth import (
    Axis,
    log_axis,
    normal_mean_evidence,
    normal_mean_posterior,
    quadrature,
)


@case("curved ridge")
def ridge(rng):
    a, b = pm.Normal("a", 0, 2), pm.Normal("b", 0, 2)
    pm.Normal("y", a + b**2, 0.03, observed=2.0)

    def log_joint(b):
        return stats.norm.logpdf(b, 0, 2) + stats.norm.logpdf(2, b**2, np.hypot(2, 0.03))

    return quadrature(log_joint, {"b": Axis(-8, 8, 400)})


@case("heavy tails")
def heavy_tails(rng):
    y = np.array([0.0, 1, -2, 4, 10, -25])
    pm.Cauchy("y", pm.Cauchy("x", 0, 1, shape=6), 2, observed=y)

    def log_joint(u):
        return (
            stats.cauchy.logpdf(x := np.sinh(u))
            + stats.cauchy.logpdf(10, x, 2)
            + np.log(np.cosh(u))
        )

    marginals = quadrature(log_joint, {"x[4]": Axis(-9, 9, 2000, np.sinh)})[1]
    return stats.cauchy.logpdf(y, 0, 3).sum(), marginals


@case("50 skewed rates")
def poisson_rates(rng):
    y = rng.poisson(rng.gamma(1.0, 2.0, 50))
    pm.Poisson("y", pm.Gamma("rate", 1.0, 0.5, shape=50), observed=y)
    marginals = {f"rate[{k}]": stats.gamma(1 + y[k], scale=1 / 1.5) for k in range(5)}
    return stats.nbinom.logpmf(y, 1.0, 0.5 / 1.5).sum(), marginals


@case("100 skewed proportions")
def proportions(rng):
    y = rng.binomial(30, rng.beta(1, 3, 100))
    pm.Binomial("y", 30, pm.Beta("p", 1, 3, shape=100), observed=y)
    marginals = {f"p[{k}]": stats.beta(1 + y[k], 33 - y[k]) for k in range(5)}
    return stats.betabinom.logpmf(y, 30, 1, 3).sum(), marginals


def _three_means(y, prior_sd, noise_sd):
    pm.Normal("y", pm.Normal("mu", 0, prior_sd, shape=3), noise_sd, observed=y)
    first = stats.norm(*normal_mean_posterior(y[:, 0], prior_sd, noise_sd))
    return sum(normal_mean_evidence(column, prior_sd, noise_sd) for column in y.T), {"mu[0]": first}


@case("parameters near 1e-8")
def tiny(rng):
    return _three_means(rng.normal(2e-8, 1e-8, (30, 3)), 5e-8, 1e-8)


@case("priors as wide as 1e7")
def wide(rng):
    return _three_means(rng.normal(3, 1, (20, 3)), 1e7, 1)


@case("initval")
def with_initval(rng):
    pm.Binomial("y", 40, pm.Beta("p", 2, 3, initval=0.9), observed=31)
    return stats.betabinom.logpmf(31, 40, 2, 3), {"p": stats.beta(33, 12)}


@case("two exponentials where one would do")
def redundant_decay(rng):
    t = np.linspace(0, 5, 40)
    y = 2 * np.exp(-t) + 0.05 * rng.normal(size=40)
    sizes, rates = pm.Normal("size", 0, 3, shape=2), pm.LogNormal("rate", 0, 1.5, shape=2)
    pm.Normal("y", pt.exp(-rates * t[:, None]) @ sizes, 0.05, observed=y)

    def log_joint(*log_rates):
        curves = np.exp(-np.exp(log_rates[0]) * t) / 0.05
        shared, pull = curves @ curves.T, curves @ y / 0.05
        own = shared.diagonal() + 1 / 9
        determinant = np.outer(own, own) - shared**2
        one_way = np.outer(pull**2, own) - np.outer(pull, pull) * shared
        gain = ((one_way + one_way.T) / determinant - np.log(81 * determinant)) / 2
        prior = sum(stats.norm.logpdf(each, 0, 1.5) for each in log_rates)
        return prior + stats.norm.logpdf(y, 0, 0.05).sum() + gain

    return quadrature(log_joint, {f"rate[{k}]": log_axis(-8, 8, 1600) for k in range(2)})
