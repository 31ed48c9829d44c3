"""Recognise, from their numbers alone, columns that are products or powers of other columns."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array

MAX_COLUMNS = 500  # the search takes time in proportion to the cube of their number
_MAX_POWER = 10  # for a power whose next lower one is absent; the others are found as products
_TOLERANCE = 1e-6  # of the part that only the product explains: allows for eight written digits
_SCREEN = 1e-9  # the same for squared cosines, which keep half as many digits
_ROUNDING = 1e-13  # of a column's length
_SCREENED_ROWS = 40  # besides the extremes of the columns that hardly vary among them
_SPARE_VALUES = 3  # fewer distinct rows than this beyond the coefficients can fit by chance

type Product = tuple[int, int, int]  # a column, then its two factors, which are equal for a power


def find_products(matrix: Array) -> list[Product]:
    """List the columns of an (n, p) matrix that are products, whatever their units and origins."""
    if not 2 <= matrix.shape[1] <= MAX_COLUMNS:
        return []
    some = _screened_rows(matrix)
    sizes = np.abs(matrix[some]).max(axis=0)
    sizes[sizes == 0] = 1
    rows = matrix[some] / sizes
    readings = defaultdict(list)
    for product in _likely_products(rows):
        whole, first, second = (matrix[:, product] / sizes[list(product)]).T
        if _proportional(whole, first * second):
            readings[frozenset(product)].append((True, product))
        elif _is_shifted_product(whole, first, second):
            readings[frozenset(product)].append((False, product))
    return [*_choose(list(readings.values())), *_powers(matrix, rows, sizes)]


def lost_to_rounding(columns: Array) -> bool:
    """Tell whether (n, k) powers or products are collinear only because their origin is far off.

    Their singular values then fall by steps until they reach rounding. Those of columns that are
    truly collinear drop there at once.
    """
    n, k = columns.shape
    if not columns.all() or len(np.unique(columns[:, -1])) <= k:
        return False
    sizes = np.linalg.svdvals(_unit(np.column_stack([np.ones(n), columns / columns[0]])))
    return bool(sizes[-1] < _ROUNDING and sizes[sizes >= _ROUNDING][-1] < _TOLERANCE)


def _screened_rows(matrix: Array) -> NDArray[np.intp]:
    spaced = np.unique(np.linspace(0, len(matrix) - 1, _SCREENED_ROWS, dtype=int))
    n_unusual = (matrix[spaced] != np.median(matrix[spaced], axis=0)).sum(axis=0)
    sparse = matrix[:, n_unusual <= _SPARE_VALUES]
    return np.unique(np.r_[spaced, sparse.argmin(axis=0), sparse.argmax(axis=0)])


def _likely_products(rows: Array) -> Iterator[Product]:
    """Screen for columns that lie in the span of a constant, two others and their product."""
    centred = _unit(rows - rows.mean(axis=0))
    probe = np.sin(np.arange(len(rows)) ** 2) / np.sqrt(len(rows))
    for first, column in enumerate(centred.T):
        rest = _unit(centred - np.outer(column, column @ centred))
        products = _unit(centred[:, first:] * column[:, None])
        products -= products.mean(axis=0) + np.outer(column, column @ products)
        products = _unit(products - rest[:, first:] * np.vecdot(rest[:, first:].T, products.T))
        # A column in the span is orthogonal to what is left of an arbitrary vector outside it.
        left = probe[:, None] - sum(axes * (probe @ axes) for axes in (rest[:, first:], products))
        close = np.flatnonzero(np.abs(left.T @ rest) < _TOLERANCE)
        second, whole = np.divmod(close, rows.shape[1])
        by_product = np.vecdot(products.T[second], rest.T[whole]) ** 2
        by_second = np.vecdot(rest.T[first + second], rest.T[whole]) ** 2
        likely = (by_product + by_second > 1 - _SCREEN) & (by_product > _SCREEN**2)
        for k, j in zip(whole[likely].tolist(), second[likely].tolist(), strict=True):
            yield k, first, first + j


def _unit(columns: Array) -> Array:
    """Scale columns to unit length; one that is mere rounding beside unit length becomes zero."""
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > _ROUNDING, lengths, np.inf)


def _proportional(column: Array, other: Array) -> bool:
    peak = np.abs(other).argmax()
    if not column[peak] or not other[peak]:
        return False
    column, other = column / column[peak], other / other[peak]
    return bool(np.abs(column - other).max() < _ROUNDING)


def _is_shifted_product(whole: Array, first: Array, second: Array) -> bool:
    whole, first, second = (x - x.mean() for x in (whole, first, second))
    lower = [np.ones(len(whole)), first, *([] if np.array_equal(first, second) else [second])]
    if len(np.unique(first + 1j * second)) < len(lower) + 1 + _SPARE_VALUES:
        return False
    upper = np.linalg.qr(np.column_stack([*lower, first * second, whole]), mode="r")
    return bool(abs(upper[-1, -1]) < _TOLERANCE * abs(upper[-2, -1]))


def _choose(groups: list[list[tuple[bool, Product]]]) -> list[Product]:
    """Pick one reading where columns are products of each other: x = (x z) z if z is ±1.

    A plain product is preferred, then the later column. Three two-level columns that are each the
    product of the others are aliased, and none is lower.
    """
    chosen = [group[0][1] for group in groups if len(group) == 1]
    for plain, product in sorted((max(g) for g in groups if len(g) == 2), key=lambda r: r[1][2]):
        if plain and product[0] not in {whole for whole, _, _ in chosen}:
            chosen.append(product)
    return chosen


def _powers(matrix: Array, rows: Array, sizes: Array) -> Iterator[Product]:
    for power in range(3, _MAX_POWER + 1):
        likely = np.abs(_unit(rows**power).T @ _unit(rows)) > 1 - _SCREEN
        np.fill_diagonal(likely, False)
        for base, whole in np.argwhere(likely).tolist():
            column = matrix[:, base] / sizes[base]
            raised = column**power
            if _proportional(matrix[:, whole], raised) and not _proportional(column, raised):
                yield whole, base, base
