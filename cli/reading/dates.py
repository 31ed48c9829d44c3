"""Read a column as dates in one spelling, and refuse it if two spellings fit and disagree."""

import warnings

import pandas as pd

from exactbayes.cli.reading.cells import as_measurements, describe_first

# pandas guesses a spelling from one cell, and not for two-digit years or 01Jan2020.
_SPELLINGS = [
    *(f"%Y{m}%m{m}%d" for m in "-/."),
    *(
        f"{a}{m}{b}{m}{y}"
        for a, b in (("%d", "%m"), ("%m", "%d"))
        for m in "-/."
        for y in ("%Y", "%y")
    ),
    *(f"%d{m}{b}{m}{y}" for b in ("%b", "%B") for m in ("-", " ", "/", "") for y in ("%Y", "%y")),
    *(f"{b}{rest}%Y" for b in ("%b", "%B") for rest in (" %d, ", " %d ", " ", "-")),
    "%y-%m-%d",
    "%Y-%m",
]
_TIME = r"[ T:]\d\d?:\d\d.*"
_ZONED = r".*:\d\d.*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_ADVICE = "state the spelling, as in --date-format %d/%m/%Y"


def read_dates(cells: pd.Series, stated: str | None) -> pd.Series | None:
    """Return the column as times, in UTC if they have zones, or None if it does not hold dates."""
    text = as_measurements(cells).dropna()
    if stated and (times := _parse(text, stated)).notna().any():
        readings = [times]
    elif text.str.fullmatch(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+[Z+\d:-]*)?").all():
        readings = [_parse(text, "ISO8601")]
    elif not (readings := _readings(text)):
        return None
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        unread = max(readings, key=pd.Series.count).isna()
        raise ValueError(
            f"{describe_first(text[unread])}, which is no date like the rest: {_ADVICE}"
        )
    for other in whole[1:]:
        if (differs := other != whole[0]).any():
            fault = "where the day or the month may come first"
            raise ValueError(f"{describe_first(text[differs])}, {fault}: {_ADVICE}")
    is_zoned = text.str.fullmatch(_ZONED)
    if is_zoned.any() and not is_zoned.all():
        raise ValueError(f"{describe_first(text[~is_zoned])}, without the zone that others have")
    return (whole[0] if is_zoned.any() else whole[0].dt.tz_localize(None)).reindex(cells.index)


def _readings(text: pd.Series) -> list[pd.Series]:
    """Read the column in each spelling that fits most of its first cells."""
    if not text.head(100).str.contains(r"\d.*\d").mean() > 0.5:
        return []
    days = text.str.replace(_TIME, "", regex=True)
    fitting = [each for each in _SPELLINGS if _parse(days.head(100), each).notna().mean() > 0.5]
    if not fitting:
        return []
    clock = text.str.extract(f"({_TIME})", expand=False).str[1:].fillna("00:00")
    since_midnight = _parse("1970-01-01 " + clock, "mixed") - pd.Timestamp(0, tz="UTC")
    readings = {each: _parse(days, each) + since_midnight for each in fitting}
    if all("%y" in each for each in fitting):
        # The years 00 to 68 are read as 2000 to 2068, but 55 is far more likely 1955.
        is_far = pd.concat(readings, axis=1).min(axis=1).dt.year > pd.Timestamp.now().year + 10
        if is_far.any():
            raise ValueError(f"{describe_first(text[is_far])}: write the years with their century")
    return list(readings.values())


def _parse(text: pd.Series, spelling: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        text = text.where(text.str.contains(r"\d"))  # pandas would read "now" and "today"
        return pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
