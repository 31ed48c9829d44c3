"""A test's result in words. It reads only what a saved result keeps too."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.result import Exact


def bayes_factor(log_bf: float) -> float:
    """Return exp(log_bf), which is infinite past the range of floating point."""
    with np.errstate(over="ignore"):
        return float(np.exp(log_bf))


def tabulate(index: pd.Index, log_bf10: ArrayLike, prior_null: float) -> pd.DataFrame:
    """Tabulate `log_bf10`, `bf10` and `prob_null`."""
    table = pd.DataFrame({"log_bf10": log_bf10}, index, dtype=float)
    prob_null = special.expit(special.logit(prior_null) - table.log_bf10)
    return table.assign(bf10=table.log_bf10.map(bayes_factor), prob_null=prob_null)


def estimates(result: Any, prob: float = 0.95) -> pd.DataFrame:
    """Tabulate as `Exact.summary` does, in rows that name their estimands, that under H1 first."""
    names = [name for name in result.marginals if not name.startswith("is_")]
    named = {f"{names[0]} under H1": result.slab} if hasattr(result, "slab") else {}
    for name in "odds_ratio", "risk_difference":
        if hasattr(result, name):
            named[f"{name} under H1"] = getattr(result, name)
    for name in names:
        named[f"{name} averaged over H0 and H1"] = result.marginals[name]
    return Exact(marginals=named).summary(prob)


def describe_result(result: Any) -> str:
    """State the Bayes factor, the estimates, the test under each model of the variances if any."""
    lines = [
        f"BF10 {bayes_factor(result.log_bf10):.6g}, log BF10 {result.log_bf10:.6f}, "
        f"P(H0 | data) {result.prob_null:.6g}",
    ]
    if hasattr(result, "prob_b_better"):
        lines.append(f"P(B is better than A | data, the rates differ) {result.prob_b_better:.6g}")
    if len(table := estimates(result)):
        lines.append(table.to_string())
    if hasattr(result, "by_variance"):
        table = result.by_variance.rename(index="{} variances".format).rename_axis(None)
        lines.append(table.to_string(float_format="{:.6g}".format))
    return "\n".join([*lines, result.describe_evidence()])
