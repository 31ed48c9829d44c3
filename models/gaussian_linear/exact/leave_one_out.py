"""Exact leave-one-out for a mixture of normal linear models.

Within one component, leaving out a row divides its residual by one minus its leverage. Over the
components, 1 / p(y[i] | others) is the posterior mean of 1 / p(y[i] | others, component). Where
that loses digits, as for a gross outlier or a leverage near one, the model is fitted afresh.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.prior import CoefficientPrior
from exactbayes.models.gaussian_linear.exact.reduction import reduce_factor
from exactbayes.models.gaussian_linear.exact.ridge import RidgePosterior
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.gaussian_linear.exact.spectrum import decompose
from exactbayes.models.numerics.integral import log_sum
from exactbayes.models.numerics.qr import triangular_factor
from exactbayes.models.numerics.thinning import Rule

TOLERANCE = 1e-8  # between the log densities by two rules, and of the weight that is in doubt
LEAST_REMAINDER = 1e-7  # of a difference, as a fraction of its terms: nine digits are left
LEAST_SPARE = 1e-12  # a leverage this near one is one: the row has a column to itself
_LEAST_WEIGHT = 1e-20  # the nodes are too sparse to trust this far out in the posterior
_BLOCK = 100_000  # numbers in one working array


def leave_each_out(X: Array, y: Array, posterior: RidgePosterior) -> dict[str, Array]:
    """Return the (n,) arrays that `leave_one_out` takes, for the rows `X` (n, p) and `y` (n,)."""
    check_rows(posterior.scales)
    spectrum = posterior.spectrum
    prior_fit = X @ spectrum.centre
    rotated, y = X @ spectrum.basis[:, : spectrum.rank], y - prior_fit
    doubtful, results = np.arange(len(y)), np.full((4, len(y)), np.nan)
    full_size = len(posterior.rule().weights)
    for rule in posterior.short_rules():
        before = results[0, doubtful]
        for rows in np.array_split(doubtful, doubtful.size * len(rule.weights) // _BLOCK + 1):
            results[:, rows] = _by_rule(rotated[rows], y[rows], posterior, rule)
        if len(rule.weights) == full_size:  # nothing finer to hold it against
            before = results[0, doubtful]
        doubtful = doubtful[~(np.abs(results[0, doubtful] - before) <= TOLERANCE)]
        if not doubtful.size:
            break
    if doubtful.size:
        results[:3, doubtful] = _refit(rotated, y, posterior, doubtful)
    results[1] += prior_fit
    alone = 1 - rotated**2 @ spectrum.strength[: spectrum.rank] ** -2 < LEAST_SPARE
    results[2, lacks_variance(posterior.scales, spectrum.rank, alone)] = np.inf
    return dict(zip(("log_density", "mean", "sd", "fitted_log_density"), results, strict=True))


def check_rows(scales: Scales) -> None:
    """Refuse data whose posterior needs every row to exist."""
    if scales.noise is None and scales.df <= 1:
        raise ValueError(f"leave-one-out needs more than {scales.n} rows under this improper prior")


def lacks_variance(scales: Scales, rank: Array | int, alone: NDArray) -> NDArray[np.bool_]:
    """Tell where a row that has a column to itself is predicted with no finite variance.

    That variance is proportional to g, which has a mean only if other rows inform two slopes.
    """
    return alone & (rank - scales.n_flat < 3) & (scales.mixing is not None)


def downdate(
    residual: Array, spare: Array, variance: Array, df: float, log_weights: Array, least: Array
) -> Array:
    """Leave each of m rows out of K components; the arrays broadcast to (m, K).

    `spare` is one minus the leverage and `variance` the scale of σ². A component is in doubt where
    the row leaves no more than the share `least` of its sum of squares.

    Returns (5, m): the log weight of the components without the row; then their mean residual, its
    variance and the share of the weight in doubt; and last the row's log density given all rows.
    """
    fitted = log_sum(log_weights + _log_t(residual, variance * (2 - spare), df), axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        remainder = 1 - residual**2 / (spare * variance * df)
        residual, variance = residual / spare, variance * remainder / (1 - 1 / df) / spare
        log_weights = log_weights - _log_t(residual, variance, df - 1)
        log_total = log_sum(log_weights, axis=1)
        weights = np.exp(log_weights - log_total[:, None])
        mean = np.vecdot(weights, residual)
        within = np.vecdot(weights, variance) * (1 / (1 - 2 / (df - 1)) if df > 3 else np.inf)
        spread = within + np.vecdot(weights, (residual - mean[:, None]) ** 2)
    doubt = np.vecdot(weights, ~(remainder > least))
    return np.array([log_total, mean if df > 2 else mean * np.nan, spread, doubt, fitted])


def _by_rule(X: Array, y: Array, posterior: RidgePosterior, rule: Rule) -> Array:
    """Return (4, m): log density (NaN if in doubt), mean and sd without each row; then with it.

    The rows are in rotated coordinates. Residuals and leverages are those of least squares plus
    what the penalty adds, so nothing cancels where least squares interpolates.
    """
    spectrum, (penalties, weights) = posterior.spectrum, rule
    strength, signal = spectrum.strength[: spectrum.rank], spectrum.signal[: spectrum.rank]
    orthonormal = X / strength
    shrinkage = penalties * spectrum.variances(penalties)[: spectrum.rank]
    shrinkage[: spectrum.n_flat] = 0
    residual, spare = (orthonormal * signal) @ shrinkage, orthonormal**2 @ shrinkage
    least = np.where(weights < _LEAST_WEIGHT, np.inf, LEAST_REMAINDER)
    with np.errstate(divide="ignore"):
        if spectrum.rank < posterior.scales.n:
            residual += (y - orthonormal @ signal)[:, None]
            spare += 1 - (orthonormal**2).sum(axis=1, keepdims=True)
            least = least / np.abs(spare)
        noise, log_weights = posterior.noise_variance(penalties), np.log(weights)
    log_total, error, variance, doubt, fitted = downdate(
        residual, spare, noise, posterior.scales.df, log_weights, least
    )
    log_density = np.where(doubt <= TOLERANCE, -log_total, np.nan)
    return np.array([log_density, y - error, np.sqrt(np.abs(variance)), fitted])


def _refit(X: Array, y: Array, posterior: RidgePosterior, rows: NDArray[np.intp]) -> Array:
    """Return (3, m): log density, mean and sd of each of `rows` from a fit to all the others."""
    n_flat, scales = posterior.spectrum.n_flat, replace(posterior.scales, n=len(y) - 1)
    prior = CoefficientPrior(np.zeros(X.shape[1]), np.ones(X.shape[1]), n_flat)
    settled = triangular_factor(np.delete(X, rows, axis=0), np.delete(y, rows))
    unsettled, results = np.column_stack([X[rows], y[rows]]), []
    for k, row in enumerate(rows):
        others = np.vstack([settled, np.delete(unsettled, k, axis=0)])
        reduction = reduce_factor(others, 0 if n_flat else None, scales.n)
        without = RidgePosterior(decompose(reduction, prior), scales)
        predictive = without.predictive(X[[row]], without.rule()).observed
        log_density = posterior.log_evidence - without.log_evidence
        results.append([log_density, *predictive.mean(), *predictive.std()])
    return np.array(results).T


def _log_t(residual: Array, squared_scale: Array, df: float) -> Array:
    """Return the log density of Student's t, or of the normal for infinite `df`."""
    squares = residual**2 / squared_scale
    if np.isinf(df):
        return -(squares + np.log(2 * np.pi * squared_scale)) / 2
    log_kernel = -(df + 1) / 2 * np.log1p(squares / df)
    return log_kernel - np.log(df * squared_scale) / 2 - special.betaln(0.5, df / 2)
