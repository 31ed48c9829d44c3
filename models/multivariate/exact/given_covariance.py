"""The normal posterior of the mean given the covariance, at one value of that or at many."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.multivariate.classical.distributions import JointNormal, row_blocks
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.exact.result import LeftOut, MultivariateExact, labelled_fields
from exactbayes.models.multivariate.priors import KnownCovariance
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import kish_size

_LEAST_OVERLAP = 0.1  # of the effective number of covariances, once reweighted to leave a row out


@dataclass(frozen=True, eq=False)
class MeanPosterior:
    """mu ~ N(mean, root @ root.T) given each of m covariances; the roots are lower, (m, k, k)."""

    mean: Array
    root: Array
    noise_root: Array

    @classmethod
    def of(cls, moments: SampleMoments, noise_root: Array, mean: Array, prior_root: Array) -> Self:
        """Combine the sample mean, which is N(mu, cov / n), with the prior by least squares."""
        from_prior = np.broadcast_to(roots.inverse(prior_root), noise_root.shape)
        design = np.concatenate([from_prior, np.sqrt(moments.n) * roots.inverse(noise_root)], 1)
        orthogonal, upper = np.linalg.qr(design)
        root, k = np.linalg.inv(upper), len(mean)
        shift = root @ orthogonal[:, :k].mT @ from_prior @ (mean - moments.centre)
        return cls(moments.centre + shift, roots.triangular_root(root), noise_root)

    @property
    def new_root(self) -> Array:
        """The roots of a new row's covariance."""
        return roots.triangular_root(self.root, self.noise_root)

    def mu(self, i: int) -> Marginal:
        """Return the marginal of one mean, given the first covariance."""
        return Mixture(self.mean[0, i], np.linalg.norm(self.root[0, i]))

    def log_density(self, mu: Array) -> Array:
        """Return the (m,) log density of one value of the mean, (m, k), for each covariance."""
        scores = np.matvec(roots.inverse(self.root), mu - self.mean)
        return -(scores**2 + np.log(2 * np.pi)).sum(axis=-1) / 2 - roots.half_log_det(self.root)

    def left_out(self, rows: Array, weights: Array) -> LeftOut:
        """Leave out each of (n, k) rows, and reweight the covariances from their (m,) `weights`."""
        # In the noise's own units, a row's residual has the covariance I - leverage.
        whitener = roots.inverse(self.noise_root)
        leverage = whitener @ self.root
        lower = np.linalg.cholesky(np.eye(rows.shape[1]) - leverage @ leverage.mT)
        inverse = roots.inverse(lower)
        root, standardise = self.noise_root @ inverse.mT, inverse @ whitener
        constant = roots.half_log_det(lower) - roots.half_log_det(self.noise_root)
        parts = []
        for block in row_blocks(rows, self.mean.size):
            scores = (block - self.mean[:, None]) @ standardise.mT
            log_each = constant[:, None] - (scores**2 + np.log(2 * np.pi)).sum(axis=-1) / 2
            log_ratios = np.log(weights)[:, None] - log_each
            shares, miss = special.softmax(log_ratios, axis=0), scores @ root.mT
            mean = np.einsum("mn,mnk->nk", shares, miss)
            variance = np.einsum("mn,mnk->nk", shares, (miss - mean) ** 2)
            variance += shares.T @ (root**2).sum(axis=-1)
            overlaps = 1 / (shares**2).sum(axis=0) > _LEAST_OVERLAP * kish_size(weights)
            log_density = np.where(overlaps, -special.logsumexp(log_ratios, axis=0), np.nan)
            parts.append((log_density, block - mean, np.sqrt(variance)))
        return LeftOut(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KnownCovarianceExact(MultivariateExact):
    """The posterior under `KnownCovariance`."""

    _posterior: MeanPosterior

    @property
    def mu(self) -> JointNormal:
        """The joint posterior of the mean."""
        return self._normal(self._posterior.root)

    def predictive(self) -> JointNormal:
        """Return the distribution of a new row."""
        return self._normal(self._posterior.new_root)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the mean."""
        return {"mu": self.mu.draw(size, seed=rng).to_numpy()}

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) log posterior at (m, k) values of ``mu``."""
        return self._posterior.log_density(np.asarray(draws["mu"]))

    def _normal(self, root: Array) -> JointNormal:
        return JointNormal.from_root(tuple(self.data.columns), self._posterior.mean[0], root[0])

    def _mode(self) -> Draws:
        return {"mu": self._posterior.mean}

    def _left_out(self, rows: Array) -> tuple[LeftOut, Array]:
        return self._posterior.left_out(rows, np.ones(1)), self.predictive().logpdf(rows)


def known_covariance_exact(
    data: pd.DataFrame, moments: SampleMoments, prior: KnownCovariance
) -> KnownCovarianceExact:
    """Update a resolved prior."""
    n, k = data.shape
    noise_root, prior_root = np.linalg.cholesky(prior.cov), np.linalg.cholesky(prior.mean_cov)
    # p(data) = p(data | sample mean) p(sample mean), and the first factor is free of mu.
    log_scatter = moments.log_likelihood(moments.centre, noise_root)
    log_scatter += k / 2 * np.log(2 * np.pi / n) + roots.half_log_det(noise_root)
    both = np.hstack([prior_root, noise_root / np.sqrt(n)])
    log_mean = JointNormal.from_root(moments.columns, prior.mean, both).logpdf(moments.centre)
    posterior = MeanPosterior.of(moments, noise_root[None], prior.mean, prior_root)
    return KnownCovarianceExact(
        log_evidence=float(log_scatter + log_mean),
        method="closed form",
        _posterior=posterior,
        **labelled_fields(posterior, data),
    )
