"""How often `validate` and `calibrate` raise false alarms, and how often they catch an error."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.harness import ROOT, markdown, publish
from exactbayes.inference import calibrate, validate
from exactbayes.models import (
    Exact,
    JZSPrior,
    LinearRegression,
    NormalInverseGamma,
    SpikeSlabRegression,
    TTest,
)

CARS, MTCARS = (pd.read_csv(ROOT / f"notebooks/data/{name}.csv") for name in ("cars", "mtcars"))
LINE = LinearRegression.from_formula("dist ~ speed", CARS)
A, OTHER, NOISE = np.random.default_rng(9).standard_normal((3, 100))
RIVALS = SpikeSlabRegression.from_formula(  # inclusion probabilities 0.99 and 0.10
    "y ~ a + b", {"a": A, "b": 0.98 * A + 0.2 * OTHER, "y": A + NOISE}
)
RIGHT = {
    "cars, default prior": LINE,
    "mtcars, 5 coefficients, JZS": LinearRegression.from_formula(
        "mpg ~ wt + hp + qsec + drat", MTCARS, JZSPrior(0.35)
    ),
    "one row, no finite variance": LinearRegression(
        [[1, 2]], [3], NormalInverseGamma([0, 0], [1, 1], 0.4, 1)
    ),
    "t-test, P(H0) near 0.001": TTest.from_statistic(4.6, 40),
    "selection among 4 terms": SpikeSlabRegression.from_formula(
        "mpg ~ wt + hp + qsec + drat", MTCARS
    ),
    "selection between two near copies": RIVALS,
}
RUNS, POWER_RUNS, CALIBRATIONS = 200, 100, 3
BIAS = 0.2


def shift(slope: xr.DataArray, by: float = 0.15) -> xr.DataArray:
    return slope + by * slope.std()


def widen(slope: xr.DataArray) -> xr.DataArray:
    return slope.mean() + 1.1 * (slope - slope.mean())


def decouple(slope: xr.DataArray) -> xr.DataArray:
    return slope.roll(draw=1)


def planted(plant: Callable, model: LinearRegression, seed: int) -> xr.DataTree:
    idata = model.exact().draw(seed=seed)
    beta = idata.posterior["beta"]
    beta[..., 1] = plant(beta[..., 1])
    return idata


def sticky(exact: Exact, seed: int) -> xr.DataTree:
    """Return a Markov chain that draws afresh at one step in five, and otherwise stays put."""
    posterior = exact.draw(4000, seed=seed).posterior.to_dataset()
    moves = np.random.default_rng([seed, 1]).random((4, 4000)) < 0.2
    steps = xr.DataArray(moves.cumsum(axis=1), dims=("chain", "draw"))
    return xr.DataTree.from_dict({"posterior": posterior.drop_vars("draw").isel(draw=steps)})


def indicator_decoupled(exact: Exact, seed: int) -> xr.DataTree:
    idata = exact.draw(seed=seed)
    included = idata.posterior["included"]
    included[..., 0] = decouple(included[..., 0])
    return idata


def count(model: object, draw: Callable[[int], xr.DataTree], runs: int) -> list[int]:
    # The check's own exact draws come from another seed than the draws that it checks.
    verdicts = [validate(model, idata=draw(seed), seed=runs + seed).verdict for seed in range(runs)]
    return [runs, *map(verdicts.count, ("agrees", "disagrees", "inconclusive"))]


def fits_to_expose(seed: int) -> list[float]:
    """Return the fits at which the exact comparison, and the ranks, first reject the bias."""
    sampler, needed = partial(planted, partial(shift, by=BIAS)), {}
    for fits in 2 ** np.arange(12):
        result = calibrate(LINE, sampler, fits=fits, seed=seed)
        for quantity in ("beta[speed]", "ranks of beta[speed]"):
            if result.table.loc[quantity, "z"].abs().max() > 3.9:
                needed.setdefault(quantity, fits)
        if len(needed) == 2:
            break
    return [needed.get(name, np.inf) for name in ("beta[speed]", "ranks of beta[speed]")]


def main() -> None:
    rows = []
    for name, model in RIGHT.items():
        exact = model.exact()
        rows.append([name, "none", *count(model, lambda s, e=exact: e.draw(seed=s), RUNS)])
    rivals, name = RIVALS.exact(), "selection between two near copies"
    rows.append([f"{name}, sticky chains", "none", *count(RIVALS, partial(sticky, rivals), RUNS)])
    plant = partial(indicator_decoupled, rivals)
    rows.append([name, "one indicator shuffled", *count(RIVALS, plant, POWER_RUNS)])
    stated = validate(LINE, idata=LINE.exact().draw(seed=0), seed=1).detectable[
        "beta[speed]", "mean"
    ]
    smallest = stated / LINE.exact().marginals["beta[speed]"].std()
    errors = {
        f"mean + {smallest:.3f} sd, the stated power": partial(shift, by=smallest),
        "mean + 0.15 sd": shift,
        "sd × 1.1": widen,
        "correlation removed": decouple,
    }
    for name, plant in errors.items():
        rows.append(["cars", name, *count(LINE, partial(planted, plant, LINE), POWER_RUNS)])
    header = ["posterior", "planted error", "runs", "agrees", "disagrees", "inconclusive"]
    by_exact, by_ranks = np.median([fits_to_expose(seed) for seed in range(CALIBRATIONS)], axis=0)
    text = (
        f"{markdown(header, rows)}\n\nSticky chains have 16,000 draws, and repeat the last one at "
        "four steps in five.\n\n"
        f"A slope biased by {BIAS} posterior sd first reached "
        f"|z| > 3.9 in `calibrate` after {by_exact:.0f} fit(s) against the exact posterior, and "
        f"after {by_ranks:.0f} by ranks (medians of {CALIBRATIONS} seeds, doubling the fits)."
    )
    print(text)
    publish("methods/validation.md", "rates", text, "python -m benchmarks.verdict_rates")


if __name__ == "__main__":
    main()
