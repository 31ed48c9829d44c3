"""Closed-form posteriors: the normal-inverse-Wishart, and the mean under a known covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from exactbayes.models.core.exact import Exact, Marginal, labels
from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.data.labelled import Columns
from exactbayes.models.multivariate import roots
from exactbayes.models.multivariate.distributions import JointNormal, JointT
from exactbayes.models.multivariate.exact import (
    VECTOR,
    check_draw_count,
    labelled_fields,
    named_draws,
)
from exactbayes.models.multivariate.marginals import InverseChi, fisher_z, wishart_correlation
from exactbayes.models.multivariate.moments import SampleMoments
from exactbayes.models.multivariate.priors import KnownCovariance, NormalInverseWishart
from exactbayes.models.numerics.mixture import Mixture


@dataclass(frozen=True, eq=False)
class _WishartPosterior:
    """cov ~ InverseWishart(df, root @ root.T), and mu ~ N(mean, cov / mean_weight)."""

    columns: Columns
    mean: Array
    mean_weight: float
    df: float
    root: Array

    def student(self, share_of_cov: float) -> JointT:
        """Return the distribution of N(mean, share_of_cov * cov) with cov integrated out."""
        df = self._column_df
        return JointT(self.columns, self.mean, self.root * np.sqrt(share_of_cov / df), df)

    def mu(self, i: int) -> Marginal:
        scale = np.linalg.norm(self.root[i]) / np.sqrt(self.mean_weight * self._column_df)
        return Mixture(self.mean[i], scale, self._column_df)

    def sd(self, i: int) -> Marginal:
        return InverseChi(self._column_df, float(np.linalg.norm(self.root[i])))

    def corr(self, i: int, j: int) -> Marginal:
        # The pair's own covariance is inverse-Wishart, and inverting a 2 × 2 matrix only turns
        # the sign of its correlation.
        centre = fisher_z(*roots.unit_rows(self.root[[i, j]]))
        return wishart_correlation(float(centre), self._column_df + 1)

    def partial_corr(self, i: int, j: int) -> Marginal:
        centre = -fisher_z(*self._partial_root[[i, j]])
        return wishart_correlation(float(centre), self.df)

    @property
    def _column_df(self) -> float:
        return self.df - len(self.mean) + 1

    @cached_property
    def _partial_root(self) -> Array:
        return roots.partial_root(self.root)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class WishartExact(Exact):
    """The posterior under `NormalInverseWishart` or `LKJPrecisionPrior`."""

    _posterior: _WishartPosterior

    @property
    def posterior(self) -> NormalInverseWishart:
        """The posterior's settings, which can serve as the prior for further data."""
        post = self._posterior
        prior = NormalInverseWishart(post.mean, post.mean_weight, post.df, post.root @ post.root.T)
        return prior.laid_out_for(post.columns)

    @property
    def mu(self) -> JointT:
        """The joint posterior of the mean."""
        return self._posterior.student(1 / self._posterior.mean_weight)

    def predictive(self) -> JointT:
        """Return the distribution of a new row."""
        return self._posterior.student(1 + 1 / self._posterior.mean_weight)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the covariance by Bartlett's decomposition, then the mean."""
        post, k = self._posterior, len(self._posterior.mean)
        check_draw_count(size, k)
        bartlett = np.tril(rng.standard_normal((size, k, k)))
        index = np.arange(k)
        bartlett[:, index, index] = np.sqrt(rng.chisquare(post.df - k + 1 + index, (size, k)))
        root = post.root @ np.linalg.inv(bartlett)
        noise = rng.standard_normal((size, k)) / np.sqrt(post.mean_weight)
        return named_draws(post.mean + np.matvec(root, noise), root)


def wishart_exact(moments: SampleMoments, prior: NormalInverseWishart) -> WishartExact:
    """Update a resolved normal-inverse-Wishart prior."""
    n, k = moments.n, len(moments.columns)
    weight, df = prior.mean_weight + n, prior.df + n
    shift = moments.centre - prior.mean
    prior_root = np.linalg.cholesky(prior.scale)
    between = np.sqrt(prior.mean_weight * n / weight) * shift[:, None]
    root = roots.triangular_root(between, moments.scatter_root, prior_root)
    mean = moments.centre - prior.mean_weight / weight * shift
    log_evidence = (
        special.multigammaln(df / 2, k)
        - special.multigammaln(prior.df / 2, k)
        + prior.df * roots.half_log_det(prior_root)
        - df * roots.half_log_det(root)
        + k / 2 * (np.log(prior.mean_weight / weight) - n * np.log(np.pi))
    )
    posterior = _WishartPosterior(moments.columns, mean, weight, df, root)
    return WishartExact(
        log_evidence=log_evidence,
        method="closed form",
        _posterior=posterior,
        **labelled_fields(posterior, moments.columns),
    )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KnownCovarianceExact(Exact):
    """The posterior under `KnownCovariance`; `mu` is the joint posterior of the mean."""

    mu: JointNormal
    _noise_root: Array

    def predictive(self) -> JointNormal:
        """Return the distribution of a new row."""
        root = np.hstack([self.mu.root, self._noise_root])
        return JointNormal.from_root(self.mu.columns, self.mu.location, root)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the mean."""
        return {"mu": self.mu.draw(size, seed=rng).to_numpy()}


def known_covariance_exact(moments: SampleMoments, prior: KnownCovariance) -> KnownCovarianceExact:
    """Update the normal prior of the mean by the sample mean, which is N(mu, cov / n)."""
    n, k, columns = moments.n, len(moments.columns), moments.columns
    noise_root, prior_root = np.linalg.cholesky(prior.cov), np.linalg.cholesky(prior.mean_cov)
    # Least squares on the two whitened sources of information about mu - centre.
    whiteners = [
        linalg.solve_triangular(root, np.eye(k), lower=True)
        for root in (noise_root / np.sqrt(n), prior_root)
    ]
    orthogonal, upper = np.linalg.qr(np.vstack(whiteners))
    root = linalg.solve_triangular(upper, np.eye(k))
    shift = root @ orthogonal[k:].T @ whiteners[1] @ (prior.mean - moments.centre)
    mu = JointNormal.from_root(columns, moments.centre + shift, root)

    # p(data) = p(data | sample mean) p(sample mean), and the first factor is free of mu.
    log_scatter = moments.log_likelihood(moments.centre, noise_root)
    log_scatter += k / 2 * np.log(2 * np.pi / n) + roots.half_log_det(noise_root)
    both = np.hstack([prior_root, noise_root / np.sqrt(n)])
    log_mean = JointNormal.from_root(columns, prior.mean, both).logpdf(moments.centre)
    marginals = map(Mixture, mu.location, mu.sd)
    return KnownCovarianceExact(
        marginals=dict(zip(labels("mu", columns), marginals, strict=True)),
        log_evidence=float(log_scatter + log_mean),
        method="closed form",
        dims={"mu": VECTOR},
        coords=dict.fromkeys(VECTOR, columns),
        mu=mu,
        _noise_root=noise_root,
    )
