"""Every family through Python, a formula and the command line, on a small and a large table.

``python -m benchmarks.interfaces linear gp`` runs some of the families and only prints.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import as_installed, caches_in, markdown, publish, timed
from exactbayes import inference
from exactbayes import models as m

ROWS = (100, 20_000)
SLOPES = "a + b + c + d + e"
HEADER = [
    "family",
    "rows",
    "`exact()` from arrays",
    "from a formula, printed",
    "`validate`",
    "command, `--exact-only`",
    "command",
    "command, empty compile cache",
]


class Family(NamedTuple):
    """A model, the command with the same formula, and the arguments of its constructor."""

    model: type
    command: str
    formula: str
    arrays: Callable[[pd.DataFrame], tuple] | None = None
    options: str = ""


def regression(model: type, command: str, response: str, options: str = "") -> Family:
    def arrays(data: pd.DataFrame) -> tuple:
        return data.assign(one=1)[["one", *"abcde"]].to_numpy(), data[response].to_numpy()

    return Family(model, command, f"{response} ~ {SLOPES}", arrays, options)


FAMILIES = {
    "t-test": Family(m.TTest, "test", "y ~ arm", lambda d: (d.y[d.arm == "p"], d.y[d.arm == "q"])),
    "table": Family(
        m.ContingencyTest, "test", "arm ~ dose", lambda d: (pd.crosstab(d.arm, d.dose),)
    ),
    "linear": regression(m.LinearRegression, "linear", "y"),
    "mixed": Family(m.LinearRegression, "linear", "y ~ a + b + (a | site)"),
    "ANOVA": Family(m.Anova, "anova", "y ~ arm * dose"),
    "selection": regression(m.SpikeSlabRegression, "select", "y"),
    "logistic": regression(m.LogisticRegression, "logistic", "hit"),
    "grouped logistic": Family(m.LogisticRegression, "logistic", "hit ~ a + (1 | site)"),
    "negative binomial": regression(m.NegativeBinomialRegression, "counts", "events"),
    "multivariate": Family(m.MultivariateNormal, "mvn", "", lambda d: (d[[*"abcd"]],), "a b c d"),
    "GP": Family(m.GaussianProcess, "gp", "wave ~ a", lambda d: (d.a, d.wave)),
}


def table(n: int) -> pd.DataFrame:
    """Return n rows with a response for every family, in about √n groups."""
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, 5)) + rng.normal(size=(n, 1)), columns=[*"abcde"])
    site = rng.integers(int(n**0.5), size=n)
    signal = data.a - 0.3 * data.b + 0.5 * rng.normal(size=n)[site]
    return data.assign(
        site=[f"s{each}" for each in site],
        arm=rng.choice(["p", "q"], n),
        dose=rng.choice(["low", "middle", "high"], n),
        y=signal + rng.normal(size=n),
        hit=(signal + 2 * rng.logistic(size=n) > 0).astype(int),
        events=rng.poisson(rng.gamma(3, np.exp(signal / 3))),
        wave=np.sin(2 * data.a) + 0.3 * rng.normal(size=n),
    )


def command(family: Family, file: Path, *options: str, cache: str = "") -> Callable[[], object]:
    words = [family.command, file, family.formula, *shlex.split(family.options), *options]
    line = [sys.executable, "-m", "exactbayes.cli", *filter(None, words), "--seed", "1"]
    env = os.environ | (caches_in(cache) if cache else {})
    return partial(subprocess.run, line, env=env, check=True, capture_output=True)


def seconds(job: Callable[[], object] | None, warm_up: bool = True) -> str:
    return "" if job is None else f"{timed(job, 1, warm_up)[0]:.2g}"


def cells(family: Family, data: pd.DataFrame, file: Path) -> list[str]:
    """Time Python first, which fills the compile cache that the commands then use."""

    def from_arrays() -> m.Family:
        return family.model(*family.arrays(data))

    def build() -> m.Family:
        return family.model.from_formula(family.formula, data) if family.formula else from_arrays()

    is_small = len(data) == ROWS[0]
    with tempfile.TemporaryDirectory() as cache:
        return [
            seconds(family.arrays and (lambda: from_arrays().exact())),
            seconds(lambda: str(build().exact())),
            seconds(lambda: inference.validate(build(), seed=1)),
            seconds(command(family, file, "--exact-only"), warm_up=False),
            seconds(command(family, file), warm_up=False),
            seconds(command(family, file, cache=cache) if is_small else None, warm_up=False),
        ]


def main(names: list[str]) -> None:
    as_installed()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or FAMILIES:
            for n in ROWS:
                data, file = table(n), Path(folder) / "data.csv"
                data.to_csv(file, index=False)
                rows.append([name, f"{n:,}", *cells(FAMILIES[name], data, file)])
                print(*rows[-1], sep=" | ", flush=True)
    if not names:
        made_by = "python -m benchmarks.interfaces"
        publish("benchmarks.md", "interfaces", markdown(HEADER, rows), made_by)


if __name__ == "__main__":
    main(sys.argv[1:])
