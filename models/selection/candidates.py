"""The columns that selection works with: the design's, with its constant as a column of ones."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design


class Candidates(NamedTuple):
    """q columns with the span of the design's p, among which the intercept is in every subset.

    Attributes
    ----------
    matrix
        (n, q), equal to ``design.matrix @ recoding``.
    terms
        Column indices by term, for every term that is more than the constant.
    recoding
        (p, q): it turns these columns' coefficients into the design's.
    """

    matrix: Array
    intercept: int | None
    terms: Mapping[str, tuple[int, ...]]
    recoding: Array

    @classmethod
    def of(cls, design: Design, keep_constant: bool) -> Self:
        """Take the design's own columns, unless a constant that is not one of them must be kept."""
        matrix, intercept, p = design.matrix, design.intercept, len(design.columns)
        recoding: Array = np.eye(p)
        if keep_constant and intercept is None and design.constant is not None:
            carriers = set(np.flatnonzero(design.constant).tolist())
            # One term can spare a column. Of several terms none may, as each must keep its span.
            in_one_term = any(carriers <= set(where) for where in design.terms.values())
            intercept = min(carriers) if in_one_term else p
            matrix, recoding = (
                np.column_stack([old[:, :intercept], new, old[:, intercept + 1 :]])
                for old, new in ((matrix, np.ones(len(matrix))), (recoding, design.constant))
            )
        terms = {
            term: tuple(column for column in where if column != intercept)
            for term, where in design.terms.items()
            if where != (intercept,)
        }
        return cls(matrix, intercept, terms, recoding)
