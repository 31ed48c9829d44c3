"""One small model of every family. A new family joins the contract tests with a line here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m

N = 24
REGRESSION = "missing mle term_log_bf10 map predict loo log_density"


class Case(NamedTuple):
    build: Callable  # from a table with columns y, a, b and the 0/1 column hit
    reads: str  # the columns that it uses
    observed: str = ""  # the columns whose units the evidence is a density in
    movable: str | None = None  # the columns whose units and origin are free, if not all
    offers: str = "bf10"  # the parts of the common interface that have a meaning for it


def of_formula(family, formula):
    return partial(family.from_formula, formula)


FAMILIES = {
    "linear": Case(of_formula(m.LinearRegression, "y ~ a * b"), "y a b", "y", offers=REGRESSION),
    "mixed": Case(
        lambda d, **options: m.LinearRegression.from_formula(
            "y ~ a + (1 | g)", {"y": d["y"], "a": d["a"], "g": d["b"] % 3}, **options
        ),
        "y a b",
        "y",
        movable="y a",
        offers="missing mle term_log_bf10 map log_density",
    ),
    "anova": Case(
        of_formula(m.Anova, "y ~ C(hit) + a"),
        "y hit a",
        "y",
        movable="y a",
        offers="missing term_log_bf10 bf10",
    ),
    "selection": Case(
        of_formula(m.SpikeSlabRegression, "y ~ a + b"),
        "y a b",
        "y",
        offers="missing term_log_bf10 map predict loo",
    ),
    "logistic selection": Case(
        of_formula(m.SpikeSlabRegression, "hit ~ a + b"),
        "hit a b",
        movable="a b",
        offers="missing term_log_bf10 map predict loo",
    ),
    "logistic": Case(
        of_formula(m.LogisticRegression, "hit ~ a"), "hit a", movable="a", offers=REGRESSION
    ),
    "grouped logistic": Case(
        lambda d, **options: m.LogisticRegression.from_formula(
            "hit ~ a + (1 | g)", {"hit": d["hit"], "a": d["a"], "g": d["b"] % 3}, **options
        ),
        "hit a b",
        movable="a",
        offers="missing mle term_log_bf10 predict loo",
    ),
    "probit": Case(
        partial(of_formula(m.LogisticRegression, "hit ~ a"), link="probit"),
        "hit a",
        movable="a",
        offers=REGRESSION,
    ),
    "poisson": Case(
        of_formula(m.PoissonRegression, "y ~ a"), "y a", movable="a", offers=REGRESSION
    ),
    "negative binomial": Case(
        of_formula(m.NegativeBinomialRegression, "y ~ a"), "y a", movable="a", offers=REGRESSION
    ),
    "multivariate": Case(
        lambda d, **options: m.MultivariateNormal(d[["y", "a"]], **options),
        "y a",
        "y a",
        offers="missing loo log_density",
    ),
    "gp": Case(
        of_formula(m.GaussianProcess, "y ~ a"),
        "y a",
        "y",
        offers="missing mle map predict loo log_density",
    ),
    "normal mean": Case(
        lambda d: m.NormalMeanTest(d["b"], noise_sd=30, slab_sd=9), "b", movable=""
    ),
    "t-test": Case(lambda d: m.TTest(d["a"], d["b"]), "a b", movable=""),
    "proportion": Case(lambda d: m.ProportionTest.from_outcomes(d["hit"]), "hit", movable=""),
    "correlation": Case(lambda d: m.CorrelationTest(d["y"], d["b"]), "y b"),
    "partial correlation": Case(
        lambda d: m.CorrelationTest(d["y"], d["b"], given=d[["a"]]), "y b a"
    ),
    "contingency": Case(
        lambda d: m.ContingencyTest.from_columns(d["hit"], d["b"] % 3, fixed="none"),
        "hit b",
        movable="",
        offers="bf10 log_density",
    ),
    "two proportions": Case(
        lambda d: m.TwoProportionTest.from_outcomes(d["hit"], d["b"] % 2, alternative="less"),
        "hit b",
        movable="",
        offers="bf10 log_density",
    ),
}
every_family = pytest.mark.parametrize("case", FAMILIES.values(), ids=FAMILIES)


def table(seed=0):
    """Whole numbers, so that every container and type can hold them exactly."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.integers(-50, 50, (3, N))
    hit = (a + 2 * noise > 0).astype(int)
    return pd.DataFrame({"y": 200 + a + noise, "a": a, "b": b, "hit": hit}).astype(float)
