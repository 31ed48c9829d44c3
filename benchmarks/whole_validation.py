"""A whole `validate` in a new process, beside ``pm.sample`` and ``pm.sample_smc`` by hand."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import ROOT, Cost, Row, caches_in, timed

DATA = "import pandas as pd; cars = pd.read_csv('notebooks/data/cars.csv')"
OURS = f"""{DATA}
from exactbayes.inference import validate
from exactbayes.models import HalfNormal, LinearRegression, NormalPrior
prior = NormalPrior(0, 30, noise_sd=HalfNormal(25))
print(validate(LinearRegression.from_formula("dist ~ speed", cars, prior), seed=1))
"""
BY_HAND = f"""{DATA}
import arviz as az, pymc as pm
with pm.Model():
    beta = pm.Normal("beta", 0, 30, shape=2)
    mean = beta[0] + beta[1] * cars.speed.values
    pm.Normal("y", mean, pm.HalfNormal("sigma", 25), observed=cars.dist.values)
    print(az.summary(pm.sample(chains=4, cores=2, random_seed=1, progressbar=False)))
    pm.sample_smc(chains=2, cores=2, random_seed=1, progressbar=False)
"""


def empty_then_warm(script: str) -> list[Cost]:
    with tempfile.TemporaryDirectory() as cache:

        def job() -> None:
            command, env = [sys.executable, "-c", script], os.environ | caches_in(cache)
            subprocess.run(command, env=env, cwd=ROOT, check=True, capture_output=True)

        return [Cost(timed(job, repeats, warm_up=False)[0]) for repeats in (1, 3)]


def rows() -> Iterator[Row]:
    costs = zip(["empty", "warm"], empty_then_warm(OURS), empty_then_warm(BY_HAND), strict=True)
    for state, ours, theirs in costs:
        job = f"`validate` on cars, new process, {state} compile cache"
        yield Row(job, "`pm.sample` + `pm.sample_smc`", ours, theirs, 3)
