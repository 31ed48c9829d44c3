"""Read a file into named columns of raw cells, each row labelled with its number in the file."""

import csv
import gzip
import io
import itertools
import re
import sys
import unicodedata
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from exactbayes.models.checks import check_known

_SEPARATORS = "\t;|,"  # on a tie the comma loses, since it may be a decimal mark
_HEAD_ROWS = 200
_HEADER_WITHIN = 30
_NUMBER_OR_DATE = re.compile(r"[\d\s.,:/()+−-]*(?:\d[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+−-]?[\d.]+,\d+")
_FENCE = re.compile(r"\s*```\w*\s*")


class Cells(NamedTuple):
    """A file's table. Columns are text unless the format stores their type."""

    frame: pd.DataFrame
    separator: str | None = None
    rows_above: int = 0  # rows above the header that are not blank


def read_cells(name: str, args: Namespace, wanted: Collection[str]) -> Cells:
    """Read a file by its extension. The names `wanted` help to tell the header from a title."""
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from error
    suffix = Path(name).suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise ValueError(f"cannot read {name}: save it as .xlsx or .csv")
    readers = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".pq": _parquet}
    try:
        content = gzip.decompress(content) if suffix == ".gz" else content
        return readers.get(suffix, _delimited)(content, args, wanted)
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise ValueError(f"cannot read {name}: {error}") from error


