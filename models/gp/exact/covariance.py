"""The kernels' formulas in NumPy, with their derivatives.

Distances come from direct differences. Expanding the square, as x² + x'² - 2xx', would cancel
for inputs far from 0. Everywhere, `values` holds the hyperparameters in the order of the layout.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.gp.layout import ANCHORED, KernelLayout, Leaf

type Terms = Sequence[Term]
# Left and right inputs, (..., n_inputs), which broadcast, and whether they are the very same row.
type Pairs = tuple[Array, Array, Any]

_BLOCK_ENTRIES = 12_000  # temporaries of this size stay in cache and need no new pages


class Term(NamedTuple):
    """The squared product of some amplitudes, times some kernels; with none it is a constant."""

    amplitudes: list[int]
    factors: list[Leaf]

    @property
    def kind(self) -> str:
        """The kind of its one factor, or ``"Product"``."""
        kinds = [leaf.kind for leaf in self.factors] or ["Constant"]
        return kinds[0] if len(kinds) == 1 else "Product"

    def variance(self, values: Array) -> Array:
        """Return the squared product of the amplitudes; `values` is one row or several."""
        return reduce(mul, (values.T[position] for position in self.amplitudes)) ** 2


def expand(layout: KernelLayout) -> Terms:
    """Write the kernel as a sum of products."""
    return [
        Term([leaf.amplitude for leaf in each], [leaf for leaf in each if leaf.kind != "Constant"])
        for each in layout.products()
    ]


def covariance(terms: Terms, values: Array, pairs: Pairs) -> Array:
    """Return the covariances, in a shape that broadcasts to that of the pairs."""
    each = (
        reduce(mul, (_factor(leaf, values, pairs)[0] for leaf in t.factors), t.variance(values))
        for t in terms
    )
    return reduce(add, each)


def covariance_gradient(terms: Terms, values: Array, pairs: Pairs, weights: Array) -> Array:
    """Differentiate the weighted sum of a block of covariances by the logarithms of `values`."""
    gradient = np.zeros(len(values))
    for term in terms:
        factors = [_factor(leaf, values, pairs) for leaf in term.factors]
        weighted = reduce(mul, (correlation for correlation, _ in factors), weights)
        gradient[term.amplitudes] += 2 * term.variance(values) * weighted.sum()
        for position, slope in itertools.chain(*(slopes for _, slopes in factors)):
            # No BLAS: NumPy's threads would spin against SciPy's, tripling the time of a fit.
            gradient[position] += term.variance(values) * np.einsum("ij,ij", weighted, slope)
    return gradient


def variances(terms: Terms, values: Array, x: Array) -> Array:
    """Return the variance at each row of `x`, (n,)."""
    return covariance(terms, values, (x, x, True)) + np.zeros(len(x))


def covariance_matrix(terms: Terms, values: Array, x: Array, other: Array | None = None) -> Array:
    """Return the (n, m) covariances with `other` rows, or the (n, n) among the rows of `x`."""
    matrix = np.empty((len(x), len(x if other is None else other)))
    for block, pairs in blocks(x, other):
        matrix[block] = covariance(terms, values, pairs)
        if other is None:
            matrix.T[block] = matrix[block]
    return matrix


def blocks(x: Array, other: Array | None = None) -> Iterator[tuple[tuple[slice, slice], Pairs]]:
    """Cover the matrix with bands of rows; without `other`, only from the diagonal on."""
    step = max(1, _BLOCK_ENTRIES // len(x if other is None else other))
    for start in range(0, len(x), step):
        rows, first = slice(start, start + step), start if other is None else 0
        right = x[first:] if other is None else other
        same = other is None and np.eye(len(x[rows]), len(right), dtype=bool)
        yield (rows, slice(first, None)), (x[rows, None], right, same)


def _factor(leaf: Leaf, values: Array, pairs: Pairs) -> tuple[Any, Iterator[tuple[int, Array]]]:
    """Return a kernel at amplitude 1, and lazily its log's derivatives by its log parameters."""
    left, right, same = pairs
    if leaf.kind == "WhiteNoise":
        return same, iter(())
    if leaf.kind in ANCHORED:
        combine: Any = np.minimum if leaf.kind == "Brownian" else mul
        sides = ((left[..., j] - leaf.origin, right[..., j] - leaf.origin) for j in leaf.columns)
        return reduce(add, itertools.starmap(combine, sides)), iter(())
    gaps = [left[..., column] - right[..., column] for column in leaf.columns]
    shape = values[leaf.shape[0]] if leaf.shape else np.nan
    # A periodic kernel is a squared exponential in the chords of a circle.
    angles = [np.pi / shape * gap for gap in gaps if leaf.kind == "Periodic"]
    gaps = [2 * np.sin(angle) for angle in angles] or gaps
    shares = [(gap * (1 / values[k])) ** 2 for gap, k in zip(gaps, leaf.scales, strict=True)]
    squared = reduce(add, shares)

    def slopes() -> Iterator[tuple[int, Array]]:
        steepness = _steepness(leaf, squared, shape)
        yield from zip(leaf.scales, (steepness * share for share in shares), strict=True)
        if leaf.kind == "RationalQuadratic":
            yield leaf.shape[0], steepness * squared / 2 - shape * np.log1p(squared / (2 * shape))
        for scale, angle in zip(leaf.scales, angles, strict=False):
            yield leaf.shape[0], 2 / values[scale] ** 2 * angle * np.sin(2 * angle)

    return _correlation(leaf, squared, shape), slopes()


def _correlation(leaf: Leaf, squared: Array, alpha: float) -> Array:
    """Return the correlation at the squared scaled distance."""
    if leaf.kind == "Matern":
        t = np.sqrt(2 * leaf.nu * squared)
        if leaf.nu == 0.5:
            return np.exp(-t)
        return np.exp(-t) * (1 + t if leaf.nu == 1.5 else 1 + t + 5 / 3 * squared)
    if leaf.kind == "RationalQuadratic":
        return np.exp(-alpha * np.log1p(squared / (2 * alpha)))
    return np.exp(-0.5 * squared)


def _steepness(leaf: Leaf, squared: Array, alpha: float) -> Any:
    """Return -2 times the derivative of the log correlation by the squared scaled distance."""
    if leaf.kind == "Matern":
        t = np.sqrt(2 * leaf.nu * squared)
        if leaf.nu == 0.5:
            return np.divide(1, t, out=np.zeros_like(t), where=t > 0)
        return 3 / (1 + t) if leaf.nu == 1.5 else 5 * (1 + t) / (3 + t * (3 + t))
    return 1 / (1 + squared / (2 * alpha)) if leaf.kind == "RationalQuadratic" else 1.0
