"""True evidences and marginals, computed without the library or PyMC."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import interpolate, linalg, special, stats


class Axis(NamedTuple):
    """An even grid, at whose ends the posterior vanishes, and the map from it to the variable."""

    low: float
    high: float
    count: int
    to_value: Callable = np.asarray

    @property
    def grid(self):
        return np.linspace(self.low, self.high, self.count)

    def marginal(self, log_density):
        """Tabulate the variable's distribution from a smooth log density on the grid."""
        edges = np.linspace(self.low, self.high, 8001)
        floored = np.maximum(log_density - log_density.max(), -60)
        masses = np.exp(interpolate.CubicSpline(self.grid, floored)((edges[1:] + edges[:-1]) / 2))
        return stats.rv_histogram((masses, self.to_value(edges)), density=False)()


def log_axis(low, high, count):
    """The axis of a positive variable's logarithm."""
    return Axis(low, high, count, np.exp)


def quadrature(log_density, axes):
    """Return the log integral of a density on the grids of `axes`, and their marginals by label."""
    grids = np.meshgrid(*(axis.grid for axis in axes.values()), indexing="ij", sparse=True)
    return _from_table(log_density(*grids), axes)


def _from_table(table, axes):
    cell = sum(np.log(axis.grid[1] - axis.grid[0]) for axis in axes.values())
    marginals = {
        label: axis.marginal(special.logsumexp(np.moveaxis(table, k, 0).reshape(axis.count, -1), 1))
        for k, (label, axis) in enumerate(axes.items())
    }
    return special.logsumexp(table) + cell, marginals


def normal_given_scales(y, latent, covariance, log_prior, axes):
    """Integrate over positive scales, given which `y` and one `latent` are normal with mean zero.

    `covariance` maps the scales to that of ``[*y, latent]``.
    """
    table, means, sds = np.empty((3, *(axis.count for axis in axes.values())))
    grids = [axis.grid for axis in axes.values()]
    for place in np.ndindex(table.shape):
        logs = np.array([grid[k] for grid, k in zip(grids, place, strict=True)])
        root = np.linalg.cholesky(covariance(*np.exp(logs)))
        z = linalg.solve_triangular(root[:-1, :-1], y, lower=True)
        density = -z @ z / 2 - np.log(np.sqrt(2 * np.pi) * root.diagonal()[:-1]).sum()
        table[place] = log_prior(*np.exp(logs)) + logs.sum() + density
        means[place], sds[place] = root[-1, :-1] @ z, root[-1, -1]
    truth, marginals = _from_table(table, axes)
    return truth, marginals | {latent: normal_mixture(table, means, sds)}


def observed_with_noise(loadings, noise_sd):
    """Return the covariance of ``loadings @ z`` for standard z, with noise on all but the last."""
    noise = np.append(np.broadcast_to(noise_sd, len(loadings) - 1), 0)
    return loadings @ loadings.T + np.diag(noise**2)


def normal_mixture(log_weights, means, sds):
    """Tabulate a mixture of normals, on edges that are close where it is dense."""
    weights, rng = special.softmax(np.ravel(log_weights)), np.random.default_rng(0)
    means, sds = np.ravel(means), np.ravel(sds)
    parts = rng.choice(len(weights), 200_000, p=weights)
    levels = special.ndtr(np.linspace(-4.5, 4.5, 600))
    edges = np.unique(np.quantile(rng.normal(means[parts], sds[parts]), levels))
    kept = weights > 1e-10
    cdf = special.ndtr((edges[:, None] - means[kept]) / sds[kept]) @ weights[kept]
    return stats.rv_histogram((np.diff(cdf), edges), density=False)()


def half_normal(x, sd):
    """The log density; SciPy's is slow when called at every node."""
    return np.log(2 / np.pi) / 2 - np.log(sd) - (x / sd) ** 2 / 2


def normal_mean_evidence(y, prior_sd, noise_sd):
    """Of y[i] ~ N(mu, noise_sd²) with a centred normal prior on mu."""
    if not len(y):
        return 0.0
    mean_sd = noise_sd / np.sqrt(len(y))
    scatter = stats.norm.logpdf(y, y.mean(), noise_sd).sum() - stats.norm.logpdf(0, 0, mean_sd)
    return scatter + stats.norm.logpdf(y.mean(), 0, np.hypot(prior_sd, mean_sd))


def normal_mean_posterior(y, prior_sd, noise_sd):
    """Return the posterior mean and sd of that mu."""
    variance = 1 / (len(y) / noise_sd**2 + prior_sd**-2)
    return variance * y.sum() / noise_sd**2, np.sqrt(variance)
