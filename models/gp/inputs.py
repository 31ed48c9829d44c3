"""The inputs of a Gaussian process: named columns of numbers, dates or durations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_array, as_table, check_known
from exactbayes.models.core.protocol import Array
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.frames import as_frame, has_names, unpack_row
from exactbayes.models.data.labelled import numbered

DAY = pd.Timedelta(days=1)
_DATED = (ColumnKind.DATES, ColumnKind.ZONED_TIMES)


@dataclass(frozen=True)
class Inputs:
    """How a caller's table becomes numbers. A column of dates counts days from its first date.

    Attributes
    ----------
    columns
        The names of the inputs: x0, x1, ... where they came without any.
    kinds
        What each column holds. New values must be the same, or numbers of days for times.
    first_dates
        For each column its day 0, in UTC, or None if it holds no dates.
    named
        Whether the names are the caller's, so that new tables are matched by name.
    """

    columns: tuple[str, ...]
    kinds: tuple[ColumnKind, ...]
    first_dates: tuple[pd.Timestamp | None, ...]
    named: bool

    @classmethod
    def read(cls, x: Any) -> tuple[Self, Array]:
        """Return the description of the training inputs, and their numbers, (n, n_inputs)."""
        x = _as_table_or_array("x", x)
        labels = getattr(x, "columns", [x.name] if getattr(x, "name", None) else [])
        if len(set(labels)) < len(labels):
            as_table("x", x)  # refuses the repeated names
        columns = _split("x", x)
        names = tuple(map(str, labels)) or numbered(len(columns))
        kinds = tuple(map(_kind, columns))
        first_dates = tuple(
            _in_utc("x", column, kind).min() if kind in _DATED else None
            for column, kind in zip(columns, kinds, strict=True)
        )
        inputs = cls(names, kinds, first_dates, named=len(labels) > 0)
        return inputs, inputs._numbers("x", columns)

    def transform(self, new: Any) -> Array:
        """Return new inputs as numbers, (m, n_inputs), on the scale of the training inputs."""
        new = _as_table_or_array("new", unpack_row(new, self.columns))
        labels = {str(label): label for label in getattr(new, "columns", ())}
        if labels and (self.named or not labels.keys().isdisjoint(self.columns)):
            for column in self.columns:
                check_known("column of new", column, labels)
            return self._numbers("new", [new[labels[column]] for column in self.columns])
        columns = _split("new", [new] if pd.api.types.is_scalar(new) else new)
        if len(self.columns) > 1 and np.shape(new) == (len(self.columns),):
            columns = [[value] for value in new]  # one row
        if len(columns) != len(self.columns):
            raise ValueError(
                f"new must have a column for each of the inputs {list(self.columns)}, "
                f"but has {len(columns)}"
            )
        return self._numbers("new", columns)

    def position(self, column: str | int) -> int:
        """Return the position of an input that is given by name or by position."""
        if isinstance(column, int | np.integer) and 0 <= column < len(self.columns):
            return int(column)
        check_known("input column", column, self.columns)
        return self.columns.index(str(column))

    def as_numbers(self, name: str, values: Any, position: int) -> Array:
        """Return (m,) values of one input as numbers: times in days, dates from the first."""
        kind, first = self.kinds[position], self.first_dates[position]
        if _kind(values) is ColumnKind.NUMBERS:
            return as_array(name, values)
        if first is None:
            return as_array(name, kind.read(name, pd.Series(values)))
        return as_array(name, (_in_utc(name, values, kind) - first) / DAY)

    def _numbers(self, name: str, columns: Sequence[Any]) -> Array:
        numbers = []
        for position, column in enumerate(columns):
            label = f"column {self.columns[position]!r} of {name}" if self.named else name
            numbers.append(self.as_numbers(label, column, position))
        if not numbers or not numbers[0].size:
            raise ValueError(f"{name} is empty")
        table = numbers[0][:, None] if len(numbers) == 1 else np.column_stack(numbers)
        table.flags.writeable = False
        return table


def _as_table_or_array(name: str, values: Any) -> Any:
    """Turn a dict of columns or a list of dicts into a frame, and keep anything else."""
    is_loose = has_names(values) and not hasattr(values, "columns")
    return as_frame(name, values) if is_loose else values


def _split(name: str, table: Any) -> list[Any]:
    """Return the columns of a frame, a matrix or a vector."""
    if hasattr(table, "columns"):
        return [table[label] for label in table.columns]
    try:
        array = table if isinstance(table, pd.Series | pd.Index) else np.asanyarray(table)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length") from error
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a column or a table, not of shape {array.shape}")
    return [array] if array.ndim == 1 else list(array.T)


def _kind(column: Any) -> ColumnKind:
    """Return the kind of a column. Labels count as numbers, and are refused when read as such."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":  # without pandas' overhead
        return ColumnKind.NUMBERS
    kind = ColumnKind.of(pd.Series(column))
    return ColumnKind.NUMBERS if kind is ColumnKind.LABELS else kind


def _in_utc(name: str, dates: Any, kind: ColumnKind) -> pd.Series:
    return pd.to_datetime(kind.typed(name, pd.Series(dates)), utc=True)
