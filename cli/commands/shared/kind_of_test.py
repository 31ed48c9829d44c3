"""Choose the test that the options ask for, or else the one that fits the columns' types."""

from __future__ import annotations

import copy
from argparse import Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from exactbayes.cli.commands.shared.samples import Columns

_NULL = "null", "null_interval"
# The options that pass straight to each kind's class, then those that say what its data are.
SETTINGS = {
    "t": ("scale", "slab_location", "slab_df", *_NULL),
    "mean": ("noise_sd", "slab_sd", "slab_mean", *_NULL),
    "proportion": ("slab", *_NULL),
    "correlation": ("eta", *_NULL),
    "proportions": ("slab",),
    "contingency": ("concentration", "fixed"),
}
_DATA_OPTIONS = {
    "t": ("t", "means", "sds", "n_other", "paired", "pair_by", "variances"),
    "mean": (),
    "proportion": ("successes", "success"),
    "correlation": ("r", "given"),
    "proportions": ("successes", "successes_other", "n_other", "success"),
    "contingency": ("counts", "count_column"),
}
_MOST_CODES = 10  # whole numbers with more values are measurements, not codes of groups


def given(args: Namespace, names: Iterable[str]) -> list[str]:
    """Return those of the options that the user has given."""
    return [name for name in names if getattr(args, name) is not None]


def flag(name: str) -> str:
    """Spell an option as the user does."""
    return "--" + name.replace("_", "-")


def choose(args: Namespace, columns: Columns | None) -> str:
    """Return the kind of test, refusing an option that it would ignore."""
    options = {kind: own + _DATA_OPTIONS[kind] for kind, own in SETTINGS.items()}
    used = given(args, dict.fromkeys(name for names in options.values() for name in names))
    possible = [kind for kind, names in options.items() if set(used) <= set(names)]
    if args.kind or len(possible) < 2 or columns is None:
        chosen = args.kind or max(options, key=lambda kind: len(set(used) & set(options[kind])))
    else:
        chosen, reason = _fit(columns)
        columns.table.notes.append(f"{reason}, so the test is --kind {chosen}")
    for name in used:
        if name not in options[chosen]:
            owner = next(kind for kind, names in options.items() if name in names)
            raise ValueError(f"{flag(name)} belongs to the {owner} test, not the {chosen} test")
    if chosen == "mean" and None in (args.noise_sd, args.slab_sd):
        raise ValueError("a test of a mean with known noise needs --noise-sd and --slab-sd")
    return chosen


def _fit(columns: Columns) -> tuple[str, str]:
    """Return the kind that suits the columns, and why."""
    table, names, group = copy.copy(columns.table), columns.names, columns.group
    table.notes, table.declared = [], {group} if group else set()  # the real reading comes later
    read = table.read([*names, group] if group else names)
    values = [column.dropna() for _, column in read.items()]
    if len(names) > 2:
        return "correlation", "there are more than two columns"
    if group and len(values) == 2:
        return _fit_groups(*values)
    if len(values) == 1:
        if _is_binary(values[0]):
            return "proportion", f"{names[0]} has at most two values"
        return "t", f"{names[0]} holds measurements"
    are_labels = [_is_labels(column) or column.isin([0, 1]).all() for column in values]
    if all(are_labels):
        return "contingency", "both columns hold categories"
    if any(are_labels) and _is_binary(values[are_labels.index(True)]):
        measured, labels = names if are_labels[1] else names[::-1]
        raise ValueError(
            f'{labels!r} has two values and {measured!r} more: write "{measured} ~ {labels}" to '
            "compare two groups, or name the test with --kind"
        )
    return "t", "both columns hold measurements"


def _fit_groups(response: pd.Series, group: pd.Series) -> tuple[str, str]:
    y, x, n_groups = response.name, group.name, group.nunique()
    are_codes = n_groups <= _MOST_CODES and (group.dtype.kind != "f" or _is_whole(group))
    are_groups = n_groups <= 2 or are_codes or _is_labels(group)
    if _is_binary(response) and n_groups == 2:
        return "proportions", f"{y} and {x} have two values each"
    if _is_binary(response) or _is_labels(response):
        if not are_groups:
            raise ValueError(
                f"{y!r} holds categories and {x!r} measurements: see the command logistic"
            )
        return "contingency", f"{y} and {x} hold categories"
    if are_groups:
        return "t", f"{y} holds measurements and {x} groups"
    return "correlation", f"{y} and {x} hold measurements"


def _is_labels(column: pd.Series) -> bool:
    """Tell labels from numbers, among which a stray word is a slip for the test to report."""
    from exactbayes.cli.reading.numbers import mostly_numbers

    if column.dtype.name == "category":
        return True
    return column.dtype.kind not in "iufMm" and not mostly_numbers(column.astype("str"))


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool((column % 1 == 0).all())


def _is_binary(column: pd.Series) -> bool:
    if _is_whole(column):
        return bool(column.isin([0, 1]).all()) or column.nunique() == 2 < len(column)
    return _is_labels(column) and column.nunique() <= 2
