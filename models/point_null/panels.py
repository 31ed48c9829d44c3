"""Mix, cut up and take the nodes of densities on panels, before any transform.

A polynomial is still that polynomial on part of its panel, so mixing and cutting lose nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.line import IDENTITY, WEIGHTS, LineDensity, panel_nodes

_NEGLIGIBLE = 1e-16  # a panel with less probability changes no sum
_MOST_PANELS = 5000  # about ten seconds of work


class Nodes(NamedTuple):
    """A quadrature rule, and the probability that a density gives each node; all (n_nodes,)."""

    points: Array
    log_widths: Array
    probabilities: Array

    @property
    def mode(self) -> float:
        """The point of highest density."""
        return float(self.points[np.argmax(self.probabilities * np.exp(-self.log_widths))])

    def draw_levels(self, nodes: NDArray[np.intp], rng: np.random.Generator) -> Array:
        """Draw a level of the distribution function within the share of each given node."""
        below = self.probabilities.cumsum() - self.probabilities
        return np.clip(below[nodes] + self.probabilities[nodes] * rng.random(nodes.size), 0, 1)


def nodes_of(line: LineDensity) -> Nodes:
    """Return the nodes of the panels that hold any probability."""
    widths = _widths(line)
    masses = line.density * widths
    kept = masses.sum(axis=1) > _NEGLIGIBLE
    points = panel_nodes(line.edges[:-1], line.edges[1:])[kept].ravel()
    return Nodes(points, np.log(widths[kept]).ravel(), masses[kept].ravel() / masses[kept].sum())


def blend(lines: Sequence[LineDensity], log_weights: ArrayLike) -> LineDensity:
    """Mix densities of one transform. The result's integral is the sum of the weights."""
    total = float(np.logaddexp.reduce(log_weights))
    if len(lines) == 1:
        return replace(lines[0], log_integral=total)
    shares = special.softmax(log_weights)
    edges = np.unique(np.concatenate([line.edges for line in lines]))
    density = np.tensordot(shares, [_on(edges, line) for line in lines], axes=1)
    error = float(shares @ [line.error for line in lines])
    return LineDensity(edges, density, total, error, lines[0].transform)


def subdivide(line: LineDensity, pieces: Array) -> LineDensity:
    """Cut each panel that holds any probability into at least this many equal `pieces`."""
    matters = (line.density * _widths(line)).sum(axis=1) > _NEGLIGIBLE
    counts = np.where(matters, np.maximum(np.ceil(pieces), 1), 1)
    if counts.sum() > _MOST_PANELS:
        raise ValueError(
            "the effect is too large, for samples of such unequal sizes, to be integrated "
            "together with the ratio of their sds"
        )
    ends = np.r_[0, counts.cumsum()]
    edges = np.interp(np.arange(ends[-1] + 1), ends, line.edges)
    return replace(line, edges=edges, density=_on(edges, line))


def _widths(line: LineDensity) -> Array:
    return np.diff(line.edges)[:, None] / 2 * WEIGHTS


def _on(edges: Array, line: LineDensity) -> Array:
    return line.mapped(IDENTITY).pdf(panel_nodes(edges[:-1], edges[1:]))
