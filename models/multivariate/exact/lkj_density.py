"""The joint density of the data and the covariance under the LKJ prior, the mean integrated out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.exact.lkj_chart import Chart
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.numerics import stacked
from exactbayes.models.priors.scale import ScalePrior

_BATCH_ENTRIES = 60_000  # of one stack of matrices, so that a batch stays in the cache


@dataclass(frozen=True, eq=False)
class LKJDensity:
    """A log density over the points of `chart`, whose integral is the evidence."""

    moments: SampleMoments
    prior: LKJPrior
    chart: Chart

    def __call__(self, points: Array) -> Array:
        """Map (m, d) points to (m,) values; -inf where the arithmetic overflows."""
        with np.errstate(all="ignore"):
            mapped = map(self.chart.lower_roots, self.batches(points))
            values = np.concatenate([self._log_joint(lower) + volume for lower, volume in mapped])
        return np.where(np.isfinite(values), values, -np.inf)

    def batches(self, points: Array) -> list[Array]:
        """Cut (m, d) points into runs of a convenient length."""
        length = max(_BATCH_ENTRIES // self.chart.basis.size, 256)
        return np.split(points, np.arange(length, len(points), length))

    def roots(self, points: Array) -> Array:
        """Return roots of the covariances at (m, d) points, (m, k, k)."""
        lower = [self.chart.lower_roots(batch)[0] for batch in self.batches(points)]
        return self.chart.basis @ np.moveaxis(np.concatenate(lower, axis=-1), -1, 0)

    def of_sd_and_corr(self, root: Array) -> Array:
        """Return the (m,) log density over the sds and the correlations, at (m, k, k) roots."""
        k, unit = root.shape[-1], self.chart.unit
        sd = np.linalg.norm(root, axis=-1) / unit
        log_jacobian = k * np.log(sd).sum(axis=-1) + np.log(2 / unit).sum()
        return self._log_joint(np.moveaxis(self.chart.to_basis(root), 0, -1)) + log_jacobian

    def _log_joint(self, lower: Array) -> Array:
        """Return the log density over covariances in the chart's basis, at (k, k, m) roots."""
        n, k, eta, unit = self.moments.n, len(self.chart.unit), self.prior.eta, self.chart.unit
        log_det = 2 * np.log(stacked.diagonal(lower)).sum(axis=0)
        root = np.tensordot(self.chart.basis / unit[:, None], lower, 1)
        cov = np.einsum("ijm,ljm->ilm", root, root)
        sd = np.sqrt(stacked.diagonal(cov))

        # |corr|^(η - 1) and the sds' priors, divided by the Jacobian 2^k Π sd^k of the covariance.
        log_prior = (eta - 1) * log_det - (2 * eta - 2 + k) * np.log(sd).sum(axis=0)
        for prior, values, each in zip(self.prior.sd, sd, unit, strict=True):
            log_prior += prior.logpdf(values * each) + np.log(each / 2)
        log_prior -= log_lkj_integral(eta, k)

        # The scatter, then the sample mean, which is N(prior mean, diag(mean_sd²) + cov / n).
        squares = (stacked.solve(lower, self._scatter_root) ** 2).sum(axis=(0, 1))
        mean_root = stacked.cholesky(cov / n + np.diag((self.prior.mean_sd / unit) ** 2)[..., None])
        shift = (self.moments.centre - self.prior.mean) / unit
        squares += (stacked.solve(mean_root, shift[:, None, None]) ** 2).sum(axis=(0, 1))
        log_dets = (n - 1) * log_det + 2 * np.log(stacked.diagonal(mean_root)).sum(axis=0)
        constant = n * np.log(np.sqrt(2 * np.pi) * unit).sum() + k / 2 * np.log(n)
        return log_prior - (squares + log_dets) / 2 - constant

    @cached_property
    def _scatter_root(self) -> Array:
        return self.chart.to_basis(self.moments.scatter_root)[..., None]


def log_lkj_integral(eta: float, k: int) -> float:
    """Return the log integral of |corr|^(eta - 1) over the k × k correlation matrices."""
    half_df = eta + (k - 1) / 2
    return float(special.multigammaln(half_df, k) - k * special.gammaln(half_df))


def log_log_slope(prior: ScalePrior, sd: float) -> float:
    """Return the power of `sd` that the prior density follows there."""
    step = 1e-3
    below, above = prior.logpdf(sd * np.exp([-step, step]))
    return float(above - below) / (2 * step)
