"""Logistic regression beside statsmodels, plain PyMC with nutpie, Bambi and ``pm.sample_smc``."""

import time
from collections.abc import Callable, Iterator

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from scipy import special

from benchmarks.harness import Cost, Row, if_installed, timed
from exactbayes.inference import evidence, sample
from exactbayes.models import LogisticRegression, NormalPrior

PRIOR = NormalPrior(0, 10)
# Only a peer's sampling is timed, without compilation, whereas our time is that of the whole call.
PEER_RUN = {"chains": 4, "tune": 400, "draws": 1000, "seed": 1, "progress_bar": False}


def simulate(n: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an intercept and raw columns (correlation 0.5, means of 3 sds, sds from 1 to 30)."""
    rng = np.random.default_rng(0)
    standard = (rng.normal(size=(n, size - 1)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    log_odds = standard @ rng.normal(size=size - 1) / np.sqrt(size)
    X = np.column_stack([np.ones(n), (standard + 3) * np.geomspace(1, 30, size - 1)])
    return X, (rng.random(n) < special.expit(log_odds)).astype(int)


def plain_model(X: np.ndarray, y: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
        pm.Bernoulli("y", logit_p=X @ beta, observed=y)
    return model


def mle_rows() -> Iterator[Row]:
    """The error is the longest move, in standard errors, of one more Newton step."""
    X, y = simulate(1_000_000, 20)

    def cost(job: Callable[[], tuple]) -> Cost:
        seconds, (coef, se) = timed(job, 2)
        chance = special.expit(X @ np.asarray(coef))
        step = np.linalg.solve(X.T * (chance * (1 - chance)) @ X, (y - chance) @ X)
        return Cost(seconds, float(np.abs(step / se).max()))

    def statsmodels() -> Cost:
        from statsmodels.api import Logit

        return cost(lambda: ((fit := Logit(y, X).fit(disp=False)).params, fit.bse))

    ours = cost(lambda: ((fit := LogisticRegression(X, y).mle()).coef, fit.se))
    yield Row("logistic MLE, 1e6 × 20", "statsmodels", ours, if_installed(statsmodels), 2)


def nuts_rows() -> Iterator[Row]:
    """Seconds per 1000 effective draws of the slowest variable; the error is in posterior sds."""
    X, y = simulate(1000, 10)
    exact = LogisticRegression(X, y, PRIOR).exact().summary()
    columns = [f"x{j}" for j in range(1, 10)]

    def cost(seconds: float, draws: np.ndarray) -> Cost:
        effective = min(az.ess(draws[..., j]) for j in range(draws.shape[-1]))
        error = (np.abs(draws.mean(axis=(0, 1)) - exact["mean"]) / exact["sd"]).max()
        return Cost(1000 * seconds / effective, error)

    def peer(model: pm.Model, draws_of: Callable) -> Cost:
        compiled = nutpie.compile_pymc_model(model)
        start = time.perf_counter()
        trace = nutpie.sample(compiled, **PEER_RUN)
        return cost(time.perf_counter() - start, draws_of(trace.posterior))

    def bambi() -> Cost:
        import bambi as bmb

        # Bambi centres the predictors, which helps it; so wide a prior hardly feels the shift.
        normal = bmb.Prior("Normal", mu=0, sigma=10)
        data = pd.DataFrame(X[:, 1:], columns=columns).assign(y=y)
        priors = {"Intercept": normal, "common": normal}
        model = bmb.Model(f"y ~ {' + '.join(columns)}", data, family="bernoulli", priors=priors)
        model.build()
        # Bambi's own fit() does not store the probability of every row either.
        model.backend.model.deterministics.clear()

        def uncentred(posterior: dict) -> np.ndarray:
            slopes = np.dstack([posterior[name].values for name in columns])
            return np.dstack([posterior["Intercept"].values - slopes @ X[:, 1:].mean(0), slopes])

        return peer(model.backend.model, uncentred)

    seconds, idata = timed(lambda: sample(LogisticRegression(X, y, PRIOR), seed=1))
    ours = cost(seconds, idata.posterior["beta"].values)
    job = "NUTS, logistic, 1000 × 10, per 1000 effective draws"
    plain = peer(plain_model(X, y), lambda posterior: posterior["beta"].values)
    yield Row(job, "PyMC with nutpie", ours, plain, 2)
    yield Row(job, "Bambi", ours, if_installed(bambi), 2)


def evidence_rows() -> Iterator[Row]:
    X, y = simulate(500, 5)
    truth = LogisticRegression(X, y, PRIOR).exact().log_evidence

    def cost(job: Callable, repeats: int) -> Cost:
        seconds, result = timed(job, repeats)
        return Cost(seconds, abs(result.log_evidence - truth))

    ours = cost(lambda: evidence(LogisticRegression(X, y, PRIOR), seed=1), 3)
    theirs = cost(lambda: evidence(plain_model(X, y), method="pymc-smc", seed=1), 1)
    yield Row("evidence, logistic, 500 × 5", "pm.sample_smc", ours, theirs, 2)


def rows() -> Iterator[Row]:
    yield from mle_rows()
    yield from nuts_rows()
    yield from evidence_rows()
