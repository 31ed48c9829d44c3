"""Search for modes apart from the particles, and make a proposal cover those that matter.

The search is multi-start optimisation. Each peak's mass is Laplace's approximation (Tierney and
Kadane 1986), which is rough, but says whether the peak could change the evidence.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from exactbayes.inference.graph.mixture_components import MAX_COMPONENTS
from exactbayes.inference.marginal_likelihood.modes import peaks as newton
from exactbayes.inference.marginal_likelihood.modes.peaks import (
    AtPoints,
    LaplacePeak,
    climb,
    distinct,
)
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.inference.marginal_likelihood.target.path import Particles, TemperingPath
from exactbayes.models.core.types import Array

_FOR_ALIASES = 8  # times the work of the blind search, since aliases are many and narrow
_MAX_STARTS = 150  # they find a basin with 3% of the prior 99 times in 100
_LARGEST_BATCH = 2**20  # numbers held at once
_MAX_ADDED = 32  # components, each of which slows every evaluation of the proposal
_FOR_A_COMPONENT = 4  # times the work of the blind search, which is far less likely to find a mode
_NEGLIGIBLE = 1e-3  # share of the evidence: a fifth of what may be missed in all
_THINLY_COVERED = 5  # the weight at a peak, over the mean weight, that a good fit stays under


def evaluations_per_climb(path: TemperingPath) -> int:
    """Return the usual work from one start, in evaluations of the density."""
    return newton.evaluations_per_climb(path.dim, path.densities.gradient is not None)


def search_modes(
    path: TemperingPath, n_evaluations: float, rng: np.random.Generator, fewest: int = 0
) -> list[LaplacePeak]:
    """Climb from some prior draws, then from points that seem to lie in no known basin."""
    dim, gradient, components = path.dim, path.densities.gradient, path.densities.components
    affordable = n_evaluations / 4 / evaluations_per_climb(path)
    n_starts = max(fewest, min(_MAX_STARTS, int(affordable)), int(components is not None))
    if not n_starts:
        return []
    size = int(np.clip(n_evaluations / 6, 64, _LARGEST_BATCH / dim))
    drawn = path.evaluate(path.draw_start(size, rng))
    drawn = drawn.take(drawn.log_ratio > -np.inf)
    if len(drawn.points) < 2:
        return []
    log_density = path.log_final
    low, middle, high = np.quantile(drawn.points[:1000], [0.25, 0.5, 0.75], axis=0)
    peaks = climb(log_density, gradient, drawn.points[:n_starts], high - low)
    starts = []
    if known := [peak for peak in peaks if peak.converged]:
        opposite = 2 * middle - known[0].centre  # where a change of sign would put a second mode
        starts += [opposite, *_unexplained(log_density, drawn, known, n_starts)]
    if components and newton.evaluations_per_climb(dim, False) < _FOR_A_COMPONENT * n_evaluations:
        starts += _tops_of_components(log_density, components, drawn.points[:64], high - low)
    if not starts:
        return peaks
    return distinct(peaks + climb(log_density, gradient, np.array(starts), high - low, known))


def find_aliases(
    path: TemperingPath, points: Array, n_evaluations: float, rng: np.random.Generator
) -> list[LaplacePeak]:
    """Climb from the best of many posterior `points` whose oscillating coordinates are redrawn.

    With the amplitude and the noise already right, this is a random periodogram: it finds narrow
    peaks that a search in all the coordinates at once does not.
    """
    if not (columns := list(path.oscillating)):
        return []
    size = int(np.clip(_FOR_ALIASES * n_evaluations, 1000, _LARGEST_BATCH / points.shape[1]))
    tried, drawn = points[rng.integers(len(points), size=size)], path.draw_start(size, rng)
    redrawn = rng.random((size, len(columns))) < min(0.8, 2.5 / len(columns))
    tried[:, columns] = np.where(redrawn, drawn[:, columns], tried[:, columns])
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    # The known modes would take all the best places, so only points outside them compete.
    outside = np.zeros(size, bool)
    for k in columns:
        known, new, margin = np.sort(points[:, k]), tried[:, k], 1e-3 * (high - low)[k]
        outside |= known.searchsorted(new - margin) == known.searchsorted(new + margin)
    if not outside.any():
        return []
    heights = path.log_final(tried := tried[outside])
    n_starts = int(np.clip(n_evaluations / evaluations_per_climb(path), 8, _MAX_STARTS))
    starts = tried[np.argsort(-heights)[:n_starts]]
    spread = np.median(np.abs(np.diff(points[:: len(points) // 200 + 1], axis=0)), axis=0)
    return climb(path.log_final, path.densities.gradient, starts, spread)


def missed_share(proposal: FlowMixture, peaks: Sequence[LaplacePeak], log_evidence: float) -> float:
    """Return the mass of the peaks that the proposal neglects, over the evidence."""
    missed = [peak for peak in _uncovered(proposal, peaks, log_evidence) if peak.converged]
    return sum(np.exp(peak.log_mass - log_evidence) for peak in missed)


def _tops_of_components(
    log_density: AtPoints, components: AtPoints, points: Array, scale: Array
) -> list[Array]:
    """Climb each component of a mixture as if it were the only one."""

    def alone(k: int, points: Array) -> Array:
        return np.fmax(log_density(points) + components(points)[:, k], -np.inf)  # NaN too

    tops = []
    for k in range(min(components(points).shape[1], MAX_COMPONENTS)):
        start = points[[alone(k, points).argmax()]]
        tops += [peak.centre for peak in climb(partial(alone, k), None, start, scale)]
    return tops


def _unexplained(
    log_density: AtPoints, drawn: Particles, peaks: list[LaplacePeak], count: int
) -> Array:
    """Return the highest points beyond a valley, and those highest above the peaks' normals.

    In many dimensions the basin of a narrow mode is met only at its rim, where the way to a broad
    mode still leads uphill. Such a point betrays itself by its height alone.
    """
    heights = drawn.log_density()
    distances = np.array([peak.squared_distances(drawn.points) for peak in peaks])
    nearest = distances.argmin(axis=0)
    ways = np.array([peak.centre for peak in peaks])[nearest] - drawn.points
    near, far = (log_density(drawn.points + fraction * ways) for fraction in (0.12, 0.45))
    apart = np.flatnonzero((near < heights) | (far < near))
    drops = np.array([peak.log_height for peak in peaks])[nearest] - heights
    shortfalls = (drops + 1) / (distances.min(axis=0) / 2 + 1)
    chosen = apart[np.argsort(-heights[apart])[:count]], np.argsort(shortfalls)[: 1 + count // 4]
    return drawn.points[np.union1d(*chosen)]


def sole_peak(peaks: Sequence[LaplacePeak]) -> LaplacePeak | None:
    """Return the one peak that the climbs reached, unless an unfinished one got higher."""
    reached = distinct([peak for peak in peaks if peak.converged])
    if len(reached) != 1 or max(peak.log_height for peak in peaks) > reached[0].log_height + 0.1:
        return None
    return reached[0]


def _uncovered(
    proposal: FlowMixture, peaks: Sequence[LaplacePeak], log_evidence: float
) -> list[LaplacePeak]:
    """Return the peaks that seem to hold a share of the evidence which the proposal neglects."""
    heavy = [peak for peak in peaks if peak.log_mass > log_evidence + np.log(_NEGLIGIBLE)]
    if not heavy:
        return []
    log_proposal = proposal.log_density(np.array([peak.centre for peak in heavy]))
    ceilings = log_proposal + log_evidence + np.log(_THINLY_COVERED)
    return [peak for peak, top in zip(heavy, ceilings, strict=True) if peak.log_height > top]


def cover(proposal: FlowMixture, peaks: Sequence[LaplacePeak], log_evidence: float) -> FlowMixture:
    """Add a component for each peak that the proposal neglects."""
    for _ in range(_MAX_ADDED):
        if not (peaks := _uncovered(proposal, peaks, log_evidence)):
            break
        peak, *peaks = peaks
        if not peak.converged:  # its mass is a guess, so it must not crowd out the rest
            share = 0.03
        else:
            total = np.logaddexp(log_evidence, peak.log_mass)
            share, log_evidence = np.clip(np.exp(peak.log_mass - total), 0.03, 0.9), total
        proposal = proposal.joined(peak.as_proposal(), share)
    return proposal
