"""Take the samples of a test from a table, whether it is wide or long."""

from argparse import Namespace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from exactbayes.cli.reading.cells import tidy_name
from exactbayes.cli.reading.table import Table, split_roles
from exactbayes.models.core.types import Array


class Columns(NamedTuple):
    """The table, the columns that the user named, and the group of ``response ~ group``."""

    table: Table
    names: list[str]
    group: str | None

    @classmethod
    def open(cls, args: Namespace) -> Self:
        """Read the file."""
        names, group = [tidy_name(name) for name in args.columns], None
        if len(names) == 1:
            response, others = split_roles(names[0])
            if len(others) > 1:
                raise ValueError(f"{names[0]!r} must have one column on the right")
            names, group = [response], others[0] if others and others != ["1"] else None
        wanted = *names, group, args.pair_by, args.count_column, *(args.given or ())
        table = Table.open(args, [tidy_name(name) for name in wanted if name])
        if not names and len(table.columns) > 1:
            raise ValueError(
                f'name one column, two, or "response ~ group", from {table.columns[:20]}'
            )
        return cls(table, names or table.columns, group)

    @property
    def named(self) -> list[str]:
        """The distinct columns, with the group first."""
        return list(dict.fromkeys([self.group, *self.names] if self.group else self.names))


def outcomes(columns: Columns, args: Namespace) -> Array:
    """Return one column of two labels as zeros and ones."""
    table, names, group = columns
    if len(names) != 1 or group:
        raise ValueError("a test of a proportion takes one column")
    return _successes(table, table.complete(table.read(names))[names[0]], args)


def two_outcomes(columns: Columns, args: Namespace) -> list[Array]:
    """Return the zeros and ones of A and of B, which are two groups or two columns."""
    table, names, group = columns
    if len(columns.named) != 2:
        raise ValueError('a test of two proportions takes "outcome ~ group", or two columns')
    if group:
        table.declared.add(group)
        frame = table.complete(table.read(columns.named))
        levels, labels = _two_levels(frame[group])
        values, is_a = frame[names[0]], (frame[group] == levels[0]).to_numpy()
        names = [f"{group} {label}" for label in labels]
    else:
        first, second = (table.complete(table.read([name]))[name] for name in names)
        values = pd.concat([first, second]).rename("a value")
        is_a = np.arange(len(values)) < len(first)
    table.notes.append(f"A is {names[0]}, and B is {names[1]}")
    successes = _successes(table, values, args)
    return [successes[is_a], successes[~is_a]]


def categories(columns: Columns, args: Namespace) -> list[pd.Series]:
    """Return the labels of a table's rows and of its columns, then any column of counts."""
    table, names = columns.table, columns.named
    if len(names) != 2:
        raise ValueError("a test of a contingency table takes two different columns")
    table.declared |= set(names)
    counts = [tidy_name(args.count_column)] if args.count_column else []
    frame = table.read(names + counts)
    table.check_numbers(frame[counts])
    table.notes.append(f"the table has {names[0]} in its rows and {names[1]} in its columns")
    return [column for _, column in table.complete(frame).items()]


def to_correlate(columns: Columns, covariates: list[str]) -> pd.DataFrame:
    """Return two or more columns of numbers and the covariates; more than two may have gaps."""
    table, names, covariates = columns.table, columns.named, list(map(tidy_name, covariates))
    if len(names) < 2 or set(names) & set(covariates):
        raise ValueError("a test of a correlation takes two different columns, or more")
    frame = table.read(names + covariates)
    table.check_numbers(frame)
    if len(names) == 2:
        return table.complete(frame)
    table.n_used = len(frame)
    table.notes.append("each pair uses the rows in which it is complete")
    table.notes.append(f"the model, and any check by samplers, is of {names[0]} and {names[1]}")
    return frame


def one_or_two(columns: Columns, args: Namespace) -> list[Array]:
    """Return one sample, or two whose difference is the first less the second."""
    table, names, group = columns
    if len(names) > 2:
        raise ValueError('name one column, two, or "response ~ group"')
    if group:
        return _by_group(table, names[0], group, args)
    if args.pair_by:
        raise ValueError('--pair-by goes with "response ~ group"; two columns take --paired')
    if args.paired and len(names) == 1:
        raise ValueError("--paired needs two columns")
    frame = table.read(names)
    if frame.shape[1] < len(names):
        raise ValueError("the two columns must differ")
    if len(names) == 2:
        table.notes.append(f"the difference is {names[0]} less {names[1]}")
    if args.paired:
        return _together(table, frame)
    # Separate samples: a gap in one column costs the other nothing.
    samples = [_together(table, frame[[name]])[0] for name in names]
    if len(names) == 2:
        table.notes.append("each value counts as a row, as the samples are not paired")
    return samples


def _successes(table: Table, column: pd.Series, args: Namespace) -> Array:
    from exactbayes.models.logistic.response import read_response

    response = read_response(column, None, args.success)
    table.notes.append(f"a success is {column.name} = {response.success}")
    return response.successes


def _two_levels(group: pd.Series) -> tuple[list, list[str]]:
    levels = list(group.drop_duplicates().sort_values())
    labels = [f"{level:.15g}" if isinstance(level, float) else str(level) for level in levels]
    if len(levels) != 2:
        raise ValueError(
            f"column {group.name!r} must have two groups, but has {len(levels)}: {labels[:6]}. "
            "For two columns of numbers, see --paired and --kind correlation"
        )
    return levels, labels


def _together(table: Table, frame: pd.DataFrame) -> list[Array]:
    table.check_numbers(frame)
    return list(table.complete(frame).to_numpy(dtype=float).T)


def _by_group(table: Table, response: str, group: str, args: Namespace) -> list[Array]:
    if args.paired and not args.pair_by:
        raise ValueError("say which rows belong together: --pair-by COLUMN names each row's pair")
    table.declared |= {group, args.pair_by}
    frame = table.read([response, group, *filter(None, [args.pair_by])])
    table.check_numbers(frame[[response]])
    frame = table.complete(frame)
    levels, labels = _two_levels(frame[group])
    table.notes.append(f"the difference is {group} {labels[0]} less {group} {labels[1]}")
    if not args.pair_by:
        return [frame.loc[frame[group] == level, response].to_numpy(float) for level in levels]
    _refuse(
        frame, frame.duplicated([group, args.pair_by]), f"repeats a {args.pair_by} in its group"
    )
    single = ~frame[args.pair_by].duplicated(keep=False)
    if not args.drop_missing:
        _refuse(frame, single, "has no partner; --drop-missing leaves such rows out")
    table.n_used -= int(single.sum())
    table.n_dropped += int(single.sum())
    paired = frame[~single]
    wide = paired.pivot(index=args.pair_by, columns=group, values=response)
    wide = wide.reindex(index=paired[args.pair_by].unique(), columns=levels)  # in the file's order
    return list(wide.to_numpy(dtype=float).T)


def _refuse(frame: pd.DataFrame, rows: pd.Series, fault: str) -> None:
    if rows.any():
        raise ValueError(f"row {frame.index[rows][0]} {fault}")
