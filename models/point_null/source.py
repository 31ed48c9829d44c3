"""Take a test's samples from columns, and remember their names and the rows left out."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_same_rows, name_rows
from exactbayes.models.data.labelled import with_labels
from exactbayes.models.data.missing import complete_rows

_MOST_LEVELS = 3000  # more come from a column of measurements or identifiers


class NoVariationError(ValueError):
    """The data are too few or too regular for the statistic to exist."""


class Source(NamedTuple):
    """Where a test's data came from.

    Attributes
    ----------
    names
        Of its groups or variables, in the test's order.
    response
        What was measured or counted in each of them, where that has a name of its own.
    n_used, n_dropped
        Numbers of rows. `n_used` is None for a test of a reported statistic or table.
    """

    names: tuple[str, ...] = ()
    response: str | None = None
    n_used: int | None = None
    n_dropped: int = 0

    @classmethod
    def of(cls, columns: dict[str, Any], n_used: int | None, n_dropped: int) -> "Source":
        """Name the columns as pandas does, or else by their keys. Two may share a name."""
        names = tuple(name_of(column, key) for key, column in columns.items())
        if len(set(names)) < len(names):
            return cls(("the first sample", "the second sample"), names[0], n_used, n_dropped)
        return cls(names, None, n_used, n_dropped)


class Roles(NamedTuple):
    """The columns on the two sides of a formula, gaps and all. ``cbind`` gives a frame."""

    response: Any
    terms: list[Any]

    def columns(self, count: int, forms: str) -> list[Any]:
        """Return the columns from left to right, which must be `count`."""
        columns = self.terms if self.response is None else [self.response, *self.terms]
        if len(columns) != count:
            raise ValueError(f"this test takes {forms}, not {len(columns)} variables")
        return columns


def name_of(column: Any, default: str) -> str:
    """Return the name of a Series, or `default` for data that have none."""
    name = getattr(column, "name", None)
    return (name or default) if isinstance(name, str | None) else f"column {name}"


def without_gaps(missing: Any, **columns: Any) -> tuple[list[Any], int]:
    """Return columns of the same rows, less any that `missing` drops, and the number of those."""
    check_same_rows(**columns)
    complete, kept = complete_rows(missing, **columns)
    return complete, 0 if kept is None else int(np.sum(~kept))


def factorize(name: str, column: Any) -> tuple[NDArray[np.intp], pd.Index]:
    """Return (n,) codes, and the labels that occur, sorted or in the order of the categories."""
    if np.ndim(column) != 1:
        raise ValueError(f"{name} must be one column of labels, not of shape {np.shape(column)}")
    column = pd.Series(with_labels(column))
    (codes, levels), name = pd.factorize(column, sort=True), name_of(column, name)
    if (codes < 0).any():
        raise ValueError(f"{name} has missing values in {name_rows(codes < 0, column)}")
    if len(levels) < 2:
        raise NoVariationError(f"{name} needs at least two different labels")
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"{name} has {len(levels)} different values, too many for labels")
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        levels = levels.map(int)
    return codes, pd.Index(list(levels), name=column.name)


def two_groups(group: pd.Series) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """Return each row's group, 0 or 1, and the groups' names, such as ``"dose low"``."""
    codes, levels = factorize("the group", group)
    if len(levels) > 2:
        raise ValueError(
            f"{group.name!r} must have two groups, but has {len(levels)}: {levels[:6].tolist()}. "
            "Keep the rows of two, or see the tests of ANOVA, of tables and of a correlation"
        )
    return codes, tuple(f"{group.name} {level}" for level in levels)


def split_by_group(
    y: pd.Series, group: pd.Series, subject: pd.Series | None, missing: str
) -> tuple[list[pd.Series], Source]:
    """Return the two groups' values; with subjects, as pairs in the order of their first rows."""
    columns = {"y": y, "group": group} | ({} if subject is None else {"subject": subject})
    (values, labels, *subjects), _ = without_gaps(missing, **columns)
    codes, names = two_groups(labels)
    rows = [np.flatnonzero(codes == code) for code in (0, 1)]
    if subjects:
        rows = _pair_rows(subjects[0], codes, missing)
    samples = [values.iloc[each].reset_index(drop=True) for each in rows]
    n_used = sum(map(len, rows))
    return samples, Source(names, name_of(y, "y"), n_used, len(y) - n_used)


def _pair_rows(subject: pd.Series, codes: NDArray[np.intp], missing: str) -> list[NDArray[np.intp]]:
    pairs, distinct = pd.factorize(subject)
    if (repeated := pd.Index(2 * pairs + codes).duplicated()).any():
        raise ValueError(
            f"a {subject.name} repeats in its group, in {name_rows(repeated, subject)}"
        )
    rows = np.full((2, len(distinct)), -1)
    rows[codes, pairs] = np.arange(len(pairs))
    if not (is_whole := (rows >= 0).all(axis=0)).any():
        raise ValueError(f"no {subject.name} is in both groups, so there are no pairs")
    if missing != "drop" and not is_whole.all():
        raise ValueError(
            f'{name_rows(~is_whole[pairs], subject)}: no partner; missing="drop", or '
            "--drop-missing, leaves such rows out"
        )
    return list(rows[:, is_whole])
