"""The kernels' formulas in NumPy, with their derivatives.

Distances come from direct differences. Expanding the square, as x² + x'² - 2xx', would cancel
for inputs far from 0.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp import kernels
from exactbayes.models.gp.inputs import Inputs
from exactbayes.models.gp.layout import Factor, Layout, scale_groups

# Derivatives of a factor's logarithm by the logarithms of its hyperparameters, by their position.
type Slopes = Callable[[], Iterator[tuple[int, Array]]]

_BLOCK_ENTRIES = 12_000  # temporaries of this size stay in cache and need no new pages


class Pairs:
    """Pairs of inputs: `left` and `right` are (..., n_inputs) and broadcast against each other.

    `same` marks the pairs that are one and the same row.
    """

    def __init__(self, left: Array, right: Array, same: Any = False) -> None:
        self.left, self.right, self.same = left, right, same
        self.shape = np.broadcast_shapes(left.shape, right.shape)[:-1]
        self._distances: dict[int, Array] = {}

    def distance(self, column: int) -> Array:
        """Return the absolute differences in one input."""
        if column not in self._distances:
            self._distances[column] = np.abs(self.left[..., column] - self.right[..., column])
        return self._distances[column]


def covariance(layout: Layout, values: Array, pairs: Pairs) -> Array:
    """Return the covariance of each pair at the hyperparameters `values`."""
    terms = (
        reduce(mul, (_factor(f, values, pairs)[0] for f in factors), variance(values, amplitudes))
        for amplitudes, factors in layout.terms
    )
    return np.broadcast_to(reduce(add, terms), pairs.shape)


def covariance_gradient(layout: Layout, values: Array, pairs: Pairs, weights: Array) -> Array:
    """Differentiate the weighted sum of the covariances by the logarithms of `values`."""
    gradient = np.zeros(len(values))
    for amplitudes, factors in layout.terms:
        evaluated = [_factor(factor, values, pairs) for factor in factors]
        weighted = reduce(mul, (correlation for correlation, _ in evaluated), weights)
        scale = variance(values, amplitudes)
        gradient[list(amplitudes)] += 2 * scale * weighted.sum()
        for _, slopes in evaluated:
            for position, slope in slopes():
                # No BLAS: NumPy's threads would spin against SciPy's, tripling the time of a fit.
                gradient[position] += scale * np.einsum("i,i", weighted.ravel(), slope.ravel())
    return gradient


def variance(values: Array, amplitudes: tuple[int, ...]) -> Array:
    """Return the squared product of a term's amplitudes; `values` is (n_values, ...)."""
    return reduce(mul, (values[position] for position in amplitudes)) ** 2


def variances(layout: Layout, values: Array, x: Array) -> Array:
    """Return the variance at each row of `x`, (n,)."""
    return covariance(layout, values, Pairs(x, x, same=True))


