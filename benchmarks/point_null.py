"""Bayes factors beside pingouin and R's BayesFactor, and SMC on a t-test beside PyMC's."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import Cost, Row, if_installed, run_r, timed
from exactbayes.inference import evidence
from exactbayes.models import ContingencyTest, TTest, t_test_log_bf10
from tests.point_null import precise
from tests.tables import precise as precise_tables

BATCH = 100_000
SINGLY = 500  # the peers have no batch call, so their time for the batch is scaled from these
CHECKED = 20  # statistics whose error is measured against mpmath
TABLES = 10  # calls for one timing in R, whose clock counts milliseconds


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    t, n = rng.normal(0, 3, BATCH), rng.integers(5, 500, BATCH)
    pairs = list(zip(t[:SINGLY].tolist(), n[:SINGLY].tolist(), strict=True))
    truth = [precise.jzs(t, n - 1, n, 0.5**0.5) for t, n in pairs[:CHECKED]]

    def error(log_factors: list[float]) -> float:
        return float(np.abs(np.subtract(log_factors[:CHECKED], truth)).max())

    def per_call(function: Callable[[float, int], float]) -> Cost:
        seconds, results = timed(lambda: [function(*pair) for pair in pairs])
        return Cost(seconds / SINGLY, error(results))

    def pingouin() -> Cost:
        from pingouin import bayesfactor_ttest

        return per_call(lambda t, n: np.log(bayesfactor_ttest(t, n, r=0.5**0.5)))

    def bayes_factor() -> Cost:
        columns = [", ".join(map(repr, column)) for column in zip(*pairs, strict=True)]
        script = """t <- c({})\nn <- c({})
            job <- function() suppressMessages(mapply(function(t, n) ttest.tstat(t, n)$bf, t, n))
            invisible(job())
            seconds <- system.time(log_bf <- job())[["elapsed"]]
            cat(sprintf("%.17g", c(seconds, log_bf)))"""
        seconds, *results = run_r("BayesFactor", script.format(*columns))
        return Cost(seconds / SINGLY, error(results))

    seconds, results = timed(lambda: t_test_log_bf10(t, n))
    batch, single = Cost(seconds, error(list(results))), per_call(t_test_log_bf10)
    for peer, job in ("pingouin", pingouin), ("R BayesFactor", bayes_factor):
        one = if_installed(job)
        many = one and one._replace(seconds=one.seconds * BATCH)
        yield Row("100,000 t-test Bayes factors", peer, batch, many, 20)
        yield Row("one t-test Bayes factor", peer, single, one, 1)
    yield _table_row(
        "4 × 4 table, counts near 1e8", rng.poisson(1e8, (4, 4)), "total", "jointMulti"
    )
    yield _table_row(
        "2 × 2 table, both margins fixed", rng.poisson(1e4, (2, 2)), "both", "hypergeom"
    )
    yield _evidence_row()


def _table_row(task: str, counts: np.ndarray, fixed: str, sample_type: str) -> Row:
    truth = precise_tables.log_bf10(counts, fixed, 1)

    def bayes_factor() -> Cost:
        script = f"""x <- matrix(c({", ".join(map(str, counts.flat))}), {len(counts)}, byrow = TRUE)
            job <- function() contingencyTableBF(x, "{sample_type}")@bayesFactor$bf
            log_bf <- job()
            seconds <- system.time(for (i in 1:{TABLES}) job())[["elapsed"]]
            cat(sprintf("%.17g", c(seconds, log_bf)))"""
        seconds, log_bf10 = run_r("BayesFactor", script)
        return Cost(seconds / TABLES, abs(log_bf10 - truth))

    seconds, exact = timed(lambda: ContingencyTest(counts, fixed).exact())
    ours = Cost(seconds, abs(exact.log_bf10 - truth))
    return Row(task, "R BayesFactor", ours, if_installed(bayes_factor), 2)


def _evidence_row() -> Row:
    """The evidence of the alternative; PyMC gets the model that its users would write."""
    import pymc as pm

    test = TTest.from_statistic(2.5, 20)
    exact = test.exact()
    truth = exact.log_evidence + np.log(2 * (1 - exact.prob_null))
    with pm.Model() as plain:
        delta = pm.Cauchy("delta", 0, test.scale)
        spread = pm.math.sqrt(pm.ChiSquared("chi_squared", test.df) / test.df)
        pm.Normal("t", delta * np.sqrt(20) / spread, 1 / spread, observed=test.t)

    def cost(job: Callable[[], float]) -> Cost:
        seconds, log_evidence = timed(job, repeats=1)
        return Cost(seconds, abs(log_evidence - truth))

    ours = cost(lambda: evidence(test.hypotheses()[1], seed=1).log_evidence)
    theirs = cost(lambda: evidence(plain, method="pymc-smc", seed=1).log_evidence)
    return Row("evidence, t-test alternative", "pm.sample_smc", ours, theirs, 2)
