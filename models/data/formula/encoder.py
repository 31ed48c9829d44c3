"""Build a design matrix from a formula, and the same columns for new rows.

formulaic expands the terms, chooses a full-rank coding and supplies splines and contrasts. The
columns are checked, counted and multiplied out here, straight into one array.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known, index_of
from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.expression import (
    Expression,
    Value,
    caller_scope,
    check_finite,
    is_missing,
)
from exactbayes.models.data.formula.factor import MAX_LEVELS, Factor, learn_factor
from exactbayes.models.data.formula.syntax import ParsedFormula, parse
from exactbayes.models.data.frames import (
    as_frame,
    as_plain,
    check_not_numbers,
    has_names,
    holds_labels,
    pick,
    unpack_row,
)

# 8 GB of floats.
MAX_ENTRIES = 10**9

# A block of columns is a product of factors, each with or without its first level ("reduced").
type Block = tuple[tuple[str, bool], ...]
type Response = pd.Series | pd.DataFrame


@dataclass(frozen=True, eq=False)
class FormulaEncoder:
    """A formula's right side, with the levels, knots and centres of the training rows."""

    factors: Mapping[str, Factor]  # by expression
    terms: Mapping[str, tuple[Block, ...]]  # by label

    def names(self, term: str) -> list[str]:
        """Label the columns of a term. The first factor varies fastest, as in R."""
        return [
            ":".join(reversed(parts)) or term
            for block in self.terms[term]
            for parts in itertools.product(*(self.factors[f].names(r) for f, r in block[::-1]))
        ]

    def __call__(self, new: Any) -> Array:
        """Return the (m, p) design matrix of new rows."""
        expressions = [factor.expression for factor in self.factors.values()]
        columns = list(dict.fromkeys(c for e in expressions for c in e.columns.values()))
        new = unpack_row(new, columns)
        if len(columns) == 1 and not has_names(new) and np.shape(new)[1:] in ((), (1,)):
            new = {columns[0]: np.ravel(new) if index_of(new) is None else new}
        frame = pick(as_frame("new", new), columns)
        values = {source: factor.values(frame) for source, factor in self.factors.items()}
        return self.multiply(values, frame.index)

    def multiply(self, values: Mapping[str, NDArray], rows: pd.Index) -> Array:
        """Multiply the factors' values out into the (n, p) matrix."""
        matrix = np.ones((len(rows), self._width(len(rows))), order="F")
        targets = iter(matrix.T)
        for term, blocks in self.terms.items():
            for parts in itertools.chain(*(self._products(block, values) for block in blocks)):
                target = next(targets)
                with np.errstate(all="ignore"):
                    for part in parts:
                        target *= part
                if len(parts) > 1 and not np.isfinite(target).all():
                    check_finite(term, pd.Series(target, rows))
        return matrix

    def _products(self, block: Block, values: Mapping[str, NDArray]) -> Iterator[tuple[Array, ...]]:
        yield from itertools.product(
            *(self.factors[f].columns(values[f], reduced).T for f, reduced in block[::-1])
        )

    def _width(self, n_rows: int) -> int:
        total = 0
        for term, blocks in self.terms.items():
            width = sum(math.prod(len(self.factors[f].names(r)) for f, r in b) for b in blocks)
            if width > MAX_LEVELS:
                raise ValueError(f"{term} needs {width} columns, and a term may have {MAX_LEVELS}")
            total += width
        if n_rows * total > MAX_ENTRIES:
            raise ValueError(
                f"the formula needs {n_rows} rows by {total} columns, "
                f"and the limit is {MAX_ENTRIES:,} entries"
            )
        return total


def fit_formula(
    formula: str, data: Any, missing: str
) -> tuple[FormulaEncoder, Array, Response, pd.DataFrame]:
    """Return the encoder, the (n, p) matrix, the response and the columns that were read.

    As in R, every expression is evaluated on all the rows, and those that lack a value are dropped
    afterwards. Only the levels of factors come from the rows that remain.
    """
    check_known("value of missing", missing, ("raise", "drop"))
    data = as_frame("data", data)
    parsed, scope = parse(formula, list(dict.fromkeys(data.columns))), caller_scope()
    expressions = {source: Expression(source, parsed, scope) for source in parsed.expressions()}
    used = parsed.used_columns()
    # A column that is only taken away, as in ". - id", keeps its name and loses its values.
    unread = [column for column in parsed.columns if column in formula and column not in used]
    data, drop = pick(data, used), missing == "drop"
    read = data.assign(**dict.fromkeys(unread, np.nan))
    values = {source: each.learn(data, drop) for source, each in expressions.items()}
    if drop and (dropped := reduce(np.logical_or, map(is_missing, values.values()))).any():
        if dropped.all():
            empty = [expressions[s].label for s in values if is_missing(values[s]).all()]
            cause = f": {empty[0]} has none but those" if empty else ""
            raise ValueError(f"no row is left once missing or infinite values are dropped{cause}")
        values = {source: value[~dropped] for source, value in values.items()}
    parts = [_response(expressions[source], values[source]) for source in parsed.response]
    factors, columns = {}, {}
    for source in dict.fromkeys(itertools.chain(*parsed.terms)):
        factors[source], columns[source] = learn_factor(expressions[source], values[source])
    encoder = FormulaEncoder(factors, _code_terms(parsed, factors))
    response = parts[0] if len(parts) == 1 else pd.concat(parts, axis=1)
    return encoder, encoder.multiply(columns, response.index), response.copy(), read


def _response(expression: Expression, value: Value) -> pd.Series:
    if not isinstance(value, pd.Series):
        raise ValueError(f"the response {expression.label} must give one value per row")
    if expression.declared and expression.declared.levels is not None:
        raise ValueError(f"{expression.label}: a response takes no levels; name one with success=")
    response = as_plain(value).rename(expression.label)
    if holds_labels(response) and response.nunique() > 2:
        check_not_numbers(expression.label, response)
    return response


def _code_terms(
    parsed: ParsedFormula, factors: Mapping[str, Factor]
) -> dict[str, tuple[Block, ...]]:
    """Decide which factors lose a level in which term, so that no column repeats the others.

    That depends only on which factors span the intercept, so formulaic decides it on two rows.
    """
    labels = [":".join(map(parsed.label, term)) or "Intercept" for term in parsed.terms]
    if len(set(labels)) < len(labels):
        repeated = max(labels, key=labels.count)
        raise ValueError(f"two terms are both labelled {repeated!r}: rename the column")
    if not any(factor.spans_intercept for factor in factors.values()):
        # There is nothing to decide, and formulaic's search is quadratic in the number of terms.
        blocks = (tuple((source, False) for source in term) for term in parsed.terms)
        return {label: (block,) for label, block in zip(labels, blocks, strict=True)}
    names = {source: f"f{index}" for index, source in enumerate(factors)}
    sources = {name: source for source, name in names.items()}
    miniature = pd.DataFrame(
        {names[s]: ["a", "b"] if f.spans_intercept else [0.0, 1.0] for s, f in factors.items()},
        index=range(2),
    )
    terms = [":".join(names[source] for source in term) or "1" for term in parsed.terms]
    structure = Formula(terms, _ordering="none").get_model_matrix(miniature).model_spec.structure
    return {
        label: tuple(
            tuple((sources[each.factor.expr], each.reduced) for each in block.factors)
            for block in term.scoped_terms
        )
        for label, term in zip(labels, structure, strict=True)
    }
