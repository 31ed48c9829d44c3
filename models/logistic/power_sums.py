"""Sums of powers of linear forms, at a cost per point that does not depend on how many there are.

(a · u)^k is an inner product of the monomials of a and of u. So the sum over rows of
w (a · u)^(i + j) is a bilinear form in u's monomials of degrees i and j, whose matrix is kept.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Array

_CHUNK = 512


class PowerSums:
    """The functions u -> sum over i of ``weights[k][i] * (rows[i] @ u) ** k``, for each key k."""

    def __init__(self, rows: Array, weights: Mapping[int, Array]) -> None:
        self._halves = {power: (power // 2, power - power // 2) for power in weights}
        self._degree = (max(weights) + 1) // 2
        self._forms: dict[int, Array] = {power: np.zeros(()) for power in weights}
        for chunk, monomials in self._monomials(rows):
            for power, (i, j) in self._halves.items():
                form = monomials[i] * weights[power][chunk] @ monomials[j].T
                self._forms[power] = self._forms[power] + form
        for power, halves in self._halves.items():
            self._forms[power] *= np.outer(*(_recipe(rows.shape[1], half)[2] for half in halves))

    def __call__(self, points: Array) -> Array:
        """Return the sums at (m, p) points, (n_powers, m)."""
        sums = np.empty((len(self._forms), len(points)))
        for chunk, monomials in self._monomials(points):
            for row, (power, (i, j)) in enumerate(self._halves.items()):
                partial = self._forms[power] @ monomials[j]
                sums[row, chunk] = np.einsum("fm,fm->m", monomials[i], partial)
        return sums

    def _monomials(self, vectors: Array) -> Iterator[tuple[slice, list[Array]]]:
        for start in range(0, len(vectors), _CHUNK):
            block = np.ascontiguousarray(vectors[start : start + _CHUNK].T)
            monomials: list[Array] = [np.ones((1, block.shape[1]))]
            for degree in range(1, self._degree + 1):
                parents, factors, _ = _recipe(len(block), degree)
                monomials.append(monomials[-1][parents] * block[factors])
            yield slice(start, start + _CHUNK), monomials


def nanoseconds_per_vector(size: int, power: int) -> float:
    """Estimate the cost of one row or one point, for powers up to `power` in `size` dimensions."""
    left, right = (math.comb(size + half - 1, half) for half in (power // 2, power - power // 2))
    return 0.1 * left * right + 4.0 * (left + right)


@cache
def _recipe(size: int, degree: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Array]:
    """Return each monomial's parent of one degree less, its last factor, and its multiplicity."""
    if degree == 0:
        return np.zeros(0, np.intp), np.zeros(0, np.intp), np.ones(1)
    lower = itertools.combinations_with_replacement(range(size), degree - 1)
    position = {monomial: index for index, monomial in enumerate(lower)}
    monomials = list(itertools.combinations_with_replacement(range(size), degree))
    repeats = [math.prod(map(math.factorial, Counter(each).values())) for each in monomials]
    return (
        np.array([position[each[:-1]] for each in monomials]),
        np.array([each[-1] for each in monomials]),
        math.factorial(degree) / np.array(repeats),
    )
