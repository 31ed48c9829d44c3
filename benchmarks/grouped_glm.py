"""Logistic regression with a group term, beside Bambi's ``fit``."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.harness import ROOT, Cost, Row, if_installed, timed
from exactbayes.models import HalfNormal, LogisticRegression, NormalPrior

PRIORS = {"prior": NormalPrior(0, 3), "group_sd": HalfNormal(1)}
ROWS_PER_GROUP = 5


def simulate(groups: int) -> pd.DataFrame:
    rng, g = np.random.default_rng(0), np.arange(groups).repeat(ROWS_PER_GROUP)
    x = rng.standard_normal(len(g))
    p = special.expit(0.7 * x - 0.5 + rng.standard_normal(groups)[g])
    return pd.DataFrame({"y": rng.binomial(1, p), "x": x, "g": g})


def ours(formula: str, data: pd.DataFrame, repeats: int) -> tuple[Cost, float]:
    """Time the posterior's summary and the evidence; return the mean of the group sd too."""

    def job() -> float:
        summary = LogisticRegression.from_formula(formula, data, **PRIORS).exact().summary()
        return summary["mean"].iloc[-1]

    seconds, sd = timed(job, repeats, warm_up=repeats > 1)
    return Cost(seconds), sd


def bambi(formula: str, data: pd.DataFrame, family: str, sd: float, **options: int) -> Cost:
    """Time Bambi's default fit under the same priors. Its error is in the group sd's mean."""
    import bambi as bmb

    normal = bmb.Prior("Normal", mu=0, sigma=3)
    effects = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {"Intercept": normal, "common": normal, "group_specific": effects}
    start = time.perf_counter()
    model = bmb.Model(formula, data, family=family, priors=priors, center_predictors=False)
    posterior = model.fit(random_seed=1, progressbar=False, cores=2, **options).posterior
    seconds = time.perf_counter() - start
    name = next(name for name in posterior.data_vars if name.endswith("_sigma"))
    return Cost(seconds, abs(float(posterior[name].mean()) - sd))


def warm_bambi(*arguments: object) -> Cost:
    """Leave out the first compilation, which a user pays once."""
    bambi(*arguments, draws=20, tune=20)
    return bambi(*arguments)


def rows() -> Iterator[Row]:
    herds, right = pd.read_csv(ROOT / "notebooks/data/cbpp.csv"), "~ C(period) + (1 | herd)"
    cost, sd = ours(f"cbind(incidence, size - incidence) {right}", herds, 5)
    peer = partial(warm_bambi, f"p(incidence, size) {right}", herds, "binomial", sd)
    yield Row("grouped logistic, cbpp", "Bambi", cost, if_installed(peer), 10)
    data, formula = simulate(1000), "y ~ x + (1 | g)"
    cost, sd = ours(formula, data, 1)
    peer = partial(bambi, formula, data, "bernoulli", sd)
    yield Row("grouped logistic, 1,000 groups of 5", "Bambi", cost, if_installed(peer), 2)
    larger = ours(formula, simulate(4000), 1)[0]
    yield Row("the same, 4,000 groups", "4 × ours at 1,000", larger, Cost(4 * cost.seconds), 1)
