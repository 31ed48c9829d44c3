"""The distribution of a Bayes factor that depends on the data through one statistic.

Each statistic has a monotone likelihood ratio, so the Bayes factor falls and then rises along it
(or does only one of the two). It is therefore below any level on one interval of the statistic.
"""

import bisect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

from exactbayes.models.core.checks import as_number, as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.correlation import CorrelationTest
from exactbayes.models.point_null.model import PointNullTest
from exactbayes.models.point_null.normal_mean import NormalMeanTest
from exactbayes.models.point_null.proportion import ProportionTest
from exactbayes.models.point_null.t_test import TTest

_REACH = 12.0  # of asinh(statistic): a t of 80,000
_PRIOR_LEVELS = (np.arange(1000) + 0.5) / 1000  # average a monotone probability to within 0.0005
_CHI_SCORES, _CHI_WEIGHTS = special.roots_hermitenorm(16)  # smooth in the normal score of a chi


class Statistic(NamedTuple):
    """A test as a function of its statistic.

    Attributes
    ----------
    test
        Gives the test of a count, or of the asinh of a continuous statistic.
    cdf
        Gives the probability of at most that value, for each of (m,) values of the parameter.
    trials
        The largest count, or None if the statistic is continuous.
    """

    test: Callable[[Any], PointNullTest]
    cdf: Callable[[float, Array], Array]
    trials: int | None = None

    def log_bf10_cdf(self, effect: Any) -> Callable[[float], float]:
        """Return the distribution function of the log Bayes factor under this effect."""
        values, log_bf10 = self._parameters(effect), cache(lambda s: self.test(s).exact().log_bf10)
        interval = self._real_interval if self.trials is None else self._count_interval

        def cdf(level: float) -> float:
            lower, upper = (self.cdf(end, values).mean() for end in interval(log_bf10, level))
            return float(upper - lower)

        return cdf

    def _parameters(self, effect: Any) -> Array:
        test: Any = self.test(0)
        if isinstance(effect, str):
            is_null = effect == "null"
            return np.array([test.null]) if is_null else test.exact().slab_prior.ppf(_PRIOR_LEVELS)
        if not test.support.lower < as_number("effect", effect) < test.support.upper:
            raise ValueError(f"effect must satisfy {test.support.describe(test.parameter)}")
        return np.array([effect], float)

    def _real_interval(self, log_bf10: Callable, level: float) -> list[float]:
        least = optimize.minimize_scalar(
            log_bf10, bounds=(-_REACH, _REACH), options={"xatol": 1e-3}
        )
        if least.fun >= level:
            return [0.0, 0.0]
        return [
            optimize.brentq(lambda s: np.arcsinh(log_bf10(s) - level), least.x, end, xtol=1e-7)
            if log_bf10(end) > level
            else end
            for end in (-_REACH, _REACH)
        ]

    def _count_interval(self, log_bf10: Callable, level: float) -> list[float]:
        """Return the last count before the interval, and the last in it."""
        first = partial(bisect.bisect_left, range((self.trials or 0) + 1), True)
        least = first(hi=self.trials, key=lambda k: log_bf10(k + 1) > log_bf10(k))
        start = first(hi=least, key=lambda k: log_bf10(k) <= level)
        return [start - 1, first(lo=least, key=lambda k: log_bf10(k) > level) - 1]


def _t(n: int, *, samples: int, **options: Any) -> Statistic:
    other, df = n if samples == 2 else None, samples * (n - 1)
    return Statistic(
        lambda s: TTest.from_statistic(np.sinh(s), n, other, **options),
        lambda s, delta: _noncentral_t_cdf(np.sinh(s), df, delta * np.sqrt(n / samples)),
    )


def _correlation(n: int, **options: Any) -> Statistic:
    """Given the spread of x, a chi variate, the t of a correlation is a noncentral t."""
    chi, weights = (
        stats.chi.ppf(special.ndtr(_CHI_SCORES), n - 1),
        _CHI_WEIGHTS / _CHI_WEIGHTS.sum(),
    )

    def cdf(s: float, rho: Array) -> Array:
        return (
            _noncentral_t_cdf(np.sinh(s), n - 2, np.outer(np.sinh(np.arctanh(rho)), chi)) @ weights
        )

    def test(s: float) -> CorrelationTest:
        r = np.sinh(s) / np.hypot(np.sinh(s), np.sqrt(n - 2))
        return CorrelationTest.from_statistic(r, n, **options)

    return Statistic(test, cdf)


def _normal_mean(n: int, *, noise_sd: float, null: float = 0.0, **options: Any) -> Statistic:
    error = as_positive("noise_sd", noise_sd) / np.sqrt(n)
    return Statistic(
        lambda s: NormalMeanTest(null + error * np.sinh([s]), noise_sd=error, null=null, **options),
        lambda s, mu: special.ndtr(np.sinh(s) - (mu - null) / error),
    )


def _proportion(n: int, **options: Any) -> Statistic:
    return Statistic(
        lambda k: ProportionTest(k, n, **options), lambda k, p: stats.binom.cdf(k, n, p), n
    )


def _noncentral_t_cdf(t: float, df: int, centre: Array) -> Array:
    """SciPy gives NaN far out in a tail, where the answer is 0 or 1."""
    values = special.nctdtr(df, centre, t)
    return np.where(np.isnan(values), t > centre, values)


TESTS: dict[str, Callable[..., Statistic]] = {
    "one-sample t": partial(_t, samples=1),
    "two-sample t": partial(_t, samples=2),
    "correlation": _correlation,
    "proportion": _proportion,
    "normal mean": _normal_mean,
}
