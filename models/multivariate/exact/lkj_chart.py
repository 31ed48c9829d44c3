"""Coordinates in which the posterior of a covariance under the LKJ prior is nearly N(0, I).

With ν = 2η + k - 1, the LKJ prior is a Wishart(ν) density times a factor in each sd alone. Give
each column an auxiliary precision λ ~ χ²(ν) / sd², which leaves the integral unchanged. Given the
λs the posterior is then, but for a mild factor, the matrix generalised inverse Gaussian

    |Σ|^((ν - m - k - 1) / 2) exp(-tr(diag(λ) Σ) / 2 - tr(Σ⁻¹ S) / 2),

for a scatter S with m degrees of freedom. In the eigenbasis of S, least variance first, each row of
the Cholesky factor of Σ enters that exponent quadratically, given the rows above and its diagonal
entry. The coordinates are the log λs, the log diagonal, and the rows standardised accordingly. So
they follow the posterior whether the prior holds it (n <= k), or the data, or a share of each.

All of this only makes the integral cheap: any chart gives the same value.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.numerics import stacked
from exactbayes.models.numerics.line import integrate_line
from exactbayes.models.priors.scale import ScalePrior

_MAX_WIDTH = 2.0  # of a log variance; beyond it the density is a plateau and curvature says little
_SHARE_STEPS = 30  # each halves the distance to the fixed point
_WARP_GRID = np.sinh(np.linspace(-6, 6, 2001))  # z to ±200, finest in the bulk

# Gives row i's entries left of the diagonal, from their precision's root C and C' times their mean.
type _RowRule = Callable[[int, Array, Array], Array]


class Chart:
    """A map from R^d to covariances ``(basis @ lower) @ (basis @ lower).T``.

    Parameters
    ----------
    scatter_root, df
        A (k, any) root of the scatter about a likely mean, and its degrees of freedom.
    """

    def __init__(self, scatter_root: Array, df: int, prior: LKJPrior) -> None:
        k = len(scatter_root)
        self._nu = 2 * prior.eta + k - 1
        # Quadrature needs no λs, unless there is no scatter to keep the sds away from zero.
        self.auxiliary = k if k > 2 or df == 0 else 0
        self.size = self.auxiliary + k * (k + 1) // 2

        lengths = np.linalg.norm(scatter_root, axis=1)
        each = [_log_sd_cumulants(*column, df) for column in zip(prior.sd, lengths, strict=True)]
        mean, variance, third = np.array(each).T[..., None]
        self.unit = np.exp(mean[:, 0]) / np.sqrt(self._nu)  # in these units every λ is near 1
        self._lambda_width = np.sqrt(special.polygamma(1, self._nu / 2) + 4 * variance)
        self._lambda_skew = (special.polygamma(2, self._nu / 2) - 8 * third) / self._lambda_width**3

        axes, singular, _ = np.linalg.svd(scatter_root / self.unit[:, None])
        self._axes, self._scatter = axes[:, ::-1], singular[::-1, None] ** 2
        self.basis = self.unit[:, None] * self._axes
        self._power = _diagonal_powers(self._scatter[:, 0], self._nu - df)[:, None]
        typical = _gig_mode(self._power, self._scatter, 1.0)
        up, down = typical / 2, self._scatter / typical / 2
        self._width = np.minimum((up + down) ** -0.5, _MAX_WIDTH)
        self._skew = self._width * (down - up) / (up + down)

    def to_basis(self, root: Array) -> Array:
        """Return lower roots in this chart's basis, from (..., k, any) roots of covariances."""
        return roots.triangular_root(self._axes.T @ (root / self.unit[:, None]))

    def lower_roots(self, points: Array) -> tuple[Array, Array]:
        """Map (m, d) points to (k, k, m) roots and (m,) log volume factors.

        A density of the covariance in this basis, times the factor, has the same integral over R^d.
        """
        k, z = len(self.basis), np.ascontiguousarray(points.T)
        z_lambda, z_diagonal, z_rows = np.split(z, [self.auxiliary, self.auxiliary + k])
        log_lambda, log_volume = np.zeros_like(z_diagonal), np.zeros_like(z_diagonal[0])
        if self.auxiliary:
            log_lambda, log_volume = _warp(z_lambda, self._lambda_width, self._lambda_skew)
        prior_root, typical = self._given(log_lambda)
        log_ratio, log_slope = _warp(z_diagonal, self._width, self._skew)
        log_diagonal = (np.log(typical) + log_ratio) / 2

        def row(i: int, factor: Array, pull: Array) -> Array:
            return stacked.solve_transposed(factor, pull + z_rows[i * (i - 1) // 2 :][:i])

        lower, log_row_volume = self._fill(prior_root, np.exp(log_diagonal), row)
        log_volume += log_slope + log_row_volume + (k + 1 - np.arange(k)) @ log_diagonal
        if self.auxiliary:
            variance = (np.tensordot(self._axes, lower, 1) ** 2).sum(axis=1)
            log_half, shape = log_lambda + np.log(variance / 2), self._nu / 2
            log_volume += (shape * log_half - np.exp(log_half) - special.gammaln(shape)).sum(axis=0)
        return lower, log_volume

    def locate(self, root: Array) -> Array:
        """Return a (d,) point at or near the covariance with this (k, any) root."""
        lower = self.to_basis(root)[..., None]
        variance = ((root / self.unit[:, None]) ** 2).sum(axis=1, keepdims=True)
        log_lambda = np.log(self._nu / variance) * bool(self.auxiliary)
        prior_root, typical = self._given(log_lambda)
        diagonal = stacked.diagonal(lower)
        parts = [
            _unwarp(log_lambda, self._lambda_width, self._lambda_skew)[: self.auxiliary],
            _unwarp(np.log(diagonal**2 / typical), self._width, self._skew),
        ]

        def row(i: int, factor: Array, pull: Array) -> Array:
            parts.append(factor[..., 0].T @ lower[i, :i, 0] - pull[:, 0])
            return lower[i, :i]

        self._fill(prior_root, diagonal, row)
        return np.concatenate(parts)

    def _given(self, log_lambda: Array) -> tuple[Array, Array]:
        """Return the root of the Wishart's scale, and the squared diagonal that is typical."""
        outer = np.einsum("ji,jl->ilj", self._axes, self._axes)
        prior_root = stacked.cholesky(outer @ np.exp(-log_lambda))
        rate = stacked.diagonal(prior_root) ** -2.0
        return prior_root, _gig_mode(self._power, self._scatter, rate)

    def _fill(self, prior_root: Array, diagonal: Array, row: _RowRule) -> tuple[Array, Array]:
        """Build the lower root row by row; return it and the log volume of the rows' scaling."""
        k, m = diagonal.shape
        # With L the root: bartlett = inv(prior_root) L, whitened = inv(L) S^½, gram = its square.
        lower, bartlett, whitened, gram = np.zeros((4, k, k, m))
        log_volume = np.zeros(m)
        for i in range(k):
            if i:
                prior_mean = np.einsum("jm,jlm->lm", prior_root[i, :i], bartlett[:i, :i])
                rate = prior_root[i, i] ** -2.0
                precision = gram[:i, :i] / diagonal[i] ** 2
                stacked.diagonal(precision)[:] += rate
                factor = stacked.cholesky(precision)
                log_volume -= np.log(stacked.diagonal(factor)).sum(axis=0)
                pull = stacked.solve(factor, (rate * prior_mean)[:, None])[:, 0]
                lower[i, :i] = row(i, factor, pull)
                bartlett[i, :i] = (lower[i, :i] - prior_mean) / prior_root[i, i]
                whitened[i, :i] = -np.einsum("jm,jlm->lm", lower[i, :i], whitened[:i, :i])
            lower[i, i], bartlett[i, i] = diagonal[i], diagonal[i] / prior_root[i, i]
            whitened[i, i] = np.sqrt(self._scatter[i])
            done = slice(i + 1)
            whitened[i, done] /= diagonal[i]
            gram[i, done] = np.einsum("jlm,lm->jm", whitened[done, done], whitened[i, done])
        return lower, log_volume


def _log_sd_cumulants(prior: ScalePrior, length: float, df: int) -> tuple[Array, ...]:
    """Return the first three cumulants of a log sd, given its own column alone."""

    def log_density(u: Array) -> Array:
        return prior.logpdf(np.exp(u)) + (1 - df) * u - np.exp(2 * (log_length - u)) / 2

    log_length = np.log(length) if length else -np.inf
    start = log_length - np.log(df) / 2 if df else np.log(prior.ppf(0.5))
    points, weights = integrate_line(log_density, start, 1 / np.sqrt(df + 1)).rule()
    mean = weights @ points
    return mean, weights @ (points - mean) ** 2, weights @ (points - mean) ** 3


def _gig_mode(power: Array, scatter: Array, rate: Array | float) -> Array:
    """Return the a > 0 that maximises power log a - rate a - scatter / a."""
    total = np.abs(power) + np.sqrt(power**2 + 4 * rate * scatter)
    return np.where(power > 0, total / (2 * rate), 2 * scatter / total)


def _diagonal_powers(scatter: Array, spare_df: float) -> Array:
    """Return each squared diagonal entry's power once the other entries are integrated out.

    It is Bartlett's, plus the data's share of the precision of each entry in its row and column.
    """
    share = np.zeros((len(scatter),) * 2)
    for _ in range(_SHARE_STEPS):
        power = spare_df - np.arange(len(scatter)) + share.sum(axis=0) + share.sum(axis=1)
        typical = _gig_mode(power, scatter + np.finfo(float).eps ** 2, 1.0)
        share = (share + np.tril(scatter / (scatter + np.outer(typical, typical)), -1)) / 2
    return power


def _warp(z: Array, width: Array, skew: Array) -> tuple[Array, Array]:
    """Give standard normal (k, m) values about this sd and skewness; return the log slope too."""
    bend = 2 / 3 * skew * z
    log_slope = np.log(width / 2) + np.logaddexp(0, bend)
    return width * z * (1 + special.exprel(bend)) / 2, log_slope.sum(axis=0)


def _unwarp(values: Array, width: Array, skew: Array) -> Array:
    tables = _warp(_WARP_GRID, width, skew)[0]
    return np.array(
        [np.interp(*each, _WARP_GRID) for each in zip(values[:, 0], tables, strict=True)]
    )
