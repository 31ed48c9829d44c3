"""The table that every reader returns, and what counts as a gap in it."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.csv

# Arrow's list (NA, N/A, NULL, NaN, ...), with what Stata, SAS and pandas print for a gap.
_GAPS = [*pyarrow.csv.ConvertOptions().null_values, ".", "<NA>"]


class Cells(NamedTuple):
    """A file's table, indexed by row of the file. A column is text unless its type is stored."""

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    separator: str | None = None


def tidy_name(name: object) -> str:
    """Drop the spaces around a column's name, and write its accents and spaces one way."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def as_text(cells: pd.Series) -> pd.Series:
    """Return the cells as stripped text, with NaN for gaps."""
    text = cells.astype("str").str.strip()
    return text.mask(text.isin(_GAPS))


def as_measurements(cells: pd.Series) -> pd.Series:
    """Like `as_text`, but a lone sign, None or #DIV/0! is a gap too: only a label could mean it."""
    text = as_text(cells)
    is_gap = text.str.lower().isin([gap.lower() for gap in _GAPS])
    return text.mask(is_gap | text.str.fullmatch(r"[?–—-]|(?i:none)|#[A-Za-z/0]+[!?]?"))


def is_blank(cells: pd.Series) -> pd.Series:
    """Mark the cells in which nothing is written."""
    if not pd.api.types.is_string_dtype(cells.dtype):
        return cells.isna()
    return cells.isna() | (cells.astype("str").str.strip() == "")


def without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the blank rows, and the blank columns that have no name."""
    filled = ~np.column_stack([is_blank(column) for _, column in frame.items()])
    frame = frame.loc[:, filled.any(axis=0) | (frame.columns != "")]
    return frame if filled.any(axis=1).all() else frame[filled.any(axis=1)]


def describe_first(cells: pd.Series) -> str:
    """Name the first of these cells, for an error message."""
    return f"column {cells.name!r} has {cells.iloc[0]!r} in row {cells.index[0]}"
