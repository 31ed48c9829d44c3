"""Exact leave-one-out for a linear regression.

Given the penalty, leaving out a row divides its residual by one minus its leverage. Over a random
penalty, 1 / p(y[i] | others) is the posterior mean of 1 / p(y[i] | others, penalty). Where that
loses digits, as for a gross outlier or a leverage near one, the model is fitted without the row.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.loo import LeaveOneOut, leave_one_out
from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.reduction import reduce_factor, triangular_factor
from exactbayes.models.linear.scales import Rule, Scales
from exactbayes.models.linear.short_rule import short_rules
from exactbayes.models.linear.spectrum import Spectrum, decompose
from exactbayes.models.numerics.mixture import Mixture

_BLOCK_SIZE = 100_000  # numbers in one working array
_TOLERANCE = 1e-8  # between the log densities by two quadrature rules
_LEAST_WEIGHT = 1e-20  # the nodes are too sparse to trust this far out in the posterior
_LEAST_REMAINDER = 1e-7  # of a difference, as a fraction of its terms


def leave_each_out(X: Array, y: Array, scales: Scales, index: pd.Index) -> LeaveOneOut:
    """Return the predictive of each of the rows `X` (n, p) and `y` (n,) given all the others."""
    if scales.prior.noise is None and scales.df <= 1:
        raise ValueError(f"leave-one-out needs more than {len(y)} rows under this improper prior")
    prior_fit = X @ scales.prior.mean
    rotated, y = X @ scales.spectrum.basis[:, : scales.spectrum.rank], y - prior_fit
    doubtful = np.arange(len(y))
    results = np.full((4, len(y)), np.nan)
    full_size = len(scales.rule().weights)
    for rule in short_rules(scales):
        before = results[0, doubtful]
        blocks = np.array_split(doubtful, doubtful.size * len(rule.weights) // _BLOCK_SIZE + 1)
        for rows in blocks:
            results[:, rows] = _downdate(rotated[rows], y[rows], scales, rule)
        if len(rule.weights) == full_size:  # nothing finer to hold it against
            before = results[0, doubtful]
        doubtful = doubtful[~(np.abs(results[0, doubtful] - before) <= _TOLERANCE)]
        if not doubtful.size:
            break
    if doubtful.size:
        results[:3, doubtful] = _refit(rotated, y, scales, doubtful)
    log_density, mean, sd, fitted = results
    mean += prior_fit
    return leave_one_out(
        log_density=log_density, mean=mean, sd=sd, fitted_log_density=fitted, index=index
    )


def _downdate(X: Array, y: Array, scales: Scales, rule: Rule) -> Array:
    """Return (4, m): log density (NaN if in doubt), mean and sd without each row; then with it."""
    residual, spare = _residuals(X, y, scales.spectrum, rule.penalties)
    variance, df = scales.noise_variance(rule.penalties), scales.df
    fitted = _log_t(residual, variance * (2 - spare), df)
    with np.errstate(divide="ignore", invalid="ignore"):
        remainder = 1 - residual**2 / (spare * variance * df)
        residual, variance = residual / spare, variance * remainder / (1 - 1 / df) / spare
        log_weights = np.log(rule.weights) - _log_t(residual, variance, df - 1)
        log_density = -special.logsumexp(log_weights, axis=1)
        weights = np.exp(log_weights + log_density[:, None])
        predictive = Mixture(y[:, None] - residual, np.sqrt(variance), df - 1, weights)
        left = np.abs(spare) * remainder if scales.spectrum.rank < scales.spectrum.n else remainder
        unsafe = ~(left > _LEAST_REMAINDER) | (rule.weights < _LEAST_WEIGHT)
        log_density[~((unsafe * weights).sum(axis=1) <= _TOLERANCE)] = np.nan
        with_row = special.logsumexp(fitted, b=rule.weights, axis=1)
        return np.array([log_density, predictive.mean(), predictive.std(), with_row])


def _residuals(X: Array, y: Array, spectrum: Spectrum, penalties: Array) -> tuple[Array, Array]:
    """Return the residuals and one minus the leverages, (m, K), of rows in rotated coordinates.

    Each is that of least squares plus what the penalty adds, so nothing cancels where least
    squares interpolates.
    """
    strength, signal = spectrum.strength[: spectrum.rank], spectrum.signal[: spectrum.rank]
    orthonormal = X / strength
    shrinkage = penalties * spectrum.variances(penalties)[: spectrum.rank]
    shrinkage[: spectrum.n_flat] = 0
    residual, spare = (orthonormal * signal) @ shrinkage, orthonormal**2 @ shrinkage
    if spectrum.rank < spectrum.n:
        residual += (y - orthonormal @ signal)[:, None]
        spare += 1 - (orthonormal**2).sum(axis=1, keepdims=True)
    return residual, spare


def _refit(X: Array, y: Array, scales: Scales, rows: NDArray[np.intp]) -> Array:
    """Return (3, m): log density, mean and sd of each of `rows` from a fit to all the others."""
    flat, rank = 0 if scales.spectrum.n_flat else None, scales.spectrum.rank
    prior = replace(scales.prior, mean=np.zeros(rank), root=np.ones(rank), flat=flat)
    settled = triangular_factor(np.delete(X, rows, axis=0), np.delete(y, rows))
    unsettled = np.column_stack([X[rows], y[rows]])
    results = []
    for k, row in enumerate(rows):
        others = np.vstack([settled, np.delete(unsettled, k, axis=0)])
        reduction = reduce_factor(others, flat, len(y) - 1)
        without = Scales(decompose(reduction, prior), prior)
        penalties, weights = without.rule()
        loc, leverage = without.fit_at(X[[row]], penalties)
        scale = np.sqrt(without.noise_variance(penalties) * (1 + leverage))
        predictive = Mixture(loc[0], scale[0], without.df, weights)
        log_density = scales.log_evidence - without.log_evidence
        results.append([log_density, predictive.mean(), predictive.std()])
    return np.array(results).T


def _log_t(residual: Array, squared_scale: Array, df: float) -> Array:
    """Return the log density of Student's t, or of the normal for infinite `df`."""
    squares = residual**2 / squared_scale
    if np.isinf(df):
        return -(squares + np.log(2 * np.pi * squared_scale)) / 2
    log_kernel = -(df + 1) / 2 * np.log1p(squares / df)
    return log_kernel - np.log(df * squared_scale) / 2 - special.betaln(0.5, df / 2)
