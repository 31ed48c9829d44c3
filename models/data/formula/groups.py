"""Group terms in lme4's syntax, such as ``(x | g)``, as level codes beside a few columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.encoder import FormulaEncoder
from exactbayes.models.data.formula.expression import Expression
from exactbayes.models.data.formula.factor import tidy_label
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
    """

    label: str
    factor: str
    levels: tuple[str, ...]
    codes: NDArray[np.intp]
    matrix: Array
    columns: tuple[str, ...]
    correlated: bool
    _encoder: FormulaEncoder
    _by: tuple[Expression, ...]
    _keys: pd.MultiIndex  # the levels by part, as "a:b" with "c" and "a" with "b:c" read alike

    @classmethod
    def of(
        cls,
        encoder: FormulaEncoder,
        matrix: Array,
        by: Sequence[Expression],
        labels: Sequence[pd.Series],
        correlated: bool,
    ) -> Self:
        """Code the combinations of `labels`, which has an (n,) Series for each of `by`."""
        factor = ":".join(_name(each) for each in by)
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
        label = f"({' + '.join(effects)} {'|' if correlated else '||'} {factor})"
        return cls(
            label,
            factor,
            levels,
            codes,
            matrix,
            encoder.columns,
            correlated,
            encoder,
            tuple(by),
            keys,
        )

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


def _name(expression: Expression) -> str:
    return expression.label[len("C(") : -1].strip("`")


def _as_keys(labels: Sequence[Any]) -> pd.MultiIndex:
    """Spell each label as text, so that 308 and 308.0 are one group in old rows and new."""
    return pd.MultiIndex.from_arrays([[str(tidy_label(x)) for x in part] for part in labels])
