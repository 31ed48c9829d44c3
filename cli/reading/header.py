"""Find the sheet that holds the data, and the row that names its columns."""

import re
from collections import Counter
from collections.abc import Collection

from exactbayes.cli.reading.cells import tidy_name

type Rows = list[list[str]]

HEAD_ROWS = 200  # enough to see past any title, and which columns the data fill
_NUMBER_OR_DATE = re.compile(r"[(+−-]*[.,]?\d[\d\s.,:/)+-]*(?:[eE][+-]?\d+)?")
_YEAR = re.compile(r"(?:18|19|20)\d\d")


def find_sheet(heads: dict[str, Rows], wanted: Collection[str]) -> str:
    """Return the one sheet that could hold the data, beside empty ones and pages of notes."""

    def could_hold_data(row: list[str]) -> bool:
        return _count_wanted(row, wanted) > 0 if wanted else bool(_numbers(row))

    filled = [name for name, head in heads.items() if head] or list(heads)[:1]
    candidates = [name for name in filled if any(map(could_hold_data, heads[name]))] or filled
    if len(candidates) > 1:
        raise ValueError(f"choose one of its sheets with --sheet: {candidates}")
    return candidates[0]


def find_header(
    head: Rows, stated: int | None, wanted: Collection[str]
) -> tuple[int, list[str], tuple[str, ...]]:
    """Return the header's position, its names, and a note on any rows above it."""
    rows = {i: [tidy_name(cell) for cell in row] for i, row in enumerate(head)}
    rows = {i: row for i, row in rows.items() if any(row)}
    if not rows:
        raise ValueError("it is empty")
    header = stated - 1 if stated else _likeliest(rows, wanted)
    if header not in rows:
        raise ValueError(f"--header-row is {stated}, but that row is empty")
    above = list(rows).index(header)
    return header, rows[header], (f"rows skipped above the header: {above}",) * bool(above)


def _likeliest(rows: dict[int, list[str]], wanted: Collection[str]) -> int:
    """Take the first row with the most wanted names that, unlike a title, spans the table."""
    filled = Counter(j for row in rows.values() for j, cell in enumerate(row) if cell)
    # The first column does not count: row names have no name of their own.
    columns = sorted(j for j, count in filled.items() if 2 * count > len(rows))[1:]

    def likeness(position: int) -> tuple[int, bool]:
        row = rows[position]
        named = sum(j < len(row) and bool(row[j]) for j in columns)
        is_wide = 2 * named > len(columns) or (all(row) and len(row) == len(columns) > 1)
        return _count_wanted(row, wanted), is_wide

    header = max(rows, key=likeness)
    if not _count_wanted(rows[header], wanted):
        numbers = _numbers(rows[header])
        if numbers and not (len(set(numbers)) > 1 and all(map(_YEAR.fullmatch, numbers))):
            raise ValueError(
                f"no row of column names was found, as row {header + 1} holds {numbers[0]!r}: "
                "add one, or give --header-row"
            )
    return header


def _count_wanted(row: list[str], wanted: Collection[str]) -> int:
    folded = {tidy_name(name).casefold() for name in wanted}
    return len(folded.intersection(tidy_name(cell).casefold() for cell in row))


def _numbers(row: list[str]) -> list[str]:
    return list(filter(_NUMBER_OR_DATE.fullmatch, row))
