"""Group terms in lme4's syntax, such as ``(x | g)``, as level codes beside a few columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.encoder import FormulaEncoder, learn_terms
from exactbayes.models.data.formula.expression import Expression, Value
from exactbayes.models.data.formula.factor import Categories, tidy_label
from exactbayes.models.data.formula.syntax import ParsedFormula, ParsedGroup
from exactbayes.models.data.frames import as_frame


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """Row i gains ``matrix[i] @ effects[codes[i]]``, with k effects for each level of a factor.

    Attributes
    ----------
    label, factor
        Such as ``"(Days | Subject)"`` and ``"Subject"``; ``a/b`` gives ``a`` and ``a:b``.
    levels
        The labels of the L groups that have rows, in sorted order.
    codes
        (n,) positions in `levels`.
    matrix, columns
        (n, k) numbers and their labels.
    correlated
        False for ``(x || g)``, whose k effects are independent.
    slope_codes
        For each factor on the left of the bar, the (n,) positions among its levels.
    """

    label: str
    factor: str
    levels: tuple[str, ...]
    codes: NDArray[np.intp]
    matrix: Array
    columns: tuple[str, ...]
    correlated: bool
    slope_codes: Mapping[str, NDArray[np.intp]]
    _encoder: FormulaEncoder
    _by: tuple[Expression, ...]
    _keys: pd.MultiIndex  # the levels by part, as "a:b" with "c" and "a" with "b:c" read alike

    @classmethod
    def of(
        cls,
        group: ParsedGroup,
        parsed: ParsedFormula,
        expressions: Mapping[str, Expression],
        values: Mapping[str, Value],
    ) -> Self:
        """Build the term from the `values` that the formula's expressions have in the n rows."""
        by, labels = tuple(expressions[s] for s in group.by), [values[s] for s in group.by]
        encoder, matrix = learn_terms(parsed, group.terms, expressions, values, labels[0].index)
        factor = ":".join(each.label[len("C(") : -1].strip("`") for each in by)
        table = pd.DataFrame({k: column.array for k, column in enumerate(labels)})
        codes = table.groupby(list(table), observed=True).ngroup().to_numpy(np.intp)
        first = np.unique(codes, return_index=True)[1]
        keys = _as_keys([column.iloc[first] for column in labels])
        levels = tuple(":".join(key) for key in keys)
        if len(set(levels)) < len(levels):
            repeated = levels[pd.Index(levels).duplicated().argmax()]
            raise ValueError(f"two groups of {factor} are both labelled {repeated!r}: rename one")
        if len(levels) < 2:
            raise ValueError(f"{factor} has the one level {levels[0]!r}; a group term needs two")
        effects = [term for term in encoder.terms if term != "Intercept"]
        effects = ["0", *effects] if len(effects) == len(encoder.terms) else effects or ["1"]
        label = f"({' + '.join(effects)} {'|' if group.correlated else '||'} {factor})"
        factors = encoder.factors.items()
        slopes = {s: x.codes(values[s]) for s, x in factors if isinstance(x, Categories)}
        public = label, factor, levels, codes, matrix, encoder.columns, group.correlated, slopes
        return cls(*public, encoder, by, keys)

    def at(self, new: Any) -> tuple[NDArray[np.intp], Array]:
        """Return the (m,) codes and (m, k) columns of new rows, which have named columns.

        A level that was not fitted, or a table without the factor, gives -1: a new group.
        """
        frame = as_frame("new", new)
        matrix = self._encoder(frame)
        if any(column not in frame for each in self._by for column in each.columns.values()):
            return np.full(len(frame), -1), matrix
        keys = _as_keys([each.evaluate(frame) for each in self._by])
        return self._keys.get_indexer(keys), matrix


def _as_keys(labels: Sequence[Any]) -> pd.MultiIndex:
    """Spell each label as text, so that 308 and 308.0 are one group in old rows and new."""
    return pd.MultiIndex.from_arrays([[str(tidy_label(x)) for x in part] for part in labels])
