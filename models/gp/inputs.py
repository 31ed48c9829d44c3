"""The inputs of a Gaussian process: named columns of numbers, dates or durations."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_array, check_known, index_of
from exactbayes.models.core.types import Array
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.frames import as_frame, has_names, pick, unpack_row
from exactbayes.models.data.labelled import numbered

DAY = pd.Timedelta(days=1)  # the unit of all times


@dataclass(frozen=True)
class Inputs:
    """How a caller's table becomes numbers.

    Attributes
    ----------
    kinds
        What each column holds, by its name: x0, x1, ... where it came without one.
    first_dates
        Day 0 of each column of dates. Counting from it keeps microseconds, which 1970 would not.
    named
        Whether the names are the caller's, so that new tables are matched by name.
    """

    kinds: dict[str, ColumnKind]
    first_dates: dict[str, pd.Timestamp]
    named: bool

    @classmethod
    def of(cls, x: Any) -> tuple[Self, Array]:
        """Return the description of the training inputs, and their numbers, (n, n_inputs)."""
        table = _as_columns("x", x)
        kinds = {name: _kind(column) for name, column in pick(table, table.columns).items()}
        dated = [n for n in kinds if kinds[n] in (ColumnKind.DATES, ColumnKind.ZONED_TIMES)]
        first_dates = {name: _in_utc("x", table[name], kinds[name]).min() for name in dated}
        inputs = cls(kinds, first_dates, named=has_names(x) or bool(getattr(x, "name", None)))
        return inputs, inputs.read("x", table)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the inputs."""
        return tuple(self.kinds)

    def read(self, name: str, rows: Any) -> Array:
        """Return rows of inputs as read-only numbers, (m, n_inputs)."""
        rows, size = unpack_row(rows, self.columns), len(self.columns)
        if not has_names(rows) and (np.ndim(rows) == 0 or (size > 1 and np.shape(rows) == (size,))):
            rows = [list(rows) if size > 1 else rows]  # one row
        table = _as_columns(name, rows)
        if has_names(rows) and (self.named or table.columns.isin(self.columns).any()):
            for column in self.columns:
                check_known(f"column of {name}", column, table.columns)
            table = pick(table, self.columns)
        if table.shape[1] != size:
            raise ValueError(
                f"{name} must have a column for each of the inputs {list(self.columns)}, "
                f"but has {table.shape[1]}"
            )
        numbers = [
            self.read_column(f"column {column!r} of {name}" if self.named else name, values, column)
            for column, (_, values) in zip(self.columns, table.items(), strict=True)
        ]
        return numbers[0][:, None] if size == 1 else as_array(name, np.column_stack(numbers))

    def read_column(self, name: str, values: Any, column: str) -> Array:
        """Return (m,) values of one input as numbers. A time may be given as a number of days."""
        kind, values = self.kinds[column], pd.Series(values, copy=False)
        if _kind(values) is ColumnKind.NUMBERS:
            return as_array(name, values)
        if column in self.first_dates:
            return as_array(name, (_in_utc(name, values, kind) - self.first_dates[column]) / DAY)
        return as_array(name, kind.read(name, values))

    def position(self, column: str | int) -> int:
        """Return the position of an input that is given by name or by position."""
        if isinstance(column, int | np.integer) and 0 <= column < len(self.columns):
            return int(column)
        check_known("input column", column, self.columns)
        return self.columns.index(str(column))


def _as_columns(name: str, values: Any) -> pd.DataFrame:
    """Return a table, a matrix or one column as a frame, whose unnamed columns are x0, x1, ..."""
    if has_names(values):
        return as_frame(name, values)
    label = getattr(values, "name", None)
    try:
        array = values if isinstance(values, pd.Series | pd.Index) else np.asanyarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length") from error
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a column or a table, not of shape {array.shape}")
    if not array.size:
        raise ValueError(f"{name} is empty")
    table = pd.DataFrame(array, index_of(values), copy=False)
    return table.set_axis([str(label)] if label else numbered(table.shape[1]), axis=1)


def _kind(column: pd.Series) -> ColumnKind:
    """Return the kind of a column. Labels count as numbers, and are refused when read as such."""
    kind = ColumnKind.of(column)
    return ColumnKind.NUMBERS if kind is ColumnKind.LABELS else kind


def _in_utc(name: str, dates: pd.Series, kind: ColumnKind) -> pd.Series:
    return pd.to_datetime(kind.typed(name, dates), utc=True)
