"""All subsets of the predictors, beside R's BMS and statsmodels."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Cost, Row, if_installed, run_r, timed
from exactbayes.models import SpikeSlabRegression
from exactbayes.models.priors.coefficients import GPrior


def correlated(n, p, signal, seed=1, shared=0.8):
    """Return correlated predictors after a column of ones, and a response of every third."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1))
    return np.c_[np.ones(n), X], signal * X[:, ::3].sum(axis=1) + rng.normal(size=n)


def rows():
    X, y = correlated(200, 18, signal=0.3)
    truth = _inclusion_one_by_one(X, y)

    def ours():
        exact = SpikeSlabRegression(X, y, GPrior(len(y))).exact()
        moments = [(each.mean(), each.std()) for each in exact.marginals.values()]
        return exact.inclusion.to_numpy(), moments, exact.best_models(500)

    def bms():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "data.txt"
            np.savetxt(path, np.c_[y, X[:, 1:]])
            seconds, *inclusion = run_r("BMS", _BMS.format(path=path.as_posix(), g=len(y)))
        return Cost(seconds, np.abs(inclusion - truth).max())

    seconds, (inclusion, *_) = timed(ours, repeats=7)
    yield Row(
        "all subsets of 18 predictors: inclusion, averaged coefficients, 500 best models",
        "R BMS",
        Cost(seconds, np.abs(inclusion - truth).max()),
        if_installed(bms),
        50,
    )
    yield sampled_row()
    yield from glm_rows()


def sampled_row(n=500, p=200, chains=8, iterations=50_000):
    """Time 1000 effective draws, which would give the inclusion probabilities the same variance.

    The variances are summed over the terms, and measured between independent chains on both sides.
    """
    X, noise = correlated(n, p, signal=0)
    y = noise + 0.2 * X[:, 1:11].sum(axis=1)
    SpikeSlabRegression(X[:, :30], y, GPrior(n)).exact()  # compiles the sampler
    seconds, exact = timed(SpikeSlabRegression(X, y, GPrior(n)).exact, repeats=1, warm_up=False)
    of_1000_draws = (exact.inclusion * (1 - exact.inclusion)).sum() / 1000

    def bms():
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(path := Path(folder) / "data.txt", np.c_[y, X[:, 1:]])
            script = _BMS_SAMPLER.format(path=path.as_posix(), g=n, chains=chains, iter=iterations)
            runs = np.reshape(run_r("BMS", script), (chains, -1))
        variance = runs[:, 1:].var(axis=0, ddof=1).sum() / chains
        error = np.abs(runs[:, 1:].mean(axis=0) - exact.inclusion).max()
        return Cost(runs[:, 0].sum() * variance / of_1000_draws, error)

    variances = exact.inclusion_error**2
    return Row(
        f"selection over {p} terms, per 1000 effective draws (our error: the largest stated)",
        "R BMS, birth-death sampler",
        Cost(seconds * variances.sum() / of_1000_draws, exact.inclusion_error.max()),
        if_installed(bms),
        10,
    )


def glm_rows(n=500, p=15, sampled=512):
    """Time statsmodels' fastest fit on a random sample of the subsets, and scale that up to all."""
    X, _ = correlated(n, p, signal=0)
    rng, eta = np.random.default_rng(2), 0.3 * X[:, 1::3].sum(axis=1)
    responses = {"logistic": 1.0 * (rng.logistic(eta) > 0), "poisson": rng.poisson(np.exp(eta / 2))}
    masks = np.c_[np.ones(sampled, bool), rng.random((sampled, p)) < 0.5]
    for family, y in responses.items():

        def statsmodels(family=family, y=y):
            from statsmodels.api import Logit, Poisson

            peer = Logit if family == "logistic" else Poisson
            seconds, _ = timed(lambda: [peer(y, X[:, each]).fit(disp=0).llf for each in masks], 1)
            return Cost(seconds * 2**p / sampled)

        def ours(family=family, y=y):
            return SpikeSlabRegression(X, y, family=family).exact()

        seconds, exact = timed(ours, warm_up=False)
        yield Row(
            f"{family} selection over {p} terms and {n} rows (error: the stated standard error)",
            f"statsmodels, {2**p:,} MLEs (scaled from {sampled})",
            Cost(seconds, exact.inclusion_error.max()),
            if_installed(statsmodels),
            10,
        )


_BMS = """
data <- read.table("{path}")
took <- system.time(fit <- bms(data, g = {g}, mprior = "uniform", mcmc = "enumerate",
                               user.int = FALSE))
cat(took[["elapsed"]], format(coef(fit, order.by.pip = FALSE)[, "PIP"], digits = 17))
"""

_BMS_SAMPLER = """
data <- read.table("{path}")
for (chain in 1:{chains}) {{
  took <- system.time(fit <- bms(data, g = {g}, mprior = "uniform", burn = 5000, iter = {iter},
                                 nmodel = 0, user.int = FALSE))
  cat(took[["elapsed"]], coef(fit, order.by.pip = FALSE)[, "PIP"], "")
}}
"""


def _inclusion_one_by_one(X, y):
    """Solve each subset's normal equations afresh: slow, but no code of ours and no updates."""
    n, p = len(y), X.shape[1] - 1
    correlation = np.corrcoef(np.c_[X[:, 1:], y], rowvar=False)
    masks = np.arange(2**p)[:, None] >> np.arange(p) & 1
    explained = []
    for block in np.array_split(masks, 64):
        gram = np.where(block[:, None] & block[..., None], correlation[:p, :p], np.eye(p))
        cross = block * correlation[p, :p]
        explained.append(np.vecdot(cross, np.linalg.solve(gram, cross[..., None])[..., 0]))
    log_bf = -masks.sum(axis=1) * np.log1p(n) - (n - 1) * np.log1p(n * (1 - np.hstack(explained)))
    weights = np.exp((log_bf - log_bf.max()) / 2)
    return weights @ masks / weights.sum()
