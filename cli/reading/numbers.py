"""Read a column as numbers, and refuse to guess where the decimal mark is in doubt."""

import contextlib
from collections.abc import Iterable

import pandas as pd

from exactbayes.cli.reading.cells import as_measurements, as_text, describe_first


def _pattern(decimal: str) -> str:
    group = "[, ']" if decimal == "." else "[. ']"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"[+-]?(?:{digits}(?:[eE][+-]?\d+)?|(?i:inf(?:inity)?))"


def is_number(cells: pd.Series) -> pd.Series:
    """Mark the cells that are numbers under either decimal mark."""
    return _plain(cells).str.fullmatch(f"{_pattern('.')}|{_pattern(',')}")


def mostly_numbers(cells: pd.Series) -> bool:
    """Tell from its first rows whether a column is meant to hold numbers."""
    head = cells.head(1000).astype("str")
    with contextlib.suppress(ValueError):
        return bool(_as_floats(head).notna().any())
    return not holds_words(head) and is_number(as_measurements(head).dropna()).mean() >= 0.5


def holds_words(cells: pd.Series) -> bool:
    """Tell quickly, from first rows without any digit, that a column holds no numbers or dates."""
    head = cells.head(100).astype("str")
    return not head.str.contains("(?i)[0-9０-９]|inf").any() and as_measurements(head).notna().any()


def decimal_marks(cells: pd.Series, separator: str | None) -> set[str]:
    """Return the decimal marks that the cells show beyond doubt, as 1,5 does and 1,500 does not.

    Where none does, the mark is a point, unless semicolons or a 1,500 leave room for doubt.
    """
    point, comma = (as_text(cells).str.fullmatch(_pattern(mark)) for mark in ".,")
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
    if cells.dtype == object:
        # No decimal mark can change a number that a sheet stores as one.
        is_stored = cells.map(lambda x: isinstance(x, int | float) and not isinstance(x, bool))
        numbers = read_numbers(cells.mask(is_stored).astype("str"), marks, usual)
        return None if numbers is None else numbers.fillna(cells[is_stored].astype(float))
    if usual == {"."} and "." in marks:
        with contextlib.suppress(ValueError):
            return _as_floats(cells.mask(cells == ""))  # nearly every column ends here
    text = _plain(cells)
    readings = {
        mark: _as_floats(text.str.replace(rf"[^\w{mark}+-]", "", regex=True).str.replace(",", "."))
        for mark in marks
        if text.dropna().str.fullmatch(_pattern(mark)).all()
    }
    if len(readings) < 2 or readings["."].equals(readings[","]):
        return next(iter(readings.values()), None)
    doubtful = text[(readings["."] != readings[","]) & text.notna()]
    if len(usual) == 1 and (usual == {"."} or "," in doubtful.iloc[0]):
        return readings[next(iter(usual))]
    raise ValueError(
        f"{describe_first(doubtful)}, where the mark may set off decimals or thousands: "
        "give --decimal . or --decimal ,"
    )


def _plain(cells: pd.Series) -> pd.Series:
    """Respell full-width digits, no-break spaces, the long minus, and (2) and 2- for -2."""
    text = as_measurements(cells)
    text = text.str.normalize("NFKC").mask(text.str.contains("[²³¹⁰-₟¼-¾]"), text)
    text = text.str.replace("−", "-").str.replace("’", "'")
    return text.str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2", regex=True)


def _as_floats(text: pd.Series) -> pd.Series:
    return text.astype("float64[pyarrow]").astype(float)  # Arrow's parser rounds correctly
