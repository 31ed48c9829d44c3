"""Gunel and Dickey's Bayes factors, as they are published, at 50 digits."""

import mpmath as mp
import numpy as np


def _update(prior, counts):
    """Return log B(prior + counts) - log B(prior) for a symmetric Dirichlet."""
    size, total = len(counts), int(sum(counts))
    cells = sum(mp.loggamma(prior + int(y)) - mp.loggamma(prior) for y in counts)
    return cells - mp.loggamma(size * prior + total) + mp.loggamma(size * prior)


@mp.workdps(50)
def log_bf10(counts, fixed, concentration):
    y, a = np.transpose(counts) if fixed == "columns" else np.array(counts), mp.mpf(concentration)
    (rows, columns), n = y.shape, int(y.sum())
    if fixed == "both":  # for a concentration of 1, under which all tables are equally likely
        margins = [int(each) for each in (*y.sum(axis=0), *y.sum(axis=1))]
        ways = mp.fprod(mp.binomial(int(row.sum()), int(row[0])) for row in y)
        return float(mp.log(mp.binomial(n, margins[0]) / ways / (min(margins) + 1)))
    pooled = _update(rows * a - rows + 1, y.sum(axis=0))
    if fixed in ("rows", "columns"):
        return float(sum(_update(a, row) for row in y) - pooled)
    total = _update(a, y.ravel()) - pooled - _update(columns * a - columns + 1, y.sum(axis=1))
    if fixed == "none":
        shape, df = y.size * a, (rows - 1) * (columns - 1)
        total += mp.log(mp.rf(shape, n) / mp.rf(shape - df, n)) - df * mp.log1p(n / shape)
    return float(total)
