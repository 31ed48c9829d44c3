"""Climb from many starting points at once to the peaks of a density.

Tempering loses a narrow mode, because at a low power that mode holds almost none of the mass.
Climbing finds it whenever one start lies in its basin, however narrow the mode is at the top.
The method is Newton's, by finite differences along axes that adapt to the curvature, so that it
needs no unit. The differences are those of the gradient where there is one, else of the density.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from exactbayes.inference.marginal_likelihood.proposal.flow import Flow
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.models.core.types import Array

_MAX_STEPS = 25  # twice as many with a gradient, which makes them cheap
_USUAL_STEPS = 10  # for budgeting only
_MAX_PEAKS = 64  # more than a proposal has components for
# The line search, in Newton steps. Those are far too long on the straight tail of a log scale.
_STEP_LENGTHS = np.array([0, 1e-4, 0.01, 0.1, 0.4, 1, 2.5])
_DIFFERENCE = 0.01  # standard deviations: small for the curvature, and large for the rounding
_AT_TOP = 0.1  # a squared distance, within which the steps that are left only polish
_BATCH = 2**18  # numbers held at once, which stay in cache

type AtPoints = Callable[[Array], Array]


class LaplacePeak(NamedTuple):
    """The normal approximation at a peak: its points are centre + z @ axes, z standard normal."""

    centre: Array
    axes: Array
    log_height: float
    converged: bool

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log integral."""
        log_volume = np.linalg.slogdet(self.axes)[1] + len(self.centre) / 2 * np.log(2 * np.pi)
        return self.log_height + log_volume

    def squared_distances(self, points: Array) -> Array:
        """Return Mahalanobis distances (m,), squared."""
        z = self.to_latent(points)[0]
        return np.vecdot(z, z)

    @property
    def layout(self) -> FlowLayout:
        return FlowLayout.plain(len(self.centre))

    def to_latent(self, points: Array) -> tuple[Array, Array]:
        z = (points - self.centre) @ np.linalg.inv(self.axes)
        return z, np.full(len(points), -np.linalg.slogdet(self.axes)[1])

    def to_points(self, latent: Array) -> Array:
        return self.centre + latent @ self.axes

    def as_proposal(self) -> FlowMixture:
        """The last three members make a peak a linear flow."""
        return FlowMixture([cast("Flow", self)], np.ones(1))


def evaluations_per_climb(dim: int, has_gradient: bool) -> int:
    """Return the usual work from one start. A gradient, with its algebra, counts as six."""
    return _USUAL_STEPS * (dim * (6 if has_gradient else dim + 1) + len(_STEP_LENGTHS))


def climb(
    log_density: AtPoints,
    gradient: AtPoints | None,
    starts: Array,
    scale: Array,
    known: Sequence[LaplacePeak] = (),
) -> list[LaplacePeak]:
    """Return the peaks that `starts` (m, dim) lead to, largest mass first.

    `scale` (dim,) is the spread of the starts, and `log_density` never returns NaN. A climb is
    dropped once it is close to the top of a peak that is `known`, or that another has reached.
    """
    heights = log_density(starts)
    points, heights = starts[heights > -np.inf], heights[heights > -np.inf]
    axes = np.tile(np.diag(scale / 10), (len(points), 1, 1))
    converged, active = np.zeros(len(points), bool), np.arange(len(points))
    kept, tops = np.ones(len(points), bool), list(known)
    for _ in range(_MAX_STEPS * (1 if gradient is None else 2)):
        if not active.size:
            break
        *state, converged[active] = _newton(
            log_density, gradient, points[active], axes[active], heights[active]
        )
        points[active], axes[active], heights[active] = state
        if (done := active[converged[active]]).size and not tops:
            tops = [LaplacePeak(points[done[0]], axes[done[0]], heights[done[0]], True)]
        active = active[~converged[active]]
        for top in tops:
            is_higher = heights[active] > top.log_height + _AT_TOP / 10
            kept[active] &= (top.squared_distances(points[active]) > _AT_TOP) | is_higher
        active = active[kept[active]]
    rows = zip(points[kept], axes[kept], heights[kept], converged[kept], strict=True)
    return distinct([LaplacePeak(*each) for each in rows])


