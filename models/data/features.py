"""Build a design matrix from an array or a frame, through an optional feature map."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_array, as_table, index_of
from exactbayes.models.core.types import Array
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.frames import (
    as_frame,
    as_plain,
    has_names,
    holds_labels,
    pick,
    unpack_row,
)

type FeatureMap = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Gives new rows the form that the training input had, and maps them to features."""

    features: FeatureMap | None
    inputs: tuple[str, ...]  # the names of the columns of X
    kinds: Mapping[str, ColumnKind]  # of those columns if X was a frame, and else empty
    flat: bool  # X had shape (n,)
    columns: tuple[str, ...]  # the names of the features

    def __call__(self, new: Any) -> Array:
        """Return the (m, p) design matrix of new rows."""
        new = unpack_row(new, self.inputs)
        if self.features is None:
            return as_table("new", self._arrange(new))[0]
        matrix, names = _apply(self.features, self._arrange(new))
        if sorted(names) != sorted(self.columns):
            raise ValueError(f"features gave the columns {names} for new, not {self.columns}")
        return matrix[:, [names.index(name) for name in self.columns]]

    def _arrange(self, new: Any) -> Array | pd.DataFrame:
        if len(self.kinds) == 1 and not has_names(new) and np.ndim(new) < 2:
            new = {self.inputs[0]: np.ravel(new) if index_of(new) is None else new}  # maybe dates
        if has_names(new):
            new = as_frame("new", new)
            if self.kinds or set(self.inputs) <= set(new.columns):
                new = pick(new, self.inputs)
                if self.kinds:
                    return _read(new, self.kinds, "new")
        array = as_array("new", new)
        if array.ndim < 2:
            array = array.reshape((-1, 1) if len(self.inputs) == 1 else (1, -1))
        if array.ndim != 2 or array.shape[1] != len(self.inputs):
            raise ValueError(f"new must have {len(self.inputs)} columns, not shape {np.shape(new)}")
        if self.kinds:
            return _read(pd.DataFrame(array, columns=list(self.inputs)), self.kinds, "new")
        return array.reshape(-1) if self.flat else array


def fit_features(X: Any, features: FeatureMap | None) -> tuple[FeatureEncoder, Array, Any]:
    """Return the encoder, the (n, p) matrix, and `X` as a frame or an array that it takes."""
    if features is not None and not callable(features):
        raise ValueError(f"features must be a function of X, not {type(features).__name__}")
    kinds, flat = {}, False
    if has_names(X):
        X = as_frame("X", X)
        kinds = {str(name): _kind(each, features) for name, each in pick(X, X.columns).items()}
        plain, inputs = _read(X, kinds, "X"), tuple(kinds)
    else:
        array, inputs = as_table("X", X)
        flat = features is not None and np.ndim(X) == 1
        X = plain = array.reshape(-1) if flat else array
    if features is None:
        matrix, outputs = (as_table("X", plain)[0] if kinds else plain), inputs
    else:
        matrix, outputs = _apply(features, plain)
        if kinds:
            _check_ignores_labels(features, plain, matrix)
    return FeatureEncoder(features, inputs, kinds, flat, outputs), matrix, X


def _kind(column: pd.Series, features: FeatureMap | None) -> ColumnKind:
    """Leave text for a feature map to read."""
    is_left = features is not None and holds_labels(as_plain(column))
    return ColumnKind.LABELS if is_left else ColumnKind.of(column)


def _read(frame: pd.DataFrame, kinds: Mapping[str, ColumnKind], whose: str) -> pd.DataFrame:
    plain = {name: kinds[name].read(f"column {name!r} of {whose}", frame[name]) for name in frame}
    return pd.DataFrame(plain, frame.index, copy=False)


def _check_ignores_labels(features: FeatureMap, X: pd.DataFrame, matrix: Array) -> None:
    """Refuse a map that would pair rows otherwise under the labels that a reordered `X` had.

    The map sees rows numbered from 0, so pandas would align a Series from outside to other rows.
    """
    if not _is_reordered(X.index):
        return
    try:
        with np.errstate(all="ignore"):
            labelled = features(X.copy())
    except (KeyError, ValueError):
        return  # it relies on the numbering from 0
    same_rows = (index := index_of(labelled)) is not None and index.isin(X.index).all()
    if same_rows and not np.allclose(_as_table(labelled)[0], matrix, rtol=1e-9, atol=0):
        raise ValueError(
            "features pairs rows by their labels, and those of X are out of order: "
            "make what it reads a column of X, or give it arrays"
        )


def _is_reordered(index: pd.Index | None) -> bool:
    """Tell whether the labels are 0, 1, 2, ... in another order."""
    if index is None or index.dtype.kind != "i" or index.is_monotonic_increasing:
        return False
    return index.sort_values().equals(pd.RangeIndex(len(index)))


def _apply(features: FeatureMap, inputs: Array | pd.DataFrame) -> tuple[Array, tuple[str, ...]]:
    given = inputs.reset_index(drop=True) if isinstance(inputs, pd.DataFrame) else inputs
    with np.errstate(all="ignore"):  # values that are not finite are reported with their rows
        result = features(given.copy())
    matrix, columns = _as_table(result)
    if len(matrix) != len(inputs):
        raise ValueError(
            f"features gave {len(matrix)} rows for the {len(inputs)} rows of its input"
        )
    if isinstance(inputs, pd.DataFrame) and _is_reordered(index_of(result)):
        raise ValueError("features must return the rows in the order in which it got them")
    return matrix, columns


def _as_table(result: Any) -> tuple[Array, tuple[str, ...]]:
    if hasattr(result, "toarray"):
        result = result.toarray()
    name = "the result of features"
    return as_table(name, as_frame(name, result) if has_names(result) else result)
