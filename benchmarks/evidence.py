"""The evidence of plain PyMC models, beside other programs that estimate it.

Each peer runs once at its defaults, and ends with a larger error than ours. A Monte Carlo error
falls as the root of the work, so a second row, "projected to our error", multiplies the peer's time
by the square of its error over our standard error. That time is computed, not measured, and it
overstates the cost of a peer whose set-up need not be repeated. A peer that was stopped, or that is
far from the truth by its own error bar, gets no such row: more of the same work would not cure it.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from benchmarks import evidence_peers as peers
from benchmarks.evidence_suite import SUITE
from benchmarks.evidence_suite.case import DATA_SEED
from benchmarks.evidence_suite.regressions import REGRESSIONS, regression_data
from benchmarks.harness import Cost, Row, timed
from exactbayes.inference import evidence

SMALL = ["logistic regression", "centred funnel (eight schools)"]
BIASED = 5  # an error of this many of a peer's standard errors is taken for bias


def beside(
    name: str, peer: str, prepare: Callable[[], peers.Estimator], cap: float, target: float
) -> Iterator[Row]:
    job, truth, (cost, our_error) = f"evidence: {name}", SUITE[name]().truth, ours(name)
    try:
        run = peers.capped(prepare(), 1, cap)
    except ModuleNotFoundError:
        yield Row(job, peer, cost, None, target)
        return
    if run is None:
        yield Row(job, f"{peer}, stopped unfinished", cost, Cost(cap), target)
        return
    seconds, error, stated = run[0], abs(run[1] - truth), run[2]
    yield Row(job, peer, cost, Cost(seconds, error), target)
    # One run's actual error and its stated one are both rough, so they are pooled.
    pooled = np.sqrt(np.nanmean(np.square([error, stated])))
    if pooled > our_error and not error > BIASED * stated:
        projected = Cost(seconds * (pooled / our_error) ** 2, our_error)
        yield Row(job, f"{peer}, projected to our error", cost, projected, target)


@cache
def ours(name: str) -> tuple[Cost, float]:
    """The whole call from the PyMC model, and its standard error; no call reuses another's work."""
    case = SUITE[name]()
    seconds, result = timed(lambda: evidence(case.model, seed=1))
    return Cost(seconds, abs(result.log_evidence - case.truth)), result.standard_error


def on_cube(peer: Callable, build: Callable[[], tuple]) -> Callable[[], peers.Estimator]:
    return lambda: peer(*build())


def rows() -> Iterator[Row]:
    for name in [*REGRESSIONS, *SMALL]:
        smc = partial(peers.pymc_smc, SUITE[name]().model)
        yield from beside(name, "pm.sample_smc", smc, 20, 5 if name in SMALL else 10)
    # PyTorch and JAX come last, because PyMC must not fork once their threads are running.
    logistic = partial(peers.on_unit_cube, SUITE[SMALL[0]]().model)
    for label, peer in ("nautilus", peers.nautilus), ("pocoMC", peers.pocomc):
        yield from beside(SMALL[0], label, on_cube(peer, logistic), 35, 10)
    for name, design in list(REGRESSIONS.items())[:2]:
        data = regression_data(np.random.default_rng(DATA_SEED), *design)
        nested = on_cube(peers.dynesty, partial(peers.regression_on_unit_cube, *data))
        yield from beside(name, "dynesty", nested, 55 * ours(name)[0].seconds, 50)
        tempered = partial(peers.blackjax_regression, *data)
        yield from beside(name, "BlackJAX tempered SMC", tempered, 20, 2)
