"""Turn a caller's input into checked, private, read-only arrays."""

import difflib
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.types import Array, Seed

_ROWS_SHOWN = 5  # enough to see a pattern, on one line
_NEARLY_WHOLE = 1e-7  # n - p * n has the rounding error of n, and this allows n up to 1e8


def as_array(name: str, values: ArrayLike) -> Array:
    """Copy finite numbers of any shape and container into a read-only float64 array."""
    index = index_of(values)
    if isinstance(values, pd.Series | pd.DataFrame):
        values = values.to_numpy()
    try:
        raw = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length") from error
    if raw.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {raw.dtype}")
    if raw.dtype == object:
        raw = np.where(pd.isna(raw), np.nan, raw)
    try:
        array = np.array(raw, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    bad = ~np.isfinite(array) | np.ma.getmask(values)
    if bad.any():
        rows = bad.reshape(len(bad), -1).any(axis=1) if bad.ndim else None
        where = "" if rows is None else f" in {name_rows(rows, index)}"
        raise ValueError(f"{name} has missing or infinite values{where}")
    array.flags.writeable = False
    return array


def as_vector(name: str, values: ArrayLike) -> Array:
    """Return a non-empty (n,) array; a single column (n, 1) counts as one."""
    array = as_array(name, values)
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != 1):
        raise ValueError(f"{name} must be one column of numbers, not of shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    return array.reshape(-1)


def as_table(name: str, values: Any) -> tuple[Array, tuple[str, ...]]:
    """Return a non-empty (n, k) array and its column names, x0, x1, ... where it has none."""
    labels = getattr(values, "columns", None)
    if labels is None and getattr(values, "name", None):
        labels = [values.name]
    try:
        array = as_array(name, values)
    except ValueError:
        for label in getattr(values, "columns", ()):  # the same check again, to name the column
            as_array(f"column {label!r} of {name}", values[label])
        raise
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must be a non-empty table of rows, not of shape {array.shape}")
    array = array.reshape(len(array), -1)
    if labels is None:
        labels = [f"x{column}" for column in range(array.shape[1])]
    columns = tuple(map(str, labels))
    if len(set(columns)) < len(columns):
        repeated = sorted({column for column in columns if columns.count(column) > 1})
        raise ValueError(f"{name} repeats the column names {repeated}")
    return array, columns


def check_same_rows(**inputs: Any) -> None:
    """Refuse inputs whose rows cannot be paired: other lengths, or other row labels."""
    lengths = {name: _count_rows(values) for name, values in inputs.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"the numbers of rows differ: {counts}")
    indexes = [(name, index) for name, v in inputs.items() if (index := index_of(v)) is not None]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise ValueError(
                f"{indexes[0][0]} and {name} have different row labels, or the same in different "
                "orders: align them with .loc, or pass arrays to pair the rows by position"
            )


def shared_index(**inputs: Any) -> pd.Index:
    """Return the row labels of inputs that pass `check_same_rows`; 0, 1, ... if none has any."""
    check_same_rows(**inputs)
    indexes = (index for values in inputs.values() if (index := index_of(values)) is not None)
    return next(indexes, pd.RangeIndex(max(map(_count_rows, inputs.values()))))


def _count_rows(values: Any) -> int:
    if isinstance(values, Mapping):
        return max(map(_count_rows, values.values()), default=0)
    return len(values) if hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0 else 1


def as_number(name: str, value: Any) -> float:
    """Return one finite number."""
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def as_positive(name: str, value: Any) -> float:
    """Return one finite number above zero."""
    if as_number(name, value) <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return as_number(name, value)


def as_probability(name: str, value: Any) -> float:
    """Return a number strictly between 0 and 1."""
    if not 0 < as_number(name, value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return as_number(name, value)


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return a whole number of at least `minimum`."""
    number = float(snap_to_whole(as_number(name, value)))
    if number < minimum or not number.is_integer():
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value}")
    return int(number)


def snap_to_whole(values: ArrayLike) -> Array:
    """Round the numbers that are whole but for rounding error, as 0.07 * 100 is; keep the rest."""
    numbers = np.asarray(values, dtype=float)
    whole = numbers.round() + 0.0  # which turns -0.0 into 0.0
    return np.where(np.abs(numbers - whole) <= _NEARLY_WHOLE + 1e-15 * abs(whole), whole, numbers)


def as_generator(seed: Seed) -> np.random.Generator:
    """Return the generator that a caller's `seed` stands for."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise ValueError(f"seed must be a whole number or a Generator, not {seed!r}") from error


def check_known(kind: str, name: object, known: Iterable[object]) -> None:
    """Refuse a column, term or option that is not among `known`, offering the nearest."""
    choices = list(known)
    if name in choices:
        return
    by_folded = {str(choice).casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f"did you mean {by_folded[nearest[0]]!r}?" if nearest else f"choose from {choices[:20]}"
    raise ValueError(f"unknown {kind} {name!r}: {hint}")


def index_of(values: Any) -> pd.Index | None:
    """Return the row labels of a Series, a frame, a `Design` or a dict of Series, or None."""
    if isinstance(values, Mapping):
        return next((v.index for v in values.values() if isinstance(v, pd.Series)), None)
    index = getattr(values, "index", None)
    return index if isinstance(index, pd.Index) else None


def name_rows(selected: ArrayLike, rows: Any = None) -> str:
    """Name the first few rows that an (n,) mask selects, for an error message.

    `rows` is the index of the n rows, or the data that have it. An index called "line" gives
    "line 9", one without a name "the row labelled 9", and none at all "row 7 (counting from 0)".
    """
    mask = np.asarray(selected, dtype=bool)
    index = rows if isinstance(rows, pd.Index) else index_of(rows)
    counted = pd.RangeIndex(len(mask))
    index = counted if index is None else index
    chosen = index[mask]
    first = chosen[:_ROWS_SHOWN].tolist()
    shown = ", ".join(repr(label) if isinstance(label, str) else str(label) for label in first)
    shown += f" and {len(chosen) - _ROWS_SHOWN} more" if len(chosen) > _ROWS_SHOWN else ""
    noun = "row" if index.name is None else str(index.name)
    noun += "s" if len(chosen) > 1 and not noun.endswith("s") else ""
    if index.name is not None:
        return f"{noun} {shown}"
    if index.equals(counted):
        return f"{noun} {shown} (counting from 0)"
    return f"the {noun} labelled {shown}"
