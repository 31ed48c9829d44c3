"""The evidence of plain PyMC models, beside ``pm.sample_smc``, dynesty and BlackJAX."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import evidence_peers as peers
from benchmarks.evidence_suite import SUITE, Case
from benchmarks.evidence_suite.case import DATA_SEED
from benchmarks.evidence_suite.regressions import REGRESSIONS, regression_data
from benchmarks.harness import Cost, Row, if_installed, timed
from exactbayes.inference import evidence

SMALL = ["logistic regression", "centred funnel (eight schools)"]


def ours(case: Case) -> Cost:
    """The whole call from the PyMC model; nothing is kept from one call to the next."""
    seconds, result = timed(lambda: evidence(case.model, seed=1))
    return Cost(seconds, abs(result.log_evidence - case.truth))


def peer_cost(prepare: Callable[[], peers.Estimator], truth: float, cap: float) -> Cost | None:
    return if_installed(lambda: peers.cost(prepare(), truth, cap))


def row(name: str, peer: str, our_cost: Cost, theirs: Cost | None, target: float) -> Row:
    stopped = theirs is not None and theirs.error is None
    return Row(
        f"evidence: {name}", peer + ", stopped unfinished" * stopped, our_cost, theirs, target
    )


def rows() -> Iterator[Row]:
    costs = {}
    for name in [*REGRESSIONS, *SMALL]:
        case = SUITE[name]()
        costs[name], target = ours(case), 2 if name in SMALL else 10
        theirs = peers.cost(peers.pymc_smc(case.model), case.truth, cap=20)
        yield row(name, "pm.sample_smc", costs[name], theirs, target)
    # JAX comes last, because PyMC must not fork once its threads are running.
    for name, design in list(REGRESSIONS.items())[:2]:
        data, truth = (
            regression_data(np.random.default_rng(DATA_SEED), *design),
            SUITE[name]().truth,
        )
        cap = 55 * costs[name].seconds  # long enough to settle the target
        nested = partial(peers.dynesty, *peers.regression_on_unit_cube(*data))
        yield row(name, "dynesty", costs[name], peer_cost(nested, truth, cap), 50)
        tempered = partial(peers.blackjax_regression, *data)
        yield row(name, "BlackJAX tempered SMC", costs[name], peer_cost(tempered, truth, 20), 2)
