"""Leave-one-out predictions: p(y[i] | other y) is 1 / E[1 / p(y[i] | beta)] over the posterior."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import name_rows
from exactbayes.models.core.loo import LeaveOneOut, leave_one_out
from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.evidence import MIN_POINTS, integrate_posterior
from exactbayes.models.glm.exact.laplace import Posterior
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.thinning import resample

_WORK = 3e7  # rows times points, or about a second; many rows each need few points
_MIN_RULE = 64  # points of each replicate, enough to show the spread between them
MAX_INFLATION = 3.0  # E[w²] / E[w]²: a row that moves the posterior more is left out and refitted
_MAX_UNREFITTED = 30.0  # the same where no refit is possible: past it the errors do not hold
_REFIT_TOLERANCE = 5e-3  # far below the differences between models that matter
BATCHES = 8  # of the points, for an error where there is no refit: more would bias the logs
_BLOCK = 2**16  # rows times points held in the cache


@dataclass(kw_only=True, repr=False)
class GLMLeaveOneOut(LeaveOneOut):
    """Leave-one-out by numerical integration, which leaves `elpd` the standard error `error`."""

    error: float

    def __str__(self) -> str:
        return f"{super().__str__()}, numerical error {self.error:.1g}"


def leave_out_each(
    posterior: Posterior, integral: Integral, rows: Rows, index: pd.Index
) -> GLMLeaveOneOut:
    """Reweight the integral's points for most rows, and refit without each influential one."""
    estimates = np.array(_by_replicate(posterior, integral, rows))
    table = estimates.mean(axis=0)
    refitted = table[4] > MAX_INFLATION
    sums = estimates[:, 0, ~refitted] @ rows.weights[~refitted]
    variance = sums.var(ddof=1) / len(sums) + (rows.weights @ refitted * integral.error) ** 2
    variance += (_beyond(integral.left_out, table[4, ~refitted]) @ rows.weights[~refitted]) ** 2
    for row in np.flatnonzero(refitted & (rows.weights > 0)):
        others = rows._replace(weights=rows.weights - (np.arange(len(rows.y)) == row))
        without = posterior.given(others)
        refit = integrate_posterior(without, MIN_POINTS, _REFIT_TOLERANCE)
        mean, root = without.coefficients
        eta = rows.offset[row] + rows.matrix[row] @ mean + refit.points @ (rows.matrix[row] @ root)
        table[0, row] = integral.log_integral - refit.log_integral
        likelihood, weights = without.likelihood_at(refit.points), refit.weights[:, None]
        table[1:3, [row]] = mean_and_sd(likelihood, eta[:, None], weights, rows.trials[row])
        variance += (rows.weights[row] * refit.error) ** 2
    return _record(table, rows, index, variance)


def from_reweighting(estimates: Array, rows: Rows, index: pd.Index) -> GLMLeaveOneOut:
    """Pool (r, 5, n) results of `reweighted` on r independent sets of points, with no refit."""
    table, sums = estimates.mean(axis=0), estimates[:, 0] @ rows.weights
    if (lost := ~(table[4] <= _MAX_UNREFITTED) & (rows.weights > 0)).any():
        raise ValueError(
            f"leaving out {name_rows(lost, index)} moves the posterior too far for reweighting, "
            "and this model cannot be refitted row by row: use cross-validation"
        )
    return _record(table, rows, index, sums.var(ddof=1) / len(sums))


def _record(table: Array, rows: Rows, index: pd.Index, variance: float) -> GLMLeaveOneOut:
    log_density, mean, sd, fitted, _ = table[:, (each := rows.observations)]
    record = leave_one_out(
        log_density=log_density, mean=mean, sd=sd, fitted_log_density=fitted, index=index[each]
    )
    return GLMLeaveOneOut(**vars(record), error=float(np.sqrt(variance)))


def _beyond(left_out: float, inflation: Array) -> Array:
    """Estimate by how much reweighting raises the mass past the points, for lognormal weights."""
    edge, shift = special.ndtri(left_out), np.sqrt(np.log(np.maximum(inflation, 1)))
    return (special.ndtr(edge + shift) + special.ndtr(edge - shift)) / 2 - left_out


def _by_replicate(posterior: Posterior, integral: Integral, rows: Rows) -> list[Array]:
    """Return `reweighted` for each of the integral's independent rules."""
    rows, replicates = posterior.coefficients.restate(rows), np.unique(integral.replicate)
    size = max(int(_WORK / len(rows.y) / len(replicates)), _MIN_RULE)
    tables = []
    for own in integral.replicate == replicates[:, None]:
        weights = integral.weights[own]
        rule = resample(integral.points[own], weights / weights.sum(), size)
        tables.append(reweighted(posterior.likelihood_at(rule[0]), rows, *rule))
    return tables


def reweighted(likelihood: Likelihood, rows: Rows, points: Array, weights: Array) -> Array:
    """Return (5, n): log density, mean and sd given the rest; log density given all; inflation."""
    if len(rows.y) > (step := max(_BLOCK // len(weights), 1)):
        blocks = (rows.pick(slice(i, i + step)) for i in range(0, len(rows.y), step))
        return np.hstack([reweighted(likelihood, block, points, weights) for block in blocks])
    eta = rows.offset + points @ rows.matrix.T
    logs = likelihood.kernel(eta, rows.y, rows.trials) + likelihood.constant(rows.y, rows.trials)
    low, high = logs.min(axis=0), logs.max(axis=0)
    ratios = np.exp(low - logs)
    total = weights @ ratios
    ratios /= total
    mean, sd = mean_and_sd(likelihood, eta, weights[:, None] * ratios, rows.trials)
    fitted = high + np.log(weights @ np.exp(logs - high))
    return np.array([low - np.log(total), mean, sd, fitted, weights @ ratios**2])


def mean_and_sd(likelihood: Likelihood, eta: Array, weights: Array, trials: Array) -> list[Array]:
    """Return the moments of the total of `trials`, with eta weighted along its first axis."""
    means = likelihood.inverse_link.forward(eta)
    mean = (weights * means).sum(axis=0)
    squares = trials * likelihood.variance(means) + (trials * (means - mean)) ** 2
    return [trials * mean, np.sqrt((weights * squares).sum(axis=0))]
