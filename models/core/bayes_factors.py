"""Bayes factors as they are reported: with their direction in words, and under other priors."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

SCALES = (0.5, 1, 2)  # multiples of the prior's own scale
AT_SCALE = "log_bf10_at_"  # then the multiple, in a column's name
_STRENGTHS = {10: "strong", 3: "moderate", 0: "weak"}  # above these (Jeffreys 1961, appendix B)


def bayes_factor(log_bf: float) -> float:
    """Return exp(log_bf), which is infinite past the range of floating point."""
    with np.errstate(over="ignore"):
        return float(np.exp(log_bf))


def tabulate(index: pd.Index, log_bf10: ArrayLike, prior_null: float) -> pd.DataFrame:
    """Tabulate `log_bf10`, `bf10` and `prob_null`."""
    table = pd.DataFrame({"log_bf10": log_bf10}, index, dtype=float)
    prob_null = special.expit(special.logit(prior_null) - table.log_bf10)
    return table.assign(bf10=table.log_bf10.map(bayes_factor), prob_null=prob_null)


def at_each_scale(exact: Any, with_scale: Callable[[float], Any]) -> dict[float, Any]:
    """Return `exact` and its refits by multiple of the prior's scale; None if one is refused."""
    fits = dict.fromkeys(SCALES) | {1: exact}
    for scale in fits.keys() - {1}:
        with suppress(ValueError):  # no prior on a table is wider than the uniform one
            fits[scale] = with_scale(scale).exact()
    return fits


def across(fits: Mapping[float, Any], table_of: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
    """Return the table of the fit at scale 1, with the range of its ``log_bf10`` over all fits."""
    tables = {scale: table_of(fit) for scale, fit in fits.items() if fit is not None}
    others = {s: tables[s]["log_bf10"] if s in tables else np.nan for s in fits if s != 1}
    return with_range(tables[1], others)


def with_range(table: pd.DataFrame, others: Mapping[float, Any]) -> pd.DataFrame:
    """Add to a table with ``log_bf10`` its `others`, by multiple of the prior's scale.

    The new columns are ``bf10``, ``evidence`` in words, ``log_bf10_at_0.5`` and so on, and
    ``depends_on_prior``: whether another scale changes the direction, or crosses 3 or 10.
    """
    table = table.assign(**{f"{AT_SCALE}{scale:g}": value for scale, value in others.items()})
    words = table.filter(regex=f"^(log_bf10$|{AT_SCALE})").map(in_words, na_action="ignore")
    bf10 = table["log_bf10"].map(bayes_factor)
    depends = words.nunique(axis=1) > 1
    return table.assign(bf10=bf10, evidence=words["log_bf10"], depends_on_prior=depends)


def by_scale(row: pd.Series) -> pd.Series:
    """Return the log Bayes factors that one row of `with_range` knows, by ascending multiple."""
    others = row.filter(like=AT_SCALE).rename(lambda name: float(name.removeprefix(AT_SCALE)))
    return pd.Series({1.0: row["log_bf10"], **others}, dtype=float).dropna().sort_index()


def in_words(log_bf10: float) -> str:
    """Return the strength and the direction, such as ``"moderate against"``."""
    if abs(log_bf10) < 1e-9:  # a model against itself, but for rounding
        return "none"
    strength = next(s for k, s in _STRENGTHS.items() if not k or abs(log_bf10) >= math.log(k))
    return f"{strength} {'for' if log_bf10 > 0 else 'against'}"


def plain_number(log_bf: float) -> str:
    """Write exp(log_bf) to three digits, also beyond the range of floating point."""
    if not math.isfinite(log_bf):
        return "n/a" if math.isnan(log_bf) else "> 1e+308" if log_bf > 0 else "< 1e-308"
    power, fraction = divmod(log_bf / math.log(10), 1)
    if -4 <= power < 6:
        return f"{math.exp(log_bf):.{max(0, 2 - int(power))}f}"
    digits, _, carry = f"{10**fraction:.2e}".partition("e")
    return f"{digits}e{int(power) + int(carry):+03d}"
