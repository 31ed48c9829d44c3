"""Sums of powers of linear forms, at a cost per point that does not depend on how many there are.

(a · u)^k is an inner product of the monomials of a and of u. So the sum over rows of
w (a · u)^(i + j) is a bilinear form in u's monomials of degrees i and j, whose matrix is kept.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from exactbayes.models.core.types import Array

_CHUNK = 512  # vectors whose monomials stay in the cache


class PowerSums:
    """The functions u -> sum over i of ``weights[k][i] * (rows[i] @ u) ** k``, for k from 0."""

    def __init__(self, rows: Array, weights: Array) -> None:
        self._halves = [(power // 2, power - power // 2) for power in range(len(weights))]
        self._forms = [np.zeros(())] * len(weights)
        for chunk, monomials in self._monomials(rows):
            counted = [each * _recipe(rows.shape[1], k)[2] for k, each in enumerate(monomials)]
            for k, (i, j) in enumerate(self._halves):
                self._forms[k] = self._forms[k] + counted[i] * weights[k, chunk] @ counted[j].T

    def __call__(self, points: Array) -> Array:
        """Return the sums at (m, p) points, (n_powers, m)."""
        sums = np.empty((len(self._forms), len(points)))
        for chunk, monomials in self._monomials(points):
            for k, (i, j) in enumerate(self._halves):
                sums[k, chunk] = np.einsum("fm,fm->m", monomials[i], self._forms[k] @ monomials[j])
        return sums

    def _monomials(self, vectors: Array) -> Iterator[tuple[slice, list[Array]]]:
        for start in range(0, len(vectors), _CHUNK):
            block = np.ascontiguousarray(vectors[start : start + _CHUNK].T)
            monomials: list[Array] = [np.ones((1, block.shape[1]))]
            for degree in range(1, self._halves[-1][1] + 1):
                parents, factors, _ = _recipe(len(block), degree)
                monomials.append(monomials[-1][parents] * block[factors])
            yield slice(start, start + _CHUNK), monomials


def nanoseconds_per_vector(size: int, power: int) -> float:
    """Estimate the cost of one row or one point, for powers up to `power` in `size` dimensions."""
    left, right = (math.comb(size + half - 1, half) for half in (power // 2, power - power // 2))
    return 0.1 * left * right + 4.0 * (left + right)


@cache
def _recipe(size: int, degree: int) -> tuple[np.ndarray, np.ndarray, Array]:
    """Return each monomial's parent of one degree less, its last factor, and its multiplicity."""
    if degree == 0:
        return np.zeros(0), np.zeros(0), np.ones((1, 1))
    lower = itertools.combinations_with_replacement(range(size), degree - 1)
    position = {monomial: index for index, monomial in enumerate(lower)}
    monomials = list(itertools.combinations_with_replacement(range(size), degree))
    parents, factors = np.array([(position[each[:-1]], each[-1]) for each in monomials]).T
    repeats = [[math.prod(map(math.factorial, Counter(each).values()))] for each in monomials]
    return parents, factors, math.factorial(degree) / np.array(repeats)
