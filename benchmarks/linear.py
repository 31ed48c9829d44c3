"""Linear regression beside statsmodels, plain PyMC with nutpie, and Bambi."""

import time
from collections.abc import Callable, Iterator

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import xarray as xr

from benchmarks.harness import Cost, Row, if_installed, timed
from exactbayes.inference import sample
from exactbayes.models import HalfNormal, LinearRegression, NormalPrior

COLUMNS = [f"x{j}" for j in range(1, 20)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
PRIOR = NormalPrior(0, 10, noise_sd=HalfNormal(5))
# A peer's gradient reads every row, so its run is kept short. Only its sampling is timed, without
# compilation, whereas our time is that of the whole call.
PEER_RUN = {"chains": 2, "tune": 150, "draws": 300, "seed": 1, "progress_bar": False}


def simulate(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an intercept and 19 mildly correlated columns, and a response."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 20)) + 0.3 * rng.normal(size=(n, 1))
    X[:, 0] = 1
    return X, X @ rng.normal(size=20) + rng.normal(0, 2, n)


def as_frame(X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X[:, 1:], columns=COLUMNS).assign(y=y)


def least_squares_rows() -> Iterator[Row]:
    """The error is that of the worst coefficient, against refinement in extended precision."""
    X, y = simulate(1_000_000)
    frame, gram, truth = as_frame(X, y), X.T @ X, np.zeros(20, np.longdouble)
    for _ in range(2):
        truth += np.linalg.solve(gram, ((y - X @ truth) @ X).astype(float))

    def cost(job: Callable[[], tuple], repeats: int) -> Cost:
        seconds, (coef, _) = timed(job, repeats)
        return Cost(seconds, float(np.abs(np.asarray(coef) - truth).max()))

    def ours(build: Callable[[], LinearRegression]) -> Cost:
        return cost(lambda: ((fit := build().least_squares()).coef, fit.se), 3)

    def statsmodels(from_formula: bool) -> Cost:
        from statsmodels.api import OLS

        def job() -> tuple:
            fit = (OLS.from_formula(FORMULA, frame) if from_formula else OLS(y, X)).fit()
            return fit.params, fit.bse

        return cost(job, 2)

    arrays = ours(lambda: LinearRegression(X, y))
    formula = ours(lambda: LinearRegression.from_formula(FORMULA, frame))
    job = "least squares, 1e6 × 20"
    yield Row(job, "statsmodels", arrays, if_installed(lambda: statsmodels(False)), 4)
    yield Row(f"{job}, formula", "statsmodels", formula, if_installed(lambda: statsmodels(True)), 4)


def nuts_rows() -> Iterator[Row]:
    """Seconds per 1000 effective draws of the slowest variable; the error is in posterior sds."""
    X, y = simulate(100_000)
    exact = LinearRegression(X, y, PRIOR).exact().summary()

    def cost(seconds: float, posterior: xr.DataTree, names: list[str]) -> Cost:
        draws = np.dstack([posterior[name].values for name in names])
        effective = min(az.ess(draws[..., j]) for j in range(draws.shape[-1]))
        error = (np.abs(draws.mean(axis=(0, 1)) - exact["mean"]) / exact["sd"]).max()
        return Cost(1000 * seconds / effective, error)

    def peer(model: pm.Model, names: list[str]) -> Cost:
        compiled = nutpie.compile_pymc_model(model)
        start = time.perf_counter()
        trace = nutpie.sample(compiled, **PEER_RUN)
        return cost(time.perf_counter() - start, trace.posterior, names)

    def plain() -> Cost:
        with pm.Model() as model:
            beta = pm.Normal("beta", 0, 10, shape=20)
            pm.Normal("y", X @ beta, pm.HalfNormal("sigma", 5), observed=y)
        return peer(model, ["beta", "sigma"])

    def bambi() -> Cost:
        import bambi as bmb

        normal, noise = bmb.Prior("Normal", mu=0, sigma=10), bmb.Prior("HalfNormal", sigma=5)
        priors = {"Intercept": normal, "common": normal, "sigma": noise}
        model = bmb.Model(FORMULA, as_frame(X, y), priors=priors, center_predictors=False)
        model.build()
        # Bambi's own fit() does not store the mean of every row either.
        model.backend.model.deterministics.clear()
        return peer(model.backend.model, ["Intercept", *COLUMNS, "sigma"])

    seconds, idata = timed(lambda: sample(LinearRegression(X, y, PRIOR), seed=1))
    ours = cost(seconds, idata.posterior, ["beta", "sigma"])
    job = "NUTS, linear, 1e5 × 20, per 1000 effective draws"
    yield Row(job, "PyMC with nutpie", ours, plain(), 10)
    yield Row(job, "Bambi", ours, if_installed(bambi), 10)


def rows() -> Iterator[Row]:
    yield from least_squares_rows()
    yield from nuts_rows()
