"""The rows of an analysis of variance at made-up values of its factors and covariates."""

from functools import partial

import numpy as np
import pandas as pd

from exactbayes.models.anova.layout import Layout, product
from exactbayes.models.core.checks import as_vector, check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.factor import tidy_label
from exactbayes.models.questions.predictors import Predictors


def predictors_of(layout: Layout) -> Predictors:
    """Describe the p + 1 columns of the full model, of which mu's is the last."""
    used = {name for term in layout.fixed for name in term.variables}
    factors = {name: each for name, each in layout.factors.items() if name in used}
    data = {name: np.array(each.levels, object)[each.codes] for name, each in factors.items()}
    levels, n = {name: list(each.levels) for name, each in factors.items()}, len(layout.y)
    reads = [frozenset(term.variables) for term in layout.fixed for _ in term.columns.T]
    frame, rows = pd.DataFrame({**data, **layout.covariates}), partial(_rows, layout)
    return Predictors(frame, np.ones(n), np.zeros(n), levels, rows, [*reads, frozenset()])


def _rows(layout: Layout, frame: pd.DataFrame) -> Array:
    parts = {}
    for name, column in frame.items():
        if name in layout.covariates:
            parts[name] = as_vector(name, column)[:, None] - layout.covariates[name].mean()
            continue
        codes, seen = pd.factorize(column, use_na_sentinel=False)
        levels = layout.factors[name].levels
        for label in (labels := [str(tidy_label(each)) for each in seen]):
            check_known(f"{name} level", label, levels)
        parts[name] = np.equal.outer(labels, levels)[codes].astype(float)
    terms = [product([parts[v] for v in term.variables]) @ term.effects for term in layout.fixed]
    return np.column_stack([*terms, np.ones(len(frame))])
