"""A quadrature rule from the panels of densities that have been integrated already."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import WEIGHTS, LineDensity, panel_nodes

_NEGLIGIBLE = 1e-16  # a panel with less probability changes no sum
_MOST_PANELS = 5000  # about ten seconds of work


class PanelRule(NamedTuple):
    """A quadrature rule, and the probability that a density gives each node; all (n_nodes,)."""

    points: Array
    log_widths: Array
    probabilities: Array

    @classmethod
    def of(cls, lines: Sequence[LineDensity], pieces: Callable[[Array], Array]) -> Self:
        """Cover an even mixture of densities, with its panels cut into ``pieces(edges)`` each."""
        edges = np.unique(np.concatenate([line.edges for line in lines]))
        matters = _weigh(lines, edges)[2].sum(axis=1) > _NEGLIGIBLE
        ends = np.r_[0, np.where(matters, np.maximum(np.ceil(pieces(edges)), 1), 1).cumsum()]
        if ends[-1] > _MOST_PANELS:
            raise ValueError(
                "the effect is too large, for samples of such unequal sizes, to be integrated "
                "together with the ratio of their sds"
            )
        points, widths, masses = _weigh(lines, np.interp(np.arange(ends[-1] + 1), ends, edges))
        kept = masses.sum(axis=1) > _NEGLIGIBLE
        shares = masses[kept] / masses[kept].sum()
        return cls(points[kept].ravel(), np.log(widths[kept]).ravel(), shares.ravel())

    @property
    def mode(self) -> float:
        """The point of highest density."""
        return float(self.points[np.argmax(self.probabilities * np.exp(-self.log_widths))])

    def draw_levels(self, nodes: NDArray[np.intp], rng: np.random.Generator) -> Array:
        """Draw a level of the distribution function within the share of each given node."""
        below = self.probabilities.cumsum() - self.probabilities
        return np.clip(below[nodes] + self.probabilities[nodes] * rng.random(nodes.size), 0, 1)


def _weigh(lines: Sequence[LineDensity], edges: Array) -> tuple[Array, Array, Array]:
    points, widths = panel_nodes(edges[:-1], edges[1:]), np.diff(edges)[:, None] / 2 * WEIGHTS
    return points, widths, widths * sum(line.pdf(points) for line in lines)
