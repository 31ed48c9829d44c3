"""Adaptive quadrature on lattices that spread out from the peaks of a density.

The trapezoid rule converges exponentially for a smooth integrand that dies away. Space is whitened
around a peak, turned at random, stretched by a sinh so that long tails take few points, and cut
into unit cells. Cells are added wherever mass reaches the margin, which follows ridges, and the
lattice in every cell is doubled until randomly shifted copies of the rule agree. No value is
thrown away. A turned lattice is oblique to any cliff, whose error then falls almost as 1 / points.
Several peaks divide the integrand smoothly between them.
"""

import itertools
from functools import cache

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.grid import CELL, Grid
from exactbayes.models.numerics.integral import Integral, replicate_error
from exactbayes.models.numerics.peaks import LogDensity, Peak
from exactbayes.models.numerics.proposal import Proposal

_REPLICATES = 5  # few, as one fine lattice gains far more from its points than several coarse ones
_BITS = 10  # per axis, in the integer that names a cell
_MAX_CELL = 100  # e^27 standard deviations away
_WANTED_LEFT_OUT = 1e-4  # of the mass, whatever the tolerance: moments need the tails
_MAX_LEFT_OUT = 3e-3  # beyond it, the estimate of what is left out cannot be trusted
_SUDDEN = 1e-6  # a fall from one cell to the next that no smooth tail has
_BATCH = 2**15  # points held at once
_STORED_POINTS = 2**19  # ample for marginals, in some tens of megabytes


def lattice_quadrature(
    log_density: LogDensity,
    partition: Proposal,
    reference: float,
    tolerance: float,
    budget: int,
    min_points: int,
) -> Integral:
    """Grow and refine a lattice per peak until the error or the budget is met.

    `reference` is a rough log integral. The error is infinite if the budget cannot cover the mass.
    """
    rng, size = np.random.default_rng(0), len(partition.peaks[0].location)
    patches = [
        _Patch(log_density, partition, k, reference, rng) for k in range(len(partition.peaks))
    ]
    while True:
        estimates = np.array([patch.estimates() for patch in patches])
        total = estimates.sum(axis=0).mean()
        left_out = np.array([patch.beyond().sum() for patch in patches]) / total
        error, noise = replicate_error(estimates.sum(axis=0) / total)
        bound = noise + left_out.sum()
        spent = sum(patch.evaluations for patch in patches)
        allowed = min(max(tolerance / 4, noise / 100), _WANTED_LEFT_OUT)
        if left_out.sum() > allowed:
            covered = left_out.sum() < (_MAX_LEFT_OUT if size > 3 else 10 * _MAX_LEFT_OUT)
            # Above three dimensions, giving up early leaves the rest to a sampler that does better.
            room = (budget if covered or size <= 3 else budget / 2) - spent
            if not patches[left_out.argmax()].grow(allowed * total / (2 * len(patches)), room):
                error, bound = (error, bound) if covered else (np.inf, np.inf)
                break
        elif bound <= tolerance and spent >= min_points:
            break
        else:
            noisiest = patches[estimates.std(axis=1).argmax()]
            if spent + noisiest.evaluations > budget or not np.isfinite(bound):
                break
            noisiest.refine()
    clouds = [patch.cloud() for patch in patches]
    points, weights, replicate = map(np.concatenate, zip(*clouds, strict=True))
    log_integral = float(reference + np.log(total))
    rounding = np.spacing(abs(log_integral))
    return Integral(
        log_integral=log_integral,
        error=float(np.hypot(error, left_out.sum()) + rounding),
        bound=float(bound + 4 * rounding),
        method="quadrature",
        evaluations=spent,
        points=points,
        weights=weights / weights.sum(),
        replicate=replicate,
        part=np.arange(len(patches), dtype=np.int8).repeat([len(cloud[0]) for cloud in clouds]),
        left_out=float(left_out.sum()),
        grids=tuple(patch.grid for patch in patches),
    )


@cache
def _deep_holes(size: int) -> NDArray[np.intp]:
    """Return (d, d) corners of the cube, each the farthest from all sums of those before it."""
    corners = np.array(list(itertools.product((0, 1), repeat=size)))
    filled, holes = corners[:1], []
    for _ in range(size):
        holes.append(corners[(corners[:, None] ^ filled).sum(axis=2).min(axis=1).argmax()])
        filled = np.vstack([filled, filled ^ holes[-1]])
    return np.array(holes)


