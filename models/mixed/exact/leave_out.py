"""Leave out each row, or each group of rows, under the very same prior.

Given the scales, let r be a block's residuals and H the posterior covariance of its fit, in units
of the noise. Given all other rows, the block errs by (I - H)⁻¹ r with the covariance (I - H)⁻¹.
Over the scales, 1 / p(block | others) is the posterior mean of 1 / p(block | others, scales). A
block that moves the scales too far for that is left out in earnest, and the model fitted again.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.mixed.exact.posterior import MixedPosterior
from exactbayes.models.mixed.exact.rows import Rows

_LEAST_EFFICIENCY = 0.85  # of the reweighting: a shift of the scales by 0.4 posterior sd
_LEAST_SPARE = 1e-9  # an eigenvalue of I - H below which rounding would show
_LARGEST_BLOCK = 300  # rows; for more, a new fit is cheaper than their covariance
_BATCH = 2**20  # numbers in one working array


def leave_out(posterior: MixedPosterior, rows: Rows, blocks: NDArray[np.intp]) -> Array:
    """Leave out each block of `rows`, the posterior's own with one for each observation.

    `blocks` numbers them from 0. Returns (4, n_blocks): the log density given the others; the mean
    error and the sd with which they predict the block's average; its log density given all rows.
    """
    order, sizes = np.argsort(blocks, kind="stable"), np.bincount(blocks)
    starts, results = sizes.cumsum() - sizes, np.full((4, len(sizes)), np.nan)
    small = [np.flatnonzero(sizes == size) for size in np.unique(sizes[sizes <= _LARGEST_BLOCK])]
    members = [order[starts[each, None] + np.arange(sizes[each[0]])] for each in small]
    for each, parts in zip(small, _given_scales(posterior, rows, members), strict=True):
        results[:, each] = _over_scales(parts, posterior.rule.weights)
    for block in np.flatnonzero(np.isnan(results[0])):
        results[:, block] = _refit(posterior, rows, blocks == block, results[3, block])
    return results


def _given_scales(posterior: MixedPosterior, rows: Rows, members: list[NDArray]) -> list[Array]:
    """Return the four results, (4, K, B), at each node for each (B, size) table of blocks."""
    found: list[list[Array]] = [[] for _ in members]
    width = len(posterior.engine.levels.within)
    for sigma, conditional in posterior.conditionals(posterior.rule.points) if members else ():
        for table, parts in zip(members, found, strict=True):
            count = table.size * len(sigma) * (width + table.shape[1]) // _BATCH + 1
            pieces = []
            for some in np.array_split(table, min(count, len(table))):
                taken = rows.take(some.ravel())
                mean, fit = conditional.fit_of_blocks(taken.X, taken.groupings, some.shape[1])
                pieces.append(_downdate(rows.y[some] - mean, fit, rows.noise[some], sigma))
            parts.append(np.concatenate(pieces, axis=2))
    return [np.concatenate(parts, axis=1) for parts in found]


def _downdate(residual: Array, covariance: Array, noise: Array, sigma: Array) -> Array:
    """Take (K, B, s) residuals, the fits' (K, B, s, s) covariances over σ², and (B, s) noise."""
    sd = sigma[:, None, None] * noise
    leverage, axes = np.linalg.eigh(covariance / noise[:, :, None] / noise[:, None])
    r, average = np.vecmat(residual / sd, axes), np.vecmat(sd / noise.shape[1], axes)
    spare = np.where(1 - leverage > _LEAST_SPARE, 1 - leverage, np.nan)
    constant = np.log(2 * np.pi * sd**2)
    without = constant - np.log(spare) + r**2 / spare
    within = constant + np.log1p(leverage) + r**2 / (1 + leverage)
    parts = -without / 2, average * r / spare, average**2 / spare, -within / 2
    return np.array([part.sum(axis=-1) for part in parts])


def _over_scales(parts: Array, weights: Array) -> Array:
    """Average (4, K, B) over the nodes; the log density is NaN where it is in doubt."""
    (without, error, variance, within), log_weights = parts, np.log(weights)[:, None]
    log_density = -special.logsumexp(log_weights - without, axis=0)
    shares = np.exp(log_weights - without + log_density)
    mean = (shares * error).sum(axis=0)
    sd = np.sqrt((shares * (variance + (error - mean) ** 2)).sum(axis=0))
    sure = (1 / weights) @ shares**2 * _LEAST_EFFICIENCY < 1
    fitted = special.logsumexp(log_weights + within, axis=0)
    return np.array([np.where(sure, log_density, np.nan), mean, sd, fitted])


def _refit(posterior: MixedPosterior, rows: Rows, block: NDArray[np.bool_], fitted: float) -> Array:
    """Return the four results as ratios of evidences; `fitted` is the last, if it is known."""
    whole, own = posterior.solution.log_evidence, rows.take(block)
    without = posterior.with_rows(rows.take(~block))
    if np.isnan(fitted):
        twice = posterior.with_rows(replace(rows, counts=1.0 + block))
        fitted = twice.solution.log_evidence - whole
    errors, variances = [], []
    for sigma, conditional in without.conditionals(without.rule.points):
        mean, variance = conditional.average_fit(own.X, own.groupings)
        errors.append(own.y.mean() - mean)
        variances.append(sigma**2 * (variance + np.mean(own.noise**2) / len(own.y)))
    error, weights = np.concatenate(errors), without.rule.weights
    variance = weights @ (np.concatenate(variances) + (error - weights @ error) ** 2)
    return np.array([whole - without.solution.log_evidence, weights @ error, variance**0.5, fitted])
