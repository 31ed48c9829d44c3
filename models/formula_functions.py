"""The functions that a formula may call without importing them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from exactbayes.models.checks import as_count

_MAX_DEGREE = 100


class Labels(NamedTuple):
    """Values that the formula declares to be a factor, with the coding that it asks for."""

    values: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None


@stateful_transform
def poly(x: pd.Series, degree: int = 1, raw: bool = False, _state: Any = None) -> dict[int, Any]:
    """Return the powers of `x` from 1 to `degree`, made orthonormal as in R unless `raw`."""
    degree = as_count("degree", degree)
    if degree > _MAX_DEGREE:
        raise ValueError(f"degree is {degree}, and the limit is {_MAX_DEGREE}")
    values = np.asarray(x, dtype=float)
    if raw:
        return {power: values**power for power in range(1, degree + 1)}
    if not _state:
        distinct = np.unique(values).size
        if degree >= distinct:
            raise ValueError(f"degree must be below the number of distinct values, {distinct}")
        _state.update(centre=values.mean(), spread=np.ptp(values), recurrence={})
    standard = (values - _state["centre"]) / _state["spread"]
    basis = TRANSFORMS["poly"](standard, degree, _state=_state["recurrence"])
    return dict(enumerate(np.asarray(basis).T, start=1))


@stateful_transform
def natural_spline(x: pd.Series, df: int, _state: Any = None) -> Any:
    """Return `df` columns that, with an intercept, span the same functions as R's ``ns``."""
    if not _state:
        knots = np.quantile(x, np.linspace(0, 1, as_count("df", df) + 1))
        _state.update(knots=list(knots[1:-1]), spline={})
    basis = TRANSFORMS["cr"](x, knots=_state["knots"], _state=_state["spline"])
    return dict(enumerate(list(basis.values())[1:], start=1))


_FROM_FORMULAIC = "bs cc cr center scale standardize I contr Treatment Sum Helmert Diff Poly"
_FROM_NUMPY = "abs exp expm1 log log2 log10 log1p sqrt sin cos tan tanh floor round pi"
_SUMMARIES = "mean median min max sum"

FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in _FROM_FORMULAIC.split()},
    **{name: getattr(np, name) for name in f"{_FROM_NUMPY} {_SUMMARIES}".split()},
    **{builtin.__name__: builtin for builtin in (bool, float, int, len, str)},
    "np": np,
    "C": Labels,
    "factor": Labels,
    "poly": poly,
    "ns": natural_spline,
    "sd": pd.Series.std,
    "ifelse": np.where,
    "pmin": np.minimum,
    "pmax": np.maximum,
}
