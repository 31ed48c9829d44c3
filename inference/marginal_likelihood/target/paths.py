"""Paths from a density that can be drawn from to the density whose integral is wanted.

Each has ``draw_start``, for points (size, dim), and ``log_densities``, which returns the log
starting density and the log of the final one's ratio to it.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import join
from exactbayes.inference.marginal_likelihood.proposal.layout import Layout
from exactbayes.inference.marginal_likelihood.proposal.mixture import Proposal
from exactbayes.models.core.protocol import Array


class Densities(Protocol):
    """Maps points (m, dim) to the log prior and the log likelihood."""

    @property
    def cost(self) -> float:
        """Rough work per point, in elementwise operations."""

    @property
    def gradient(self) -> Callable[[Array], Array] | None:
        """The gradient (m, dim) of their sum, where that is cheaper than differences."""

    @property
    def branches(self) -> Callable[[Array], Array] | None:
        """The log shares (m, n) of the components of small mixtures, if there are any."""

    def __call__(self, points: Array) -> tuple[Array, Array]: ...


class FromPrior(NamedTuple):
    """The path from the prior, drawn exactly, to the posterior."""

    layout: Layout
    densities: Densities
    sampler: BatchedFunction

    def draw_start(self, size: int, rng: np.random.Generator) -> Array:
        return join(size, self.sampler(size, rng=rng))

    def log_densities(self, points: Array) -> tuple[Array, Array]:
        return self.densities(points)


class FromProposal(NamedTuple):
    """The path from a fitted density to the product of a prior and a likelihood."""

    layout: Layout
    densities: Densities
    start: Proposal

    def draw_start(self, size: int, rng: np.random.Generator) -> Array:
        return self.start.draw(size, rng)

    def log_densities(self, points: Array) -> tuple[Array, Array]:
        log_start = self.start.log_density(points)
        return log_start, np.add(*self.densities(points)) - log_start


type Path = FromPrior | FromProposal
