"""The coordinates of a lattice, and draws from the density that its nodes interpolate.

Resampled nodes have the right moments, but they lie in rows, which distorts the probability of any
region. So a draw picks a node's cube, and then a place in it, by the parabola through the log
density at the node and its neighbours along each axis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.peaks import Peak

CELL = 1.1  # in standard deviations at the peak: a normal's integral then errs by 2e-7
_BEND = CELL / 4.0  # the sinh sets in at about four standard deviations
_SLICES = 16  # of a cube's side; a draw is uniform within one, which adds 0.08% to the variance
_MIDDLES = (np.arange(_SLICES)[:, None] + 0.5) / _SLICES - 0.5
# Times the rises behind and ahead. Single precision is ample for a choice among the slices.
_PARABOLAS = (_MIDDLES * (_MIDDLES + np.array([-1, 1])) / 2).astype(np.float32)
_FALL_AT_MARGIN = 5.0  # nats, about a normal's over one cell in the tail where a lattice ends
_MAX_RISE = 1.5  # nats within a cube; more is the swing of a parabola beside a cliff


class Grid(NamedTuple):
    """Lattices in the whitened and stretched space around a peak.

    Attributes
    ----------
    frame
        The origin, and the axes of a unit cell.
    shifts
        (n_replicates, d): each replicate has a node at its shift less one half.
    spacing
        Between a node and its neighbours along the axes. Others may lie at half-way points.
    """

    frame: Peak
    shifts: Array
    spacing: float = 1.0

    def to_points(self, coordinates: Array) -> tuple[Array, Array]:
        """Map (m, d) coordinates to points, and give the (m,) factors by which volume stretches."""
        radius = np.sqrt(np.einsum("ij,ij->i", coordinates, coordinates)) * _BEND
        sinh = np.sinh(radius)
        stretch = sinh / radius
        points = self.frame.location + (coordinates * stretch[:, None]) @ self.frame.root.T
        return points, np.sqrt(1 + sinh**2) * stretch ** (coordinates.shape[1] - 1)

    def draw(
        self,
        nodes: Array,
        weights: Array,
        replicate: NDArray[np.integer],
        size: int,
        rng: np.random.Generator,
    ) -> Array:
        """Return (size, d) independent draws from the density with these weights at the nodes."""
        whitened = self.frame.whiten(nodes)
        sinh = np.linalg.norm(whitened, axis=1, keepdims=True) * _BEND
        coordinates = whitened * np.arcsinh(sinh) / sinh
        half_steps = np.rint((coordinates + 0.5 - self.shifts[replicate]) * 2 / self.spacing)
        behind, ahead = _rises(half_steps.astype(np.intp), replicate, np.log(weights))
        masses = weights * np.prod([x.sum(axis=0) for x in map(_profiles, behind, ahead)], axis=0)
        chosen = rng.choice(len(masses), size, p=masses / masses.sum())
        drawn = coordinates[chosen]
        for column, *rises in zip(drawn.T, behind[:, chosen], ahead[:, chosen], strict=True):
            below = np.tri(_SLICES, dtype=np.float32) @ _profiles(*rises)
            slices = (below < rng.random(size, np.float32) * below[-1]).sum(axis=0, dtype=np.int8)
            column += ((slices + rng.random(size)) / _SLICES - 0.5) * self.spacing
        return self.to_points(drawn)[0]


def _rises(half_steps: NDArray[np.intp], replicate: NDArray, heights: Array) -> NDArray:
    """Return (2, d, m): the rise in log weight to each node's neighbours, behind and ahead."""
    strides = np.cumprod(np.r_[1, np.ptp(half_steps, axis=0) + 4])
    order = np.argsort(keys := np.column_stack([half_steps, replicate]) @ strides)
    keys, heights = keys[order], heights[order]  # a search in order is several times faster
    wanted = keys + np.outer([-2, 2], strides[:-1])[..., None]
    found = keys[:-1].searchsorted(wanted)
    rises = np.where(keys[found] == wanted, heights[found] - heights, -_FALL_AT_MARGIN)
    return rises.astype(np.float32)[..., np.argsort(order)]


def _profiles(behind: NDArray, ahead: NDArray) -> NDArray:
    """Return the density along one axis of some cubes, (_SLICES, m), over that at their nodes."""
    parabola = _PARABOLAS @ [behind, ahead]
    return np.exp(np.minimum(parabola, _MAX_RISE, out=parabola), out=parabola)
