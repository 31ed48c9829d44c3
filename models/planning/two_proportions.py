"""The distribution of the Bayes factor of two proportions, summed over every likely table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.types import Array
from exactbayes.models.tables.two_proportions import TwoProportionTest

_NEGLIGIBLE = 1e-7  # the probability of the counts left out in each tail
_MAX_TABLES = 20_000_000  # 160 MB an array


def log_bf10_cdf(n: int, effect: Any, options: dict) -> Callable[[float], float]:
    """Return the distribution function of the log Bayes factor of two samples of `n` trials."""
    test = TwoProportionTest(0, n, 0, n, **options)
    counts, samples = [np.arange(n + 1.0)] * 2, []
    if not isinstance(effect, str):
        if np.shape(effect) != (2,):
            raise ValueError(f"effect must be the true rates of A and B, not {effect!r}")
        samples = [stats.binom(n, as_probability("each rate", rate)) for rate in effect]
        counts = [np.arange(each.ppf(_NEGLIGIBLE), each.isf(_NEGLIGIBLE) + 1) for each in samples]
    if counts[0].size * counts[1].size > _MAX_TABLES:
        raise ValueError(f"samples of {n:,} have too many likely tables: plan for stated rates")
    null, alternative = _log_evidences(test, *counts)
    if samples:
        mass = np.outer(samples[0].pmf(counts[0]), samples[1].pmf(counts[1]))
    else:
        ways = -np.log(n + 1) - special.betaln(counts[0] + 1, n - counts[0] + 1)
        mass = np.exp((null if effect == "null" else alternative) + np.add.outer(ways, ways))
    return lambda level: float(mass[alternative - null <= level].sum())


def _log_evidences(test: TwoProportionTest, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the log probability under H0 and H1 of one sequence with each pair of counts."""
    n, (hits, misses) = test.trials_a, test.slab
    own_a, own_b = (special.betaln(hits + k, misses + n - k) for k in (a, b))
    totals = np.arange(a[0] + b[0], a[-1] + b[-1] + 1)
    shapes = 2 * hits - 1 + totals, 2 * misses - 1 + 2 * n - totals
    total_of = np.add.outer(np.arange(a.size), np.arange(b.size))
    null = special.betaln(*shapes)[total_of] - special.betaln(2 * hits - 1, 2 * misses - 1)
    alternative = np.add.outer(own_a, own_b) - 2 * special.betaln(hits, misses)
    if test.alternative == "two-sided":
        return null, alternative
    overlap = special.betaln(shapes[0], shapes[1] + 1)[total_of] - np.add.outer(own_a, own_b)
    if test.alternative == "greater":
        return null, alternative + np.log(2) + _log_prob_higher(test, a, b, overlap)
    return null, alternative + np.log(2) + _log_prob_higher(test, b, a, overlap.T).T


def _log_prob_higher(test: TwoProportionTest, a: Array, b: Array, overlap: Array) -> Array:
    """Return log P(the second rate is the higher) for each pair of counts.

    Integration by parts shows that one more success in the second sample adds exp(`overlap`) over
    that sample's shape for failures, both at the larger count; so does one fewer in the first. The
    sums start from the least likely corner, so that they only add.
    """
    n, misses = test.trials_a, test.slab[1]
    corner = TwoProportionTest(int(a[-1]), n, int(b[0]), n, test.slab)
    sided = TwoProportionTest(int(a[-1]), n, int(b[0]), n, test.slab, alternative="greater")
    start = sided.exact().log_bf10 - corner.exact().log_bf10 - np.log(2)
    steps = overlap[1:, 0] - np.log(misses + n - a[1:])
    first = np.logaddexp.accumulate(np.r_[start, steps[::-1]])[::-1]
    steps = overlap[:, 1:] - np.log(misses + n - b[1:])
    return np.logaddexp.accumulate(np.column_stack([first, steps]), axis=1)
