"""Find the constant in the span of a design's columns, however they are coded."""

from collections.abc import Iterable, Sequence

import numpy as np

from exactbayes.models.core.types import Array

_ROUNDING = 1e-12  # allows for shares that were written out with 15 digits and add up to one
_NO_PART = 1e-7  # a column that gives less of the constant than this gives rounding error
_SPARE_ROWS = 20  # beyond one for each column, in the quick test that rules most designs out


def constant_weights(matrix: Array, terms: Iterable[Sequence[int]]) -> Array | None:
    """Return (p,) weights for which ``matrix @ weights`` is one in every row, or None.

    The columns of one term are tried first, then all together. With as many columns as rows, any
    vector at all may be in the span, so there only a single term counts.
    """
    n, p = matrix.shape
    for columns in map(list, terms):
        if level := matrix[0, columns].sum():
            weights = np.isin(range(p), columns) / level
            if all(_makes_ones(matrix[rows, columns], weights[columns]) for rows in np.s_[-2:, :]):
                return weights
    if p >= n or _misses_constant(matrix[:: max(n // (p + _SPARE_ROWS), 1)]):
        return None
    lengths = np.sqrt(np.mean(matrix**2, axis=0))
    unit = matrix / np.where(lengths > 0, lengths, 1)
    used = np.abs(np.linalg.lstsq(unit, np.ones(n))[0]) > _NO_PART
    weights = np.zeros(p)
    weights[used] = np.linalg.lstsq(unit[:, used], np.ones(n))[0] / lengths[used]
    return weights if _makes_ones(matrix, weights) else None


def _makes_ones(rows: Array, weights: Array) -> bool:
    """Both sides of a model take the weights on trust, so none are returned without this proof."""
    return bool(np.abs(rows @ weights - 1).max() <= _ROUNDING)


def _misses_constant(rows: Array) -> bool:
    upper = np.linalg.qr(np.column_stack([rows, np.ones(len(rows))]), mode="r")
    return abs(upper[-1, -1]) > _NO_PART
