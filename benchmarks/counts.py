"""Poisson, negative binomial and probit maximum likelihood beside statsmodels."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Cost, Row, if_installed, timed
from exactbayes.models import LogisticRegression, NegativeBinomialRegression, PoissonRegression

FAMILIES = {
    "Poisson": (PoissonRegression, "Poisson"),
    "negative binomial": (NegativeBinomialRegression, "NegativeBinomial"),
    "probit": (partial(LogisticRegression, link="probit"), "Probit"),
}


def simulate(n: int, size: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return an intercept and columns with correlation 0.5, and a response of each family."""
    rng = np.random.default_rng(0)
    columns = (rng.normal(size=(n, size - 1)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    eta = columns @ rng.normal(size=size - 1) / np.sqrt(4 * size)
    responses = {
        "Poisson": rng.poisson(np.exp(1 + eta)),
        "negative binomial": rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, n)),
        "probit": (rng.normal(size=n) < eta).astype(int),
    }
    return np.column_stack([np.ones(n), columns]), responses


def mle_row(name: str, X: np.ndarray, y: np.ndarray) -> Row:
    """The error is the shortfall of the log likelihood from the better of the two."""
    family, peer = FAMILIES[name]

    def cost(job: Callable[[], tuple]) -> Cost:
        seconds, (_, log_likelihood) = timed(job, 2)
        return Cost(seconds, log_likelihood)

    def statsmodels() -> Cost:
        from statsmodels import api

        model = getattr(api, peer)
        return cost(lambda: ((fit := model(y, X).fit(disp=False, maxiter=200)).bse, fit.llf))

    ours = cost(lambda: ((fit := family(X, y).mle()).se, fit.log_likelihood))
    both = ours, if_installed(statsmodels)
    best = max(each.error for each in both if each)
    ours, theirs = (each and each._replace(error=best - each.error) for each in both)
    return Row(f"{name} MLE, {len(X):,} × {X.shape[1]}", "statsmodels", ours, theirs, 2)


def rows(n: int = 500_000, size: int = 20) -> Iterator[Row]:
    X, responses = simulate(n, size)
    for name, y in responses.items():
        yield mle_row(name, X, y)
