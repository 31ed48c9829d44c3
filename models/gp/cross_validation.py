"""Leave-one-out predictions, with any free hyperparameters integrated out again for each row."""

from dataclasses import replace
from typing import Any

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp.hyperposterior import Hyperposterior
from exactbayes.models.gp.solver import Solver
from exactbayes.models.numerics.integral import Integral

_SECONDS = 0.5  # of likelihoods; the diagonal of the inverse costs a few times that
_MAX_SPREAD = 10.0


def at_fixed_values(solver: Solver, values: Array) -> tuple[Array, Array, Array, Array]:
    """Return each row's log density, miss and variance given the others, and its log density.

    The last is under the fit to all rows. Each array is (n,).
    """
    log_density, miss, variance = solver.leave_one_out(values)
    noise = values[-1] ** 2 * solver.noise_shape
    share = noise / variance
    with np.errstate(divide="ignore"):
        fitted = np.log(2 * np.pi * noise * (2 - share)) + miss**2 * share / variance / (2 - share)
    return log_density, miss, variance, -fitted / 2


def integrated(posterior: Hyperposterior, integral: Integral) -> tuple[Array, Array, Array, Array]:
    """Return the same four arrays, averaged over the hyperparameters given the other rows.

    That posterior is the full one divided by the row's density given the others. Where the
    division moves it far, as for an outlier, the other rows are integrated afresh.
    """
    size = int(np.clip(_SECONDS / posterior.solver.cost, 200, 5000))
    log_density, miss, variance, fitted, spread = _reweighted(posterior, *integral.rule(size))
    for row in np.flatnonzero(spread > _MAX_SPREAD).tolist() if len(miss) > 1 else ():
        others = replace(posterior, solver=posterior.solver.without(row))
        rest = others.integrate()
        log_density[row] = integral.log_integral - rest.log_integral
        points, weights = rest.rule(size)
        each = (posterior.solver.leave_one_out(values) for values in others.values(points))
        misses, variances = np.array([(parts[1][row], parts[2][row]) for parts in each]).T
        miss[row] = weights @ misses
        variance[row] = weights @ (variances + (misses - miss[row]) ** 2)
    return log_density, miss, variance, fitted


def _reweighted(posterior: Hyperposterior, points: Array, weights: Array) -> tuple[Array, ...]:
    """Accumulate node by node, so that memory is O(n). The last array is E[ratio²] / E[ratio]²."""
    total: Any = -np.inf
    squares = fitted = total
    miss = second_moment = np.zeros(len(posterior.solver.y))
    for values, log_weight in zip(posterior.values(points), np.log(weights), strict=True):
        log_density, node_miss, variance, node_fitted = at_fixed_values(posterior.solver, values)
        total = np.logaddexp(total, log_weight - log_density)
        squares = np.logaddexp(squares, log_weight - 2 * log_density)
        fitted = np.logaddexp(fitted, log_weight + node_fitted)
        share = np.exp(log_weight - log_density - total)
        miss = miss + share * (node_miss - miss)
        second_moment = second_moment + share * (variance + node_miss**2 - second_moment)
    return -total, miss, second_moment - miss**2, fitted, np.exp(squares - 2 * total)
