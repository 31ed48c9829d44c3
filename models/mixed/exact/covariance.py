"""A group term's covariance as a point of R^d: log sds, then partial correlations' Fisher z.

Under an LKJ prior the canonical partial correlations are independent symmetric betas on (-1, 1)
(Lewandowski, Kurowicka and Joe 2009).
"""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.fisher_scale import fisher_z, log_cosh
from exactbayes.models.priors.groups import GroupPrior


def dimension(prior: GroupPrior) -> int:
    """Count the term's sds and correlations."""
    return len(prior.sd) + len(prior.pairs)


def factors_at(prior: GroupPrior, points: Array) -> tuple[Array, Array]:
    """Return the (K, k) sds and the correlations' (K, k, k) Cholesky factors at (K, d) points."""
    k = len(prior.sd)
    lower, left = np.zeros((k, k, len(points))), np.ones((k, len(points)))
    for z, j, i in zip(points[:, k:].T, *np.triu_indices(k, 1), strict=False):
        lower[i, j] = left[i] * np.tanh(z)
        left[i] /= np.cosh(z)
    lower[np.diag_indices(k)] = left
    return np.exp(points[:, :k]), lower.transpose(2, 0, 1)


def root_of(prior: GroupPrior, sd: Array, chol_corr: Array) -> Array:
    """Return (K, k, k) roots of the covariance of the effects."""
    return np.tensordot(prior.basis, sd[..., None] * chol_corr, (1, 1)).swapaxes(0, 1)


def log_prior(prior: GroupPrior, points: Array) -> Array:
    """Return the prior log density of (K, d) points."""
    k, shapes = len(prior.sd), _beta_shapes(prior)
    of_sds = sum(sd.logpdf(np.exp(u)) + u for sd, u in zip(prior.sd, points.T, strict=False))
    return of_sds - 2 * log_cosh(points[:, k:]) @ shapes - special.betaln(0.5, shapes).sum()


def sds_and_correlations(root: Array) -> tuple[Array, Array]:
    """Return the (K, k) sds and the Fisher z of the (K, k (k - 1) / 2) correlations."""
    sd = np.linalg.norm(root, axis=-1)
    unit = root / np.where(sd > 0, sd, np.nan)[..., None]
    return sd, fisher_z(*(unit[:, each] for each in np.triu_indices(sd.shape[1], 1)))


def log_prior_of_factors(prior: GroupPrior, sd: Array, chol_corr: Array) -> Array:
    """Return the prior log density of the sds, and of the entries below the factors' diagonal."""
    total = np.sum([each.logpdf(s) for each, s in zip(prior.sd, sd.T, strict=True)], axis=0)
    if prior.eta is None:
        return total
    powers = 2 * (prior.eta - 1) + np.arange(len(prior.sd))[::-1]
    diagonal = chol_corr.diagonal(axis1=1, axis2=2)
    return total + np.log(diagonal) @ powers - special.betaln(0.5, _beta_shapes(prior)).sum()


def _beta_shapes(prior: GroupPrior) -> Array:
    k = len(prior.sd)
    return np.zeros(0) if prior.eta is None else prior.eta + (k - 2 - np.triu_indices(k, 1)[0]) / 2
