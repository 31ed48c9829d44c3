"""Hierarchical models. Those with normal noise can be integrated, and the others cannot."""

from functools import partial

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.evidence_suite.case import case
from benchmarks.evidence_suite.truth import (
    Axis,
    half_normal,
    log_axis,
    normal_given_scales,
    observed_with_noise,
    quadrature,
)


def _centred_groups(y, noise_sd, tau_prior, tau):
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), tau, shape=len(y))
    pm.Normal("y", theta, noise_sd, observed=y)
    groups = np.eye(len(y))[np.append(range(len(y)), 0)]
    return normal_given_scales(
        y,
        "theta[0]",
        lambda tau: 25 + observed_with_noise(tau * groups, noise_sd),
        tau_prior.logpdf,
        {"tau": log_axis(-16, 8, 400)},
    )


@case("centred funnel (eight schools)")
def eight_schools(rng):
    y, noise_sd = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    return _centred_groups(y, noise_sd, stats.halfcauchy(0, 5), pm.HalfCauchy("tau", 5))


@case("centred funnel, 40 groups that hardly differ")
def deep_funnel(rng):
    y = rng.normal(1, 1.05, 40)
    return _centred_groups(y, 1.0, stats.halfnorm(0, 2), pm.HalfNormal("tau", 2))


@case("100 parameters, hierarchical")
def hundred_parameters(rng):
    y = rng.normal(1, np.hypot(1, 0.5), 98)
    return _centred_groups(y, 0.5, stats.halfnorm(0, 2), pm.HalfNormal("tau", 2))


@case("non-centred groups with strong data")
def non_centred(rng, n_groups=30):
    group = np.repeat(np.arange(n_groups), 4)
    y = rng.normal(2, 2, n_groups)[group] + 0.5 * rng.normal(size=len(group))
    offsets = pm.HalfNormal("tau", 3) * pm.Normal("z", shape=n_groups)
    pm.Normal("y", pm.Normal("mu", 0, 5) + offsets[group], pm.HalfNormal("noise", 2), observed=y)
    members = np.vstack([np.eye(n_groups)[group], np.zeros(n_groups)])
    return normal_given_scales(
        y,
        "mu",
        lambda tau, noise: 25 + observed_with_noise(tau * members, noise),
        lambda tau, noise: half_normal(tau, 3) + half_normal(noise, 2),
        {"tau": log_axis(-0.6, 2, 40), "noise": log_axis(-1.4, 0.1, 35)},
    )


@case("horseshoe")
def horseshoe(rng):
    y = np.array([0, 0.3, -0.5, 5, 0.1, -4, 1, 0])
    pm.Normal("y", pm.Normal("beta", 0, pm.HalfCauchy("scale", 1, shape=8)), 1, observed=y)
    parts = [
        normal_given_scales(
            y[k : k + 1],
            f"beta[{k}]",
            lambda scale: observed_with_noise(np.full((2, 1), scale), 1),
            lambda scale: np.log(2 / np.pi) - np.log1p(scale**2),
            {f"scale[{k}]": log_axis(-20, 12, 200)},
        )
        for k in range(len(y))
    ]
    return sum(truth for truth, _ in parts), parts[1][1] | parts[3][1]


def _logistic_groups(rng, centred, n_groups, trials, spread):
    y = rng.binomial(trials, special.expit(rng.normal(-0.5, spread, n_groups)))
    mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
    if centred:
        effects = pm.Normal("effects", mu, tau, shape=n_groups)
    else:
        effects = mu + tau * pm.Normal("z", shape=n_groups)
    pm.Binomial("y", trials, logit_p=effects, observed=y)
    counts, repeats = np.unique(y, return_counts=True)
    z = np.linspace(-7, 7, 20 * int(np.sqrt(trials)) + 1)
    weights = stats.norm.pdf(z) * (z[1] - z[0])

    def log_likelihood(tau, mu):
        odds = mu[:, None] + tau * z
        kernel = np.multiply.outer(counts, odds) - trials * np.logaddexp(0, odds)
        return repeats @ special.logsumexp(kernel, axis=2, b=weights)

    def log_joint(log_tau, mu):
        table = np.array([log_likelihood(np.exp(each), mu[0]) for each in log_tau[:, 0]])
        prior = half_normal(np.exp(log_tau), 1) + log_tau + stats.norm.logpdf(mu, 0, 2)
        return table + prior + np.log(special.binom(trials, y)).sum()

    taus = log_axis(-14, 1.5, 100) if spread < 1 else log_axis(-1.3, 1.5, 36)
    return quadrature(log_joint, {"tau": taus, "mu": Axis(-3, 2, 70)})


case("logistic groups, centred, weak data")(
    partial(_logistic_groups, centred=True, n_groups=30, trials=15, spread=0.2)
)
case("logistic groups, non-centred, strong data")(
    partial(_logistic_groups, centred=False, n_groups=20, trials=400, spread=1.0)
)


@case("beta-binomial groups")
def beta_binomial(rng, n_groups=40):
    y = rng.binomial(20, rng.beta(2, 12, n_groups))
    mean, size = pm.Beta("mean", 1, 1), pm.LogNormal("size", 2, 1.5)
    pm.Binomial("y", 20, pm.Beta("p", mean * size, (1 - mean) * size, shape=n_groups), observed=y)

    def log_joint(log_odds, log_size):
        mean, size = special.expit(log_odds), np.exp(log_size)
        shapes = (mean * size)[..., None], ((1 - mean) * size)[..., None]
        prior = np.log(mean * (1 - mean)) + stats.norm.logpdf(log_size, 2, 1.5)
        return prior + stats.betabinom.logpmf(y, 20, *shapes).sum(axis=-1)

    return quadrature(
        log_joint, {"mean": Axis(-3.5, 0, 60, special.expit), "size": log_axis(-1, 12, 80)}
    )