class _Patch:
    """The cells around one peak, and the sums over them of that peak's part of the integrand."""

    def __init__(
        self,
        log_density: LogDensity,
        partition: Proposal,
        index: int,
        reference: float,
        rng: np.random.Generator,
    ) -> None:
        self._log_density, self._partition, self._index = log_density, partition, index
        location, root, _ = partition.peaks[index]
        size = len(location)
        frame = Peak(location, CELL * root @ np.linalg.qr(rng.normal(size=(size, size))).Q)
        self._log_scale = frame.log_volume() - reference
        self.grid = Grid(frame, rng.random((_REPLICATES, size)))
        self._offsets = np.zeros((1, size))
        self._strides = 1 << _BITS * np.arange(size)
        self._stored: list[tuple[Array, Array, NDArray[np.int8]]] = []
        self._stored_offsets = 1
        self._keys = np.array([self._strides.sum() << _BITS - 1])
        self._parents = np.zeros(1, np.intp)
        self._on_margin = np.ones(1, bool)
        self._sums = self._evaluate(self._keys, 0)
        self.grow(-1.0, np.inf)

    @property
    def evaluations(self) -> int:
        return self._sums.size * len(self._offsets)

    def estimates(self) -> Array:
        """Return each replicate's integral."""
        return self._sums.sum(axis=0) / len(self._offsets)

    def beyond(self) -> Array:
        """Return the mass past each cell of the margin, if it goes on falling as it did."""
        mass = self._sums.mean(axis=1) / len(self._offsets)
        inner = mass[self._parents]
        ratio = np.minimum(mass / np.maximum(inner, 1e-300), 0.8)
        # After so sudden a fall, a thin ridge may have passed between the cell's points.
        hidden = np.where(ratio < _SUDDEN, inner, 0.0)
        return self._on_margin * (mass * 2 * ratio / (1 - ratio) + hidden)

    def grow(self, allowed: float, budget: float) -> bool:
        """Surround the cells of the margin, but for the lightest that hide `allowed` in all."""
        beyond = self.beyond()
        margin = np.flatnonzero(self._on_margin)
        margin = margin[np.argsort(beyond[margin])]
        # Heaviest first, so that a new cell's parent is its heaviest neighbour.
        sources = margin[beyond[margin].cumsum() > allowed][::-1]
        around = self._keys[sources, None] + np.r_[self._strides, -self._strides]
        keys, first = np.unique(around, return_index=True)
        fresh = ~np.isin(keys, self._keys, assume_unique=True)
        keys, parents = keys[fresh], sources[first[fresh] // around.shape[1]]
        if len(keys) * _REPLICATES * len(self._offsets) > budget:
            return False
        if np.abs(self._cells(keys)).max(initial=0) > _MAX_CELL:
            raise ValueError("the density does not decay, so it cannot be normalised")
        self._on_margin[sources] = False
        self._on_margin = np.r_[self._on_margin, np.ones(len(keys), bool)]
        self._keys, self._parents = np.r_[self._keys, keys], np.r_[self._parents, parents]
        self._sums = np.vstack([self._sums, self._evaluate(keys, 0)])
        return True

    def refine(self) -> None:
        """Double the lattice; after d doublings its spacing has halved."""
        old, size = self._offsets.shape
        halvings, turn = divmod(old.bit_length() - 1, size)
        moved = self._offsets + _deep_holes(size)[turn] / 2 ** (halvings + 1)
        if 2 * self.evaluations <= _STORED_POINTS:
            self._stored_offsets = 2 * old
            self.grid = self.grid._replace(spacing=0.5 ** (old.bit_length() // size))
        self._offsets = np.vstack([self._offsets, moved])
        self._sums += self._evaluate(self._keys, old)

    def cloud(self) -> tuple[Array, Array, NDArray[np.int8]]:
        """Return the stored points, their weights and their replicates."""
        points, values, replicate = map(np.concatenate, zip(*self._stored, strict=True))
        return points, values / self._stored_offsets, replicate

    def _cells(self, keys: NDArray[np.intp]) -> NDArray[np.intp]:
        return (keys[:, None] // self._strides) % (1 << _BITS) - (1 << _BITS - 1)

    def _evaluate(self, keys: NDArray[np.intp], first: int) -> Array:
        """Sum over the offsets from `first` on, by cell and replicate, storing what is kept."""
        within = (self._offsets[first:, None] + self.grid.shifts) % 1 - 0.5
        stored = max(self._stored_offsets - first, 0)
        sums = np.empty((len(keys), _REPLICATES))
        step = max(_BATCH // (len(within) * _REPLICATES), 1)
        for start in range(0, len(keys), step):
            grid = self._cells(keys[start : start + step])[:, None, None] + within
            points, values = self._integrand(grid.reshape(-1, grid.shape[-1]))
            points, values = points.reshape(grid.shape), values.reshape(grid.shape[:-1])
            sums[start : start + step] = values.sum(axis=1)
            kept = np.nonzero(values[:, :stored] > 1e-16)
            self._stored.append((points[kept], values[kept], kept[2].astype(np.int8)))
        return sums

    def _integrand(self, grid: Array) -> tuple[Array, Array]:
        """Map (m, d) lattice coordinates to points, and to the values to be summed."""
        points, volumes = self.grid.to_points(grid)
        values = np.exp(self._log_density(points) + self._log_scale) * volumes
        if len(self._partition.peaks) > 1:
            values *= self._partition.responsibilities(points)[self._index]
        return points, values
