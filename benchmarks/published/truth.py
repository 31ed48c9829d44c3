"""True evidences in plain NumPy and SciPy, which share no code with `evidence`.

The latent effects are integrated by quadrature or by a filter. What remains is integrated by
importance sampling from a t distribution.
"""

import numpy as np
from scipy import optimize, special, stats


def normal(x, mean=0.0, sd=1.0):
    """Return the summed log density."""
    return np.sum(-0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)))


def log_half_normal(log_x, sd=1.0):
    """Return the summed log density of the logarithms of half-normal variables."""
    return normal(np.exp(log_x), 0, sd) + np.sum(np.log(2) + log_x)


def log_exponential(log_x, rate):
    """Return the log density of the logarithm of an exponential variable."""
    return np.log(rate) + log_x - rate * np.exp(log_x)


def normal_nodes(count, reach=6.0):
    """Return the trapezoid rule's nodes and log weights for a standard normal variable."""
    z = np.linspace(-reach, reach, count)
    return z, stats.norm.logpdf(z) + np.log(z[1] - z[0])


def over_nodes(log_likelihoods, log_weights, copies=1):
    """Integrate each group's row (n_groups, n_nodes), and add the logs, each `copies` times."""
    terms = log_likelihoods + log_weights
    top = terms.max(axis=1, keepdims=True)
    return np.sum(copies * (np.log(np.exp(terms - top).sum(axis=1)) + top[:, 0]))


def integral(log_joint, start, size=6000):
    """Return the log integral of exp(log_joint), and its standard error."""
    rng, dim = np.random.default_rng(0), len(start)
    with np.errstate(all="ignore"):
        peak = optimize.minimize(lambda u: -log_joint(u), start, method="BFGS")
        steps = np.diag(0.1 * np.sqrt(np.diag(peak.hess_inv)))
        slopes = [optimize.approx_fprime(peak.x + step, log_joint, 1e-6) for step in steps]
        behind = [optimize.approx_fprime(peak.x - step, log_joint, 1e-6) for step in steps]
        hessian = np.subtract(behind, slopes) / (2 * np.diag(steps)[:, None])
        centre, shape = peak.x, np.linalg.inv((hessian + hessian.T) / 2)
        for count in size // 4, size // 4, size:
            proposal = stats.multivariate_t(centre, shape, df=max(5, dim), seed=rng)
            points = proposal.rvs(count).reshape(count, dim)
            log_weights = np.fmax([log_joint(u) for u in points], -np.inf) - proposal.logpdf(points)
            shares = special.softmax(log_weights)
            centre, trust = shares @ points, 1 / (1 + dim**2 * (shares @ shares))
            shape = trust * np.cov(points.T, aweights=shares) + (1 - trust) * shape
    return special.logsumexp(log_weights) - np.log(size), np.sqrt(shares.var() * size)


def grid_filter(first, transition, likelihoods):
    """Return the log likelihood of a hidden state on a grid; `likelihoods` is (n_times, n_grid)."""
    state, log_likelihood = first, 0.0
    for row in likelihoods:
        state = state * row
        log_likelihood += np.log(total := state.sum())
        state = state @ transition / total
    return log_likelihood
