"""The design matrix of a regression, and the way to build the same columns for new rows."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.constant import constant_weights
from exactbayes.models.data.features import FeatureEncoder, fit_features
from exactbayes.models.data.marginality import lower_terms
from exactbayes.models.data.missing import Missing
from exactbayes.models.data.monomials import read_terms
from exactbayes.models.data.products import lost_to_rounding
from exactbayes.models.data.row_wise import is_row_wise, refusal

if TYPE_CHECKING:
    from exactbayes.models.data.formula.encoder import FormulaEncoder
    from exactbayes.models.data.formula.groups import GroupTerm

_HOLD_CODE = "_encoder", "groups"  # the attributes that may hold the caller's functions


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A checked, read-only design matrix. Build one with `from_array` or `from_formula`.

    Attributes
    ----------
    matrix
        (n, p) finite numbers.
    columns
        The p column labels.
    terms
        Column indices by term. Every column, the intercept too, belongs to exactly one term.
    index
        The data's own labels of the n rows, for every result that has one entry a row.
    kept
        Which of the data's rows are the n; None where all are.
    offset, groups
        A formula's (n,) known part of the linear predictor, or None; and its group terms.
    source
        The arguments that built it: ``X``, or ``formula``, ``data`` and ``missing``. It is empty
        after a feature map.
    """

    matrix: Array
    columns: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    _encoder: FeatureEncoder | FormulaEncoder
    index: pd.Index = field(kw_only=True)
    _row_wise: bool = field(default=True, kw_only=True)
    kept: NDArray[np.bool_] | None = field(default=None, kw_only=True)
    offset: Array | None = field(default=None, kw_only=True)
    groups: tuple[GroupTerm, ...] = field(default=(), kw_only=True)
    source: Mapping[str, Any] = field(kw_only=True)

    def __post_init__(self) -> None:
        self.matrix.flags.writeable = False
        if len(set(self.columns)) < len(self.columns):
            repeated = max(self.columns, key=self.columns.count)
            raise ValueError(f"two columns of the design are both labelled {repeated!r}")

    @classmethod
    def from_array(cls, X: Any, features: Callable[[Any], Any] | None = None) -> Design:
        """Use `X`, or ``features(X)``, as given: no intercept is added.

        Parameters
        ----------
        X
            (n,) or (n, k) numbers, a frame, or a `Design`, which is returned as it is.
        features
            Maps `X`, as a float array or a pandas frame, to an (n, p) array, a frame or a dict
            of columns. It is applied to new rows too.
        """
        if isinstance(X, Design):
            if features is not None:
                raise ValueError("features cannot be applied to a finished Design")
            return X
        encoder, matrix, inputs = fit_features(X, features)
        terms = {column: (index,) for index, column in enumerate(encoder.columns)}
        row_wise = features is None or is_row_wise(encoder, inputs, matrix)
        index = X.index if isinstance(X, pd.Series | pd.DataFrame) else pd.RangeIndex(len(matrix))
        source = {} if features else {"X": X.copy() if isinstance(X, pd.Series) else inputs}
        return cls(
            matrix, encoder.columns, terms, encoder, index=index, source=source, _row_wise=row_wise
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        missing: Missing = "raise",
        by_row: Iterable[pd.Series] = (),
    ) -> tuple[Design, pd.Series | pd.DataFrame]:
        """Return the design of a formula's right side, and its left side.

        The response is a Series with labels left uncoded, or a DataFrame for ``cbind(s, f)``.
        Rows with missing or infinite values are an error unless `missing` is ``"drop"``,
        which also drops the rows where one of `by_row`, such as weights, has a gap.
        """
        from exactbayes.models.data.formula.fit import fit_formula

        return fit_formula(cls, formula, data, missing, by_row)

    @property
    def n_dropped(self) -> int:
        """How many rows were left out, on request, for missing or infinite values."""
        return 0 if self.kept is None else int(np.sum(~self.kept))

    @cached_property
    def intercept(self) -> int | None:
        """The index of the first column of ones, or None."""
        candidates = np.flatnonzero(self.matrix[0] == 1)
        return next((int(j) for j in candidates if (self.matrix[:, j] == 1).all()), None)

    @cached_property
    def constant(self) -> Array | None:
        """(p,) weights that combine the columns into a column of ones, or None if none do.

        ``0 + factor(g)`` has a constant, though it has no intercept.
        """
        first = [] if self.intercept is None else [[self.intercept]]
        return constant_weights(self.matrix, [*first, *self.terms.values()])

    @property
    def has_constant(self) -> bool:
        """Whether the columns span a constant."""
        return self.constant is not None

    @property
    def obs_labels(self) -> Sequence[Any]:
        """The rows' coordinates in a PyMC model: `index`, unless it cannot be a coordinate."""
        usable = self.index.is_unique and not self.index.inferred_type.startswith("mixed")
        return self.index.tolist() if usable else range(len(self))

    def labelled(self, index: pd.Index) -> Design:
        """Return the same design with these labels on its rows."""
        return self if index.equals(self.index) else replace(self, index=index)

    def check_powers(self) -> None:
        """Refuse a power or product that only rounding makes collinear with its lower terms."""
        for term, lower in self.contains.items():
            columns = [j for each in (*lower, term) for j in self.terms[each]]
            if len(columns) > 1 and lost_to_rounding(self.matrix[:, columns]):
                raise ValueError(
                    f"rounding has erased the difference between {term} and its lower powers, as "
                    "the variable lies far from zero: centre it first, or use poly(x, degree)"
                )

    def only_adds_constant(self, columns: Sequence[int]) -> bool:
        """Tell whether these columns are one that adds nothing to the others but the constant."""
        return self.constant is not None and len(columns) == 1 and bool(self.constant[columns[0]])

    @cached_property
    def contains(self) -> Mapping[str, tuple[str, ...]]:
        """The lower terms of each term: ``a`` and ``b`` of ``a:b``, and ``x`` of ``I(x^2)``."""
        shapes = {} if isinstance(self._encoder, FeatureEncoder) else read_terms(self._encoder)
        return lower_terms(self.matrix, self.terms, shapes)

    def containing(self, term: str) -> tuple[str, ...]:
        """Return the terms that contain `term`, which its Bayes factor leaves out."""
        term = self.locate(term)[0]
        return tuple(other for other, lower in self.contains.items() if term in lower)

    def locate(self, name: str) -> tuple[str, tuple[int, ...]]:
        """Return the term and the column indices that a term's name or a column's label means."""
        if name in self.columns:
            column = self.columns.index(name)
            return next(term for term, where in self.terms.items() if column in where), (column,)
        return self.term(name), self.terms[self.term(name)]

    def transform(self, new: Any) -> Array:
        """Return the (m, p) matrix of new rows, with the training levels, knots and centres."""
        if not self._row_wise:
            raise refusal("features")
        return self._encoder(new)

    def offset_at(self, new: Any) -> Array | float:
        """Return the (m,) offset of new rows, or zero if there is none."""
        if self.offset is None or isinstance(self._encoder, FeatureEncoder):
            return 0.0
        return self._encoder.offset_at(new)

    def term(self, name: str) -> str:
        """Return the key in `terms` of a term however it is spelt, as ``I(x^2)`` or ``b:a``."""
        matches = [term for term in self.terms if _spelling(term) == _spelling(name)]
        if name not in self.terms and len(matches) == 1:
            return matches[0]
        check_known("term", name, self.terms)
        return name

    def __len__(self) -> int:
        return len(self.matrix)

    def __repr__(self) -> str:
        shown = ", ".join(self.columns[:8]) + (", ..." if len(self.columns) > 8 else "")
        return f"Design({len(self)} rows; {len(self.columns)} columns: {shown})"

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle  # the caller's feature map may be a lambda

        return vars(self) | {name: cloudpickle.dumps(vars(self)[name]) for name in _HOLD_CODE}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **{name: pickle.loads(state[name]) for name in _HOLD_CODE})
        self.matrix.flags.writeable = False


def _spelling(term: str) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", str(term)).replace("^", "**").replace('"', "'").split(":"))
