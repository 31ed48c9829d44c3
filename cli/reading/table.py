"""The user's table: the columns that a command asks for, typed, checked and complete."""

import contextlib
import csv
import re
from argparse import Namespace
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from exactbayes.cli.reading import dates, labels, numbers
from exactbayes.cli.reading.cells import Cells, as_measurements, tidy_name, without_blanks
from exactbayes.cli.reading.formats import read_cells
from exactbayes.cli.reading.summary_rows import FOOTER_ROWS, find_summary
from exactbayes.models.core.checks import name_rows
from exactbayes.models.data.frames import as_plain, holds_labels, is_absent, pick

_DECLARED_LABELS = re.compile(r"\b(?:C|factor)\(\s*(?:`([^`]*)`|([\w.]+))\s*[,)]")
_SUMMARY_COLUMNS = 30  # more add time, and no evidence that is needed


class Table:
    """Cells that are read as numbers, dates or labels only once a command needs them.

    Attributes
    ----------
    notes
        What the reader did that the user should know.
    declared
        The columns that the user has called labels, in which every spelling is a level.
    """

    def __init__(self, name: str, cells: Cells, args: Namespace, wanted: Collection[str]) -> None:
        self.name, self.args, self.separator = name, args, cells.separator
        self.notes = list(cells.notes)
        self.n_used = self.n_dropped = 0
        formula = tidy_name(getattr(args, "formula", ""))
        self.declared = {quoted or bare for quoted, bare in _DECLARED_LABELS.findall(formula)}
        self._read: dict[str, pd.Series] = {}
        self._as_text: set[str] = set()
        frame = without_blanks(cells.frame).rename_axis("row")  # for messages about rows
        if args.skip_footer:
            frame = frame.iloc[: -args.skip_footer]
            self.notes.append(f"rows skipped at the end: {args.skip_footer}")
        if (frame.columns == "").any():
            self.notes.append("columns without a name are left out")
        self._with_unnamed = frame
        self.cells = _spelt_as(frame.loc[:, frame.columns != ""], wanted)
        if self.cells.empty:
            raise ValueError(f"{name} has no rows of data below its header")
        if blank := frame.index[-1] - frame.index[0] + 1 - len(frame):
            self.notes.append(f"blank rows skipped among the data: {blank}")

    @classmethod
    def open(cls, args: Namespace, wanted: Collection[str]) -> Self:
        """Read the data file, in which the user has named the columns `wanted`."""
        table = cls(args.file, read_cells(args.file, args, wanted), args, wanted)
        if args.skip_footer != 0:
            table._refuse_summary_rows(wanted)
        return table

    @property
    def columns(self) -> list[str]:
        """The distinct names of the columns."""
        return list(dict.fromkeys(self.cells.columns))

    def declare_groups(self, names: Collection[str]) -> None:
        """Have these columns read as text, so that 01 is the same group among any other labels."""
        self.declared.update(names)
        self._as_text.update(names)

    def read(self, names: Iterable[str]) -> pd.DataFrame:
        """Return typed columns, missing values and all, indexed by row of the file."""
        cells = pick(self.cells, dict.fromkeys(names))
        typed = {
            name: self._levels(column) if name in self.declared else self._typed(column)
            for name, column in cells.items()
        }
        return pd.DataFrame(typed, index=cells.index, copy=False)

    def complete(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Refuse rows with missing values, or on request drop them; count the rows either way."""
        absent = self._absent(
            frame, self.args.drop_missing, "; --drop-missing leaves such rows out"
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
                text = as_measurements(column).dropna()
                stray = text[~numbers.is_number(text)]
                row, cell = next(iter((stray if len(stray) else column.dropna()).items()))
                raise ValueError(
                    f"column {name!r} must hold numbers, all written one way, "
                    f"but has {cell!r} in row {row}"
                )

    def new_rows(
        self, names: Collection[str], optional: Collection[str] = ()
    ) -> pd.DataFrame | None:
        """Return the rows of ``--predict`` or ``--at``, or None if neither was given."""
        return read_new_rows(self.args, names, optional, self._as_text, self.columns)

    @staticmethod
    def _absent(frame: pd.DataFrame, allowed: bool, advice: str) -> np.ndarray:
        absent = np.zeros(len(frame), dtype=bool)
        for name, column in frame.items():
            absent |= is_absent(as_plain(column))
            if absent.any() and not allowed:
                rows = name_rows(absent, frame.index)
                raise ValueError(
                    f"column {name!r} has missing or infinite values in {rows}{advice}"
                )
        return absent

    def _typed(self, cells: pd.Series) -> pd.Series:
        """Read a column as numbers, else as dates, else as labels."""
        values = self._values(cells)
        if values is None:
            values = labels.read_labels(cells)
            labels.refuse_two_spellings(values)
            labels.refuse_unread_values(values)
            self._as_text.add(str(cells.name))
        return values

    def _levels(self, cells: pd.Series) -> pd.Series:
        """Read declared labels. They sort as numbers or dates, unless that would merge or round."""
        text, values = labels.read_labels(cells), None
        if cells.name in self._as_text and cells.infer_objects().dtype.kind == "f":
            text = text.str.removesuffix(".0")  # SPSS stores subject 308 as 308.0
        with contextlib.suppress(ValueError):  # what a label might mean as a number is no matter
            values = None if cells.name in self._as_text else self._values(cells)
        if values is not None:
            is_rounded = values.dtype.kind in "iuf" and values.abs().max() >= 2**53
            if not is_rounded and values.nunique() == text[values.notna()].nunique():
                return values
            shown = sorted(text.dropna().unique())[:6]
            self.notes.append(f"each spelling in {cells.name!r} is a label of its own: {shown}")
        self._as_text.add(str(cells.name))
        return labels.in_numeric_order(text)

    def _values(self, cells: pd.Series) -> pd.Series | None:
        """Return a column of numbers, dates or a stored type, or None for one of labels."""
        if cells.name in self._read:
            return self._read[str(cells.name)]
        cells = cells.infer_objects()
        if not (pd.api.types.is_string_dtype(cells.dtype) and holds_labels(as_plain(cells))):
            return cells
        if numbers.holds_words(cells):
            return None
        cells = cells if cells.dtype == object else cells.astype("str")
        values = numbers.read_numbers(cells, self.args.decimal or ".,", self._usual_marks)
        return dates.read_dates(cells, self.args.date_format) if values is None else values

    @cached_property
    def _usual_marks(self) -> set[str]:
        if self.args.decimal:
            return {self.args.decimal}
        text = [cell for cell in self.cells.head(1000).to_numpy().ravel() if isinstance(cell, str)]
        return numbers.decimal_marks(pd.Series(text, dtype="str"), self.separator)

    def _refuse_summary_rows(self, wanted: Collection[str]) -> None:
        distinct = self.cells.loc[:, ~self.cells.columns.duplicated()]
        names = sorted(distinct.columns, key=lambda name: name not in wanted)[:_SUMMARY_COLUMNS]
        columns = [self._numbers_in(distinct[name]) for name in names]
        columns = [column for column in columns if column is not None]
        cells = self._with_unnamed.iloc[:, :_SUMMARY_COLUMNS]
        if not columns or not (found := find_summary(np.array(columns).T, cells)):
            return
        footer = len(cells) - found.start + (self.args.skip_footer or 0)
        is_last = found.start > 0 and len(cells) - found.start <= FOOTER_ROWS
        remedy = f"--skip-footer {footer} leaves it out" if is_last else "delete such rows"
        raise ValueError(
            f"row {cells.index[found.row]} of {self.name} holds the {found.statistic} of other "
            f"rows, so it seems to be no observation: {remedy}, and --skip-footer 0 keeps it"
        )

    def _numbers_in(self, cells: pd.Series) -> np.ndarray | None:
        """Return a column that is mostly numbers, with NaN for a word such as Total."""
        if not numbers.mostly_numbers(cells):
            return None
        with contextlib.suppress(ValueError):  # it is raised again if the column is used
            if (values := self._values(cells)) is None:
                values = self._values(cells.where(numbers.is_number(cells)))
            else:
                self._read[str(cells.name)] = values
            return None if values is None else values.to_numpy(float, na_value=np.nan)
        return None


def read_new_rows(
    args: Namespace,
    names: Collection[str],
    optional: Collection[str],
    as_text: set[str],
    known: list[str],
) -> pd.DataFrame | None:
    """Read the columns `names` of new rows, for data with the columns `known`."""
    # The layout of the data file says nothing about that of the other.
    layout = dict.fromkeys(["sheet", "separator", "header_row", "skip_footer"])
    args = Namespace(**vars(args) | layout)
    if args.predict:
        source, cells = args.predict, read_cells(args.predict, args, names)
    elif args.at:
        rows = [_assignments(row) for row in args.at]
        source, cells = "--at", Cells(pd.DataFrame(rows, range(1, len(rows) + 1), dtype="str"))
        args.decimal = "."
    else:
        return None
    try:
        table = Table(source, cells, args, names)
        if args.at:
            pick(pd.DataFrame(columns=known), table.columns)  # refuses a misspelt name
            if absent := [n for n in names if n not in table.columns and n not in optional]:
                raise ValueError(f"a new row needs a value for {absent[0]!r} too")
        # Labels must be read as those of the data were, however like numbers these few look.
        table.declared, table._as_text = set(as_text), as_text
        new = table.read(n for n in names if n in table.columns or n not in optional)
        table._absent(new, allowed=False, advice="")
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    return new


def split_roles(text: str) -> tuple[str, list[str]]:
    """Read ``y ~ a + b``, or a lone ``y``, as plain names; backticks protect a ~ or a +."""
    sides = re.split(r"~(?=(?:[^`]*`[^`]*`)*[^`]*$)", text)
    names = [re.findall(r"(?:`[^`]*`|[^+])+", side) or [""] for side in sides]
    if len(sides) > 2:
        raise ValueError(f"{text!r} must have the form 'response ~ column'")
    others = [tidy_name(name).strip("`") for side in names[1:] for name in side]
    return tidy_name(sides[0]).strip("`"), others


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
