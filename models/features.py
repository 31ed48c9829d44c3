"""Build a design matrix from an array or a frame, through an optional feature map."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.checks import as_array, as_table
from exactbayes.models.frames import as_frame, as_plain, has_names, pick, unpack_row
from exactbayes.models.protocol import Array

type FeatureMap = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Gives new rows the form that the training input had, and maps them to features."""

    features: FeatureMap | None
    inputs: tuple[str, ...]  # the names of the columns of X
    named: bool  # X was a frame, so a new frame is matched by name
    flat: bool  # X had shape (n,)
    outputs: tuple[str, ...]  # the names of all the features
    columns: tuple[str, ...]  # those that the design still has

    def without(self, term: str) -> FeatureEncoder:
        return replace(self, columns=tuple(name for name in self.columns if name != term))

    def __call__(self, new: Any) -> Array:
        """Return the (m, p) design matrix of new rows."""
        new = unpack_row(new, self.inputs)
        if self.features is None:
            return as_table("new", self._arrange(new, self.columns))[0]
        matrix, names = _apply(self.features, self._arrange(new, self.inputs))
        if sorted(names) != sorted(self.outputs):
            raise ValueError(f"features gave the columns {names} for new, not {self.outputs}")
        return matrix[:, [names.index(name) for name in self.columns]]

    def _arrange(self, new: Any, needed: tuple[str, ...]) -> Array | pd.DataFrame:
        if has_names(new):
            new = as_frame("new", new)
            if self.named or set(needed) <= set(new.columns):
                new = pick(new, needed)
                if self.named:
                    return _plain(new)
        array = as_array("new", new)
        if array.ndim < 2:
            array = array.reshape((-1, 1) if len(self.inputs) == 1 else (1, -1))
        if array.ndim != 2 or array.shape[1] not in (len(needed), len(self.inputs)):
            raise ValueError(f"new must have {len(needed)} columns, not shape {np.shape(new)}")
        if array.shape[1] != len(needed):
            array = array[:, [self.inputs.index(name) for name in needed]]
        if self.named:
            return pd.DataFrame(array, columns=list(needed))
        return array.reshape(-1) if self.flat else array


def fit_features(X: Any, features: FeatureMap | None) -> tuple[FeatureEncoder, Array, Any]:
    """Return the encoder, the (n, p) matrix, and `X` in the form that `features` was given."""
    named = has_names(X)
    if named:
        X = as_frame("X", X)
        X, inputs = _plain(pick(X, X.columns)), tuple(X.columns)
    if features is None:
        matrix, inputs = as_table("X", X)
        return FeatureEncoder(None, inputs, named, False, inputs, inputs), matrix, X
    if not callable(features):
        raise ValueError(f"features must be a function of X, not {type(features).__name__}")
    flat = False
    if not named:
        array, inputs = as_table("X", X)
        flat = np.ndim(X) == 1
        X = array.reshape(-1) if flat else array
    matrix, outputs = _apply(features, X)
    return FeatureEncoder(features, inputs, named, flat, outputs, outputs), matrix, X


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reset_index(drop=True)
    return pd.DataFrame({name: as_plain(column) for name, column in frame.items()}, copy=False)


def _apply(features: FeatureMap, inputs: Array | pd.DataFrame) -> tuple[Array, tuple[str, ...]]:
    with np.errstate(all="ignore"):  # values that are not finite are reported with their rows
        result = features(inputs.copy())
    if hasattr(result, "toarray"):
        result = result.toarray()
    name = "the result of features"
    matrix, columns = as_table(name, as_frame(name, result) if has_names(result) else result)
    if len(matrix) != len(inputs):
        raise ValueError(
            f"features gave {len(matrix)} rows for the {len(inputs)} rows of its input"
        )
    return matrix, columns
