"""Read delimited text, so that no row is lost or shifted without a refusal."""

import codecs
import csv
import io
import itertools
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import webencodings

from exactbayes.cli.reading.cells import Cells, is_blank, without_blanks
from exactbayes.cli.reading.header import HEAD_ROWS, find_header

_SEPARATORS = "\t;|,"  # on a tie the comma loses, since it may be a decimal mark
_DECIMAL_COMMA = re.compile(r"[+−-]?[\d.]+,\d+")


def read_delimited(content: bytes, args: Namespace, wanted: Collection[str]) -> Cells:
    """Find the separator and the header in the first lines, and read the rest as text."""
    content = _as_utf8(content, args.encoding)
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    lines = list(itertools.islice(stream, HEAD_ROWS + (args.header_row or 0)))
    separator = {"tab": "\t", "\\t": "\t"}.get(args.separator, args.separator)
    separator = separator or _separator(lines, wanted)
    if len(separator) != 1:
        raise ValueError(f"--separator must be one character, or tab, not {separator!r}")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    records = [(row, reader.line_num) for row in reader]
    head = [row for row, _ in records]
    header, names, notes = find_header(head, args.header_row, wanted)
    above = lines[: records[header][1]]
    below = [row for row in head[header + 1 :] if any(row)]
    if _has_row_names(names, below, separator, "".join(lines[len(above) :][:1])):
        names, notes = ["", *names], (*notes, "the first field of each row is taken as its name")
    width = max(_usual_width(below)[0], *(j + 1 for j, name in enumerate(names) if name))
    body, misfits = _body(content, len("".join(above).encode()), separator, width, header + 2)
    if b'"' in content:
        is_spaced = f"{separator} " in above[-1]
        _refuse_open_quotes(pd.Series(misfits, dtype="str"), separator, 1, is_spaced)
        for cells in pd.Series(head[header]).rename(lambda _: header + 1), *dict(body).values():
            _refuse_open_quotes(cells, separator, width, is_spaced)
    frame = body.set_axis([*names, *[""] * width][:width], axis=1)
    frame = _with_misfits(frame, misfits, len(names), separator, args.skip_footer or 0)
    return Cells(frame, notes, separator)


def _as_utf8(content: bytes, label: str) -> bytes:
    # Python's codecs give the label its meaning, and a byte-order mark overrules it.
    encoding = webencodings.Encoding(label, codecs.lookup(label))
    try:
        return webencodings.decode(content, encoding, errors="strict")[0].encode()
    except UnicodeError as error:
        raise ValueError(
            f"it is not {label} text. If it is text at all, name its encoding, such as "
            "--encoding cp1252 (Excel's CSV on Windows)"
        ) from error


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return the commonest number of fields, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths.items(), key=lambda entry: entry[::-1], default=(1, 0))


def _separator(lines: list[str], wanted: Collection[str]) -> str:
    """Choose the separator that splits the most rows into the same number of fields."""
    with_comma = [line.strip() for line in lines if "," in line]
    # One column with decimal commas, unless the header has a comma too.
    is_one_column = "," not in "".join(lines[:1]) and all(map(_DECIMAL_COMMA.fullmatch, with_comma))
    if with_comma and is_one_column:
        return ";"

    def rows_alike(separator: str) -> int:
        width, count = _usual_width([next(csv.reader([n], delimiter=separator)) for n in lines])
        return count if width > 1 else 0

    best = max(_SEPARATORS, key=rows_alike)
    # Spaces, as R's write.table puts them, also occur inside names, dates and numbers.
    is_one_name = any(line.strip().casefold() in map(str.casefold, wanted) for line in lines)
    return " " if rows_alike(" ") > 2 * rows_alike(best) + 1 and not is_one_name else best


def _has_row_names(names: list[str], rows: list[list[str]], separator: str, line: str) -> bool:
    """Tell whether each row, such as `line`, starts with a name that has no heading, as from R."""
    wider = [row for row in rows if len(row) == len(names) + 1]
    if 2 * len(wider) <= len(rows) or not any(row[-1].strip() for row in wider):
        return False
    first = [row[0] for row in wider]
    if line.startswith('"'):
        return len(set(first)) == len(first)
    if separator == "," and all(row[-1].isdecimal() and "." not in row[-2] for row in wider):
        return False  # the field too many may come from a decimal comma
    are_words = pd.to_numeric(pd.Series(first), errors="coerce").isna().all()
    counts = [str(number) for number in range(len(first) + 1)]
    return first in (counts[1:], counts[:-1]) or (are_words and len(set(first)) == len(first))


def _body(
    content: bytes, start: int, separator: str, width: int, first_row: int
) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return the columns from byte `start` on, and by number the rows of another width."""
    if start == len(content):
        raise ValueError("it has no rows of data below its header")
    names, misfits = [str(column) for column in range(width)], {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits[row.number - 1 + first_row] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.py_buffer(content).slice(start),
        # Rows are numbered only when read by one thread.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    rows = np.arange(len(table) + len(misfits)) + first_row
    return table.to_pandas().set_axis(rows[~np.isin(rows, list(misfits))]), misfits


def _refuse_open_quotes(cells: pd.Series, separator: str, width: int, is_spaced: bool) -> None:
    """Refuse a cell whose lines split like rows. Two stray quotes make that valid CSV."""
    has_break = cells.str.contains("\n", regex=False) | cells.str.contains("\r", regex=False)
    for row, cell in cells[has_break].items():
        # The commas of prose have a space after them.
        lines = (cell if is_spaced else cell.replace(f"{separator} ", "")).splitlines()
        first, *rest = [line.count(separator) for line in [lines[0], *filter(None, lines[1:])]]
        if rest and max(*rest, (first + sum(rest)) / len(rest)) >= width - 1:
            raise ValueError(
                f"row {row} opens a quote that runs on into the rows below it: {cell[:60]!r}. "
                "Close or delete the quote"
            )


def _with_misfits(
    frame: pd.DataFrame, misfits: dict[int, str], n_names: int, separator: str, footer: int
) -> pd.DataFrame:
    """Put back the rows that differ only in trailing separators; refuse others above the footer."""
    width, named = frame.shape[1], int(np.flatnonzero(frame.columns != "")[-1]) + 1
    unnamed = frame.iloc[:, n_names:]
    split = {
        row: next(csv.reader([text], delimiter=separator), []) for row, text in misfits.items()
    }
    split = {row: fields for row, fields in split.items() if "".join(fields).strip()}
    faults = {row: width for _, cells in unnamed.items() for row in cells.index[~is_blank(cells)]}
    if split:
        # Where the last column has gaps, a field too many may have pushed one out of the row.
        has_gaps = is_blank(without_blanks(frame).iloc[:, -1]).any() and width == named
        for row, fields in split.items():
            if len(fields) < named or has_gaps or "".join(fields[named:]).strip():
                faults[row] = len(fields)
        padded = [[*fields, *[""] * width][:width] for fields in split.values()]
        put_back = pd.DataFrame(padded, list(split), frame.columns, dtype="str")
        frame = pd.concat([frame, put_back]).sort_index()
    if faults and (row := min(faults)) not in without_blanks(frame).tail(footer).index:
        raise ValueError(
            f"row {row} has {faults[row]} fields where the header has {n_names}: "
            f"{misfits.get(row, separator.join(frame.loc[row]))[:60]!r}. "
            "Correct it, or see --separator, --header-row and --skip-footer"
        )
    return frame
