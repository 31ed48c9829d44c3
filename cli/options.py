"""The options that several commands share, and the record that a command returns."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from exactbayes.cli.reading.table import Table
    from exactbayes.models import Answer, Exact, Family


class Analysis(NamedTuple):
    """What a command found.

    Attributes
    ----------
    table
        The data, or None where the command was given summary statistics.
    results
        The family's own results by JSON key: numbers, text, dicts of those, Series or frames.
    restated
        Further results for JSON alone, which the answer states in its own way.
    answer
        What to print, where that is not ``exact.answer()``. The `results` are added to it.
    unchecked
        Why the samplers are not to be run, if they are not.
    """

    model: Family
    exact: Exact
    table: Table | None
    results: Mapping[str, Any]
    restated: Mapping[str, Any] = {}
    answer: Answer | None = None
    unchecked: str = ""


def add_file(parser: argparse.ArgumentParser, **settings: Any) -> None:
    """Declare the data file."""
    about = "CSV, TSV, Excel, Parquet, JSON, SPSS or Stata; - reads CSV from standard input"
    parser.add_argument("file", metavar="FILE", help=about, **settings)


def add_new_rows(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Declare the two ways to ask for predictions."""
    group = parser.add_argument_group("predictions").add_mutually_exclusive_group(required=required)
    group.add_argument("--predict", metavar="FILE", help="predict at the rows of this file")
    group.add_argument(
        "--at",
        action="append",
        metavar="COLUMN=VALUE,...",
        help="predict at this row; repeat for more rows",
    )


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Declare the options for reading, validation and output, which every command has."""
    add = parser.add_argument_group("reading the file").add_argument
    add("--drop-missing", action="store_true", help="leave out rows with missing values")
    add("--sheet", metavar="NAME", help="the sheet of a workbook that has several")
    add("--separator", metavar="CHAR", help="between fields (default: , ; | tab or space)")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where 1,234 could be either")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, where dates are ambiguous")
    add("--encoding", default="utf-8", help="such as cp1252 (default: UTF-8, or as marked)")
    add("--header-row", type=at_least(1), metavar="N", help="the row with the column names")
    add(
        "--skip-footer",
        type=at_least(0),
        metavar="N",
        help="leave out the last N rows; 0 keeps rows that look like totals",
    )

    add = parser.add_argument_group("output").add_argument
    add("--prob", type=probability, default=0.95, help="the mass of intervals (default: 0.95)")
    add("--json", action="store_true", help="print one JSON object, also for an error")
    add("--report", metavar="OUT.html", help="write a self-contained page with tables and plots")
    if parser.get_default("exact_only"):  # a command that fits nothing new
        return
    add("--save", metavar="OUT.nc", help="store the result as netCDF")

    add = parser.add_argument_group("the arithmetic check by samplers").add_argument
    add("--exact-only", action="store_true", help="skip the samplers")
    add("--checks", action="store_true", help="print the check's whole table")
    add("--seed", type=at_least(0), help="makes a run repeatable (default: drawn, and printed)")
    add("--draws", type=at_least(1), metavar="N", help="in each of four chains (default: 1000)")


def at_least(minimum: int) -> Callable[[str], int]:
    """Return an argument type for whole numbers from `minimum` up."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is no whole number of at least {minimum}")
        return int(text)

    return whole_number


def probability(text: str) -> float:
    """Read a number strictly between 0 and 1."""
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} does not lie strictly between 0 and 1")
    return float(text)
