"""The precision matrix of a model's normal variables, read from the gradient of its log density.

The gradient is linear in those variables, so one long step gives the product of the precision
with that step exactly. Coordinates that do not interact can share a step (Curtis, Powell and Reid
1974), so a sparse matrix needs few.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import join, split
from exactbayes.inference.marginal_likelihood.marginalise import block_precision as blocks
from exactbayes.models.core.types import Array

_FAR = 2.0**200  # a step so long that the gradient at zero drowns in its rounding
_BATCH = 2**19  # numbers held at once
_MOST_TURNED = 2000  # coordinates, beyond which finding shared axes takes seconds


class Precision(NamedTuple):
    """Reads the matrix on the assumption that its zeros follow `pattern`.

    `slopes` maps the other variables, of these `shapes`, and then the normal ones to the gradient
    for the normal ones. The pattern holds along `axes`, the rows of a matrix, or along the
    coordinates where that is None.
    """

    slopes: BatchedFunction
    shapes: list[tuple[int, ...]]
    pattern: blocks.BorderedBlocks
    axes: Array | None = None
    log_volume: float = 0.0  # of the axes

    @property
    def cost(self) -> float:
        turning = 0 if self.axes is None else self.pattern.dim**2 / 3
        probing = self.slopes.cost_for_each(len(self.shapes), 1 + self.pattern.n_probes)
        return probing + turning + self.pattern.cost

    def at(self, points: Array) -> tuple[Array, blocks.BlockCholesky, NDArray[np.bool_]]:
        """Return the gradient at zero (n_normal, m), the factor, and where the pattern holds."""
        test = np.random.default_rng(0).uniform(1, 2, self.pattern.dim)
        slope, products = self._probe(points, np.vstack([self.pattern.probes(), test]))
        holds = self.pattern.explains(products[:-1], test, products[-1])
        return slope, self.pattern.factorise(products[:-1]), holds

    def coordinates(self, along_axes: Array) -> Array:
        """Turn rows (m, n_normal) back to the model's own coordinates."""
        return along_axes if self.axes is None else along_axes @ self.axes

    def simplified(self, trials: Array) -> "Precision":
        """Return the cheapest pattern that holds at `trials`, whose first two are ordinary."""
        linked = np.vstack([(np.abs(rows) > 0).any(axis=2) for rows in self._rows(trials)])
        pattern = blocks.find_blocks(linked | linked.T)
        if pattern.dim < pattern.n_probes**2 and pattern.dim <= _MOST_TURNED:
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
        diagonal = blocks.equal_blocks(len(axes), 1)
        return self._replace(pattern=diagonal, axes=axes, log_volume=log_volume)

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
