"""Linear mixed models beside Bambi and R's lme4."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.harness import ROOT, Cost, Row, if_installed, run_r, timed
from exactbayes.models import LinearRegression

SLOPES = "Reaction ~ Days + (Days | Subject)"
CROSSED = "y ~ service + (1 | s) + (1 | d)"


def sleepstudy_rows() -> Iterator[Row]:
    """Ours includes the evidence, whose error is shown. Bambi's is a second, compiled, fit."""
    data = pd.read_csv(ROOT / "notebooks" / "data" / "sleepstudy.csv")

    def ours() -> float:
        exact = LinearRegression.from_formula(SLOPES, data).exact()
        exact.summary()
        return exact.error

    def bambi() -> Cost:
        import bambi as bmb

        model = bmb.Model(SLOPES, data.astype({"Subject": str}))
        return Cost(timed(lambda: model.fit(random_seed=1, progressbar=False, cores=2), 1)[0])

    job = "sleepstudy, correlated slopes: posterior and evidence"
    yield Row(job, "Bambi (no evidence)", Cost(*timed(ours)), if_installed(bambi), 10)


def insteval_rows(rows: int = 73_421) -> Iterator[Row]:
    """The error of a fit is how far its log likelihood falls short of the better one's."""
    with tempfile.TemporaryDirectory() as folder:
        path = (Path(folder) / "ratings.csv").as_posix()
        script = f"""d <- head(InstEval, {rows}); write.csv(d, "{path}")
            time <- system.time(fit <- lmer({CROSSED}, d, REML = FALSE))[["elapsed"]]
            cat(time, format(as.numeric(logLik(fit)), digits = 15))"""
        try:
            their_seconds, theirs = run_r("lme4", script)
        except ModuleNotFoundError:
            return  # the data come with the package
        data = pd.read_csv(path)

    def model() -> LinearRegression:
        return LinearRegression.from_formula(CROSSED, data)

    def fit() -> float:
        (mle := model().mle()).summary()
        return mle.log_likelihood

    def posterior() -> float:
        (exact := model().exact()).summary()
        return exact.error

    seconds, ours = timed(fit)
    best, job = max(ours, theirs), f"InstEval, {len(data):,} rows, crossed"
    peer = Cost(their_seconds, best - theirs)
    yield Row(f"{job}: maximum likelihood", "lme4", Cost(seconds, best - ours), peer, 2)
    exact = Cost(*timed(posterior, 1, warm_up=False))
    yield Row(f"{job}: posterior and evidence", "lme4 (ML only)", exact, Cost(their_seconds), 0.2)


def rows() -> Iterator[Row]:
    yield from sleepstudy_rows()
    yield from insteval_rows()
