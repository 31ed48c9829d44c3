"""Read a table of counts, or count one from two columns of labels."""

from typing import Any

import pandas as pd

from exactbayes.models.core.checks import as_array, index_of, name_rows, snap_to_whole
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.source import NoVariationError

_LARGEST_TOTAL = 1e12  # beyond it, rounding is felt in the integrals for an odds ratio
_TOTALS = {"all", "sum", "total", "totals"}  # as pandas, R and spreadsheets label a margin


def as_counts(name: str, values: Any) -> Array:
    """Return whole numbers that are not negative, in rows along the first axis."""
    counts = snap_to_whole(as_array(name, values))
    if not counts.ndim or not counts.size:
        raise ValueError(f"{name} must have rows of counts, not the shape {counts.shape}")
    if (bad := ((counts < 0) | (counts % 1 != 0)).reshape(len(counts), -1).any(axis=1)).any():
        raise ValueError(f"{name} has negative or fractional values in {name_rows(bad, values)}")
    if counts.sum() > _LARGEST_TOTAL:
        raise ValueError(f"{name} must not add up to more than {_LARGEST_TOTAL:g}")
    return counts


def as_table_of_counts(values: Any) -> pd.DataFrame:
    """Return a private copy of a table of at least 2 × 2, with its labels or else 0, 1, ..."""
    counts = as_counts("counts", values)
    if counts.ndim != 2 or min(counts.shape) < 2:
        raise ValueError(f"counts must be a table of at least 2 × 2, not of shape {counts.shape}")
    table = pd.DataFrame(counts, index_of(values), getattr(values, "columns", None))
    for axis, labels, y in ("row", table.index, counts), ("column", table.columns, counts.T):
        names = list(map(str, labels))
        if len(set(names)) < len(names):
            raise ValueError(f"counts repeats a {axis} label")
        if names[-1].casefold() in _TOTALS and (y[:-1].sum(axis=0) == y[-1]).all():
            raise ValueError(f"the {axis} {names[-1]!r} of counts holds the totals: leave it out")
    return table


def check_margins(table: pd.DataFrame) -> None:
    """Refuse a row or a column without observations, which would change the prior."""
    y = table.to_numpy()
    for axis, labels, totals in ("row", table.index, y.sum(1)), ("column", table.columns, y.sum(0)):
        if not totals.all():
            where = name_rows(totals == 0, labels.rename(None)).replace("row", axis, 1)
            raise NoVariationError(f"counts has an empty margin: there is nothing in {where}")
