"""Regressions and Gaussian processes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import gammaln

from benchmarks.evidence_suite.case import case
from benchmarks.evidence_suite.truth import (
    Axis,
    half_normal,
    log_axis,
    normal_given_scales,
    observed_with_noise,
    quadrature,
)


def regression_data(rng, n_coefficients, column_scale=1.0, n=1000):
    """Columns with correlation 0.5, and a response with unit noise."""
    X = np.sqrt(0.5) * (rng.normal(size=(n, n_coefficients)) + rng.normal(size=(n, 1)))
    return X * column_scale, X @ rng.normal(size=n_coefficients) + rng.normal(size=n)


def conjugate_regression(X, y):
    """s2 ~ InverseGamma(2, 2), beta ~ N(0, 100 s2)."""
    n, p = X.shape
    s2 = pm.InverseGamma("s2", 2, 2)
    beta = pm.Normal("beta", 0, 10 * pt.sqrt(s2), shape=p)
    pm.Normal("y", X @ beta, pt.sqrt(s2), observed=y)
    root = np.linalg.qr(np.block([[X, y[:, None]], [np.eye(p) / 10, np.zeros((p, 1))]]), mode="r")
    diagonal = np.abs(root.diagonal())
    shape, scale = 2 + n / 2, 2 + diagonal[-1] ** 2 / 2
    noise = 2 * np.log(2) - gammaln(2) + gammaln(shape) - shape * np.log(scale)
    truth = noise - n / 2 * np.log(2 * np.pi) - np.log(10 * diagonal[:-1]).sum()
    last = stats.t(2 * shape, root[-2, -1] / root[-2, -2], np.sqrt(scale / shape) / diagonal[-2])
    return truth, {"s2": stats.invgamma(shape, scale=scale), f"beta[{p - 1}]": last}


REGRESSIONS = {
    "regression, 10 coefficients": (10, 1.0),
    "regression, 30 coefficients": (30, 1.0),
    "regression, 5 columns of scale 1e4": (5, 1e4),
}
for _name, _design in (REGRESSIONS | {"regression, 50 parameters": (49, 1.0)}).items():
    case(_name)(lambda rng, design=_design: conjugate_regression(*regression_data(rng, *design)))


@case("more coefficients than rows")
def wide_regression(rng):
    X = rng.normal(size=(6, 12))
    y = 3 * X[:, 0] + rng.normal(size=6)
    pm.Normal("y", X @ pm.Normal("beta", 0, 0.5, shape=12), pm.HalfNormal("sigma", 3), observed=y)
    loadings = 0.5 * np.vstack([X, np.eye(1, 12)])
    return normal_given_scales(
        y,
        "beta[0]",
        lambda sigma: observed_with_noise(loadings, sigma),
        lambda sigma: half_normal(sigma, 3),
        {"sigma": log_axis(-20, 4, 300)},
    )


@case("logistic regression")
def logistic(rng):
    x = rng.normal(size=100)
    y = rng.random(100) < stats.logistic.cdf(0.5 + 2 * x)
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, observed=y)

    def log_joint(a, b):
        margins = (a[..., None] + b[..., None] * x) * np.where(y, 1, -1)
        prior = stats.norm.logpdf(a, 0, 5) + stats.norm.logpdf(b, 0, 5)
        return prior + stats.logistic.logcdf(margins).sum(axis=-1)

    return quadrature(log_joint, {"a": Axis(-3, 4, 80), "b": Axis(-2, 8, 80)})


def _curve(rng, n):
    x = np.sort(rng.uniform(0, 10, n))
    return x, np.sin(x) + 0.3 * rng.normal(size=n)


@case("Gaussian process")
def gaussian_process(rng):
    x, y = _curve(rng, 40)
    scale, noise = pm.LogNormal("length_scale", 0, 1), pm.LogNormal("noise", -1, 1)
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, scale))
    gp.marginal_likelihood("y", x[:, None], y, sigma=noise, jitter=0.0)

    def log_joint(log_scale, log_noise):
        kernels = np.exp(-0.5 * (np.subtract.outer(x, x) / np.exp(log_scale[..., None])) ** 2)
        values, vectors = np.linalg.eigh(kernels)
        sd = np.sqrt(values[:, None] + np.exp(2 * log_noise[..., None]))
        prior = stats.norm.logpdf(log_scale) + stats.norm.logpdf(log_noise, -1)
        return prior + stats.norm.logpdf((y @ vectors)[:, None], 0, sd).sum(axis=-1)

    return quadrature(
        log_joint, {"length_scale": log_axis(-4, 4, 160), "noise": log_axis(-3, 1, 80)}
    )


@case("latent Gaussian process")
def latent_process(rng):
    x, y = _curve(rng, 30)
    kernel = pm.gp.cov.Matern32(1, pm.LogNormal("length_scale", 0, 0.5))
    curve = pm.gp.Latent(cov_func=kernel).prior("f", x[:, None], jitter=1e-6)
    pm.Normal("y", curve, pm.HalfNormal("noise", 1), observed=y)
    distances, rows = np.sqrt(3) * np.abs(np.subtract.outer(x, x)), np.append(range(30), 0)

    def covariance(scale, noise):
        matern = (1 + distances / scale) * np.exp(-distances / scale) + 1e-6 * np.eye(30)
        return observed_with_noise(np.linalg.cholesky(matern)[rows], noise)

    return normal_given_scales(
        y,
        "f[0]",
        covariance,
        lambda scale, noise: (
            -2 * np.log(scale) ** 2 - np.log(np.sqrt(np.pi / 2) * scale) + half_normal(noise, 1)
        ),
        {"length_scale": log_axis(-2, 3, 40), "noise": log_axis(-5, 0.5, 70)},
    )


@case("random walk of 50 steps")
def random_walk(rng, n=50):
    y = np.cumsum(0.5 * rng.normal(size=n)) + 0.5 * rng.normal(size=n)
    start = pm.Normal.dist(0, 2)
    walk = pm.GaussianRandomWalk("x", 0, pm.HalfNormal("step", 1), init_dist=start, shape=n)
    pm.Normal("y", walk, pm.HalfNormal("noise", 1), observed=y)
    sums = np.tri(n)[np.append(range(n), 20)]
    return normal_given_scales(
        y,
        "x[20]",
        lambda step, noise: observed_with_noise(sums * np.append(2, [step] * (n - 1)), noise),
        lambda step, noise: half_normal(step, 1) + half_normal(noise, 1),
        {"step": log_axis(-3.5, 1, 50), "noise": log_axis(-12, 1, 130)},
    )
