"""Search for modes apart from the particles, and make a proposal cover those that matter."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from exactbayes.inference.marginal_likelihood.modes.mixture_components import MAX_BRANCHES
from exactbayes.inference.marginal_likelihood.modes.peaks import (
    AtPoints,
    Peak,
    climb,
    distinct,
    evaluations_by_differences,
    evaluations_with_gradient,
)
from exactbayes.inference.marginal_likelihood.proposal.flow import Flow, fit_flow
from exactbayes.inference.marginal_likelihood.proposal.layout import plain_layout
from exactbayes.inference.marginal_likelihood.proposal.mixture import Proposal
from exactbayes.inference.marginal_likelihood.record import Check
from exactbayes.inference.marginal_likelihood.smc.particles import Particles, evaluate
from exactbayes.inference.marginal_likelihood.target.paths import Path
from exactbayes.models.core.protocol import Array

MODES = "search for other modes"
_MISSED_SHARE = 0.005  # of the evidence: about the standard error that is aimed for
_FOR_ALIASES = 8  # times the work of the blind search, since aliases are many and narrow
_MAX_STARTS = 150
_LARGEST_BATCH = 2**20  # numbers
_MAX_ADDED = 32
_FOR_A_BRANCH = 4  # times the work of the blind search, which is far less likely to find a mode
_NEGLIGIBLE = 1e-3  # share of the evidence
_THINLY_COVERED = 5  # the weight at a peak, over the mean weight


def evaluations_per_climb(path: Path) -> int:
    """Return the usual work from one start, in evaluations of the density."""
    count = evaluations_with_gradient if path.densities.gradient else evaluations_by_differences
    return count(len(path.layout.order))


def scout(
    path: Path, n_evaluations: float, rng: np.random.Generator, fewest: int = 0
) -> list[Peak]:
    """Climb from some prior draws, then from points that seem to lie in no known basin."""
    dim, gradient, branches = (
        len(path.layout.order),
        path.densities.gradient,
        path.densities.branches,
    )
    affordable = n_evaluations / 4 / evaluations_per_climb(path)
    n_starts = max(fewest, min(_MAX_STARTS, int(affordable)), int(branches is not None))
    if not n_starts:
        return []
    size = int(np.clip(n_evaluations / 6, 64, _LARGEST_BATCH / dim))
    drawn = evaluate(path, path.draw_start(size, rng))
    drawn = drawn.take(drawn.log_ratio > -np.inf)
    if len(drawn.points) < 2:
        return []

    def log_density(points: Array) -> Array:
        return evaluate(path, points).log_density()

    low, middle, high = np.quantile(drawn.points[:1000], [0.25, 0.5, 0.75], axis=0)
    peaks = climb(log_density, gradient, drawn.points[:n_starts], high - low)
    starts = []
    if known := [peak for peak in peaks if peak.converged]:
        opposite = 2 * middle - known[0].centre  # where a change of sign would put a second mode
        starts += [opposite, *_unexplained(log_density, drawn, known, n_starts)]
    if branches is not None and evaluations_by_differences(dim) < _FOR_A_BRANCH * n_evaluations:
        starts += _tops_of_branches(log_density, branches, drawn.points[:64], high - low)
    if not starts:
        return peaks
    return distinct(peaks + climb(log_density, gradient, np.array(starts), high - low))


def find_aliases(
    path: Path, points: Array, n_evaluations: float, rng: np.random.Generator
) -> list[Peak]:
    """Climb from the best of many posterior `points` whose oscillating coordinates are redrawn.

    With the amplitude and the noise already right, this is a random periodogram: it finds narrow
    peaks that a search in all the coordinates at once does not.
    """
    if not (columns := list(path.layout.oscillating)):
        return []
    size = int(np.clip(_FOR_ALIASES * n_evaluations, 1000, _LARGEST_BATCH / points.shape[1]))
    tried, drawn = points[rng.integers(len(points), size=size)], path.draw_start(size, rng)
    redrawn = rng.random((size, len(columns))) < min(0.8, 2.5 / len(columns))
    tried[:, columns] = np.where(redrawn, drawn[:, columns], tried[:, columns])
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    # The known modes would take all the best places, so only points outside them compete.
    outside = np.zeros(size, bool)
    for k in columns:
        known = np.sort(points[:, k])
        below, above = (
            np.searchsorted(known, tried[:, k] + side * 1e-3 * (high - low)[k]) for side in (-1, 1)
        )
        outside |= below == above

    def log_density(points: Array) -> Array:
        return evaluate(path, points).log_density()

    if not outside.any():
        return []
    heights = log_density(tried := tried[outside])
    n_starts = int(np.clip(n_evaluations / evaluations_per_climb(path), 8, _MAX_STARTS))
    starts = tried[np.argsort(-heights)[:n_starts]]
    spread = np.median(np.abs(np.diff(points[:: len(points) // 200 + 1], axis=0)), axis=0)
    return climb(log_density, path.densities.gradient, starts, spread)


def check_modes(proposal: Proposal, peaks: Sequence[Peak], log_evidence: float) -> Check:
    """Fail if peaks that the proposal neglects hold a notable share of the evidence."""
    missed = [peak for peak in uncovered(proposal, peaks, log_evidence) if peak.converged]
    share = sum(np.exp(peak.log_mass - log_evidence) for peak in missed)
    fault = (
        "the draws missed a mode that climbing finds: narrow the prior, or raise max_evaluations"
    )
    return Check.that(MODES, share < _MISSED_SHARE, fault)


def _tops_of_branches(
    log_density: AtPoints, branches: AtPoints, points: Array, scale: Array
) -> list[Array]:
    """Climb each component of a mixture as if it were the only one."""

    def alone(k: int, points: Array) -> Array:
        return np.nan_to_num(
            log_density(points) + branches(points)[:, k], nan=-np.inf, neginf=-np.inf
        )

    tops = []
    for k in range(min(branches(points).shape[1], MAX_BRANCHES)):
        start = points[[alone(k, points).argmax()]]
        tops += [peak.centre for peak in climb(partial(alone, k), None, start, scale)]
    return tops


def _unexplained(log_density: AtPoints, drawn: Particles, peaks: list[Peak], count: int) -> Array:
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


def sole_peak(peaks: Sequence[Peak]) -> Peak | None:
    """Return the one peak that the climbs reached, unless an unfinished one got higher."""
    reached = distinct([peak for peak in peaks if peak.converged])
    if len(reached) != 1 or max(peak.log_height for peak in peaks) > reached[0].log_height + 0.1:
        return None
    return reached[0]


def flow_at(peak: Peak, rng: np.random.Generator) -> Flow:
    """Return the normal approximation at a peak as a flow."""
    dim = len(peak.centre)
    points = peak.draw(100 * dim + 200, rng)
    return fit_flow(points, np.ones(len(points)), plain_layout(dim))


def uncovered(proposal: Proposal, peaks: Sequence[Peak], log_evidence: float) -> list[Peak]:
    """Return the peaks that seem to hold a share of the evidence which the proposal neglects."""
    heavy = [peak for peak in peaks if peak.log_mass > log_evidence + np.log(_NEGLIGIBLE)]
    if not heavy:
        return []
    log_proposal = proposal.log_density(np.array([peak.centre for peak in heavy]))
    ceilings = log_proposal + log_evidence + np.log(_THINLY_COVERED)
    return [peak for peak, top in zip(heavy, ceilings, strict=True) if peak.log_height > top]


def cover(
    proposal: Proposal, peaks: Sequence[Peak], log_evidence: float, rng: np.random.Generator
) -> Proposal:
    """Add a component for each peak that the proposal neglects."""
    for _ in range(_MAX_ADDED):
        if not (peaks := uncovered(proposal, peaks, log_evidence)):
            break
        peak, *peaks = peaks
        if not peak.converged:  # its mass is a guess, so it must not crowd out the rest
            share = 0.03
        else:
            total = np.logaddexp(log_evidence, peak.log_mass)
            share, log_evidence = np.clip(np.exp(peak.log_mass - total), 0.03, 0.9), total
        proposal = Proposal(
            [*proposal.flows, flow_at(peak, rng)], np.append((1 - share) * proposal.shares, share)
        )
    return proposal
