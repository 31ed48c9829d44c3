"""Small regressions with no unit scales, and independent routes to their answers."""

import math

import numpy as np
from scipy import integrate, stats

from exactbayes.models import (
    GPrior,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    JZSPrior,
    LinearRegression,
    NormalInverseGamma,
    NormalPrior,
)

MEAN, SD = np.array([0.4, 1.5, -0.7]), np.array([0.6, 3.0, 1.3])
PRECISION = np.array([[2.0, 0.5, -0.3], [0.5, 0.4, 0.1], [-0.3, 0.1, 1.1]])
PROPER = {
    "default": None,
    "known noise": NormalPrior(MEAN, SD, 1.7),
    "half-normal sd": NormalPrior(MEAN, SD, HalfNormal(2.5)),
    "inverse-gamma variance": NormalPrior(MEAN, SD, noise_variance=InverseGamma(3, 4)),
    "conjugate": NormalInverseGamma(MEAN, 1 / SD**2, 2.5, 3.5),
    "conjugate, correlated": NormalInverseGamma(MEAN, PRECISION, 2.5, 3.5),
}
PRIORS = PROPER | {"g-prior": GPrior(7), "JZS": JZSPrior(0.6)}


def small_data(n=12):
    """Correlated, off-centre columns, with the intercept in the middle."""
    rng = np.random.default_rng(3)
    x = rng.normal(2, 1.5, n)
    X = np.column_stack([x, np.ones(n), 0.6 * x + rng.normal(-3, 0.8, n)])
    return X, X @ [1.2, 2.0, -0.5] + rng.normal(0, 1.4, n)


def small_model(name, n=12):
    return LinearRegression(*small_data(n), PRIORS[name])


def conflict(n=20, level=13.75):
    """Tight data far out in the prior's tail: either the prior is wrong or it is all noise."""
    y = level + 0.1 * stats.norm.ppf((np.arange(n) + 0.5) / n)
    return LinearRegression(np.ones(n), y, NormalPrior(0, 1, HalfCauchy(1)))


def dense_log_evidence(name, X, y, rows=slice(None)):
    """The density of y[rows] as one multivariate normal or t, under the prior set by all rows."""
    n, Xs, ys = len(y), X[rows], y[rows]
    identity = np.eye(len(ys))

    def normal(mean, cov, sigma):
        return stats.multivariate_normal.logpdf(
            ys, Xs @ mean, Xs @ cov @ Xs.T + sigma**2 * identity
        )

    def over_noise(mean, cov, log_prior):
        return log_integral(lambda s: normal(mean, cov, s) + log_prior(s), 0.02, 60)

    def student(cov):
        shape = 3.5 / 2.5 * (identity + Xs @ cov @ Xs.T)
        return stats.multivariate_t.logpdf(ys, Xs @ MEAN, shape, df=5)

    def zellner(g):
        slopes = np.delete(X - X.mean(axis=0), 1, axis=1)
        cov = identity + g * (slopes @ np.linalg.pinv(slopes))[rows][:, rows]
        # Contrasts are free of the intercept, and 1/σ² integrates to a gamma function.
        contrasts = np.diff(identity, axis=0)
        cov, z, half = contrasts @ cov @ contrasts.T, contrasts @ ys, (len(ys) - 1) / 2
        squares = z @ np.linalg.solve(cov, z)
        return math.lgamma(half) - half * np.log(np.pi * squares) - np.linalg.slogdet(cov)[1] / 2

    unit_information = [0, y.mean(), 0], n * y.var() * np.linalg.pinv(X.T @ X)
    routes = {
        "default": lambda: over_noise(*unit_information, stats.halfnorm(0, y.std()).logpdf),
        "known noise": lambda: normal(MEAN, np.diag(SD**2), 1.7),
        "half-normal sd": lambda: over_noise(MEAN, np.diag(SD**2), stats.halfnorm(0, 2.5).logpdf),
        "inverse-gamma variance": lambda: over_noise(
            MEAN, np.diag(SD**2), lambda s: stats.invgamma.logpdf(s**2, 3, scale=4) + np.log(2 * s)
        ),
        "conjugate": lambda: student(np.diag(SD**2)),
        "conjugate, correlated": lambda: student(np.linalg.inv(PRECISION)),
        "g-prior": lambda: zellner(7),
        "JZS": lambda: log_integral(
            lambda g: zellner(g) + stats.invgamma.logpdf(g, 0.5, scale=n * 0.18), 1e-2, 1e9
        ),
    }
    return routes[name]()


def log_integral(log_density, lower, upper, points=160):
    """The trapezoid rule on a log scale, which converges geometrically for these integrands."""
    grid = np.geomspace(lower, upper, points)
    values = np.array([log_density(x) for x in grid]) + np.log(grid)
    return values.max() + np.log(integrate.trapezoid(np.exp(values - values.max()), np.log(grid)))
