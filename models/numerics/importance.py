"""Importance sampling with scrambled Sobol' points from an adapted Student-t mixture."""

import numpy as np
from scipy import special

from exactbayes.models.numerics.integral import Integral, error_bound, kish_size
from exactbayes.models.numerics.peaks import LogDensity
from exactbayes.models.numerics.proposal import Proposal
from exactbayes.models.protocol import Array

_REPLICATES = 16
_FIRST_PAIRS = 64
_MAX_ROUNDS = 12
_MAX_COMPONENTS = 8
_STORED_NUMBERS = 2**24
_MAX_TAIL_INDEX = 0.7
_BATCH_PAIRS = 2**13


def importance_sample(
    log_density: LogDensity, start: Proposal, tolerance: float, budget: int, min_points: int
) -> Integral:
    """Adapt a proposal, then double each replicate until the error or the budget is met.

    The error is infinite where a few points hold so much weight that the replicates cannot show it.
    """
    rng = np.random.default_rng(0)
    proposal, spent = _adapt(log_density, start, budget // 4, rng)
    proposal = proposal.defended()
    size = len(start.peaks[0].location)
    streams = [_Stream(size, rng) for _ in range(_REPLICATES)]
    log_sums = np.full(_REPLICATES, -np.inf)
    points, log_weights, pairs = [], [], 0
    while True:
        more = min(max(pairs, _FIRST_PAIRS), _BATCH_PAIRS)
        batch = np.array([proposal.transform(stream.take(more)) for stream in streams])
        ratios = np.array([log_density(each) - proposal.log_density(each) for each in batch])
        log_sums = np.logaddexp(log_sums, special.logsumexp(ratios, axis=1))
        pairs += more
        count = 2 * pairs * _REPLICATES
        if count * (size + 8) <= _STORED_NUMBERS or not points:
            points.append(batch)
            log_weights.append(ratios)
        weights = special.softmax(np.hstack(log_weights)).ravel()
        error = error_bound(_REPLICATES * special.softmax(log_sums))
        error = error if _has_light_tail(weights) else np.inf
        next_count = count + 2 * _REPLICATES * min(pairs, _BATCH_PAIRS)
        balanced = pairs & (pairs - 1) == 0
        if (error <= tolerance and count >= min_points and balanced) or spent + next_count > budget:
            break
    log_integral = float(special.logsumexp(log_sums) - np.log(count))
    replicate = np.arange(_REPLICATES, dtype=np.int8).repeat(len(weights) // _REPLICATES)
    kept = weights > 1e-12 / len(weights)
    cloud = np.hstack(points).reshape(-1, size)[kept], weights[kept], replicate[kept]
    return Integral(log_integral, error, "importance sampling", spent + count, *cloud)


class _Stream:
    """One scrambled Sobol' sequence, kept clear of 0 and 1."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        from scipy.stats import qmc

        self._engine = qmc.Sobol(size + 2, rng=rng)

    def take(self, count: int) -> Array:
        return self._engine.random(count) + 2.0**-31


def _adapt(
    log_density: LogDensity, proposal: Proposal, budget: int, rng: np.random.Generator
) -> tuple[Proposal, int]:
    """Refit to pilot samples until the weights stop evening out; return the evaluations too."""
    size = len(proposal.peaks[0].location)
    pairs = 2 ** int(np.log2(max(min(max(4 * size**2, 2048), budget // 8, 2**14), 64)))
    stream = _Stream(size, rng)
    best, best_efficiency, stalls, spent = proposal, 0.0, 0, 0
    for _ in range(int(np.clip(budget // (2 * pairs), 1, _MAX_ROUNDS))):
        sampler = proposal.defended()
        points = sampler.transform(stream.take(pairs))
        values = log_density(points)
        log_weights = values - sampler.log_density(points)
        spent += len(points)
        efficiency = kish_size(special.softmax(log_weights)) / len(points)
        stalls = 0 if efficiency > 1.1 * best_efficiency or efficiency < 0.05 else stalls + 1
        if efficiency > best_efficiency:
            best, best_efficiency = proposal, efficiency
        if stalls == 2:
            return best, spent
        proposal = _improve(proposal, points, values, log_weights, efficiency)
        if efficiency > 0.85:
            break
    return proposal, spent


def _improve(
    proposal: Proposal, points: Array, values: Array, log_weights: Array, efficiency: float
) -> Proposal:
    """Fit the next proposal, with more components where the sample can support them."""
    size = points.shape[1]
    # Flattened weights take the proposal part of the way when the true ones rest on a few points.
    for power in 0.7 ** np.arange(30):
        weights = special.softmax(power * log_weights)
        if kish_size(weights) > min(10 * size, len(points) / 10):
            break
    supported = min(kish_size(weights) // (3 * (size + 1) * (size + 2)), _MAX_COMPONENTS)
    for _ in range(2):
        if efficiency < 0.8 and len(proposal.peaks) < supported:
            proposal = proposal.split()
        for _ in range(1 if len(proposal.peaks) == 1 else 5):
            proposal = proposal.refitted(points, weights)
    return proposal.with_best_tails(points, log_weights + values) if power == 1 else proposal


def _has_light_tail(weights: Array) -> bool:
    """Tell whether Hill's index of the largest weights lets their mean settle."""
    count = int(3 * np.sqrt(len(weights)))
    largest = np.partition(weights, -count - 1)[-count - 1 :]
    if not largest[0] > 0:
        return False
    index = np.log(largest[1:] / largest[0]).mean()
    return bool(index < _MAX_TAIL_INDEX and kish_size(weights) > 200)
