"""The user's table: the columns that a command asks for, typed, checked and complete."""

import csv
import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from exactbayes.cli import values
from exactbayes.cli.files import Cells, read_cells, tidy_name
from exactbayes.models.checks import name_rows
from exactbayes.models.frames import as_plain, holds_labels, is_absent, pick

_TOTAL = r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average)\b.{0,12}"
_COUNTED_ROWS = re.compile(r"(?<=\s)(\d+(?:, \d+)*)((?: and \d+ more)?) \(counting from 0\)")
_AS_OPTIONS = {'missing="drop"': "--drop-missing", "success=": "--success"}


class Table:
    """Cells that are read as numbers, dates or labels only once a command needs them.

    Attributes
    ----------
    notes
        What the reader did that the user should know.
    """

    def __init__(self, name: str, cells: Cells, args: Namespace, wanted: Collection[str]) -> None:
        self.name, self.args, self.separator = name, args, cells.separator
        self.notes: list[str] = []
        self.n_used = self.n_dropped = 0
        if cells.rows_above:
            self.notes.append(f"rows skipped above the header: {cells.rows_above}")
        self.cells = self._without_footer(_trimmed(cells.frame))
        if (self.cells.columns == "").any():
            self.notes.append("columns without a name are left out")
        self.cells = _spelt_as(self.cells.loc[:, self.cells.columns != ""], wanted)
        if self.cells.empty:
            raise ValueError(f"{name} has no rows of data below its header")
        if blank := self.cells.index[-1] - self.cells.index[0] + 1 - len(self.cells):
            self.notes.append(f"blank rows skipped among the data: {blank}")

    @classmethod
    def open(cls, args: Namespace, wanted: Collection[str]) -> Self:
        """Read the data file, in which the user has named the columns `wanted`."""
        return cls(args.file, read_cells(args.file, args, wanted), args, wanted)

    @property
    def columns(self) -> list[str]:
        """The distinct names of the columns."""
        return list(dict.fromkeys(self.cells.columns))

    def read(self, names: Iterable[str]) -> pd.DataFrame:
        """Return typed columns, missing values and all, indexed by row of the file."""
        cells = pick(self.cells, dict.fromkeys(names))
        typed = {name: self._typed(column) for name, column in cells.items()}
        return pd.DataFrame(typed, index=cells.index, copy=False)

    def complete(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Refuse rows with missing values, or on request drop them; count the rows either way."""
        absent = np.zeros(len(frame), dtype=bool)
        for name, column in frame.items():
            absent |= is_absent(as_plain(column))
            if absent.any() and not self.args.drop_missing:
                with naming_file_rows(frame):
                    raise ValueError(
                        f"column {name!r} has missing or infinite values in {name_rows(absent)}; "
                        "--drop-missing leaves such rows out"
                    )
        if absent.all():
            raise ValueError("no row is left once those with missing values are dropped")
        self.n_used += int((~absent).sum())
        self.n_dropped += int(absent.sum())
        return frame[~absent] if absent.any() else frame

    def check_numbers(self, frame: pd.DataFrame, *, dates: bool = False) -> None:
        """Refuse a column of labels, naming its first cell that is no number."""
        for name, column in frame.items():
            if column.dtype.kind == "M" and not dates:
                raise ValueError(f"column {name!r} must hold numbers, not dates")
            if holds_labels(as_plain(column)):
                text = column.dropna().astype("str")
                stray = text[~values.is_number(text)]
                row, cell = next(iter((stray if len(stray) else text).items()))
                raise ValueError(
                    f"column {name!r} must hold numbers, all written one way, "
                    f"but has {cell!r} in row {row} of the file"
                )

    def new_rows(self, names: Collection[str]) -> pd.DataFrame | None:
        """Return the rows of ``--predict`` or ``--at``, or None if neither was given."""
        # The layout of the data file says nothing about that of the other.
        layout = dict.fromkeys(["sheet", "separator", "header_row", "skip_footer"])
        args = Namespace(**vars(self.args) | layout | {"drop_missing": False})
        if args.predict:
            source, cells = args.predict, read_cells(args.predict, args, names)
        elif args.at:
            rows = [_assignments(row) for row in args.at]
            source, cells = "--at", Cells(pd.DataFrame(rows, range(1, len(rows) + 1), dtype="str"))
            args.decimal, args.skip_footer = ".", 0
        else:
            return None
        try:
            table = Table(source, cells, args, names)
            if args.at:
                pick(pd.DataFrame(columns=self.columns), table.columns)  # refuses a misspelt name
            return table.complete(table.read(names))
        except ValueError as error:
            raise ValueError(f"{source}: {str(error).partition('; --drop')[0]}") from error

    def _typed(self, cells: pd.Series) -> pd.Series:
        if cells.dtype != "str":
            return cells
        marks = self.args.decimal or ".,"
        numbers = values.read_numbers(cells, marks, self._usual_marks)
        if numbers is not None:
            return numbers
        dates = values.read_dates(cells, self.args.date_format)
        if dates is not None:
            return dates
        labels = values.read_labels(cells)
        spellings = labels.dropna().drop_duplicates()
        alike = spellings[spellings.str.lower().duplicated(keep=False)]
        if len(alike):
            shown = sorted(alike, key=str.lower)[:4]
            self.notes.append(f"column {cells.name!r} has labels that differ only in case: {shown}")
        return labels

    @cached_property
    def _usual_marks(self) -> set[str]:
        if self.args.decimal:
            return {self.args.decimal}
        head = self.cells.head(1000).select_dtypes("str").to_numpy().ravel()
        return values.decimal_marks(pd.Series(head, dtype="str"), self.separator)

    def _without_footer(self, cells: pd.DataFrame) -> pd.DataFrame:
        if self.args.skip_footer is not None:
            return cells.iloc[: max(len(cells) - self.args.skip_footer, 0)]
        for _, column in cells.select_dtypes("str").items():
            last = column.tail(1)
            if last.str.fullmatch(_TOTAL).any() and (column == last.iloc[0]).sum() == 1:
                raise ValueError(
                    f"row {last.index[0]} of {self.name} says {last.iloc[0]!r} and may sum up the "
                    "others: --skip-footer 1 leaves it out, and --skip-footer 0 keeps it"
                )
        return cells


@contextmanager
def naming_file_rows(frame: pd.DataFrame) -> Iterator[None]:
    """Restate an error about `frame` in the command line's terms: rows of the file, and options."""

    def file_rows(match: re.Match[str]) -> str:
        rows = frame.index[[int(position) for position in match[1].split(", ")]]
        return f"{', '.join(map(str, rows))}{match[2]} of the file"

    try:
        yield
    except ValueError as error:
        message = _COUNTED_ROWS.sub(file_rows, str(error))
        for argument, option in _AS_OPTIONS.items():
            message = message.replace(argument, option)
        raise ValueError(message) from error


def split_roles(text: str) -> tuple[str, list[str]]:
    """Read ``y ~ a + b``, or a lone ``y``, as plain names; backticks protect a ~ or a +."""
    sides = re.split(r"~(?=(?:[^`]*`[^`]*`)*[^`]*$)", text)
    names = [re.findall(r"(?:`[^`]*`|[^+])+", side) or [""] for side in sides]
    if len(sides) > 2:
        raise ValueError(f"{text!r} must have the form 'response ~ column'")
    others = [tidy_name(name).strip("`") for side in names[1:] for name in side]
    return tidy_name(sides[0]).strip("`"), others


def _trimmed(frame: pd.DataFrame) -> pd.DataFrame:
    """Strip the text, and drop blank rows, and blank columns that have no name."""
    columns, filled = {}, np.zeros(len(frame), dtype=bool)
    for position, (name, column) in enumerate(frame.items()):
        column = column.infer_objects()
        if pd.api.types.is_string_dtype(column.dtype) and holds_labels(as_plain(column)):
            column = column.astype("str").fillna("").str.strip()
        present = (column != "" if column.dtype == "str" else column.notna()).to_numpy()
        filled |= present
        if name or present.any():
            columns[position] = column
    trimmed = pd.DataFrame(columns, copy=False).set_axis(frame.columns[list(columns)], axis=1)
    return trimmed if filled.all() else trimmed[filled]


def _spelt_as(frame: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    """Give a column the user's spelling where only the case differs and no other column fits."""
    renames = {}
    for name in set(wanted).difference(frame.columns):
        alike = [column for column in frame.columns if column.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            renames[alike[0]] = name
    return frame.rename(columns=renames)


def _assignments(row: str) -> dict[str, str]:
    pairs = [field.partition("=") for field in next(csv.reader([row], skipinitialspace=True))]
    if not pairs or not all(sign for _, sign, _ in pairs):
        raise ValueError(f"--at must look like speed=21 or wt=3,cyl=6, not {row!r}")
    return {tidy_name(name).strip("`"): value for name, _, value in pairs}
