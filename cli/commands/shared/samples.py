"""Take the one or two samples of a test from a table, whether it is wide or long."""

from argparse import Namespace

import pandas as pd

from exactbayes.cli.reading.cells import tidy_name
from exactbayes.cli.reading.table import Table, split_roles
from exactbayes.models.core.types import Array


def outcomes(args: Namespace) -> tuple[Table, Array]:
    """Return one column of two labels as zeros and ones."""
    from exactbayes.models.logistic.response import read_response

    table, names, group = _open(args)
    if len(names) != 1 or group:
        raise ValueError("a test of a proportion takes one column")
    frame = table.complete(table.read(names))
    response = read_response(frame[names[0]], None, args.success)
    table.notes.append(f"a success is {names[0]} = {response.success}")
    return table, response.successes


def two_columns(args: Namespace) -> tuple[Table, list[Array]]:
    """Return two columns of numbers, named as ``x y`` or as ``y ~ x``."""
    table, names, other = _open(args)
    names += [other] if other else []
    if len(set(names)) != 2:
        raise ValueError("a test of a correlation takes two different columns")
    return table, _together(table, table.read(names))


def one_or_two(args: Namespace) -> tuple[Table, list[Array]]:
    """Return one sample, or two whose difference is the first less the second."""
    table, names, group = _open(args)
    if group:
        return table, _by_group(table, names[0], group, args)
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
        return table, _together(table, frame)
    # Separate samples: a gap in one column costs the other nothing.
    samples = [_together(table, frame[[name]])[0] for name in names]
    if len(names) == 2:
        table.notes.append("each value counts as a row, as the samples are not paired")
    return table, samples


def _open(args: Namespace) -> tuple[Table, list[str], str | None]:
    names, group = [tidy_name(name) for name in args.columns], None
    if len(names) == 1:
        response, others = split_roles(names[0])
        if len(others) > 1:
            raise ValueError(f"{names[0]!r} must have one column on the right")
        names, group = [response], others[0] if others and others != ["1"] else None
    table = Table.open(args, [name for name in (*names, group, args.pair_by) if name])
    if not names and len(table.columns) == 1:
        names = table.columns
    if len(names) not in (1, 2):
        raise ValueError(f'name one column, two, or "response ~ group", from {table.columns[:20]}')
    return table, names, group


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
    levels = list(frame[group].drop_duplicates().sort_values())
    labels = [f"{level:.15g}" if isinstance(level, float) else str(level) for level in levels]
    if len(levels) != 2:
        raise ValueError(
            f"column {group!r} must have two groups, but has {len(levels)}: {labels[:6]}. "
            "For two columns of numbers, see --paired and --kind correlation"
        )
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
