"""The precision matrix of a model's normal variables, read from the gradient of its log density.

The gradient is linear in those variables, so one long step gives the product of the precision
with that step exactly. The work lies in choosing steps so that few are needed.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import linalg

from exactbayes.inference.batched import BatchedFunction
from exactbayes.inference.batched_model import join, split
from exactbayes.inference.marginal_likelihood.arrow import Arrow, Factor, find_arrow
from exactbayes.models.protocol import Array

_FAR = 2.0**200  # a step so long that the gradient at zero drowns in its rounding
_BATCH = 2**19  # numbers
_MOST_TURNED = 2000  # coordinates
_DIAGONAL = 1e-8  # the relative size of what may be left off the diagonal

type Shapes = list[tuple[int, ...]]


class Precision:
    """Works along `axes`, the rows of a matrix, or along the coordinates where that is None.

    Parameters
    ----------
    slopes
        Maps the other variables and then the normal ones to the gradient for the normal ones.
    trials
        Points (m, dim) of the other variables, at which to learn the matrix's structure. The
        first two should be ordinary ones.
    """

    def __init__(self, slopes: BatchedFunction, shapes: Shapes, trials: Array) -> None:
        self._slopes, self._shapes = slopes, shapes
        self.dim = sum(int(np.prod(shape)) for shape in slopes.shapes)
        self.axes: Array | None = None
        linked = np.vstack([(np.abs(rows) > 0).any(axis=2) for rows in self._rows(trials)])
        self.arrow = find_arrow(linked | linked.T)
        if self.dim < self.arrow.n_probes**2 and self.dim <= _MOST_TURNED:
            with suppress(linalg.LinAlgError):
                self._try_shared_axes(trials)
        self.log_volume = 0.0 if self.axes is None else np.linalg.slogdet(self.axes).logabsdet
        turning = 0 if self.axes is None else self.dim**2 / 3
        probing = slopes.cost_for_each(len(shapes), 1 + self.arrow.n_probes)
        self.cost = probing + turning + self.arrow.cost

    def at(self, points: Array) -> tuple[Array, Factor]:
        """Return the gradient at zero, (n_normal, m), and the factorised precision."""
        slope, products = self._probe(points, self.arrow.probes())
        return slope, self.arrow.factorise(products)

    def coordinates(self, along_axes: Array) -> Array:
        """Turn rows (m, n_normal) back to the model's own coordinates."""
        return along_axes if self.axes is None else along_axes @ self.axes

    def _probe(self, points: Array, probes: Array) -> tuple[Array, Array]:
        """Return the gradient at zero, and the precision times each probe (k, n_normal, m)."""
        steps = np.vstack([np.zeros(self.dim), _FAR * self.coordinates(probes)])
        values = split(points, self._shapes)
        parts = self._slopes.for_each(len(points), values, split(steps, self._slopes.shapes))
        slopes = join(len(steps) * len(points), parts)
        slopes = slopes if self.axes is None else slopes @ self.axes.T
        slopes = slopes.reshape(len(steps), len(points), self.dim).swapaxes(1, 2)
        return slopes[0], (slopes[0] - slopes[1:]) / _FAR

    def _rows(self, points: Array) -> Iterator[Array]:
        """Yield the whole matrices in groups of rows, (k, n_normal, m)."""
        count = max(1, _BATCH // (self.dim * len(points)))
        for first in range(0, self.dim, count):
            yield self._probe(points, np.eye(min(count, self.dim - first), self.dim, first))[1]

    def _try_shared_axes(self, trials: Array) -> None:
        """Take the axes that make two of the matrices diagonal, if they do so for all.

        They do where the precision is a weighted sum of two fixed matrices, the prior's and the
        data's, as in a regression or a random walk.
        """
        first, second = np.moveaxis(np.vstack(list(self._rows(trials[:2]))), 2, 0)
        self.axes = linalg.eigh(first, second, check_finite=False)[1].T
        probes = np.random.default_rng(0).uniform(1, 2, (2, self.dim))
        one, other = self._probe(trials, probes)[1] / probes[..., None]
        if (np.abs(one - other) > _DIAGONAL * np.abs(one)).any() or np.isnan(self.axes).any():
            self.axes = None
        else:
            self.arrow = Arrow(np.arange(self.dim)[:, None], np.arange(0), self.dim)
