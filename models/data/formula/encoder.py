"""Build a design matrix from a formula, and the same columns for new rows.

formulaic expands the terms, chooses a full-rank coding and supplies splines and contrasts. The
columns are checked, counted and multiplied out here, straight into one array.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_vector, index_of
from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.expression import Expression, Value, check_finite
from exactbayes.models.data.formula.factor import MAX_LEVELS, Factor, learn_factor
from exactbayes.models.data.formula.syntax import ParsedFormula, Terms
from exactbayes.models.data.frames import as_frame, has_names, pick, unpack_row

# 8 GB of floats.
MAX_ENTRIES = 10**9

# A block of columns is a product of factors, each with or without its first level ("reduced").
type Block = tuple[tuple[str, bool], ...]


@dataclass(frozen=True, eq=False)
class FormulaEncoder:
    """A formula's right side, with the levels, knots and centres of the training rows."""

    factors: Mapping[str, Factor]  # by expression
    terms: Mapping[str, tuple[Block, ...]]  # by label
    offsets: tuple[Expression, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The labels of all the columns."""
        return tuple(name for term in self.terms for name in self.names(term))

    def offset_at(self, new: Any) -> Array:
        """Return the (m,) sum of the offsets at new rows."""
        frame = self._read(new, self.offsets)
        return np.sum(
            [as_vector(each.label, each.evaluate(frame)) for each in self.offsets], axis=0
        )

    def names(self, term: str) -> list[str]:
        """Label the columns of a term. The first factor varies fastest, as in R."""
        return [
            ":".join(reversed(parts)) or term
            for block in self.terms[term]
            for parts in itertools.product(*(self.factors[f].names(r) for f, r in block[::-1]))
        ]

    def __call__(self, new: Any) -> Array:
        """Return the (m, p) design matrix of new rows."""
        frame = self._read(new, [factor.expression for factor in self.factors.values()])
        values = {source: factor.values(frame) for source, factor in self.factors.items()}
        return self.multiply(values, frame.index)

    @staticmethod
    def _read(new: Any, expressions: Iterable[Expression]) -> pd.DataFrame:
        columns = list(dict.fromkeys(c for e in expressions for c in e.columns.values()))
        new = unpack_row(new, columns)
        if len(columns) == 1 and not has_names(new) and np.shape(new)[1:] in ((), (1,)):
            new = {columns[0]: np.ravel(new) if index_of(new) is None else new}
        return pick(as_frame("new", new), columns)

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


def learn_terms(
    parsed: ParsedFormula,
    terms: Terms,
    expressions: Mapping[str, Expression],
    values: Mapping[str, Value],
    rows: pd.Index,
) -> tuple[FormulaEncoder, Array]:
    """Return the encoder of `terms` and its (n, p) matrix, from their expressions' `values`."""
    factors, columns = {}, {}
    for source in dict.fromkeys(itertools.chain(*terms)):
        factors[source], columns[source] = learn_factor(expressions[source], values[source])
    encoder = FormulaEncoder(factors, _code_terms(parsed._replace(terms=terms), factors))
    return encoder, encoder.multiply(columns, rows)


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
