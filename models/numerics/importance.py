"""Importance sampling with scrambled Sobol' points from an adapted Student-t mixture."""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.integral import Integral, replicate_error
from exactbayes.models.numerics.peaks import LogDensity
from exactbayes.models.numerics.proposal import Proposal
from exactbayes.models.numerics.thinning import kish_size

REPLICATES = 16  # enough to estimate their spread to a fifth
_FIRST_PAIRS = 64  # one for each slot of the proposal's shares
_MAX_ROUNDS = 20  # of adaptation, which gains nothing after about ten
_MAX_COMPONENTS = 8  # each costs a whitening of every point
_BATCH_NUMBERS = 2**21  # 16 MB of points at a time
_STORED_NUMBERS = 2**23  # 64 MB kept for the marginals
_MAX_TAIL_INDEX = 0.7  # beyond it, a mean of weights settles too slowly (Vehtari and others)
_MIN_KISH_SIZE = 200  # a dozen effective points for each replicate


def importance_sample(
    log_density: LogDensity, start: Proposal, tolerance: float, budget: int, min_points: int
) -> Integral:
    """Adapt a proposal, then lengthen each replicate until the error or the budget is met.

    The error is infinite where a few points hold so much weight that the replicates cannot show it.
    """
    rng = np.random.default_rng(0)
    proposal, spent = _adapt(log_density, start, tolerance, budget // 3, rng)
    proposal = proposal.defended()
    size = len(start.peaks[0].location)
    streams = [Stream(size, rng) for _ in range(REPLICATES)]
    log_sums, heaviest = np.full(REPLICATES, -np.inf), -np.inf
    points: list[Array] = []
    log_weights: list[Array] = []
    count, pairs = 0, _FIRST_PAIRS
    while True:
        batch = np.array([proposal.transform(stream.take(pairs)) for stream in streams])
        ratios = np.array([log_density(each) - proposal.log_density(each) for each in batch])
        log_sums = np.logaddexp(log_sums, special.logsumexp(ratios, axis=1))
        count, heaviest = count + ratios.size, max(heaviest, ratios.max())
        if count * (size + 8) <= _STORED_NUMBERS or not points:
            points.append(batch)
            log_weights.append(ratios)
            weights = special.softmax(np.hstack(log_weights)).ravel()
            trusted = has_light_tail(weights)
        log_total = special.logsumexp(log_sums)
        # Skewed weights make Student's interval too short by about the heaviest ones not yet seen.
        unseen = np.exp(heaviest - log_total)
        error, bound = replicate_error(REPLICATES * np.exp(log_sums - log_total))
        error, bound = np.hypot(error, unseen), bound + 2 * unseen
        pairs = _power_of_two(min(count, _BATCH_NUMBERS // size) / (2 * REPLICATES))
        pairs = min(pairs, _power_of_two((budget - spent - count) / (2 * REPLICATES)))
        if (trusted and bound <= tolerance and count >= min_points) or pairs < _FIRST_PAIRS:
            break
    replicate = np.arange(REPLICATES, dtype=np.int8).repeat(len(weights) // REPLICATES)
    kept = weights > 1e-12 / len(weights)
    cloud = np.hstack(points).reshape(-1, size)[kept]
    return Integral(
        log_integral=float(log_total - np.log(count)),
        error=float(error) if trusted else np.inf,
        bound=float(bound) if trusted else np.inf,
        method="importance sampling",
        evaluations=spent + count,
        points=cloud,
        weights=weights[kept],
        replicate=replicate[kept],
        part=start.log_parts(cloud).argmax(axis=0).astype(np.int8),
    )


def _power_of_two(limit: float) -> int:
    """Round down to a length at which Sobol' points are balanced."""
    return 2 ** int(np.log2(max(limit, 1)))


class Stream:
    """One scrambled Sobol' sequence, kept clear of 0 and 1."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        from scipy.stats import qmc

        self._engine = qmc.Sobol(size + 2, rng=rng)

    def take(self, count: int) -> Array:
        return self._engine.random(count) + 2.0**-31


def _adapt(
    log_density: LogDensity,
    proposal: Proposal,
    tolerance: float,
    budget: int,
    rng: np.random.Generator,
) -> tuple[Proposal, int]:
    """Refit to pilot samples for as long as that is cheap beside the sampling that it saves.

    Returns the proposal and the number of evaluations.
    """
    size = len(proposal.peaks[0].location)
    most_pairs = max(min(budget // 12, _BATCH_NUMBERS // (2 * size), 2**14), _FIRST_PAIRS)
    pairs = _power_of_two(min(max(64 * size, 1024), most_pairs))
    spent, stalls, best = 0, 0, 0.0
    for _ in range(_MAX_ROUNDS):
        sampler = proposal.defended()
        points = sampler.transform(Stream(size, rng).take(pairs))
        values = log_density(points)
        log_weights = values - sampler.log_density(points)
        spent += len(points)
        efficiency = kish_size(special.softmax(log_weights)) / len(points)
        proposal = improve(proposal, points, values, log_weights, efficiency)
        stalls = 0 if efficiency > 1.1 * best or efficiency < 0.2 else stalls + 1
        best = max(best, efficiency)
        needed = (1 / efficiency - 1) * (3 / tolerance) ** 2
        pairs = _power_of_two(min(2 * pairs, most_pairs))
        if efficiency > 0.85 or stalls == 2 or spent + 2 * pairs > min(budget, needed / 2):
            break
    return proposal, spent


def improve(
    proposal: Proposal, points: Array, values: Array, log_weights: Array, efficiency: float
) -> Proposal:
    """Fit the next proposal, with more components where the sample can support them."""
    size = points.shape[1]
    # Flattened weights take the proposal part of the way when the true ones rest on a few points.
    for power in 0.7 ** np.arange(30):
        weights = special.softmax(power * log_weights)
        if kish_size(weights) > min(10 * size, len(points) / 10):
            break
    supported = min(kish_size(weights) // (20 * size + size**2 / 2), _MAX_COMPONENTS)
    for _ in range(2):
        if efficiency < 0.8 and len(proposal.peaks) < supported:
            proposal = proposal.split(points, weights)
        for _ in range(1 if len(proposal.peaks) == 1 else 1 + 30 // (size + 5)):
            proposal = proposal.refitted(points, weights)
    return proposal.with_best_tails(points, log_weights + values) if power == 1 else proposal


def has_light_tail(weights: Array) -> bool:
    """Tell whether Hill's index of the largest weights lets their mean settle."""
    count = int(3 * np.sqrt(len(weights)))
    largest = np.partition(weights, -count - 1)[-count - 1 :]
    if not largest[0] > 0:
        return False
    index = np.log(largest[1:] / largest[0]).mean()
    return bool(index < _MAX_TAIL_INDEX and kish_size(weights) > _MIN_KISH_SIZE)
