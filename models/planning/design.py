"""Bayes factor design analysis for a fixed sample size (Schönbrodt and Wagenmakers 2018).

The probabilities come from the sampling distribution of the test's statistic, with no simulation.
"""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_count, as_positive, as_probability, check_known
from exactbayes.models.planning import one_statistic, two_proportions

_FEWEST = 3  # observations, which a correlation needs
_MOST = 2**24  # observations; more than any study plans for

type Effect = float | tuple[float, float] | str


def design_analysis(
    test: str, n: ArrayLike, effect: Effect, bf10: float = 10.0, **options: Any
) -> pd.DataFrame:
    """Tabulate, for each sample size in `n`, the probability of each outcome of a study.

    The columns are ``supports_h1``, that BF10 reaches `bf10`; ``supports_h0``, that it falls to
    1 / `bf10`; and ``inconclusive``. The arguments are those of `sample_size`.
    """
    level = abs(np.log(as_positive("bf10", bf10)))
    sizes = pd.Index([as_count("n", each, _FEWEST) for each in np.ravel(n)], name="n")
    below = [
        list(map(_log_bf10_cdf(test, each, effect, options), (-level, level))) for each in sizes
    ]
    outcomes = np.diff(below, prepend=0, append=1)
    return pd.DataFrame(outcomes, sizes, ["supports_h0", "inconclusive", "supports_h1"])


def sample_size(
    test: str, effect: Effect, bf10: float = 10.0, prob: float = 0.8, **options: Any
) -> int:
    """Return the size of each sample at which BF10 reaches `bf10` with probability `prob`.

    One observation fewer falls short. For counts the probability rises in a sawtooth, so a few
    smaller sizes may reach it too, and a few larger ones may miss it narrowly.

    Parameters
    ----------
    test
        ``"one-sample t"`` (also for pairs), ``"two-sample t"``, ``"correlation"``,
        ``"proportion"``, ``"two proportions"`` or ``"normal mean"``.
    effect
        The true value of the test's parameter, or the two true rates; ``"null"``; or ``"prior"``
        for one drawn from the prior under H1.
    bf10
        One below 1, such as 1/6, asks for evidence for the null.
    options
        Those of the test's class, such as ``scale`` and ``alternative``.
    """
    level, prob = np.log(as_positive("bf10", bf10)), as_probability("prob", prob)

    def suffices(n: int) -> bool:
        below = _log_bf10_cdf(test, n, effect, options)(level)
        return (below if level < 0 else 1 - below) >= prob

    short, enough = _FEWEST - 1, 4
    while not suffices(enough):
        short, enough = enough, 2 * enough
        if enough > _MOST:
            raise ValueError(
                f"no sample of up to {_MOST:,} reaches BF10 = {bf10:.3g} with probability {prob:g} "
                "under this effect; evidence for the null is a bf10 below 1"
            )
    return bisect.bisect_left(range(enough), True, lo=short + 1, key=suffices)


def _log_bf10_cdf(test: str, n: int, effect: Any, options: dict) -> Callable[[float], float]:
    """Return the distribution function of the log Bayes factor over repeated studies."""
    check_known("test", test, [*one_statistic.TESTS, "two proportions"])
    if isinstance(effect, str):
        check_known("effect", effect, ["null", "prior"])
    if test == "two proportions":
        return two_proportions.log_bf10_cdf(n, effect, options)
    return one_statistic.TESTS[test](n, **options).log_bf10_cdf(effect)
