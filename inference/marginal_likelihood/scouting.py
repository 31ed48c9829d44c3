"""Search for modes apart from the particles, and make a proposal cover those that matter."""

from collections.abc import Sequence

import numpy as np

from exactbayes.inference.marginal_likelihood.flow import fit_flow
from exactbayes.inference.marginal_likelihood.particles import Path, evaluate
from exactbayes.inference.marginal_likelihood.peaks import Peak, climb, evaluations_per_climb
from exactbayes.inference.marginal_likelihood.proposal import Proposal
from exactbayes.models.protocol import Array

_MAX_STARTS = 1000
_MAX_ADDED = 32
_NEGLIGIBLE = 1e-3  # share of the evidence
_THINLY_COVERED = 5  # the weight at a peak, over the mean weight


def scout(
    path: Path, n_evaluations: float, rng: np.random.Generator, fewest: int = 0
) -> list[Peak]:
    """Climb from as many draws from the prior as about `n_evaluations` pay for."""
    dim = len(path.layout.order)
    size = max(fewest, min(_MAX_STARTS, int(n_evaluations / evaluations_per_climb(dim))))
    if size < 2:
        return []
    drawn = evaluate(path, path.draw_start(max(size, 64), rng))
    usable = drawn.points[drawn.log_ratio > -np.inf]
    if len(usable) < 2:
        return []
    scale = np.subtract(*np.quantile(usable, [0.75, 0.25], axis=0))
    return climb(lambda points: evaluate(path, points).log_density(), usable[:size], scale)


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
        flow = fit_flow(points, np.ones(len(points)), proposal.flows[0].layout)
        if not peak.converged:  # its mass is a guess, so it must not crowd out the rest
            share = 0.03
        else:
            total = np.logaddexp(log_evidence, peak.log_mass)
            share, log_evidence = np.clip(np.exp(peak.log_mass - total), 0.03, 0.9), total
        proposal = Proposal(
            [*proposal.flows, flow], np.append((1 - share) * proposal.shares, share)
        )
    return proposal
