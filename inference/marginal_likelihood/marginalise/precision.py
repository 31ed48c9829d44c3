"""The precision matrix of a model's normal variables, read from the gradient of its log density.

The gradient is linear in those variables, so one long step gives the product of the precision
with that step exactly.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csr_array

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import join, split
from exactbayes.inference.marginal_likelihood.marginalise.sparsity import Pattern
from exactbayes.models.core.types import Array

_FAR = 2.0**200  # a step so long that the gradient at zero drowns in its rounding
_BATCH = 2**19  # numbers held at once
_TOLERANCE = 1e-7  # relative: far above rounding, and far below what would move the evidence
_MOST_TURNED = 2000  # coordinates, beyond which finding shared axes takes seconds


class Precision(NamedTuple):
    """Reads the matrix on the assumption that its zeros follow `pattern`.

    `slopes` maps the other variables, of these `shapes`, and then the normal ones to the gradient
    for the normal ones. The pattern holds along `axes`, the rows of a matrix, or along the
    coordinates where that is None.
    """

    slopes: BatchedFunction
    shapes: list[tuple[int, ...]]
    pattern: Pattern
    axes: Array | None = None
    log_volume: float = 0.0  # of the axes

    @property
    def cost(self) -> float:
        turning = 0 if self.axes is None else self.pattern.dim**2 / 3
        probing = self.slopes.cost_for_each(len(self.shapes), 1 + len(self.pattern.probes))
        return probing + turning + self.pattern.cholesky.cost

    def at(self, points: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """Return the gradient at zero (m, n_normal), the factors, and where the pattern holds.

        It holds if the entries explain the product with one more vector.
        """
        pattern, test = self.pattern, np.random.default_rng(0).uniform(1, 2, self.pattern.dim)
        slope, products = self._probe(points, np.vstack([pattern.probes, test]))
        entries, rows, columns = pattern.read(products), pattern.rows, pattern.columns
        values = np.append(test[columns], test[rows] * (rows != columns))
        times_test = csr_array(
            (values, (np.append(rows, columns), np.tile(np.arange(len(rows)), 2)))
        )
        gaps = np.abs(products[-1] - times_test @ entries)
        is_off = (gaps > _TOLERANCE * (times_test @ np.abs(entries))).any(axis=0)
        return slope.T, pattern.factorise(entries), ~is_off | (len(pattern.probes) == pattern.dim)

    def coordinates(self, along_axes: Array) -> Array:
        """Turn rows (m, n_normal) back to the model's own coordinates."""
        return along_axes if self.axes is None else along_axes @ self.axes

    def simplified(self, trials: Array) -> "Precision":
        """Go from a diagonal pattern to the cheapest that holds at `trials`.

        The first two of those are ordinary points.
        """
        linked = np.vstack([(np.abs(rows) > 0).any(axis=2) for rows in self._rows(trials)])
        pattern = Pattern(linked | linked.T)
        if pattern.dim < len(pattern.probes) ** 2 and pattern.dim <= _MOST_TURNED:
            with suppress(linalg.LinAlgError):
                turned = self._along_shared_axes(trials[:2])
                if np.isfinite(turned.log_volume) and turned.at(trials)[2].all():
                    return turned
        return self._replace(pattern=pattern)

    def _along_shared_axes(self, pair: Array) -> "Precision":
        """Take the axes that make two of the matrices diagonal.

        They do so for all where the precision is a weighted sum of two fixed matrices, the prior's
        and the data's, as in a regression.
        """
        first, second = np.moveaxis(np.vstack(list(self._rows(pair))), 2, 0)
        axes = linalg.eigh(first, second, check_finite=False)[1].T
        log_volume = np.linalg.slogdet(axes).logabsdet
        return self._replace(axes=axes, log_volume=log_volume)

    def _probe(self, points: Array, probes: Array) -> tuple[Array, Array]:
        """Return the gradient at zero, and the precision times each probe (k, n_normal, m)."""
        steps = np.vstack([np.zeros(self.pattern.dim), _FAR * self.coordinates(probes)])
        values = split(points, self.shapes)
        parts = self.slopes.for_each(len(points), values, split(steps, self.slopes.shapes))
        slopes = join(len(steps) * len(points), parts)
        slopes = slopes if self.axes is None else slopes @ self.axes.T
        slopes = slopes.reshape(len(steps), len(points), -1).swapaxes(1, 2)
        return slopes[0], (slopes[0] - slopes[1:]) / _FAR

    def _rows(self, points: Array) -> Iterator[Array]:
        """Yield the whole matrices in groups of rows, (k, n_normal, m)."""
        dim = self.pattern.dim
        count = max(1, _BATCH // (dim * len(points)))
        for first in range(0, dim, count):
            yield self._probe(points, np.eye(min(count, dim - first), dim, first))[1]
