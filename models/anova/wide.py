"""Turn a table with one row for each subject into one with a row for each measurement."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import name_rows
from exactbayes.models.data.frames import as_frame, pick

SUBJECT = "subject"  # the name that a row gets where no column identifies it

type Cells = Sequence[str] | Mapping[str, Any]


def to_long(
    data: Any, response: str, within: Sequence[str], columns: Cells, subject: str | None
) -> tuple[pd.DataFrame, str]:
    """Stack `columns` into `response`; return the table and the name of its subject column."""
    data, cells = as_frame("data", data), _cells(within, columns)
    measured, rest = pick(data, cells), data.drop(columns=list(cells))
    if subject is None:
        subject, rest = SUBJECT, rest.assign(**{SUBJECT: np.arange(len(data))})
        repeated = data[SUBJECT].duplicated() if SUBJECT in data else np.zeros(len(data), bool)
    else:
        repeated = pick(rest, [subject])[subject].duplicated() & rest[subject].notna()
    if repeated.any():
        raise ValueError(
            f"a wide table has one row for each {subject}, but {name_rows(repeated, data)} "
            "repeats one"
        )
    for name in {response, *within}.intersection(rest.columns):
        raise ValueError(f"the data already have a column {name!r}: choose another name")
    long = pd.concat([rest.assign(**{response: measured[column]}) for column in cells])
    for name, levels in zip(within, zip(*cells.values(), strict=True), strict=True):
        long[name] = pd.Categorical(np.repeat(levels, len(data)), list(dict.fromkeys(levels)))
    return long, subject


def _cells(within: Sequence[str], columns: Cells) -> dict[str, tuple[str, ...]]:
    """Return each column's levels; without stated ones, they end its name, joined by ``_``."""
    stated = columns if isinstance(columns, Mapping) else dict.fromkeys(columns)
    if isinstance(columns, str) or len(stated) < 2 or not within:
        raise ValueError("a wide table needs two or more columns, and the within factors' names")
    cells = {}
    for column, levels in stated.items():
        if levels is None:
            levels = str(column).split("_")[-len(within) :] if len(within) > 1 else column
        cells[str(column)] = tuple(map(str, np.atleast_1d(levels)))
        if len(cells[str(column)]) != len(within):
            raise ValueError(
                f"the column {column!r} needs a level of each of {', '.join(within)}: "
                "state them, or end its name with them, joined by _"
            )
    return cells
