"""What a training column held, so that new values can be held to the same."""

from __future__ import annotations

from enum import Enum

import pandas as pd

from exactbayes.models.core.checks import name_rows
from exactbayes.models.data.frames import as_plain, holds_labels

# ISO 8601 with its hyphens, from the month down. Without them a date is also a whole number.
_ISO_DATE = r"\d{4}-(?:0[1-9]|1[0-2])(?:-\d\d(?:[T ]\d\d:\d\d[\d:.]* ?(?:Z|[+-]\d\d:?\d\d)?)?)?"
_ISO_ZONE = r".*:\d\d[\d.]* ?(?:Z|[+-]\d\d:?\d\d)"


class ColumnKind(Enum):
    """The kind of a column. Periods and ISO text such as ``2024-01-31`` are dates."""

    NUMBERS = "numbers"
    DATES = "dates without a time zone"
    ZONED_TIMES = "times with a time zone"
    DURATIONS = "durations"
    LABELS = "labels"

    @classmethod
    def of(cls, column: pd.Series) -> ColumnKind:
        """Return the kind of a column of any storage. Booleans are numbers."""
        name = "the column" if column.name is None else f"column {column.name!r}"
        return cls._of_typed(_with_times_typed(name, column))

    @classmethod
    def _of_typed(cls, column: pd.Series) -> ColumnKind:
        if column.dtype.kind == "M":
            return cls.DATES if column.dt.tz is None else cls.ZONED_TIMES
        if column.dtype.kind == "m":
            return cls.DURATIONS
        return cls.LABELS if holds_labels(as_plain(column)) else cls.NUMBERS

    def typed(self, name: str, column: pd.Series) -> pd.Series:
        """Refuse values of another kind, and return times with a NumPy or pandas type of time.

        `name` is how an error calls the column. Missing values stay, and so does the index.
        """
        if self is ColumnKind.LABELS:
            return column
        typed = _with_times_typed(name, column)
        found = self._of_typed(typed)
        if found is self or typed.isna().all():
            return typed
        if self is ColumnKind.NUMBERS and found is ColumnKind.LABELS:
            try:
                return typed.astype(float)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name} must hold numbers: {error}") from error
        raise ValueError(
            f"{name} must hold {self.value}, as in the data that were fitted, "
            f"not {found.value} such as {str(column.dropna().iloc[0])!r}"
        )

    def read(self, name: str, column: pd.Series) -> pd.Series:
        """Return `typed` values as a plain column, in which times are days (since 1970, in UTC)."""
        return as_plain(self.typed(name, column))


def _with_times_typed(name: str, column: pd.Series) -> pd.Series:
    """Store periods, date objects and ISO text as times; return any other column as it is."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "biufcm":
        return column
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content == "period":
        return pd.Series(pd.PeriodIndex(column).to_timestamp(), column.index, name=column.name)
    if content == "timedelta":
        return pd.to_timedelta(column)
    if content in ("date", "datetime", "datetime64") and column.dtype != object:
        return pd.to_datetime(column)
    if content in ("date", "datetime", "datetime64"):
        zoned = column.dropna().map(lambda time: getattr(time, "tzinfo", None) is not None)
    elif content == "string" and _is_iso_text(name, column):
        zoned = column.dropna().str.fullmatch(_ISO_ZONE)
    else:
        return column
    if zoned.any() and not zoned.all():
        raise ValueError(f"{name} holds times both with and without a time zone")
    times = pd.to_datetime(column, format="ISO8601", utc=bool(zoned.any()), errors="coerce")
    _refuse_strays(name, column, times.isna() & column.notna())
    return times


def _is_iso_text(name: str, column: pd.Series) -> bool:
    """Tell ISO dates from labels. A few other words among dates are slips, and are refused."""
    distinct = pd.Series(column.dropna().unique(), dtype="str")
    dates = distinct[distinct.str.fullmatch(_ISO_DATE)]
    if dates.empty:
        return False
    # 2009-10 and 2010-11 are seasons, not months.
    if len(dates) > 1 and all(date[5:] == f"{(int(date[:4]) + 1) % 100:02}" for date in dates):
        return False
    if len(dates) == len(distinct):
        return True
    if len(dates) > 2 and 2 * len(dates) > len(distinct):
        _refuse_strays(name, column, column.notna() & ~column.isin(dates))
    return False


def _refuse_strays(name: str, column: pd.Series, stray: pd.Series) -> None:
    if stray.any():
        raise ValueError(
            f"{name} holds dates but also {column[stray].iloc[0]!r} in {name_rows(stray, column)}: "
            "correct that, or make the column categorical if they are labels"
        )