def covariance_matrix(layout: Layout, values: Array, x: Array, other: Array | None = None) -> Array:
    """Return the (n, m) covariances with `other` rows, or the (n, n) among the rows of `x`."""
    right = x if other is None else other
    matrix = np.empty((len(x), len(right)))
    step = max(1, _BLOCK_ENTRIES // len(right))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        matrix[rows] = covariance(layout, values, Pairs(x[rows, None], right))
    if other is None:
        np.fill_diagonal(matrix, variances(layout, values, x))
    return matrix


def triangle_blocks(x: Array) -> Iterator[tuple[slice, Any, Pairs]]:
    """Cover the lower triangle in blocks: their rows, the mask of their entries, their pairs."""
    start = 0
    while start < len(x):
        stop = min(len(x), max(start + 1, int(np.sqrt(start**2 + 2 * _BLOCK_ENTRIES))))
        mask = np.tri(stop - start, stop, start, dtype=bool)
        rows, columns = np.nonzero(mask)
        rows += start
        yield slice(start, stop), mask, Pairs(x[rows], x[columns], same=rows == columns)
        start = stop


def kernel_matrix(kernel: kernels.Kernel, x: Any, other: Any) -> Array:
    """Evaluate a kernel on a caller's inputs, outside any model."""
    inputs, numbers = Inputs.read(x)
    layout = Layout.of(kernel, inputs, numbers)
    for name, setting in zip(layout.names, layout.settings, strict=True):
        if not isinstance(setting, float):
            raise ValueError(f"{name} must be a number to evaluate the kernel, not {setting}")
    if other is not None:
        layout.check_domain("other", other := inputs.transform(other))
    return covariance_matrix(layout, np.array(layout.settings), numbers, other)


def _factor(factor: Factor, values: Array, pairs: Pairs) -> tuple[Any, Slopes]:
    kernel, columns = factor.kernel, list(factor.columns)
    if isinstance(kernel, kernels.Stationary):
        return _stationary(factor, values, pairs)
    if isinstance(kernel, kernels.WhiteNoise):
        return pairs.same, _no_slopes
    left, right = (side[..., columns] - kernel.origin for side in (pairs.left, pairs.right))
    is_motion = isinstance(kernel, kernels.Brownian)
    return (np.minimum(left, right) if is_motion else left * right).sum(axis=-1), _no_slopes


def _no_slopes() -> Iterator[tuple[int, Array]]:
    return iter(())


def _stationary(factor: Factor, values: Array, pairs: Pairs) -> tuple[Array, Slopes]:
    kernel = factor.kernel
    shape = values[factor.shape[0]] if factor.shape else np.nan
    groups = list(zip(factor.scales, scale_groups(factor.columns, len(factor.scales)), strict=True))
    gaps = {column: pairs.distance(column) for column in factor.columns}
    if isinstance(kernel, kernels.Periodic):  # a squared exponential in the chords of a circle
        angles = {column: np.pi / shape * gap for column, gap in gaps.items()}
        gaps = {column: 2 * np.sin(angle) for column, angle in angles.items()}
    shares = [
        reduce(add, ((gaps[column] * (1 / values[scale])) ** 2 for column in columns))
        for scale, columns in groups
    ]
    squared = reduce(add, shares)

    def slopes() -> Iterator[tuple[int, Array]]:
        steepness = _steepness(kernel, squared, shape)
        for scale, share in zip(factor.scales, shares, strict=True):
            yield scale, steepness * share
        if isinstance(kernel, kernels.RationalQuadratic):
            yield factor.shape[0], steepness * squared / 2 - shape * np.log1p(squared / (2 * shape))
        if isinstance(kernel, kernels.Periodic):
            for scale, columns in groups:
                for angle in map(angles.__getitem__, columns):
                    yield factor.shape[0], 2 / values[scale] ** 2 * angle * np.sin(2 * angle)

    return _profile(kernel, squared, shape), slopes


def _profile(kernel: Any, squared: Array, alpha: float) -> Array:
    """Return the correlation at the squared scaled distance."""
    if isinstance(kernel, kernels.Matern):
        t = np.sqrt(2 * kernel.nu * squared)
        decay = np.exp(-t)
        if kernel.nu == 0.5:
            return decay
        return decay * (1 + t if kernel.nu == 1.5 else 1 + t + 5 / 3 * squared)
    if isinstance(kernel, kernels.RationalQuadratic):
        return np.exp(-alpha * np.log1p(squared / (2 * alpha)))
    return np.exp(-0.5 * squared)


def _steepness(kernel: Any, squared: Array, alpha: float) -> Any:
    """Return -2 times the derivative of the log correlation by the squared scaled distance."""
    if isinstance(kernel, kernels.Matern):
        t = np.sqrt(2 * kernel.nu * squared)
        if kernel.nu == 0.5:
            return np.divide(1, t, out=np.zeros_like(t), where=t > 0)
        return 3 / (1 + t) if kernel.nu == 1.5 else 5 * (1 + t) / (3 + t * (3 + t))
    if isinstance(kernel, kernels.RationalQuadratic):
        return 1 / (1 + squared / (2 * alpha))
    return 1.0
