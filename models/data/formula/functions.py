"""The functions that a formula may call without importing them."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from exactbayes.models.core.checks import as_count
from exactbayes.models.data.formula.operators import as_floats

# Far above any useful degree; the recurrence holds an (n, degree) array.
_MAX_DEGREE = 100


class Labels(NamedTuple):
    """Values that the formula declares to be a factor, with the coding that it asks for."""

    values: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None


@stateful_transform
def poly(x: pd.Series, degree: int = 1, raw: bool = False, _state: Any = None) -> dict[int, Any]:
    """Return the powers of `x` from 1 to `degree`, made orthonormal as in R unless `raw`."""
    if np.ndim(degree):
        raise ValueError("it takes one column and a degree: write poly(a, 2) * poly(b, 2)")
    degree = as_count("degree", degree)
    if degree > _MAX_DEGREE:
        raise ValueError(f"degree is {degree}, and the limit is {_MAX_DEGREE}")
    values = np.asarray(x, dtype=float)
    if raw not in (False, True):
        raise ValueError(f"raw must be TRUE or FALSE, not {raw!r}")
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
        knots = np.quantile(x, np.linspace(0, 1, as_count("df", df, minimum=2) + 1))
        if np.unique(knots).size < knots.size:
            raise ValueError(f"ties put two of its knots at one value: choose a df below {df}")
        _state.update(knots=list(knots[1:-1]), spline={})
    basis = TRANSFORMS["cr"](x, knots=_state["knots"], _state=_state["spline"])
    return dict(enumerate(list(basis.values())[1:], start=1))


@stateful_transform
def b_spline(
    x: pd.Series, df: Any = None, knots: Any = None, *args: Any, _state: Any = None, **options: Any
) -> Any:
    """Return formulaic's B-splines, which are R's once the knots are sorted."""
    knots = None if knots is None else np.sort(np.ravel(knots))
    return TRANSFORMS["bs"](x, df, knots, *args, _state=_state, **options)


def log(x: Any, base: Any = None) -> Any:
    """Return the logarithm, which is the natural one unless a base is given."""
    natural = np.log(as_floats(x))
    return natural if base is None else natural / np.log(as_floats(base))


def round_(x: Any, digits: int = 0) -> Any:
    """Round to the nearer candidate, as R does. NumPy rounds 10x, so that 0.15 goes up."""
    x, power = as_floats(x), 10.0 ** as_count("digits", digits, minimum=-308)
    lower = np.floor(x * power)
    below, above = x - lower / power, np.ceil(x * power) / power - x
    return (lower + ((above < below) | ((above == below) & (above > 0) & (lower % 2 == 1)))) / power


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Choose row by row. Where the test is unknown, so is the result."""
    truth = np.asarray(as_floats(test), dtype=float)
    chosen = np.where(truth, *(np.array(v, object) if isinstance(v, str) else v for v in (yes, no)))
    if not np.isnan(truth).any():
        return chosen
    kept = chosen if chosen.dtype.kind in "iuf" else chosen.astype(object)
    return np.where(np.isnan(truth), np.nan, kept)


def _row_by_row(function: np.ufunc, *values: Any) -> Any:
    return reduce(function, map(as_floats, values))


def _summary(function: Callable, x: Any, *others: Any) -> float:
    if others:
        raise ValueError("it summarises one column; for each row write pmin(a, b), pmax or a + b")
    return function(np.asarray(as_floats(x), dtype=float))


def _by_label(coding: type, base: Any = None) -> Any:
    if base is not None and not isinstance(base, str):
        raise ValueError(f"R counts levels there: for the level {base} write Treatment({base})")
    return coding() if base is None else coding(base)


_CODINGS = {name: coding for name, coding in vars(TRANSFORMS["contr"]).items() if name[0] != "_"}
_CODINGS |= {name: partial(_by_label, _CODINGS[name]) for name in ("treatment", "SAS")}
_FROM_FORMULAIC = "cc cr center scale standardize I Treatment Sum Helmert Diff Poly"
_FROM_NUMPY = "abs exp expm1 log2 log10 log1p sqrt sin cos tan tanh floor pi"

FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in _FROM_FORMULAIC.split()},
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    **{each.__name__: partial(_summary, each) for each in (np.mean, np.median, np.min, np.max)},
    **{each.__name__: each for each in (bool, float, int, len, str, poly, log, ifelse)},
    "np": np,
    "C": Labels,
    "factor": Labels,
    "contr": SimpleNamespace(**_CODINGS),
    "ns": natural_spline,
    "bs": b_spline,
    "round": round_,
    "sum": partial(_summary, np.sum),
    "sd": partial(_summary, partial(np.std, ddof=1)),
    "pmin": partial(_row_by_row, np.minimum),
    "pmax": partial(_row_by_row, np.maximum),
}
