"""Exact leave-one-out for the model average, from a second pass over every subset.

The kept components would not do: without a row, a subset that the row rules out may be the best.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.leave_one_out import (
    LEAST_REMAINDER,
    LEAST_SPARE,
    TOLERANCE,
    check_rows,
    downdate,
    lacks_variance,
)
from exactbayes.models.selection.exact.enumeration import Enumeration

MAX_WORK = 1e9  # rows times subsets times nodes: about a minute
_ROWS_AT_ONCE = 1000  # with a subset's nodes, they fill a working array
_BLOCK = 2**17  # numbers in one working array


def leave_each_out(enumeration: Enumeration, best: NDArray) -> dict[str, Array]:
    """Return `leave_one_out`'s arrays for the rows that have weight; `best` is the best subset."""
    check_rows(enumeration.scales)
    used = np.flatnonzero(enumeration.weights)
    n, n_nodes = len(used), len(enumeration.slab.conditionals(best, best["residual"]).log_evidence)
    if n * enumeration.count * n_nodes > MAX_WORK:
        raise ValueError(
            f"leave-one-out over {n} rows, {enumeration.count:,.0f} subsets and {n_nodes} node(s) "
            f"is too much: the limit on their product is {MAX_WORK:.0e}; force or drop some terms"
        )
    blocks = np.array_split(used, n // _ROWS_AT_ONCE + 1)
    log_total, error, variance, doubt, fitted = np.hstack(
        [_one_pass(enumeration, rows, n_nodes) for rows in blocks]
    )
    if (lost := np.flatnonzero(~(doubt <= TOLERANCE))).size:
        raise ValueError(
            f"leave-one-out loses its digits at row number {used[lost[0]]} (counting from 0): it "
            "is a gross outlier, or some subset fits all the other rows exactly"
        )
    mean, sd = enumeration.y[used] - error, np.sqrt(variance)
    return {"log_density": -log_total, "mean": mean, "sd": sd, "fitted_log_density": fitted}


def _one_pass(enumeration: Enumeration, rows: NDArray[np.intp], n_nodes: int) -> Array:
    """Return `downdate`'s (5, m) for some rows, over every subset."""
    coordinates, X = enumeration.coordinates, enumeration.candidates.matrix[rows]
    working, y = X @ coordinates.basis, enumeration.y[rows] - X @ coordinates.shift
    parts: list[Array] = []

    def keep(subsets: NDArray) -> None:
        for batch in np.array_split(
            subsets, min(len(subsets), len(subsets) * len(y) * n_nodes // _BLOCK + 1)
        ):
            parts.append(_downdate_subsets(enumeration, batch, working, y))
            parts[:] = [_pool(np.array(parts))]

    log_evidence = enumeration.run([keep])[0]
    parts[0][[0, -1]] -= log_evidence
    return parts[0]


def _downdate_subsets(enumeration: Enumeration, subsets: NDArray, X: Array, y: Array) -> Array:
    """Leave out each row of the working `X` and `y`. The arrays are (rows, nodes, subsets)."""
    slab, coordinates = enumeration.slab, enumeration.coordinates
    fitted, leverage = np.empty((2, len(y), 1, len(subsets)))
    for fits in coordinates.fits(enumeration.columns, subsets["number"], len(y)):
        fitted[:, 0, fits.where], leverage[:, 0, fits.where], _ = (x.T for x in fits.at(X))
    alone = (1 - leverage < LEAST_SPARE) & (slab.multiple < np.inf)
    residual, spare = (np.where(alone, 0.0, x) for x in (y[:, None, None] - fitted, 1 - leverage))
    explained = (residual**2 / np.maximum(spare, LEAST_SPARE)).max(axis=(0, 1))
    least = np.maximum(subsets["residual"] - explained, LEAST_REMAINDER * subsets["residual"])
    log_evidence, g, variance = slab.conditionals(subsets, least)
    flat = slab.scales.n_flat * coordinates.intercept_leverage(X)[:, None, None]
    residual, spare = residual + fitted / (1 + g), spare + (leverage - flat) / (1 + g)
    log_weights = log_evidence + (subsets["log_weight"] - subsets["log_evidence"])
    with np.errstate(divide="ignore"):
        trusted = LEAST_REMAINDER / np.where(alone, 1.0, np.abs(spare))
    # A node this far out gets its weight from the difference of two huge logarithms.
    trusted = np.where(
        subsets["log_evidence"] - log_evidence > 1 / LEAST_REMAINDER, np.inf, trusted
    )
    arrays = np.broadcast_arrays(residual, spare, variance, log_weights, trusted)
    residual, spare, variance, log_weights, trusted = (x.reshape(len(y), -1) for x in arrays)
    results = downdate(residual, spare, variance, slab.scales.df, log_weights, trusted)
    results[2, lacks_variance(slab.scales, subsets["rank"], alone).any(axis=(1, 2))] = np.inf
    return results


def _pool(parts: Array) -> Array:
    """Pool (B, 5, m) results of `downdate` for B groups of components."""
    log_total, error, variance, doubt, fitted = parts.swapaxes(0, 1)
    shares = special.softmax(log_total, axis=0)
    mean = (shares * error).sum(axis=0)
    spread = np.where(np.isinf(variance), 1.0, shares) * (variance + (error - mean) ** 2)
    totals = special.logsumexp([log_total, fitted], axis=1)
    return np.array([totals[0], mean, spread.sum(axis=0), (shares * doubt).sum(axis=0), totals[1]])
