"""Read a column of text as numbers, dates or labels, and refuse to guess where it is ambiguous."""

import warnings
from collections.abc import Iterable

import pandas as pd
from pandas.tseries.api import guess_datetime_format

# Among numbers these all mean "no value". Among labels "None" or "-" may well be one.
_NO_LABEL = ["", "NA", "#N/A"]
_NO_NUMBER = r"(?i)n/?a|nan|null|none|<na>|[.?–—-]|#[a-z/0]+[!?]?"
_YES_OR_NO = ["yes", "no", "y", "n", "true", "false"]
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-[01]\d|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|\d\d?[ -]{_MONTH}[ -]\d\d(?:\d\d)?|{_MONTH}[ -](?:\d\d?,? )?\d{{4}})(?:[ T]\d\d?:.*)?"
)


def _number_pattern(decimal: str) -> str:
    group = "[, ']" if decimal == "." else "[. ']"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"[+-]?(?:{digits}(?:[eE][+-]?\d+)?|(?i:inf(?:inity)?))"


def is_number(cells: pd.Series) -> pd.Series:
    """Mark the cells that are numbers under either decimal mark."""
    return cells.str.fullmatch(f"{_number_pattern('.')}|{_number_pattern(',')}")


def decimal_marks(cells: pd.Series, separator: str | None) -> set[str]:
    """Return the decimal marks that the cells show beyond doubt, as 1,5 does and 1,500 does not.

    Where none does, the mark is a point, unless semicolons or a 1,500 leave room for doubt.
    """
    point, comma = (cells.str.fullmatch(_number_pattern(mark)) for mark in ".,")
    shown = {
        mark for mark, only in {".": point & ~comma, ",": comma & ~point}.items() if only.any()
    }
    in_doubt = separator == ";" or (comma & cells.str.contains(",")).any()
    return shown or (set() if in_doubt else {"."})


def read_numbers(cells: pd.Series, marks: Iterable[str], usual: set[str]) -> pd.Series | None:
    """Return the column as floats, or None if some cell is no number.

    Parameters
    ----------
    marks
        The decimal marks that the column may have.
    usual
        Those that the rest of the file suggests, for a column that reads either way.
    """
    if usual == {"."} and "." in marks:
        try:
            return _as_floats(cells.mask(cells == ""))  # nearly every column ends here
        except ValueError:
            pass
    text = cells.mask(cells.str.fullmatch(_NO_NUMBER) | (cells == ""))
    # Full-width digits, no-break spaces, the typographic minus and the accountant's (1.5).
    text = text.str.normalize("NFKC").mask(text.str.contains("[²³¹⁰-₟¼-¾]"), text)
    text = text.str.replace("−", "-").str.replace("’", "'")
    text = text.str.replace(r"^\(([\d.,' ]+)\)$", r"-\1", regex=True)
    readings = {
        mark: _as_floats(text.str.replace(rf"[^\w{mark}+-]", "", regex=True).str.replace(",", "."))
        for mark in marks
        if text.dropna().str.fullmatch(_number_pattern(mark)).all()
    }
    if len(readings) < 2 or readings["."].equals(readings[","]):
        return next(iter(readings.values()), None)
    differs = (readings["."] != readings[","]) & text.notna()
    example = text[differs].iloc[0]
    if len(usual) == 1 and (usual == {"."} or "," in example):
        return readings[next(iter(usual))]
    raise ValueError(
        f"column {cells.name!r} has {example!r} in row {text.index[differs][0]} of the file, where "
        "the mark may set off decimals or thousands: give --decimal . or --decimal ,"
    )


def _as_floats(text: pd.Series) -> pd.Series:
    return text.astype("float64[pyarrow]").astype(float)  # Arrow's parser rounds correctly


def read_dates(cells: pd.Series, date_format: str | None) -> pd.Series | None:
    """Return the column as times in UTC, or None if it does not hold dates."""
    text = cells.mask(cells.str.fullmatch(_NO_NUMBER) | (cells == ""))
    given = text.dropna()
    if date_format and _to_dates(given, date_format).notna().any():
        formats = [date_format]
    elif len(given) and (looks_right := given.str.fullmatch(_DATE)).mean() > 0.5:
        formats = _date_formats(given[looks_right].iloc[0])
    else:
        return None
    readings = [_to_dates(text, each) for each in formats]
    unread = [text.notna() & reading.isna() for reading in readings]
    whole = [reading for reading, rows in zip(readings, unread, strict=True) if not rows.any()]
    if whole and whole[0].equals(whole[-1]):
        return whole[0]
    if whole:
        rows, fault = (whole[0] != whole[-1]) & text.notna(), "the day or the month may come first"
    else:
        rows, fault = min(unread, key=sum, default=text.notna()), "it does not read as a date"
    raise ValueError(
        f"column {cells.name!r} has {text[rows].iloc[0]!r} in row {text.index[rows][0]} of the "
        f"file, where {fault}: state the spelling, as in --date-format %d/%m/%Y"
    )


def _date_formats(example: str) -> list[str]:
    if example[:4].isdecimal() and example[4] == "-":
        return ["ISO8601"]
    day_first = (False,) if example[:4].isdecimal() else (True, False)
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(example, dayfirst=each) for each in day_first]
    formats = [guess for guess in guesses if guess]
    # "May" is both the short and the full name of its month.
    return list(dict.fromkeys(formats + [each.replace("%B", "%b") for each in formats]))


def _to_dates(text: pd.Series, date_format: str) -> pd.Series:
    return pd.to_datetime(text, format=date_format, errors="coerce", utc=True)


def read_labels(cells: pd.Series) -> pd.Series:
    """Return the column as labels. Yes, YES and yes all take their commonest spelling."""
    labels = cells.mask(cells.isin(_NO_LABEL)).str.normalize("NFC")
    spellings = labels.value_counts().index
    if not spellings.str.lower().isin([*_YES_OR_NO, "n/a"]).all():
        return labels
    commonest = {spelling.lower(): spelling for spelling in spellings[::-1]} | {"n/a": None}
    return labels.str.lower().map(commonest).astype("str")
