"""Search for modes apart from the particles, and make a proposal cover those that matter."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.flow import fit_flow
from exactbayes.inference.marginal_likelihood.layout import plain_layout
from exactbayes.inference.marginal_likelihood.particles import Path, evaluate
from exactbayes.inference.marginal_likelihood.peaks import (
    Peak,
    climb,
    distinct,
    evaluations_per_climb,
)
from exactbayes.inference.marginal_likelihood.proposal import Proposal
from exactbayes.models.protocol import Array

_MAX_STARTS = 150
_LARGEST_BATCH = 2**20  # numbers
_MAX_ADDED = 32
_NEGLIGIBLE = 1e-3  # share of the evidence
_THINLY_COVERED = 5  # the weight at a peak, over the mean weight


def scout(
    path: Path, n_evaluations: float, rng: np.random.Generator, fewest: int = 0
) -> list[Peak]:
    """Climb from some prior draws, then from those of many more that lie in no known basin."""
    dim = len(path.layout.order)
    n_starts = max(fewest, min(_MAX_STARTS, int(n_evaluations / 4 / evaluations_per_climb(dim))))
    if not n_starts:
        return []
    drawn = evaluate(
        path, path.draw_start(int(np.clip(n_evaluations / 6, 64, _LARGEST_BATCH / dim)), rng)
    )
    drawn = drawn.take(drawn.log_ratio > -np.inf)
    if len(drawn.points) < 2:
        return []

    def log_density(points: Array) -> Array:
        return evaluate(path, points).log_density()

    scale = np.subtract(*np.quantile(drawn.points[:1000], [0.75, 0.25], axis=0))
    peaks = climb(log_density, drawn.points[:n_starts], scale)
    if not (known := [peak for peak in peaks if peak.converged]):
        return peaks
    heights = drawn.log_density()
    apart = np.flatnonzero(_across_a_valley(log_density, drawn.points, heights, known))
    highest = apart[np.argsort(-heights[apart])[:n_starts]]
    return (
        distinct(peaks + climb(log_density, drawn.points[highest], scale)) if apart.size else peaks
    )


def _across_a_valley(
    log_density: Callable[[Array], Array], points: Array, heights: Array, peaks: list[Peak]
) -> NDArray[np.bool_]:
    """Say whether the density falls on the way from each point to its nearest peak."""
    nearest = np.argmin([peak.squared_distances(points) for peak in peaks], axis=0)
    ways = np.array([peak.centre for peak in peaks])[nearest] - points
    near, far = (log_density(points + fraction * ways) for fraction in (0.12, 0.45))
    return (near < heights) | (far < near)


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
        points: Array = peak.draw(100 * proposal.dim + 200, rng)
        flow = fit_flow(points, np.ones(len(points)), plain_layout(proposal.dim))
        if not peak.converged:  # its mass is a guess, so it must not crowd out the rest
            share = 0.03
        else:
            total = np.logaddexp(log_evidence, peak.log_mass)
            share, log_evidence = np.clip(np.exp(peak.log_mass - total), 0.03, 0.9), total
        proposal = Proposal(
            [*proposal.flows, flow], np.append((1 - share) * proposal.shares, share)
        )
    return proposal
