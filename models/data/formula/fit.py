"""Evaluate a whole formula on a table: its response, terms, offset and group terms."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_vector, check_known, name_rows
from exactbayes.models.data.formula.encoder import learn_terms
from exactbayes.models.data.formula.expression import Expression, Value, caller_scope, is_missing
from exactbayes.models.data.formula.groups import GroupTerm
from exactbayes.models.data.formula.syntax import parse
from exactbayes.models.data.frames import as_frame, as_plain, check_not_numbers, holds_labels, pick


def fit_formula[D](
    build: Callable[..., D], formula: str, data: Any, missing: str, by_row: Iterable[pd.Series]
) -> tuple[D, Value]:
    """Evaluate `formula`, and `build` its design. A gap in one of `by_row` drops its row too.

    As in R, every expression is evaluated on all the rows, and those that lack a value are dropped
    afterwards. Only the levels of factors come from the rows that remain.
    """
    check_known("value of missing", missing, ("raise", "drop"))
    data = as_frame("data", data)
    parsed, scope = parse(formula, list(dict.fromkeys(data.columns))), caller_scope()
    if parsed.groups:  # whose labels are read by C(), which the caller did not write there
        scope.pop("C", None)
    expressions = {source: Expression(source, parsed, scope) for source in parsed.expressions()}
    used = parsed.used_columns()
    # A column that is only taken away, as in ". - id", keeps its name and loses its values.
    unread = [column for column in parsed.columns if column in formula and column not in used]
    read = pick(data, used).assign(**dict.fromkeys(unread, np.nan))
    for source in parsed.offsets:
        _check_offset(expressions[source], read[used])
    values = {source: each.learn(read, missing == "drop") for source, each in expressions.items()}
    kept = np.ones(len(read), bool)
    if missing == "drop" and not (kept := _complete(expressions, values, by_row)).all():
        values = {source: value[kept] for source, value in values.items()}
    parts = [_response(expressions[source], values[source]) for source in parsed.response]
    response = (parts[0] if len(parts) == 1 else pd.concat(parts, axis=1)).copy()
    encoder, matrix = learn_terms(parsed, parsed.terms, expressions, values, response.index)
    encoder = replace(encoder, offsets=tuple(expressions[source] for source in parsed.offsets))
    offsets = [as_vector(f"the offset {expressions[s].label}", values[s]) for s in parsed.offsets]
    groups = tuple(GroupTerm.of(group, parsed, expressions, values) for group in parsed.groups)
    _check_distinct(groups)
    places = itertools.count()
    design = build(
        matrix,
        encoder.columns,
        {term: tuple(next(places) for _ in encoder.names(term)) for term in encoder.terms},
        encoder,
        index=response.index,
        kept=kept,
        offset=reduce(np.add, offsets) if offsets else None,
        groups=groups,
        source={"formula": formula, "data": read, "missing": missing},
    )
    return design, response


def _check_offset(offset: Expression, data: pd.DataFrame) -> None:
    """Refuse an offset that fails on a complete row: that is bad data, and no gap to drop."""
    bad = is_missing(offset.learn(data, drop=True)) & data.notna().all(axis=1).to_numpy()
    if offset.row_wise and bad.any():
        raise ValueError(
            f"the offset {offset.label} is not finite in {name_rows(bad, data)}: "
            "an exposure must be positive"
        )


def _complete(
    expressions: Mapping[str, Expression], values: Mapping[str, Value], by_row: Iterable[pd.Series]
) -> NDArray[np.bool_]:
    dropped = reduce(np.logical_or, map(is_missing, [*values.values(), *by_row]))
    if dropped.all():
        empty = [expressions[s].label for s in values if is_missing(values[s]).all()]
        cause = f": {empty[0]} has none but those" if empty else ""
        raise ValueError(f"no row is left once missing or infinite values are dropped{cause}")
    return ~dropped


def _check_distinct(groups: Iterable[GroupTerm]) -> None:
    seen = set()
    for group in groups:
        for column in group.columns:
            if (key := (frozenset(group.factor.split(":")), column)) in seen:
                raise ValueError(
                    f"two group terms give {group.factor} an effect on {column}: "
                    "a slope without an intercept is written (0 + x | g)"
                )
            seen.add(key)


def _response(expression: Expression, value: Value) -> pd.Series:
    if not isinstance(value, pd.Series):
        raise ValueError(f"the response {expression.label} must give one value per row")
    if expression.declared and expression.declared.levels is not None:
        raise ValueError(f"{expression.label}: a response takes no levels; name one with success=")
    response = as_plain(value).rename(expression.label)
    if holds_labels(response) and response.nunique() > 2:
        check_not_numbers(expression.label, response)
    return response
