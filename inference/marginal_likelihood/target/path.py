"""The geometric path from a density that can be drawn from to the one whose integral is wanted.

At power t the density is start · (final / start)^t (Gelman and Meng 1998). The final density is
prior · likelihood, so that from the prior the ratio is the likelihood.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import join
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.inference.marginal_likelihood.target.periodic import Angles
from exactbayes.inference.marginal_likelihood.target.target import Densities
from exactbayes.models.core.types import Array


class Particles(NamedTuple):
    """Points (m, dim), with the log starting density and the log ratio of the final one to it."""

    points: Array
    log_start: Array
    log_ratio: Array

    def take(self, rows: NDArray | slice) -> "Particles":
        return Particles(*(field[rows] for field in self))

    def log_density(self, power: float = 1.0) -> Array:
        return self.log_start + power * self.log_ratio

    def log_weights(self, proposal: FlowMixture, start_share: float) -> Array:
        """Return the log importance weights, as draws from a mixture of `proposal` and start."""
        fitted = np.log1p(-start_share) + proposal.log_density(self.points)
        drawn = np.logaddexp(fitted, np.log(start_share) + self.log_start)
        return np.where(self.log_ratio > -np.inf, self.log_density() - drawn, -np.inf)


def concatenate(groups: list[Particles]) -> Particles:
    """Join groups of particles into one."""
    return Particles(*map(np.concatenate, zip(*groups, strict=True)))


class TemperingPath(NamedTuple):
    """All that a run needs to know of a model, in a form that can be sent to another process.

    `start` is a fitted density, or a function that draws exactly from the prior. `oscillating`
    lists the coordinates that enter a sine or the like, whose modes may have aliases.
    """

    layout: FlowLayout
    densities: Densities
    start: FlowMixture | BatchedFunction
    angles: Angles | None = None
    oscillating: tuple[int, ...] = ()
    is_slow: bool = False  # the density calls a black box that takes milliseconds

    @property
    def dim(self) -> int:
        return len(self.layout.order)

    def draw_start(self, size: int, rng: np.random.Generator) -> Array:
        if isinstance(self.start, FlowMixture):
            return self.start.draw(size, rng)
        return join(size, self.start(size, rng=rng))

    def evaluate(self, points: Array) -> Particles:
        """Attach the log densities; where either is undefined, the density is zero."""
        log_start, log_ratio = self.densities(points)
        if isinstance(self.start, FlowMixture):
            log_joint, log_start = log_start + log_ratio, self.start.log_density(points)
            log_ratio = log_joint - log_start
        inside = np.isfinite(log_start)
        log_ratio = np.where(inside & np.isfinite(log_ratio), log_ratio, -np.inf)
        return Particles(points, np.where(inside, log_start, -np.inf), log_ratio)

    def log_final(self, points: Array) -> Array:
        """Return the log of the final density (m,), which is never NaN."""
        return self.evaluate(points).log_density()
