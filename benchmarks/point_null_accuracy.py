"""Two tables of the manual: the error of log BF10, and how often two samples mislead.

Name ``accuracy`` or ``rates`` to make one alone.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import markdown, publish
from exactbayes.models import CorrelationTest, NormalMeanTest, ProportionTest, TTest
from tests.point_null import precise

rng = np.random.default_rng(0)


def log_uniform(low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def signed(low: float, high: float) -> float:
    return log_uniform(low, high) * rng.choice([-1, 1])


def size(smallest: int) -> int:
    return int(log_uniform(smallest, rng.choice([12, 1e7], p=[0.3, 0.7])))


def hypotheses(null: float, room: float) -> dict[str, Any]:
    """Any alternative, against a point or an interval."""
    interval = null - room * log_uniform(1e-3, 0.9), null + room * log_uniform(1e-3, 0.9)
    return {
        "alternative": str(rng.choice(["two-sided", "less", "greater"])),
        "null_interval": interval if rng.random() < 0.5 else None,
    }


def t_test(**options: Any) -> TTest:
    return TTest.from_statistic(signed(0.05, 700), size(2), scale=log_uniform(1e-2, 1e2), **options)


def informed_t_test() -> TTest:
    return t_test(slab_location=rng.normal(), slab_df=np.inf, **hypotheses(0, 1))


def normal_mean() -> NormalMeanTest:
    y, slab_sd = rng.normal(signed(0.05, 300), 1, 5), log_uniform(1e-3, 1e8)
    return NormalMeanTest(y, noise_sd=1, slab_sd=slab_sd, null=0.3, **hypotheses(0.3, 3))


def proportion() -> ProportionTest:
    n, null, slab = size(1), rng.uniform(0.1, 0.9), (log_uniform(0.01, 1e3), log_uniform(0.01, 1e3))
    successes = rng.choice([0, n, rng.binomial(n, null), rng.integers(n + 1)])
    return ProportionTest(successes, n, null, slab, **hypotheses(null, 0.1))


def correlation() -> CorrelationTest:
    r, null, eta = np.tanh(signed(1e-3, 6)), rng.uniform(-0.7, 0.7), log_uniform(0.5, 100)
    return CorrelationTest.from_statistic(r, size(3), eta=eta, null=null, **hypotheses(null, 0.3))


def of_statistic(reference: Callable[..., float]) -> Callable[[TTest], float]:
    return lambda test: reference(test.t, test.df, test.df + 1, test.scale)


FORMS = [
    ("t, two-sided", 40, t_test, of_statistic(precise.jzs)),
    (
        "t, one-sided",
        4,
        lambda: t_test(alternative="greater"),
        of_statistic(precise.one_sided_jzs),
    ),
    ("t, informed normal slab, any form", 12, informed_t_test, precise.t_test_with_normal_slab),
    ("normal mean, any form", 200, normal_mean, precise.normal_mean),
    ("proportion, any form", 25, proportion, precise.proportion),
    ("correlation, any form", 15, correlation, precise.correlation),
]


def accuracy() -> None:
    rows = []
    for name, count, build, reference in FORMS:
        tests = [build() for _ in range(count)]
        pairs = np.array([(test.exact().log_bf10, reference(test)) for test in tests])
        worst, largest = np.abs(np.diff(pairs)).max(), np.abs(pairs).max()
        rows.append([name, str(count), f"{worst:.0e}", f"{largest:.0e}"])
        print(*rows[-1], flush=True)
    table = markdown(["test", "cases", "largest error", "largest abs(log BF10)"], rows)
    publish("methods/point-null.md", "accuracy", table, "python -m benchmarks.point_null_accuracy")


DESIGNS = [  # n, n_other, sd / sd_other, delta
    (10, 60, 4, 0),
    (10, 60, 2, 0),
    (10, 60, 1e6, 0),
    (10, 60, 0.25, 0),
    (5, 500, 100, 0),
    (3, 30, 4, 0),
    (3, 30, 1e3, 0),
    (100, 1000, 1.5, 0),
    (10, 60, 1, 0),
    (10, 60, 1, 1),
    (30, 30, 1, 0.8),
]
RUNS = 500


def rates() -> None:
    rows = []
    for n, n_other, ratio, delta in DESIGNS:
        draws, mean = np.random.default_rng(0), delta * np.sqrt((ratio**2 + 1) / 2)
        factors = []
        for _ in range(RUNS):
            exact = TTest(draws.normal(mean, ratio, n), draws.normal(0, 1, n_other)).exact()
            factors.append([exact.bf10, *exact.by_variance.bf10])
        shares = (np.array(factors) > 10).mean(axis=0)
        rows.append([f"{n}, {n_other}", f"{ratio:g}", f"{delta:g}", *map("{:.1%}".format, shares)])
        print(*rows[-1], flush=True)
    table = markdown(["sizes", "ratio of sds", "delta", "default", "equal", "unequal"], rows)
    publish(
        "methods/point-null.md", "rates", table, "python -m benchmarks.point_null_accuracy rates"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["accuracy", "rates"]:
        {"accuracy": accuracy, "rates": rates}[name]()
