"""Read a table of counts, or count one from two columns of labels."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_array, index_of, name_rows, snap_to_whole
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.hypothesis_test import NoVariationError

_LARGEST_TOTAL = 1e12  # beyond it, rounding is felt in the integrals for an odds ratio
_MOST_LEVELS = 3000  # more come from a column of measurements or identifiers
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
    for axis, each in ("row", table), ("column", table.T):
        if each.index.map(str).has_duplicates:
            raise ValueError(f"counts repeats a {axis} label")
        last = str(each.index[-1])
        if last.casefold() in _TOTALS and (each.iloc[:-1].sum() == each.iloc[-1]).all():
            raise ValueError(f"the {axis} {last!r} of counts holds the totals: leave it out")
    return table


def check_margins(table: pd.DataFrame) -> None:
    """Refuse a row or a column without observations, which would change the prior."""
    for axis, totals in ("row", table.sum(axis=1)), ("column", table.sum(axis=0)):
        if (empty := totals == 0).any():
            where = name_rows(empty, totals.index.rename(None)).replace("row", axis, 1)
            raise NoVariationError(f"counts has an empty margin: there is nothing in {where}")


def factorize(name: str, column: Any) -> tuple[NDArray[np.intp], pd.Index]:
    """Return (n,) codes, and the labels that occur, sorted or in the order of the categories."""
    if np.ndim(column) != 1:
        raise ValueError(f"{name} must be one column of labels, not of shape {np.shape(column)}")
    column = column.to_pandas() if hasattr(column, "to_pandas") else pd.Series(column)
    codes, levels = pd.factorize(column, sort=True)
    if (codes < 0).any():
        raise ValueError(f"{name} has missing values in {name_rows(codes < 0, column)}")
    if len(levels) < 2:
        raise NoVariationError(f"{name} needs at least two different labels")
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"{name} has {len(levels)} different values, too many for labels")
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        levels = levels.map(int)
    return codes, pd.Index(list(levels), name=column.name)
