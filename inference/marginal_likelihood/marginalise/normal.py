"""Integrate out the variables that are jointly normal given the others.

Group effects, regression coefficients and latent Gaussian processes with normal noise are such
variables, x. They make the funnels that defeat a sampler, and without them a few scales, θ, are
left. At any x, p(y | θ) = p(x, y | θ) / p(x | y, θ) (Chib 1995; Rue, Martino and Chopin 2009), and
the denominator is the normal whose precision and mean follow from the log density's gradient.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.sparse import csr_array

from exactbayes.inference.graph.mixture_components import component_shares
from exactbayes.inference.graph.model import BatchedModel, gradients, join, split
from exactbayes.inference.marginal_likelihood.marginalise.precision import Precision
from exactbayes.inference.marginal_likelihood.marginalise.sparse_cholesky import TooDense
from exactbayes.inference.marginal_likelihood.marginalise.sparsity import Pattern
from exactbayes.models.core.types import Array

_MOST_PROBES = 500  # the widest dense part of the precision matrix, whose cost is its cube
_BATCH = 2**18  # numbers held at once, which stay in cache
_MEAN_GAP = 2e-4  # nats: far below any stated error
_LARGEST_GAP = 0.02  # one such draw may mark the edge of a region where the integral fails


class NotIntegrable(ArithmeticError):
    """The normal integral is too large to compute, or rounding spoils it."""


class _Conditional(NamedTuple):
    """The normal variables given some of the points: the gradient at zero, and the precision."""

    rows: NDArray[np.intp]
    precision: Precision
    slope: Array
    factor: Array


class IntegratedOut:
    """Maps points (m, dim) of the `kept` variables to their log prior and marginal likelihood.

    Parameters
    ----------
    kept, normal
        The free variables that stay, and those that are integrated out.
    totals
        The log prior of the kept variables, and the rest of the log density.
    trials
        Points at which to learn the structure of the precision matrix.
    """

    gradient = None

    def __init__(
        self,
        batched: BatchedModel,
        kept: Sequence[Variable],
        normal: Sequence[Variable],
        totals: Sequence[Variable],
        trials: Array,
    ) -> None:
        self._shapes, self._normal_shapes = batched.shapes_of(kept), batched.shapes_of(normal)
        self._order = [[*kept, *normal].index(rv) for rv in batched.continuous]
        self._totals = batched.function(totals, [*kept, *normal])
        self.components = component_shares(batched, totals, kept)
        slopes, n_normal = gradients(totals[1], batched.values_of(normal)), batched.size(normal)
        function = batched.function(slopes, [*kept, *normal])
        self._plain = Precision(function, self._shapes, Pattern(csr_array((n_normal, n_normal))))
        self._simple = self._plain.simplified(trials)
        try:
            self.cost = self._totals.cost + self._simple.cost
        except TooDense:
            raise NotIntegrable from None
        if not np.isfinite(self(trials)[1]).any():
            raise NotIntegrable

    def __call__(self, points: Array) -> tuple[Array, Array]:
        densities = np.empty((2, len(points)))
        for normal in self._normals(points):
            densities[:, normal.rows] = self._given(points, normal)[1:]
        return densities[0], densities[1]

    def draw(self, points: Array, rng: np.random.Generator) -> tuple[Array, list[NDArray]]:
        """Complete posterior points with draws of the normal variables, and check the integral.

        The model's density over the normal's is the same at a draw as at the mean, unless rounding
        has spoilt the precision matrix.
        """
        values, gaps = self._draw(points, rng)
        if not (gaps.mean() < _MEAN_GAP and gaps.max() < _LARGEST_GAP):
            raise NotIntegrable
        return join(len(points), [values[k] for k in self._order]), []

    def completed(self, points: Array, rng: np.random.Generator) -> tuple[list[NDArray], Array]:
        """Add normal draws to points, and give the log joint that the integral assumes there.

        If that is the model's, then `draw` vouches for the rest of the calculation.
        """
        values = [np.nan_to_num(each) for each in self._draw(points, rng)[0]]
        return [values[k] for k in self._order], np.add(*self._totals(len(points), *values))

    def _draw(self, points: Array, rng: np.random.Generator) -> tuple[list[NDArray], Array]:
        draws, gaps = np.empty((len(points), self._plain.pattern.dim)), np.empty(len(points))
        for normal in self._normals(points):
            noise = rng.standard_normal(normal.slope.shape)
            draws[normal.rows], _, at_draw = self._given(points, normal, noise)
            gaps[normal.rows] = np.abs(at_draw - self._given(points, normal)[2])
        return split(points, self._shapes) + split(draws, self._normal_shapes), gaps

    def _given(
        self, points: Array, normal: _Conditional, noise: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the normal's mean or a draw, the log prior, and the log marginal likelihood."""
        rows, precision, slope, factor = normal
        noise = np.zeros(slope.shape) if noise is None else noise
        plan = precision.pattern.cholesky
        drawn = precision.coordinates(plan.solve(factor, plan.solve(factor, slope) + noise, True))
        values = split(points[rows], self._shapes) + split(drawn, self._normal_shapes)
        log_prior, log_rest = self._totals(len(rows), *values)
        log_normal = (np.log(factor[: plan.dim].T / np.sqrt(2 * np.pi)) - noise**2 / 2).sum(axis=1)
        return drawn, log_prior, log_rest - log_normal + precision.log_volume

    def _normals(self, points: Array) -> Iterator[_Conditional]:
        """Yield the points' normals in batches; a later batch may correct an earlier one.

        The pattern can change from point to point, as when a threshold switches a term on. Those
        points are done again with no pattern assumed.
        """
        rows, precision = np.arange(len(points)), self._simple
        while rows.size:
            if len((pattern := precision.pattern).probes) > _MOST_PROBES:
                raise NotIntegrable
            size = max(8, _BATCH // max(pattern.probes.size, pattern.cholesky.n_held))
            failed = [rows[:0]]
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                slope, factor, holds = precision.at(points[batch])
                failed.append(batch[~holds])
                yield _Conditional(batch, precision, slope, factor)
            if (rows := np.concatenate(failed)).size:
                precision = self._dense

    @cached_property
    def _dense(self) -> Precision:
        if (dim := self._plain.pattern.dim) > _MOST_PROBES:
            raise NotIntegrable
        return self._plain._replace(pattern=Pattern(np.ones((dim, dim), bool)))
