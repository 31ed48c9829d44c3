"""The result as a person reads it. Every piece of text is printed as it is, never as markup."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TextIO

import pandas as pd
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from exactbayes.cli.options import Analysis, printable

if TYPE_CHECKING:
    from exactbayes.inference import Validation

_MAX_ROWS = 200
_UNWRAPPED = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which here means "disagrees"


def printer(output: TextIO) -> Callable[[RenderableType], None]:
    """Return a function that prints to `output`, wrapping lines only for a terminal."""
    if hasattr(output, "reconfigure"):
        output.reconfigure(errors="backslashreplace")  # σ and ² on a legacy code page
    return _Console(file=output, width=None if output.isatty() else _UNWRAPPED).print


def exact_result(analysis: Analysis, summary: pd.DataFrame, prob: float) -> Group:
    """Lay out the data, the model, the exact posterior and the family's own results."""
    parts: list[RenderableType] = []
    if table := analysis.table:
        dropped = f", {table.n_dropped} dropped for missing values" if table.n_dropped else ""
        parts += _section("Data", f"{table.name}: {table.n_used} rows{dropped}", *table.notes)
    parts += _section("Model", *analysis.model.describe().split("\n"))
    if hasattr(analysis.exact, "estimates"):  # a test names the hypothesis behind each row
        summary = analysis.exact.estimates(prob)
    tables = [summary] if len(summary) else []
    heading = f"Exact posterior, with {100 * prob:g}% intervals" if tables else "Exact evidence"
    parts += _section(heading, *tables, analysis.exact.describe_evidence())
    numbers = {k: v for k, v in analysis.results.items() if isinstance(v, float | str)}
    parts += _section("Result", numbers) if numbers else []
    for key, value in analysis.results.items():
        parts += [] if key in numbers else _section(key.replace("_", " ").capitalize(), value)
    return Group(*parts[1:])


def validation(result: Validation) -> Group:
    """Lay out the samplers' estimates and the verdict."""
    return Group(*_section(f"Samplers beside the exact result (seed {result.seed})"), result)


def skipped(reason: str) -> Group:
    """Say why there is no verdict."""
    return Group(*_section("Samplers skipped", f"The exact result is not checked: {reason}"))


def _section(heading: str, *contents: Any) -> list[RenderableType]:
    parts: list[RenderableType] = [Text(), Text(heading, style="bold")]
    for content in contents:
        if isinstance(content, pd.DataFrame | pd.Series):
            parts.append(_table(pd.DataFrame(content)))
            if len(content) > _MAX_ROWS:
                parts.append(Text(f"{_MAX_ROWS} of {len(content)} rows; --json has them all"))
        elif isinstance(content, Mapping):
            parts += [Text(printable(f"{key}: {_cell(value)}")) for key, value in content.items()]
        else:
            parts.append(Text(printable(content)))
    return parts


def _table(frame: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    frame = frame.head(_MAX_ROWS)
    if frame.index.name or frame.index.inferred_type == "string":
        frame = frame.reset_index(names=frame.index.name or "", allow_duplicates=True)
    for name, column in frame.items():
        is_number = column.dtype.kind in "fi"
        header = Text(printable(name))
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    is_estimate = {"mean", "sd"} <= set(frame.columns) and frame.columns.is_unique
    for position, row in enumerate(frame.itertuples(index=False)):
        digits = _digits(frame.iloc[position]) if is_estimate else 5
        table.add_row(*(Text(printable(_cell(value, digits))) for value in row))
    return table


def _digits(row: pd.Series) -> int:
    """Return enough digits to tell a mean from the ends of its interval."""
    mean, sd = row["mean"], row["sd"]
    if not (isinstance(mean, float) and isinstance(sd, float) and 0 < sd < abs(mean) < math.inf):
        return 5
    return min(max(5, 3 + math.ceil(math.log10(abs(mean) / sd))), 16)


def _cell(value: Any, digits: int = 7) -> str:
    if isinstance(value, float):
        return f"{value:z.{digits}g}"
    if isinstance(value, tuple):
        return " + ".join(value) or "(none)"
    return str(value)
