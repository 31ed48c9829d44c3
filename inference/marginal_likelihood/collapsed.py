"""Integrate out the variables that are jointly normal given the others.

Group effects, regression coefficients and latent Gaussian processes with normal noise are such
variables. They make the funnels that defeat a sampler, however the model is written; without
them a few scales are left.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from pytensor.graph import Variable

from exactbayes.inference.batched_model import BatchedModel, gradients, split
from exactbayes.inference.marginal_likelihood.arrow import Factor
from exactbayes.inference.marginal_likelihood.branches import find_branches
from exactbayes.inference.marginal_likelihood.precision import Precision
from exactbayes.models.protocol import Array

_MOST_PROBES = 500  # the widest dense part of the precision matrix
_BATCH = 2**18  # numbers
_MEAN_GAP = 2e-4  # nats: far below any stated error
_LARGEST_GAP = 0.02  # one such draw may mark the edge of a region where the integral fails


class NotIntegrable(ArithmeticError):
    """The normal integral is too large to compute, or rounding spoils it."""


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
        self._totals = batched.function(totals, [*kept, *normal])
        self.branches = find_branches(batched, totals, kept)
        slopes = gradients(totals[1], [batched.values[rv] for rv in normal])
        self._precision = Precision(
            batched.function(slopes, [*kept, *normal]), self._shapes, trials
        )
        self.cost = self._totals.cost + self._precision.cost
        if self._precision.arrow.n_probes > _MOST_PROBES or not np.isfinite(self(trials)[1]).any():
            raise NotIntegrable

    def __call__(self, points: Array) -> tuple[Array, Array]:
        parts = [self._given(*normals)[1:] for normals in self._normals(points)]
        log_prior, log_likelihood = np.concatenate(parts, axis=1)
        return log_prior, log_likelihood

    def draw(self, points: Array, rng: np.random.Generator) -> Array:
        """Draw the normal coordinates (m, n_normal) given posterior points, and check the integral.

        The model's density over the normal's is the same at a draw as at the mean, unless rounding
        has spoilt the precision matrix or its structure is not what the trials showed.
        """
        draws, gaps = [], []
        for batch, slope, factor in self._normals(points):
            drawn, _, at_draw = self._given(batch, slope, factor, rng.standard_normal(slope.shape))
            draws.append(drawn)
            gaps.append(np.abs(at_draw - self._given(batch, slope, factor)[2]))
        gap = np.concatenate(gaps)
        if not (gap.mean() < _MEAN_GAP and gap.max() < _LARGEST_GAP):
            raise NotIntegrable
        return np.concatenate(draws)

    def _given(
        self, points: Array, slope: Array, factor: Factor, noise: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the normal's mean or a draw, the log prior, and the log marginal likelihood."""
        noise = np.zeros(slope.shape) if noise is None else noise
        normal = self._precision.coordinates(factor.solve(slope, noise).T)
        values = split(points, self._shapes) + split(normal, self.normal_shapes)
        log_prior, log_rest = self._totals(len(points), *values)
        log_normal = factor.log_determinant() - (noise * noise + np.log(2 * np.pi)).sum(axis=0) / 2
        return normal, log_prior, log_rest - log_normal + self._precision.log_volume

    def _normals(self, points: Array) -> Iterator[tuple[Array, Array, Factor]]:
        """Yield batches of points, each with its gradients at zero and its precision matrices."""
        arrow = self._precision.arrow
        size = max(32, _BATCH // (arrow.dim * arrow.n_probes))
        for start in range(0, len(points), size):
            batch = points[start : start + size]
            yield batch, *self._precision.at(batch)
