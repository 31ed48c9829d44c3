"""Integrate out the variables that are jointly normal given the others.

Group effects, regression coefficients and latent Gaussian processes with normal noise are such
variables. They make the funnels that defeat a sampler, however the model is written; without
them a few scales are left.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Variable

from exactbayes.inference.graph.model import BatchedModel, gradients, split
from exactbayes.inference.marginal_likelihood.marginalise.block_precision import (
    Factor,
    equal_blocks,
)
from exactbayes.inference.marginal_likelihood.marginalise.precision import Precision
from exactbayes.inference.marginal_likelihood.modes.mixture_components import find_branches
from exactbayes.models.core.protocol import Array

_MOST_PROBES = 500  # the widest dense part of the precision matrix
_BATCH = 2**18  # numbers
_MEAN_GAP = 2e-4  # nats: far below any stated error
_LARGEST_GAP = 0.02  # one such draw may mark the edge of a region where the integral fails


class NotIntegrable(ArithmeticError):
    """The normal integral is too large to compute, or rounding spoils it."""


class _Normal(NamedTuple):
    """The normal variables given some of the points: the gradient at zero, and the precision."""

    rows: NDArray[np.intp]
    precision: Precision
    slope: Array
    factor: Factor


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
        self._shapes = [batched.examples[rv].shape for rv in kept]
        self.normal_shapes = [batched.examples[rv].shape for rv in normal]
        self._order = [[*kept, *normal].index(rv) for rv in batched.continuous]
        self._totals = batched.function(totals, [*kept, *normal])
        self.branches = find_branches(batched, totals, kept)
        slopes = gradients(totals[1], [batched.values[rv] for rv in normal])
        n_normal = batched.dim - trials.shape[1]
        function = batched.function(slopes, [*kept, *normal])
        self._dense = Precision(function, self._shapes, equal_blocks(n_normal, n_normal))
        self._simple = self._dense.simplified(trials)
        self.cost = self._totals.cost + self._simple.cost
        if not np.isfinite(self(trials)[1]).any():
            raise NotIntegrable

    def __call__(self, points: Array) -> tuple[Array, Array]:
        densities = np.empty((2, len(points)))
        for normal in self._normals(points):
            densities[:, normal.rows] = self._given(points, normal)[1:]
        return densities[0], densities[1]

    def draw(self, points: Array, rng: np.random.Generator) -> Array:
        """Draw the normal coordinates (m, n_normal) given posterior points, and check the integral.

        The model's density over the normal's is the same at a draw as at the mean, unless rounding
        has spoilt the precision matrix.
        """
        draws, gaps = np.empty((len(points), self._dense.arrow.dim)), np.empty(len(points))
        for normal in self._normals(points):
            noise = rng.standard_normal(normal.slope.shape)
            draws[normal.rows], _, at_draw = self._given(points, normal, noise)
            gaps[normal.rows] = np.abs(at_draw - self._given(points, normal)[2])
        if not (gaps.mean() < _MEAN_GAP and gaps.max() < _LARGEST_GAP):
            raise NotIntegrable
        return draws

    def completed(self, points: Array, rng: np.random.Generator) -> tuple[list[NDArray], Array]:
        """Add normal draws to points, and give the log joint that the integral assumes there.

        If that is the model's, then `draw` vouches for the rest of the calculation.
        """
        draws = np.empty((len(points), self._dense.arrow.dim))
        for normal in self._normals(points):
            noise = rng.standard_normal(normal.slope.shape)
            draws[normal.rows] = self._given(points, normal, noise)[0]
        values = split(points, self._shapes) + split(np.nan_to_num(draws), self.normal_shapes)
        return [values[k] for k in self._order], np.add(*self._totals(len(points), *values))

    def _given(
        self, points: Array, normal: _Normal, noise: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the normal's mean or a draw, the log prior, and the log marginal likelihood."""
        rows, precision, slope, factor = normal
        noise = np.zeros(slope.shape) if noise is None else noise
        drawn = precision.coordinates(factor.solve(slope, noise).T)
        values = split(points[rows], self._shapes) + split(drawn, self.normal_shapes)
        log_prior, log_rest = self._totals(len(rows), *values)
        log_normal = factor.log_determinant() - (noise * noise + np.log(2 * np.pi)).sum(axis=0) / 2
        return drawn, log_prior, log_rest - log_normal + precision.log_volume

    def _normals(self, points: Array) -> Iterator[_Normal]:
        """Yield the points' normals in batches; a later batch may correct an earlier one.

        The pattern can change from point to point, as when a threshold switches a term on. Those
        points are done again with no pattern assumed.
        """
        rows = np.arange(len(points))
        for precision in self._simple, self._dense:
            if precision.arrow.n_probes > _MOST_PROBES and rows.size:
                raise NotIntegrable
            size = max(32, _BATCH // (precision.arrow.dim * precision.arrow.n_probes))
            failed = [rows[:0]]
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                slope, factor, holds = precision.at(points[batch])
                failed.append(batch[~holds])
                yield _Normal(batch, precision, slope, factor)
            rows = np.concatenate(failed)
