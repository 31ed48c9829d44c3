"""Small grouped data, and their likelihood by way of the n × n covariance."""

import numpy as np
import pandas as pd
from scipy import special, stats

from exactbayes.models import HalfNormal, NormalPrior

STATED = {"prior": NormalPrior(1, 4, HalfNormal(2)), "group_sd": HalfNormal(1.5)}


def grouped(n=30, seed=0):
    """Unbalanced rows of the crossed factors g and h, with off-centre columns."""
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(6, size=n), rng.integers(4, size=n), rng.normal(2, 1.5, n)
    y = 3 + x / 2 + rng.normal(size=6)[g] + rng.normal(size=4)[h] / 2 + rng.normal(size=n) * 0.7
    more = {"w": rng.integers(0, 4, n), "se": rng.uniform(0.5, 2, n), "t": rng.normal(size=n)}
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "f": np.resize(list("abc"), n), **more})


def covariance_of(codes, columns, root):
    codes = np.asarray(codes)
    return (codes[:, None] == codes) * (columns @ root @ root.T @ columns.T)


def random_intercept_grid(data, noise=None):
    """Return the log evidence of y ~ x + (1 | g) under STATED, and the mean sd and effect."""
    X, same = np.c_[np.ones(len(data)), data.x], data.g.to_numpy()[:, None] == data.g.to_numpy()
    nodes, weights = special.roots_legendre(48)
    sd, log_weights = 4 * (nodes + 1), np.log(4 * weights)
    log_weights = log_weights + stats.halfnorm.logpdf(sd, scale=1.5)
    if noise is None:
        sigma = np.exp(1.2 * nodes - 0.2)
        of_sigma = np.log(1.2 * weights * sigma) + stats.halfnorm.logpdf(sigma, scale=2)
        log_weights, sd = (log_weights[:, None] + of_sigma).ravel(), sd.repeat(48)
        noise = np.tile(sigma, 48)[:, None, None]
    V = 16 * X @ X.T + sd[:, None, None] ** 2 * same + noise**2 * np.eye(len(X))
    residual = data.y.to_numpy() - X.sum(axis=1)
    solved = np.linalg.solve(V, residual)
    logs = log_weights - (np.linalg.slogdet(2 * np.pi * V)[1] + solved @ residual) / 2
    shares, effect = special.softmax(logs), sd**2 * (solved @ (data.g == 0).to_numpy())
    return special.logsumexp(logs), shares @ sd, shares @ effect
