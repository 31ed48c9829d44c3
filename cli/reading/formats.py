"""Choose a library's reader by the file's extension."""

import gzip
import io
import sys
import warnings
import zipfile
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from exactbayes.cli.reading.cells import Cells, tidy_name
from exactbayes.cli.reading.delimited import read_delimited
from exactbayes.cli.reading.header import HEAD_ROWS, find_header, find_sheet
from exactbayes.models.core.checks import check_known


def read_cells(name: str, args: Namespace, wanted: Collection[str]) -> Cells:
    """Read a file. The names `wanted` help to tell the header from a title."""
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from error
    try:
        return _read(Path(name), content, args, wanted)
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise ValueError(f"cannot read {name}: {error}") from error


def _read(path: Path, content: bytes, args: Namespace, wanted: Collection[str]) -> Cells:
    stream = io.BytesIO(content)
    match suffix := path.suffix.lower():
        case ".gz":
            return _read(Path(path.stem), gzip.decompress(content), args, wanted)
        case ".zip":
            return _read(*_only_member(zipfile.ZipFile(stream)), args, wanted)
        case ".xlsx" | ".xlsm":
            return _excel(stream, args, wanted)
        case ".parquet" | ".pq":
            return _typed(pd.read_parquet(stream, dtype_backend="numpy_nullable"))
        case ".json" | ".jsonl":
            as_stored = {"dtype": False, "convert_dates": False, "precise_float": True}
            return _typed(pd.read_json(stream, lines=suffix == ".jsonl", **as_stored))
        case ".sav" | ".dta":
            return _with_value_labels(stream, suffix)
        case ".xls" | ".ods" | ".numbers":
            raise ValueError("save it as .xlsx or .csv")
    return read_delimited(content, args, wanted)


def _only_member(archive: zipfile.ZipFile) -> tuple[Path, bytes]:
    # macOS adds hidden files to every archive.
    names = [n for n in archive.namelist() if n[-1] != "/" and not Path(n).name.startswith(".")]
    if len(names) != 1:
        raise ValueError(f"it must hold one file, not {names[:10]}: unpack the one with the data")
    return Path(names[0]), archive.read(names[0])


def _typed(frame: pd.DataFrame, notes: tuple[str, ...] = ()) -> Cells:
    """Number the rows of a format that stores names and types, and so has no header to find."""
    if frame.empty:
        raise ValueError("it is empty")
    is_column = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    frame = frame.reset_index(drop=not is_column).rename(columns=tidy_name)
    return Cells(frame.set_axis(frame.index + 1), notes)


def _with_value_labels(stream: io.BytesIO, suffix: str) -> Cells:
    """Read SPSS or Stata data. Codes that all have labels are categories, not amounts."""
    import pyreadstat

    read = pyreadstat.read_sav if suffix == ".sav" else pyreadstat.read_dta
    frame, about = read(stream, dates_as_pandas_datetime=True)
    notes = []
    for name, labels in about.variable_value_labels.items():
        codes = frame[name].astype("category")
        named = {code: labels[code] for code in codes.cat.categories if code in labels}
        if len(set(named.values())) == len(codes.cat.categories):
            frame[name] = codes.cat.rename_categories(named)
        elif named:
            notes.append(f"column {name!r} is read as numbers, with the labelled codes {named}")
    return _typed(frame, tuple(notes))


def _excel(stream: io.BytesIO, args: Namespace, wanted: Collection[str]) -> Cells:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, not values
        book = pd.ExcelFile(stream, engine="openpyxl")
        if args.sheet is not None:
            check_known("sheet", args.sheet, book.sheet_names)
        chosen = book.sheet_names if args.sheet is None else [args.sheet]
        sheets = book.parse(chosen, header=None, dtype=object, keep_default_na=False, na_values="")
    heads = {
        name: grid.head(HEAD_ROWS + (args.header_row or 0)).fillna("").map(str).to_numpy().tolist()
        for name, grid in sheets.items()
    }
    sheet = find_sheet(heads, wanted)
    header, names, notes = find_header(heads[sheet], args.header_row, wanted)
    body = sheets[sheet].iloc[header + 1 :].set_axis(names, axis=1)
    return Cells(body.set_axis(body.index + 1), notes)
