"""Tables of repeated-measures models, beside R's BayesFactor.

BayesFactor needs minutes to hours for these tables, so it is timed on one of the 19 models, with
fewer subjects where a row says so. The errors are those that each side states.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Cost, Row, if_installed, run_r, timed
from exactbayes.models import Anova

SLOPES = "id + id:a + id:b + id:c + id:a:b + id:a:c + id:b:c"


def within(subjects, factors="abc", missing=0.0, seed=1):
    """Return one row for each subject and cell, with two main effects and their interaction."""
    rng = np.random.default_rng(seed)
    cells = itertools.product(range(subjects), *["pq"] * len(factors))
    data = pd.DataFrame(cells, columns=["id", *factors])
    x, subject = (data[list(factors)] == "p").to_numpy() - 0.5, data["id"].to_numpy()
    slopes = rng.normal(size=(subjects, len(factors))) * 0.6
    y = 0.5 * x[:, 0] + 0.2 * x[:, 1] + 0.4 * x[:, 0] * x[:, 1] + np.vecdot(x, slopes[subject])
    y += rng.normal(size=subjects)[subject] + rng.normal(size=len(data))
    return data.assign(y=y)[rng.random(len(data)) >= missing]


def ours(data, formula="y ~ a * b * c", **options):
    def job():
        return Anova.from_formula(formula, data, **options).exact().models

    seconds, table = timed(job, repeats=1, warm_up=False)
    return Cost(seconds, table["error"].max())


def bayes_factor(data, nuisance):
    """Time the model of middling size, at the default 10,000 iterations, and count it 19 times."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        seconds, error = run_r("BayesFactor", _LMBF.format(path=path.as_posix(), nuisance=nuisance))
    return Cost(19 * seconds, error)


def rows(subjects=240, few=30):
    ours(within(4, "ab", missing=0.1), "y ~ a", subject="id")  # the imports
    peer, data = "BayesFactor (19 × one model)", within(subjects)
    yield Row(
        f"ANOVA, 19 models, {subjects} subjects, random intercepts",
        peer,
        ours(data, "y ~ a * b * c + id", random="id"),
        if_installed(lambda: bayes_factor(data, "id")),
        100,
    )
    yield Row(
        f"ANOVA, 19 models, {subjects} subjects, random slopes",
        f"{peer}, on only {few} subjects",
        ours(data, subject="id"),
        if_installed(lambda: bayes_factor(within(few), SLOPES)),
        100,
    )
    small, large = (ours(within(count, missing=0.03), subject="id") for count in (200, 2000))
    yield Row(
        "the same with 3% of rows missing, 2,000 subjects",
        "ten times ours on 200",
        large,
        small._replace(seconds=10 * small.seconds),
        1,
    )
    four = ours(within(50, "abcd"), "y ~ a * b * c * d", subject="id")
    yield Row("ANOVA, 167 models, 50 subjects, random slopes", "one minute", four, Cost(60), 1)


_LMBF = """
data <- read.csv("{path}", colClasses = c(rep("factor", 4), "numeric"))
set.seed(1)
took <- system.time(fit <- lmBF(y ~ a * b + c + {nuisance}, data, whichRandom = "id",
                                progress = FALSE))
cat(took[["elapsed"]], fit@bayesFactor$error)
"""