def distinct(peaks: list[LaplacePeak]) -> list[LaplacePeak]:
    """Keep one of each group of peaks that coincide, largest mass first."""
    masses = np.array([peak.log_mass for peak in peaks])
    centres = np.array([peak.centre for peak in peaks])
    waiting = np.isfinite(masses)
    kept: list[LaplacePeak] = []
    while waiting.any() and len(kept) < _MAX_PEAKS:
        best = np.where(waiting, masses, -np.inf).argmax()
        kept.append(peaks[best])
        waiting &= peaks[best].squared_distances(centres) > 1
    return kept


def _newton(
    log_density: AtPoints, slopes: AtPoints | None, points: Array, axes: Array, heights: Array
) -> tuple[Array, Array, Array, np.ndarray]:
    """Take one step from each point, and make its axes those of the local normal."""
    # Far from the peak the log density is huge, and a small step would drown in its rounding.
    step = np.maximum(_DIFFERENCE, np.sqrt(1e-11 * np.abs(heights)))[:, None]
    if slopes is None:
        gradient, hessian = _from_heights(log_density, points, axes, step, heights)
    else:
        gradient, hessian = _from_slopes(slopes, points, axes, step)
    at_edge = ~(np.abs(hessian) < 1e100).all(axis=(1, 2))
    gradient[at_edge], hessian[at_edge] = 0, -100 * np.eye(points.shape[1])  # look closer
    curvatures, directions = np.linalg.eigh(-hessian)
    # Absolute values turn a saddle into a slope; the floor lets an axis grow only tenfold.
    rotation = directions.mT / np.sqrt(np.maximum(np.abs(curvatures), 0.01))[..., None]
    axes, slope = rotation @ axes, np.matvec(rotation, gradient)
    trials = points[:, None] + _STEP_LENGTHS[:, None] * np.vecmat(slope, axes)[:, None]
    tried = log_density(trials.reshape(-1, points.shape[1])).reshape(len(points), -1)
    best = np.arange(len(points)), tried.argmax(axis=1)
    settled = (np.abs(np.log(curvatures)) < 1).all(axis=1) & (np.vecdot(slope, slope) < 1e-4)
    return trials[best], axes, tried[best], settled


def _from_slopes(slopes: AtPoints, points: Array, axes: Array, step: Array) -> tuple[Array, Array]:
    """Return gradients and Hessians with respect to the axes, from a step along each."""
    around = np.concatenate([points[:, None], points[:, None] + step[..., None] * axes], axis=1)
    along = slopes(around.reshape(-1, points.shape[1])).reshape(around.shape) @ axes.mT
    changes = (along[:, 1:] - along[:, :1]) / step[..., None]
    return along[:, 0], (changes + changes.mT) / 2


def _from_heights(
    log_density: AtPoints, points: Array, axes: Array, step: Array, heights: Array
) -> tuple[Array, Array]:
    """Return gradients and Hessians with respect to the axes, from steps along pairs of them."""
    size, dim = points.shape
    first, second = np.triu_indices(dim)
    values = np.empty((2, size, len(first)))
    n_batches = min(len(first), 1 + values.size * dim // _BATCH)
    for pairs in np.array_split(np.arange(len(first)), n_batches):
        offsets = step[..., None] * (axes[:, first[pairs]] + axes[:, second[pairs]])
        around = np.array([points[:, None] + offsets, points[:, None] - offsets])
        values[..., pairs] = log_density(around.reshape(-1, dim)).reshape(2, size, -1)
    gradient = (values[0] - values[1])[:, first == second] / (4 * step)
    along = np.empty((size, dim, dim))  # second derivatives along axis i + axis j
    differences = (values.sum(0) - 2 * heights[:, None]) / step**2
    along[:, first, second] = along[:, second, first] = differences
    own = along.diagonal(axis1=1, axis2=2) / 4
    return gradient, (along - own[:, None] - own[..., None]) / 2
