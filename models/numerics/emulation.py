"""Importance sampling of a costly density, with an interpolant of it as a control variate.

The interpolant, or emulator, weights a large sample. The density itself is evaluated at a random
subset, which measures what the emulator misses (the difference estimator of survey sampling) and
trains the next one. So the integral is unbiased, and its error is known, however poor the emulator.
"""

from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.importance import REPLICATES, Stream, has_light_tail, improve
from exactbayes.models.numerics.integral import Integral, replicate_error
from exactbayes.models.numerics.peaks import LogDensity, Peak
from exactbayes.models.numerics.proposal import Proposal
from exactbayes.models.numerics.thinning import kish_size

# The points in each round, and how many of them are evaluated.
_ROUNDS = (1024, 1024), (8192, 500), (16_384, 900), (65_536, 1800), (65_536, 3500)
_CERTAIN = 0.15  # of a round's evaluations, added for each kind of point whose errors matter most
_MAX_CENTRES = 2500  # for each peak: fitting takes their cube, and each point their number
_GENTLE = 20.0  # nats; a greater fall from the top is interpolated as its logarithm
_SAMPLED_SHARE = 0.6  # of the budget of plain importance sampling; the rest adapts its proposal
_MAX_ERROR = 0.004  # a larger one means a poor proposal, which plain sampling adapts for longer
_HOPELESS = 0.03  # an emulator's error in the third round that the later ones would not make good
_MAX_CHANGE = 0.5  # nats by which an emulator that has not been checked may overrule one that has


class _Round(NamedTuple):
    """Points in consecutive replicates; `values` are the density's if `chosen`, else `guesses`."""

    points: Array
    log_proposal: Array
    guesses: Array
    chances: Array
    chosen: NDArray[np.bool_]
    values: Array

    @property
    def weights(self) -> Array:
        return special.softmax(self.values - self.log_proposal)

    def estimate(self) -> tuple[float, float, float]:
        """Return the log integral, and its standard errors from the sample and the emulator."""
        weights, log_total = self.weights, special.logsumexp(self.values - self.log_proposal)
        # Each chosen point also stands for the misses at those like it that were not chosen.
        checked = self.chosen & (self.chances < 1)
        misses = weights[checked] - np.exp((self.guesses - self.log_proposal)[checked] - log_total)
        chances, shares = self.chances[checked], weights.reshape(REPLICATES, -1).sum(axis=1)
        return (
            float(log_total + np.log((1 + misses @ (1 / chances - 1)) / len(weights))),
            float(np.hypot(replicate_error(REPLICATES * shares)[0], weights.max())),
            float(np.sqrt((misses / chances) ** 2 @ (1 - chances))),
        )


@np.errstate(over="ignore", invalid="ignore")
def emulated_sample(log_density: LogDensity, start: Proposal, budget: int) -> Integral | None:
    """Return an integral as accurate as plain importance sampling makes it in `budget`, or None."""
    rng, proposal, size = np.random.default_rng(0), start, len(start.peaks[0].location)
    known, heights = np.empty((0, size)), np.empty(0)
    for count, n_evaluated in _ROUNDS:
        sampler, pairs = proposal.defended(), count // (2 * REPLICATES)
        points = np.vstack(
            [sampler.transform(Stream(size, rng).take(pairs)) for _ in range(REPLICATES)]
        )
        log_proposal, guesses = sampler.log_density(points), _emulate(start, known, heights, points)
        chances = _chances(points, guesses - log_proposal, n_evaluated)
        chosen, values = rng.random(count) < chances, guesses.copy()
        values[chosen] = log_density(points[chosen])
        known, heights = np.vstack([known, points[chosen]]), np.r_[heights, values[chosen]]
        last = _Round(points, log_proposal, guesses, chances, chosen, values)
        log_integral, of_sample, of_emulator = last.estimate()
        if count > _ROUNDS[1][0] and not of_emulator < _HOPELESS:
            break
        error = np.hypot(of_sample, of_emulator)
        plain = of_sample * np.sqrt(count / (_SAMPLED_SHARE * budget))
        is_last = count == _ROUNDS[-1][0]
        if is_last and error < min(plain, _MAX_ERROR) and has_light_tail(last.weights):
            # The marginals gain from the last evaluations too, within what those have confirmed.
            change = _emulate(start, known, heights, points[~chosen]) - values[~chosen]
            values[~chosen] += change.clip(-_MAX_CHANGE, _MAX_CHANGE)
            replicate = np.arange(REPLICATES, dtype=np.int8).repeat(2 * pairs)
            cloud = points, last.weights, replicate, start.log_parts(points).argmax(axis=0)
            kept: Any = (each[last.weights > 1e-12 / count] for each in cloud)
            return Integral(
                log_integral, error, 3 * error, "importance sampling", len(known), *kept
            )
        for _ in range(2):
            efficiency = kish_size(last.weights) / count
            proposal = improve(proposal, points, values, values - log_proposal, efficiency)
    return None


def _chances(points: Array, log_weights: Array, size: int) -> Array:
    """Return each point's chance of being among about `size`: 1 if its weight is infinite."""
    emulated, rank = log_weights < np.inf, -int(_CERTAIN * size)
    if emulated.sum() <= size:
        return np.ones(len(points))
    ceiling = np.sort(log_weights[emulated])[rank]
    appeal = np.exp(np.minimum(log_weights - ceiling, 0) / 2)
    appeal += appeal.mean() / 4  # a weight that is emulated as nothing may be wrong too
    # Far out the emulator is at its worst, and a slight weight can carry the variance of exp(x).
    reach = log_weights + 2 * np.abs(points - np.median(points, axis=0)).max(axis=1)
    certain = (log_weights >= ceiling) | (reach >= np.sort(reach[emulated])[rank])
    return np.where(certain, 1.0, np.minimum(size * appeal / appeal.sum(), 1.0))


def _emulate(peaks: Proposal, known: Array, heights: Array, points: Array) -> Array:
    """Interpolate the log density around each peak; infinite where too few points are `known`."""
    from scipy.interpolate import RBFInterpolator

    guesses = np.full(len(points), np.inf)
    part, known_part = (peaks.log_parts(each).argmax(axis=0) for each in (points, known))
    for k in np.unique(part):
        own = np.flatnonzero((known_part == k) & np.isfinite(heights))[-_MAX_CENTRES:]
        if len(own) >= 3 * comb(points.shape[1] + 2, 2):  # the coefficients of a quadratic
            fall = heights[own].max() - heights[own]
            bulk = known[own[fall <= np.quantile(fall, 0.75)]]
            whiten = Peak(bulk.mean(axis=0), np.linalg.cholesky(np.cov(bulk.T))).whiten
            spline = RBFInterpolator(whiten(known[own]), np.log1p(fall / _GENTLE), kernel="quintic")
            logs = np.minimum(spline(whiten(points[part == k])), 30)  # short of overflow
            guesses[part == k] = heights[own].max() - _GENTLE * np.expm1(logs)
    return guesses
