"""Vectors and matrices with one entry per column, matched by name where they have names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.checks import as_array, check_known
from exactbayes.models.protocol import Array

type Columns = tuple[str, ...]

_ASYMMETRY = 1e-6  # on the correlation scale; a matrix computed in float32 passes


def positions(name: str, labels: Any, columns: Columns) -> list[int]:
    """Return where each of `labels`, or a single one, stands among `columns`."""
    wanted = [str(label) for label in ([labels] if np.isscalar(labels) else labels)]
    for label in wanted:
        check_known(f"column in {name}", label, columns)
    if len(set(wanted)) < len(wanted):
        raise ValueError(f"{name} repeats a column: {wanted}")
    return [columns.index(label) for label in wanted]


def in_column_order(name: str, labels: Any, columns: Columns) -> list[int]:
    """Return the order that sorts entries named by `labels` as `columns` are sorted."""
    given = positions(name, labels, columns)
    if missing := [column for i, column in enumerate(columns) if i not in given]:
        raise ValueError(f"{name} has no entry for the columns {missing}")
    return np.argsort(given).tolist()


def names_of(value: Any) -> list[Any] | None:
    """Return the labels along the last axis of a mapping, Series or table, if it has any."""
    if isinstance(value, Mapping):
        return list(value)
    labels = value.index if isinstance(value, pd.Series) else getattr(value, "columns", None)
    return None if labels is None or isinstance(labels, pd.RangeIndex) else list(labels)


def by_column(name: str, value: Any, columns: Columns) -> Array:
    """Return (k,) or (m, k) entries in the order of `columns`; one number serves them all."""
    array = as_array(name, list(value.values()) if isinstance(value, Mapping) else value)
    if (labels := names_of(value)) is not None:
        array = array.T if isinstance(value, Mapping) else array
        array = array[..., in_column_order(name, labels, columns)]
    if array.ndim > 2 or array.shape[-1:] not in ((), (len(columns),)):
        raise ValueError(f"{name} needs {len(columns)} entries, one a column, not {array.shape}")
    return np.broadcast_to(array, (*array.shape[:-1], len(columns)))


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
    matrix = by_column(name, value, columns)
    if matrix.ndim == 1:
        matrix = np.diag(matrix)
    elif len(matrix) != len(columns):
        raise ValueError(f"{name} must be square, not of shape {matrix.shape}")
    elif (labels := names_of(value)) is not None:
        rows = names_of(value.T) if isinstance(value, pd.DataFrame) else None
        matrix = matrix[in_column_order(name, rows or labels, columns)]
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
