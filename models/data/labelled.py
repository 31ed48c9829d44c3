"""Vectors and matrices with one entry per column, matched by name where they have names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_array, check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.frames import as_frame

type Columns = tuple[str, ...]

_ASYMMETRY = 1e-6  # on the correlation scale; a matrix computed in float32 passes


class ColumnSettings:
    """A frozen dataclass whose arrays and tuples have one entry per column along every axis.

    Once laid out for a model's columns it remembers them, so that it can serve another model
    that has the same columns in another order.
    """

    _columns: Columns = ()

    def laid_out_for(self, columns: Sequence[str]) -> Self:
        """Record the columns whose order the settings are in."""
        vars(self)["_columns"] = tuple(columns)
        return self

    def reordered(self: Any, columns: Sequence[str]) -> Any:
        """Return the settings in the order of `columns`, if those are the recorded ones."""
        if sorted(columns) != sorted(self._columns):
            return self
        order = name_order("the prior", self._columns, columns)
        changes: dict[str, Any] = {}
        for name in (field.name for field in fields(self)):
            if isinstance(value := getattr(self, name), np.ndarray):
                changes[name] = value[np.ix_(*[order] * value.ndim)]
            elif isinstance(value, tuple):
                changes[name] = tuple(value[i] for i in order)
        return replace(self, **changes)


def by_name(
    name: str, setting: Any, labels: Iterable[object], axes: Iterable[int] | None = None
) -> Any:
    """Put a labelled setting in the order of `labels`, as an array; return any other as it is.

    A dict or a Series gives one entry for each label, and a frame one row and one column, unless
    `axes` picks one of the two. An axis that merely counts 0, 1, ... is read by position; in a
    square frame it runs as the other does.
    """
    table = with_labels(setting)
    if not isinstance(table, pd.Series | pd.DataFrame):
        return table
    wanted, array = [str(label) for label in labels], table.to_numpy()
    orders: dict[int, list[int] | None] = {}
    for axis in range(table.ndim) if axes is None else axes:
        given = table.axes[axis]
        counts = given.equals(pd.RangeIndex(len(given))) and set(map(str, given)) != set(wanted)
        is_keyed = isinstance(setting, Mapping) and axis in (-1, table.ndim - 1)
        orders[axis] = None if counts and not is_keyed else name_order(name, given, wanted)
    named = next(filter(None, orders.values()), [])
    for axis, order in orders.items():
        if order or array.shape[axis] == len(named):
            array = array.take(order or named, axis=axis)
    return array


def with_labels(setting: Any) -> Any:
    """Return whatever carries labels as a Series or a frame, and anything else as it is."""
    if hasattr(setting, "to_pandas"):  # polars, Arrow and xarray
        return setting.to_pandas()
    if isinstance(setting, Mapping):
        is_table = any(isinstance(v, Mapping) or np.ndim(v) for v in setting.values())
        return pd.DataFrame(dict(setting)) if is_table else pd.Series(dict(setting))
    if isinstance(setting, list | tuple) and any(
        isinstance(row, Mapping | pd.Series) for row in setting[:1]
    ):
        return pd.DataFrame([dict(row) for row in setting])
    is_record_array = isinstance(setting, np.ndarray) and setting.dtype.names
    return pd.DataFrame(setting) if is_record_array else setting


def name_order(name: str, given: Iterable[object], wanted: Iterable[object]) -> list[int]:
    """Return where each of the `wanted` labels stands among the `given`, which must be the same."""
    names, targets = [str(label) for label in given], dict.fromkeys(map(str, wanted))
    places = {label: place for place, label in enumerate(names)}
    for label in names:
        if label not in targets:
            check_known(f"name in {name},", label, targets)
    if absent := [label for label in targets if label not in places]:
        raise ValueError(f"{name} has no value for {absent[:20]}")
    if len(places) < len(names):
        raise ValueError(f"{name} repeats the name {max(names, key=names.count)!r}")
    return [places[label] for label in targets]


def positions(name: str, labels: Any, columns: Columns) -> list[int]:
    """Return where each of `labels`, or a single one, stands among `columns`."""
    wanted = [str(label) for label in ([labels] if np.isscalar(labels) else labels)]
    for label in wanted:
        check_known(f"column in {name}", label, columns)
    if len(set(wanted)) < len(wanted):
        raise ValueError(f"{name} repeats a column: {wanted}")
    return [columns.index(label) for label in wanted]


def names_of(value: Any, axis: int = -1) -> Columns | None:
    """Return the labels along an axis of a mapping, Series or table; None if they only count."""
    if isinstance(value, Mapping) and axis == -1:
        return tuple(map(str, value))
    value = with_labels(value)
    if not isinstance(value, pd.Series | pd.DataFrame):
        return None
    labels = value.axes[axis]
    return None if labels.equals(pd.RangeIndex(len(labels))) else tuple(map(str, labels))


def by_column(name: str, value: Any, columns: Columns) -> Array:
    """Return (k,) or (m, k) entries in the order of `columns`; one number serves them all."""
    if isinstance(value, Mapping) and any(map(np.ndim, value.values())):
        value = as_frame(name, value)
    array = as_array(name, by_name(name, value, columns, axes=[-1]))
    if array.ndim > 2 or array.shape[-1:] not in ((), (len(columns),)):
        raise ValueError(f"{name} needs {len(columns)} entries, one a column, not {array.shape}")
    return np.broadcast_to(array, (*array.shape[:-1], len(columns)))


def weights_by_column(name: str, weights: Any, columns: Columns) -> Array:
    """Return (m, k) weights of linear combinations; a column that is not named has weight 0."""
    if isinstance(weights, list | tuple) and all(isinstance(row, Mapping) for row in weights):
        unnamed = dict.fromkeys((key for row in weights for key in row), 0.0)
        weights = [unnamed | dict(row) for row in weights]
    if (names := names_of(weights)) is None:
        if np.ndim(weights := with_labels(weights)) == 0 and len(columns) > 1:
            raise ValueError(f"{name} needs {len(columns)} entries, one a column, not one")
        return np.atleast_2d(by_column(name, weights, columns))
    given = np.atleast_2d(as_array(name, with_labels(weights)))
    matrix = np.zeros((len(given), len(columns)))
    matrix[:, positions(name, names, columns)] = given
    return matrix


def column_vector(name: str, value: Any, columns: Columns, *, positive: bool = False) -> Array:
    """Return one number for each column, (k,)."""
    vector = by_column(name, value, columns)
    if vector.ndim != 1:
        raise ValueError(f"{name} needs one number a column, not shape {vector.shape}")
    if positive and (vector <= 0).any():
        raise ValueError(f"{name} must be positive, not {vector}")
    return vector


def symmetric_matrix(name: str, value: Any, columns: Columns) -> Array:
    """Return a symmetric (k, k) matrix; a number or a vector is its diagonal."""
    matrix = by_column(name, by_name(name, value, columns), columns)
    if matrix.ndim == 1:
        matrix = np.diag(matrix)
    elif len(matrix) != len(columns):
        raise ValueError(f"{name} must be square, not of shape {matrix.shape}")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > _ASYMMETRY * np.outer(sd, sd)).any():
        raise ValueError(f"{name} must be symmetric")
    return as_array(name, (matrix + matrix.T) / 2)


def positive_definite(name: str, value: Any, columns: Columns) -> Array:
    """Return a `symmetric_matrix` that has a Cholesky factor."""
    matrix = symmetric_matrix(name, value, columns)
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise ValueError(f"{name} must be positive definite") from error
    return matrix


def numbered(count: int, prefix: str = "x") -> Columns:
    """Return the names of columns that came without any."""
    return tuple(f"{prefix}{i}" for i in range(count))
