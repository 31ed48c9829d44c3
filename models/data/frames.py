"""Read named columns from whatever table a caller has."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known, check_same_rows, index_of, name_rows

# Digits with the marks that people put around them: 1,5 and $1,200 and 12 % and <0.01.
_WRITTEN_NUMBER = r"[\s$€£¥<>+−(-]*[.,]?\d[\d.,'\s]*(?:[eE][+-]?\d+)?[\s%$€£)]*"


def has_names(data: Any) -> bool:
    """Tell a frame, a dict of columns or a list of dicts from a bare array."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    is_record_array = isinstance(data, np.ndarray) and bool(data.dtype.names)
    return isinstance(data, Mapping) or hasattr(data, "columns") or is_record_array


def as_frame(name: str, data: Any) -> pd.DataFrame:
    """Return pandas or polars data, a dict of columns or scalars, or a list of dicts as a frame."""
    if not has_names(data):
        raise ValueError(
            f"{name} must have named columns (a DataFrame, a dict or a list of dicts), "
            f"not be a {type(data).__name__}"
        )
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    elif isinstance(data, Mapping):
        data = _frame_of_columns(data)
    frame = pd.DataFrame(data).rename(columns=str)
    if len(frame) == 0:
        raise ValueError(f"{name} has no rows")
    return frame


def unpack_row(new: Any, names: Iterable[str]) -> Any:
    """Turn one row of a frame, a Series labelled by column names, into a dict; keep all else."""
    if not isinstance(new, pd.Series):
        return new
    wanted = list(names)
    if len(wanted) < 2:  # a Series is then a column, unless it names the one input
        is_row = new.index.dtype.kind == "O" and set(wanted) <= set(new.index)
    else:
        counts = new.index.equals(pd.RangeIndex(len(new)))
        unnamed = all(re.fullmatch(r"x\d+", name) for name in wanted)
        given = set(map(str, new.index))
        is_row = set(wanted) <= given or not (counts or (unnamed and given.isdisjoint(wanted)))
    return new.to_dict() if is_row else new


def indexed_like(new: Any, table: pd.DataFrame) -> pd.DataFrame:
    """Give a table of predictions the row labels of `new`, by which pandas will align the two."""
    index = index_of(new)
    return table.set_axis(index) if index is not None and len(index) == len(table) else table


def _frame_of_columns(data: Mapping) -> pd.DataFrame:
    columns = {str(key): values for key, values in data.items() if np.ndim(values)}
    check_same_rows(**columns)
    # The indexes are equal, but pandas cannot align on one that repeats a label.
    by_position = {
        key: values.array if isinstance(values, pd.Series) else values
        for key, values in data.items()
    }
    return pd.DataFrame(by_position, index=index_of(columns) if columns else [0])


def pick(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the named columns, refusing a name that is unknown or not unique."""
    wanted = list(names)
    repeated = set(frame.columns[frame.columns.duplicated()])
    for name in wanted:
        if name not in frame.columns:
            check_known("column", name, frame.columns)
        if name in repeated:
            raise ValueError(f"the data have more than one column named {name!r}")
    return frame[wanted]


def as_plain(column: pd.Series) -> pd.Series:
    """Turn numbers of any storage into float64, and times into days since 1970; keep labels.

    Floats cannot overflow in ``x**10``, as integers silently do.
    """
    if column.dtype == object:
        column = column.where(column.notna(), np.nan).infer_objects()
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        return column / pd.Timedelta(days=1)
    if column.dtype.kind == "c":
        raise ValueError(f"column {column.name!r} must hold real numbers, not complex ones")
    if column.dtype.kind == "b":
        return column.astype(float if column.hasnans else bool)
    content = pd.api.types.infer_dtype(column) if column.dtype == object else None
    if content in ("date", "datetime"):
        return as_plain(pd.to_datetime(column, utc=True))
    if column.dtype.kind in "iuf" or content in ("decimal", "boolean", "mixed-integer-float"):
        return column.astype(float)
    return column


def holds_labels(column: pd.Series) -> bool:
    """Tell whether a plain column is text or categories."""
    return column.dtype.kind not in "fb"


def is_absent(column: pd.Series) -> NDArray[np.bool_]:
    """Mark the missing and the infinite entries of a plain column."""
    return column.isna().to_numpy() if holds_labels(column) else ~np.isfinite(column.to_numpy())


def check_not_numbers(name: str, column: pd.Series) -> None:
    """Refuse text that is mostly numbers, which would otherwise get a coefficient per value."""
    if not holds_labels(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return
    column = column.dropna()
    codes, uniques = pd.factorize(column)
    if not len(codes):
        return
    text = pd.Series(uniques.astype(str))
    numeric = text.str.fullmatch(_WRITTEN_NUMBER).to_numpy()
    if numeric[codes].mean() < 0.5 and (numeric.sum() < 3 or numeric.mean() <= 0.5):
        return
    advice = f"or write C({name}) if they are labels"
    if not numeric.all():
        words = ", ".join(map(repr, text[~numeric][:3]))
        where = name_rows(~numeric[codes], column)
        raise ValueError(
            f"column {name!r} holds numbers but also {words} in {where}: correct that, {advice}"
        )
    are_group_codes = text.str.fullmatch(r"-?\d+").all() and 2 * len(text) <= len(column)
    if not are_group_codes:
        raise ValueError(
            f"column {name!r} holds numbers as text, such as {text[0]!r}: convert them, {advice}"
        )
