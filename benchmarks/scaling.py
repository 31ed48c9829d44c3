"""Time and peak memory of every kind of public call, on a small, a usual and a tenfold input."""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.harness import markdown, timed
from benchmarks.interfaces import table
from exactbayes import inference, models
from exactbayes.inference import plots

ROWS = (50, 5_000, 50_000)
DENSE_ROWS = (20, 100, 1000)
PREDICTORS = list("abcde")
FORMULA = " + ".join(PREDICTORS)

type Jobs = Iterator[tuple[str, Callable[[], object]]]


def common(name: str, build: Callable[[], models.Family], new: object = None) -> Jobs:
    exact = build().exact()
    yield f"{name}: `exact().summary()`", lambda: build().exact().summary()
    yield f"{name}: 4000 exact draws", lambda: exact.draw(seed=1)
    if new is not None:
        yield f"{name}: `predict`, 1000 rows", lambda: exact.predict(new)


def jobs(n: int, folder: Path) -> Jobs:
    data, new = table(n), table(1000)
    regressions = {
        "linear": (models.LinearRegression, "y"),
        "select": (models.SpikeSlabRegression, "y"),
        "logistic": (models.LogisticRegression, "hit"),
    }
    builders = {}
    for name, (family, response) in regressions.items():
        builders[name] = partial(family.from_formula, f"{response} ~ {FORMULA}", data)
        yield from common(name, builders[name], new)
    builders["t-test"] = partial(models.TTest, data.a, data.b)
    builders["mvn"] = partial(models.MultivariateNormal, data[PREDICTORS])
    yield from common("t-test", builders["t-test"])
    yield "t-test: `bayes_factor_by_scale`", builders["t-test"]().bayes_factor_by_scale
    yield "t-test: `bayes_factor_by_n`", builders["t-test"]().bayes_factor_by_n
    yield from common("mvn", builders["mvn"])
    for name, build in builders.items():
        yield f"{name}: `validate`", lambda build=build: inference.validate(build(), seed=1)
    line, X = builders["linear"](), data[PREDICTORS].to_numpy()
    yield "linear: `exact()` from arrays", lambda: models.LinearRegression(X, data.y).exact()
    yield "linear: `loo`", line.exact().loo
    yield "linear: least-squares `summary`", lambda: builders["linear"]().least_squares().summary()
    yield "logistic: MLE `summary`", lambda: builders["logistic"]().mle().summary()
    fixed = {"kernel": models.kernels.Matern(1.0, 1.0, 1.5), "noise_sd": 0.3}
    markov = partial(models.GaussianProcess, data.a, data.wave, **fixed)
    yield "O(n) GP: `predict`, 1000 rows", lambda: markov().exact().predict(new.a)
    yield "O(n) GP: 10 `paths`, 1000 rows", lambda: markov().exact().paths(new.a, 10, seed=1)
    yield "O(n) GP: `loo`", lambda: markov().exact().loo()
    yield "O(n) GP: `optimize`", lambda: markov().optimize()
    result = inference.validate(line, seed=1)
    yield "`plot_marginals`", lambda: plots.plot_marginals(result)
    yield "`plot_fit`", lambda: plots.plot_fit(result.exact, data[PREDICTORS], data.y)
    yield "`write_report`", lambda: inference.write_report(line, result, folder / "report.html")
    yield "`save` a validation", lambda: inference.save(result, folder / "result.nc")
    yield "`load` it", lambda: inference.load(folder / "result.nc")


def dense_jobs(n: int, folder: Path) -> Jobs:
    data = table(n)
    build = partial(models.GaussianProcess, data.a, data.wave)
    yield from common("default GP", build, table(1000).a)
    smooth = partial(build, kernel=models.kernels.SquaredExponential(1.0, 1.0), noise_sd=0.3)
    yield "dense GP: `predict`, 1000 rows", lambda: smooth().exact().predict(table(1000).a)
    yield "dense GP: `optimize`", lambda: smooth().optimize()


def measure(job: Callable[[], object]) -> str:
    """Run once for memory, which also warms up, and once for time: tracing slows Python down."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = timed(job, repeats=1, warm_up=False)[0]
    plt.close("all")
    return f"{seconds:.2g} s, {peak / 1e6:.0f} MB"


def million_rows() -> str:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 20))
    y = X @ rng.normal(size=20) + rng.normal(size=len(X))
    cost = measure(lambda: inference.validate(models.LinearRegression(X, y), seed=1))
    return f"`validate` on 1,000,000 × 20 ({(X.nbytes + y.nbytes) / 1e6:.0f} MB of data): {cost}."


def main() -> None:
    tables = []
    for source, sizes in [(jobs, ROWS), (dense_jobs, DENSE_ROWS)]:
        costs: dict[str, list[str]] = {}
        for n in sizes:
            with tempfile.TemporaryDirectory() as folder:
                for name, job in source(n, Path(folder)):
                    costs.setdefault(name, []).append(measure(job))
                    print(n, name, costs[name][-1], flush=True)
        header = ["call", *(f"{n:,} rows" for n in sizes)]
        tables.append(markdown(header, [[name, *cells] for name, cells in sorted(costs.items())]))
    tables.append(million_rows())
    print(*tables, sep="\n\n")


if __name__ == "__main__":
    main()