def tidy_name(name: object) -> str:
    """Drop the spaces around a column's name, and write its accents and spaces one way."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def _parquet(content: bytes, args: Namespace, wanted: Collection[str]) -> Cells:
    frame = pd.read_parquet(io.BytesIO(content))
    is_column = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    frame = frame.reset_index(drop=not is_column).rename(columns=tidy_name)
    return Cells(frame.set_axis(frame.index + 1))


def _excel(content: bytes, args: Namespace, wanted: Collection[str]) -> Cells:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, not values
        book = pd.ExcelFile(io.BytesIO(content), engine="openpyxl")
        if args.sheet is not None:
            check_known("sheet", args.sheet, book.sheet_names)
        chosen = book.sheet_names if args.sheet is None else [args.sheet]
        sheets = book.parse(chosen, header=None, dtype=object, keep_default_na=False, na_values="")
    heads = {
        name: grid.head(_HEAD_ROWS + (args.header_row or 0)).fillna("").map(str).to_numpy().tolist()
        for name, grid in sheets.items()
    }
    sheet = _find_sheet(heads, wanted)
    grid, head = sheets[sheet], heads[sheet]
    header = _find_header(head, args.header_row, wanted)
    body = grid.iloc[header + 1 :].set_axis([tidy_name(name) for name in head[header]], axis=1)
    return Cells(body.set_axis(body.index + 1), rows_above=sum(map(_is_filled, head[:header])))


def _find_sheet(heads: dict[str, list[list[str]]], wanted: Collection[str]) -> str:
    """Return the one sheet that could hold the data, beside empty ones and pages of notes."""
    folded = {name.casefold() for name in wanted}

    def could_hold_data(head: list[list[str]]) -> bool:
        cells = {tidy_name(cell).casefold() for row in head for cell in row} - {""}
        return bool(cells & folded) if folded else any(map(_NUMBER_OR_DATE.fullmatch, cells))

    filled = [name for name, head in heads.items() if head] or list(heads)[:1]
    candidates = [name for name in filled if could_hold_data(heads[name])] or filled
    if len(candidates) > 1:
        raise ValueError(f"choose one of its sheets with --sheet: {candidates}")
    return candidates[0]


def _delimited(content: bytes, args: Namespace, wanted: Collection[str]) -> Cells:
    try:
        text = content.decode(args.encoding)
    except UnicodeError as error:
        raise ValueError(
            f"it is not {args.encoding.removesuffix('-sig')} text. Name its encoding, such as "
            "--encoding cp1252 (Excel's CSV on Windows) or --encoding utf-16"
        ) from error
    if "\0" in text:
        raise ValueError("it holds zero bytes: if it is text, try --encoding utf-16")
    content = text.encode()
    del text
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    lines = list(itertools.islice(stream, _HEAD_ROWS + (args.header_row or 0)))
    separator = {"tab": "\t", "\\t": "\t"}.get(args.separator, args.separator) or _separator(lines)
    if len(separator) != 1:
        raise ValueError(f"--separator must be one character, or tab, not {separator!r}")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    head, ends = [], []
    for row in reader:
        head.append([] if _FENCE.fullmatch("".join(row)) else row)
        ends.append(reader.line_num)
    header = _find_header(head, args.header_row, wanted)
    start = len("".join(lines[: ends[header]]).encode())
    body = _body(content, start, separator, len(head[header]), header + 2, args.skip_footer or 0)
    body.columns = pd.Index([tidy_name(name) for name in head[header]])
    return Cells(body, separator, sum(map(_is_filled, head[:header])))


def _body(
    content: bytes, start: int, separator: str, width: int, first_row: int, footer: int
) -> pd.DataFrame:
    """Read the rows from byte `start` on as text, refusing one with the wrong number of fields."""
    names = [str(column) for column in range(width)]
    if start == len(content):
        return pd.DataFrame(columns=names)
    misfits = []
    table = pyarrow.csv.read_csv(
        pa.py_buffer(content).slice(start),
        # Rows are numbered only when read by one thread.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: misfits.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    rows = np.arange(len(table) + len(misfits)) + first_row
    frame = table.to_pandas().set_axis(np.delete(rows, [row.number - 1 for row in misfits]))
    faults = [
        r for r in misfits if r.text.strip(separator + " \t") and not _FENCE.fullmatch(r.text)
    ]
    if not faults:
        return frame
    # Stand-ins keep a footer of notes in the count of --skip-footer.
    frame = pd.concat([frame, pd.DataFrame("-", [rows[r.number - 1] for r in faults], names)])
    filled = frame.index[(frame != "").any(axis=1)].sort_values()
    if rows[faults[0].number - 1] not in filled[len(filled) - footer :]:
        raise ValueError(
            f"row {rows[faults[0].number - 1]} has {faults[0].actual_columns} fields where the "
            f"header has {width}: {faults[0].text[:60]!r}. Correct it, or see --separator, "
            "--header-row and --skip-footer"
        )
    return frame.sort_index()


def _separator(lines: list[str]) -> str:
    """Choose the separator that splits the most rows into the same number of fields."""
    with_comma = [line.strip() for line in lines if "," in line]
    if 0 < len(with_comma) < len(lines) and all(map(_DECIMAL_COMMA.fullmatch, with_comma)):
        return ";"  # no header has a comma, so this is one column with decimal commas

    def rows_alike(separator: str) -> int:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if any(row))
        width, count = max(widths.items(), key=lambda entry: entry[::-1], default=(1, 0))
        return count if width > 1 else 0

    return max(_SEPARATORS, key=rows_alike)


def _find_header(head: list[list[str]], stated: int | None, wanted: Collection[str]) -> int:
    """Return the position of the first row with the most wanted names, and then the most words."""
    if not any(map(_is_filled, head)):
        raise ValueError("it is empty")
    if stated is not None:
        if stated > len(head) or not _is_filled(head[stated - 1]):
            raise ValueError(f"--header-row is {stated}, but that row is empty")
        return stated - 1
    folded = {tidy_name(name).casefold() for name in wanted}
    usual_width = Counter(len(row) for row in head if _is_filled(row)).most_common(1)[0][0]

    def likeness(position: int) -> tuple[int, bool, int]:
        names = [tidy_name(cell).casefold() for cell in head[position]]
        words = sum(not _NUMBER_OR_DATE.fullmatch(name) for name in names)
        return len(folded.intersection(names)), len(names) >= usual_width, words

    candidates = [i for i, row in enumerate(head[:_HEADER_WITHIN]) if _is_filled(row)]
    header = max(candidates, key=likeness, default=0)
    n_wanted, _, words = likeness(header)
    if not n_wanted and not words:
        raise ValueError("no row of column names was found: add one, or give --header-row")
    return header


def _is_filled(row: list[str]) -> bool:
    return any(cell.strip() for cell in row)
