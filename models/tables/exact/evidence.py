"""The probability of a table under each hypothesis of Gunel and Dickey (1974).

Under independence it is that of the free margins times the hypergeometric probability of the table
given its margins. Each factor is written in Stirling's errors and deviances (Loader 2000), which
are small. As sums of log Γ they would lose a digit for every tenfold rise in the counts.
"""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import integrate_line
from exactbayes.models.point_null.exact.conjugate import stirling_error
from exactbayes.models.tables.settings import Table

_MOST_SUMMED = 100_000  # tables; with more, their weights are so smooth that they are integrated
_END_TERMS = 2000  # but for these at each end, where the weights bend most

type Conjugates = dict[str, tuple[Array, Array]]


def conjugates(table: Table) -> tuple[Conjugates, Conjugates]:
    """Return, for H0 and for H1, the prior shapes and the counts of each variable by name.

    A variable is a Dirichlet along its last axis, or a gamma if it is a scalar. H1's Dirichlet over
    the cells is one within each row, times one over the rows; H0 has one set of shares for all.
    """
    y, a, (n_rows, n_columns) = table.counts, np.array(table.concentration), table.counts.shape
    null: Conjugates = {"share_h1": (np.full(n_columns, n_rows * (a - 1) + 1), y.sum(axis=0))}
    alternative: Conjugates = {"share_h1": (np.full(y.shape, a), y)}
    if table.fixed != "rows":
        null["row_p"] = np.full(n_rows, n_columns * (a - 1) + 1), y.sum(axis=1)
        alternative["row_p"] = np.full(n_rows, n_columns * a), y.sum(axis=1)
    if table.fixed == "none":
        total = np.array(y.sum())
        null["total"] = np.array(y.size * a - (n_rows - 1) * (n_columns - 1)), total
        alternative["total"] = np.array(y.size * a), total
    return null, alternative


def gamma_rate(table: Table) -> float:
    """Return the rate of the gamma priors on the expected total."""
    return table.counts.size * table.concentration / table.expected_total


def log_evidences(table: Table) -> tuple[float, float, float]:
    """Return the log probability of the table under H0 and the two-sided H1, and their error."""
    y, a = table.counts, table.concentration
    given_margins, error = _log_hypergeometric(y)
    error += 1e-14 * y.size * (1 + min(np.max(a), y.sum())) * np.log(y.sum() + np.max(a))
    if table.fixed == "both":
        total, summing = _log_total_weight(y, a)
        return given_margins, float(_log_multiset(y, a).sum() - total), error + summing
    null, alternative = (
        sum(_log_marginal(*each, gamma_rate(table)) for each in variables.values())
        for variables in conjugates(table)
    )
    return null + given_margins, alternative, error


def _log_marginal(shapes: Array, y: Array, rate: float) -> float:
    """Return a Dirichlet-multinomial log probability, or for a scalar a negative binomial one."""
    log_ways = _log_multiset(y, shapes).sum()
    if not shapes.ndim:
        return log_ways - shapes * np.log1p(1 / rate) - y * np.log1p(rate)
    return float(log_ways - _log_multiset(y.sum(axis=-1), shapes.sum(axis=-1)).sum())


def _log_multiset(y: Array, a: Array | float) -> Array:
    """Return log(Γ(y + a) / (Γ(a) y!)), which is -log((y + a) B(y + 1, a))."""
    x = y + 1
    errors = np.subtract.reduce(stirling_error(np.array([x + a, x, a + 0 * x])))
    roots = np.log(x * a / (2 * np.pi * (x + a))) / 2
    return x * np.log1p(a / x) + a * np.log1p(x / a) + roots + errors - np.log(y + a)


def _log_hypergeometric(y: Array) -> tuple[float, float]:
    """Return the log probability of a table given its margins, with its rounding error."""
    rows, columns, total = y.sum(axis=1), y.sum(axis=0), y.sum()
    expected = np.outer(rows, columns) / total
    excess = y - expected
    deviance = special.xlog1py(y, excess / np.where(y > 0, expected, 1)) - excess
    # Far below its expectation, a count is lost in the rounding of `excess`.
    deviance = np.where(y < expected / 2, special.kl_div(y, expected), deviance).sum()
    peaks = _log_peaks(y) - _log_peaks(rows) - _log_peaks(columns) + _log_peaks(np.array([total]))
    return peaks - deviance, 4 * np.spacing(np.abs(excess).sum() + deviance)


def _log_peaks(y: Array) -> float:
    """Sum the log probabilities of counts under Poisson distributions with those very means."""
    y = y[y > 0]
    return -(stirling_error(y) + np.log(2 * np.pi * y) / 2).sum()


def _log_total_weight(y: Array, a: float) -> tuple[float, float]:
    """Sum Π Γ(y + a) / (Γ(a) y!) over the 2 × 2 tables with these margins; return log and error."""
    step = np.array([1.0, -1.0, -1.0, 1.0])
    first = y.ravel() - y.diagonal().min() * step
    size = int(first[1:3].min()) + 1
    if a == 1:
        return np.log(size), 0.0

    def log_weight(k: Array) -> Array:
        return _log_multiset(first + k[:, None] * step, a).sum(axis=1)

    if size <= _MOST_SUMMED:
        return special.logsumexp(log_weight(np.arange(size, dtype=float))), 0.0
    ends = log_weight(np.r_[:_END_TERMS, size - _END_TERMS : size])
    middle = integrate_line(
        log_weight, size / 2, size / 8, _END_TERMS - 0.5, size - _END_TERMS - 0.5
    )
    midpoint_error = 1 / (_END_TERMS * size)
    return special.logsumexp(np.r_[ends, middle.log_integral]), middle.error + midpoint_error
