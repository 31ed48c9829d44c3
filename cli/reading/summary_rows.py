"""Recognise a row that sums up the others, such as a total or a mean, by its numbers.

A cell that equals a statistic of its column, to the digits shown, might do so by chance. The
chances of a row's cells are multiplied, and the row is a summary if the product is too small.
``python -m benchmarks.summary_rows`` counts the false alarms and the misses on real tables.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from exactbayes.models.core.types import Array

FOOTER_ROWS = 8  # as many as pandas' describe() writes
_MIN_ROWS = 3  # of data: 1, 2, 3 is no total
_MAX_CHANCE = 1e-3
_MISMATCH = 20.0  # what a cell that is not the statistic multiplies the chance by
_MANY_ROWS = 50_000  # beyond which a subsample tells whether the statistics are worth their time
_STATISTICS: dict[str, Callable[..., Any]] = {
    "sum": np.nansum,
    "mean": np.nanmean,
    "standard deviation": lambda data, axis: np.nanstd(data, axis, ddof=1),
    "median": np.nanmedian,
    "minimum": np.nanmin,
    "maximum": np.nanmax,
}


class Summary(NamedTuple):
    """A summary row, and the first row of the block that it belongs to, by position."""

    row: int
    start: int
    statistic: str


def find_summary(numbers: Array, cells: pd.DataFrame) -> Summary | None:
    """Return the likeliest summary row, given the (n, k) numbers and all the cells of a table."""
    best, found = _MAX_CHANCE, None
    with warnings.catch_warnings(action="ignore"):  # about columns that hold only gaps
        for rows, others, allowance in _candidates(numbers):
            data = numbers[others]
            odds = 3 * min(len(data), 100)  # against an ordinary row looking unlike all others
            names = ["sum"] if allowance > 1 else list(_STATISTICS)
            for name in names:
                expected = _STATISTICS[name](data, axis=0)
                for row in rows:
                    chance = allowance * _chance(numbers[row], expected, data, name)
                    if chance / odds < best and _stands_out(cells, row, others):
                        chance /= odds
                    elif 0 < rows[0] < len(numbers) - 1:
                        chance *= _MISMATCH  # the row looks ordinary, and is not the last
                    if chance < best:
                        best, found = chance, Summary(row, rows[0], name)
    return found


def _candidates(numbers: Array) -> Iterator[tuple[range, slice, float]]:
    """Yield rows to try, the rows that they might sum up, and a factor for trying many places."""
    n = len(numbers)
    if n <= _MIN_ROWS:
        return
    for start in range(max(_MIN_ROWS, n - FOOTER_ROWS), n):
        if n <= _MANY_ROWS or _is_near_a_statistic(numbers[start], numbers[:start]):
            yield range(start, n), slice(start), 1
    yield range(1), slice(1, n), 2
    # Wherever the first subtotal stands, it doubles the running sum.
    hits = np.zeros(n, dtype=int)
    for column in numbers.T:
        running = np.nancumsum(column)
        hits += (column != 0) & (np.abs(running - 2 * column) <= 1e-6 * np.abs(column))
    hits[:_MIN_ROWS] = 0
    for row in np.flatnonzero(hits == hits.max())[:FOOTER_ROWS] if hits.any() else ():
        yield range(row, row + 1), slice(row), 10


def _is_near_a_statistic(values: Array, data: Array) -> bool:
    """Tell cheaply if most cells are near the mean or the sd, or one is far beyond the rest."""
    sample = data[np.random.default_rng(0).integers(len(data), size=_MANY_ROWS // 5)]
    mean, sd = np.nanmean(sample, axis=0), np.nanstd(sample, axis=0)
    is_near = np.minimum(np.abs(values - mean), np.abs(values - sd)) < 0.05 * sd
    is_far = np.abs(values - mean) > 20 * sd
    return bool(2 * is_near.sum() > np.isfinite(values).sum() or is_far.any())


def _chance(values: Array, expected: Array, data: Array, statistic: str) -> float:
    """Estimate the chance that an ordinary row comes this close to the statistic of `data`."""
    unit, error = _last_digit(values), np.abs(values - expected)
    # A published total is the rounded sum, which differs from the sum of the rounded parts.
    matches = error <= unit * (0.51 * np.sqrt(len(data)) if statistic == "sum" else 0.51)
    # Ordinary rows often tie with the median or an extreme of one column.
    if matches.sum() < (2 if statistic in ("median", "minimum", "maximum") else 1):
        return np.inf
    # Blank cells, and a column that numbers the rows, speak neither for nor against.
    mismatches = (~matches & np.isfinite(values) & (values != data[-1] + 1)).sum()
    if statistic == "sum":
        mismatches = min(mismatches / 2, 3)  # totals stand beside rates and averages
    elif mismatches > matches.sum() / 4:
        return np.inf
    cells = zip(values[matches], np.maximum(unit, 2 * error)[matches], data.T[matches], strict=True)
    chances = np.sort([_chance_of_cell(*cell) for cell in cells])
    # Columns depend on each other, so each further one counts for less.
    return float(np.prod(chances ** (1 / np.arange(1, len(chances) + 1))) * _MISMATCH**mismatches)


def _chance_of_cell(value: float, width: float, column: Array) -> float:
    """Estimate the chance that a further entry of `column` falls in a window around `value`."""
    column = column[np.isfinite(column)]
    distinct = np.unique(column)
    if len(distinct) < 2:
        return 1.0
    if value in distinct:
        return float(np.sqrt((column == value).mean()))
    step = np.gcd.reduce(np.append(distinct, value).astype(np.int64)) if width >= 1 else 0
    is_beyond = not distinct[0] < value < distinct[-1]
    spread = abs(value - np.median(column)) * len(column) if is_beyond else 2.5 * column.std()
    has_more_digits = width < _last_digit(distinct).min()
    return min(float(max(width, step) / spread), 1.0) / (len(column) if has_more_digits else 1)


def _last_digit(values: Array) -> Array:
    """Return the unit of each value's last decimal, such as 0.01 for 42.98."""
    unit = np.full(values.shape, 1e-9)
    for decimals in range(8, -1, -1):
        unit[np.abs(values.round(decimals) - values) <= 1e-13 * np.abs(values)] = 10.0**-decimals
    return np.maximum(unit, 1e-12 * np.abs(values))


def _stands_out(cells: pd.DataFrame, row: int, others: slice) -> bool:
    """Tell whether a row has a gap where no other has, or a label unlike those of its column."""
    for _, column in cells.items():
        text = pd.concat([column.iloc[others].tail(1000), column.iloc[[row]]]).astype("str")
        kinds = text.fillna("").str.strip().str.replace(r"^[\d.,:/eE +−-]+$", "0", regex=True)
        own, usual = kinds.iloc[-1], kinds.iloc[:-1]
        if not (usual == own).any() and (not own or usual.value_counts().min() > 1):
            return True
    return False
