"""A test's result in words and tables."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.answer import ONE_TEST, Answer, rows_used
from exactbayes.models.core.bayes_factors import across, at_each_scale
from exactbayes.models.core.layout import numbers
from exactbayes.models.core.result import Exact

_SIDES = {"two-sided": "different from", "greater": "above", "less": "below"}
_NAMES = {
    "NormalMeanTest": "test of a mean with known noise",
    "ProportionTest": "test of a proportion",
    "CorrelationTest": "test of a correlation",
    "TwoProportionTest": "test of two proportions",
    "ContingencyTest": "test of independence",
}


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


def facts(test: Any, exact: Any) -> Answer:
    """Return a test's part of its answer, with the Bayes factor under a narrower and wider slab."""
    fits = _at_each_scale(test, exact)
    question, claim = _hypothesis(test)
    weighed = across(fits, _weighed).assign(claim=claim)
    details = {"probability of H0 given the data": exact.prob_null}
    n_used, n_dropped = test.source[2:]
    data = [rows_used(n_used, n_dropped)] if n_used else []
    notes = ["The test allows no wider prior than this one."] * (fits[max(fits)] is None)
    if hasattr(exact, "prob_b_better"):
        first, second = test.source.names
        notes += [f"A is {first}, and B is {second}."] * (first != "A")
        better = f"probability that {second} has a higher rate than {first}, if they differ"
        details[better] = exact.prob_b_better
    if len(getattr(exact, "by_variance", ())) > 1:
        details["by_variance"] = across(fits, lambda fit: fit.by_variance.drop(columns="prob_null"))
    return Answer(
        question=question,
        analysis=f"a Bayesian {_name(test)} (n = {_sizes(test)})",
        prior=_prior(test),
        data=data,
        samples=test.descriptives().rename(index=str),
        bayes_factors=weighed,
        finding=_observed(test),
        headline=_headline(test, exact),
        notes=notes,
        details=details,
    )


def by_n(test: Any, sizes: Iterable[int]) -> pd.DataFrame:
    """Tabulate the Bayes factor of the first n observations, over the same range of priors."""
    parts = {n: test._first(n) for n in sizes}
    rows = [across(_at_each_scale(part, part.exact()), _weighed) for part in parts.values()]
    return pd.concat(rows).set_axis(pd.Index(parts, name="n"))


def _at_each_scale(test: Any, exact: Any) -> dict[float, Any]:
    return at_each_scale(exact, lambda multiple: test._with_scale(multiple * test.slab_scale))


def _weighed(exact: Any) -> pd.DataFrame:
    return pd.DataFrame({"log_bf10": exact.log_bf10}, [ONE_TEST])


def _hypothesis(test: Any) -> tuple[str, str]:
    """Return the question, and what H1 claims."""
    if hasattr(test, "concentration"):  # a table has no one number that is tested
        return f"Do the data show {test.effect}?", test.effect
    effect = test.effect + "," * ("," in test.effect)
    side = f"{_SIDES[test.alternative]} {getattr(test, 'null', 0):.12g}"
    if interval := getattr(test, "null_interval", None):
        side += f" (with {test.parameter} outside {interval[0]:g} to {interval[1]:g})"
    return f"Is {effect} {side}?", f"the hypothesis that {effect} is {side}"


def _name(test: Any) -> str:
    if not hasattr(test, "equal_variance"):
        return _NAMES.get(type(test).__name__, "test")
    if test.statistic.n_other is None:
        return "paired t-test" if test.paired else "one-sample t-test"
    is_pooled = "sample_log_sd_ratio" not in test.observed
    both = "averaged over equal and unequal" if test.equal_variance is None else "with unequal"
    return f"two-sample t-test {'with equal' if is_pooled else both} variances"


def _prior(test: Any) -> str:
    """Put the hypotheses of ``describe()`` into prose; a point null goes without saying."""
    stated = dict(re.findall(r"^(H[01]), with prior probability .*?: (.*)", test.describe(), re.M))
    text = f"Under H1, {stated['H1']}" + f"; under H0, {stated['H0']}" * ("~" in stated["H0"])
    text = re.sub(r"\b0\.\d{4,}", lambda number: f"{float(number[0]):.3g}", text)
    text = re.sub(r"~ Cauchy\(0, scale (.*?)\)", r"had a Cauchy prior of scale \1", text)
    text = re.sub(r"-inf < | < inf|independence, ", "", text)
    return text.replace("two rates, each", "each rate").replace(" ~ ", " had the prior ")


def _observed(test: Any) -> str:
    """Give what a t-test standardises in the data's units, with its classical standard error."""
    samples = test.descriptives()
    if not hasattr(test, "equal_variance") or "mean" not in samples:
        return ""
    what = "difference" if len(samples) > 1 else "mean"
    samples = samples if len(samples) == 2 else samples.tail(1)  # of pairs, their differences
    mean = samples["mean"].iloc[0] - samples["mean"].iloc[1:].sum()
    error = np.hypot.reduce((samples["sd"] / samples["n"] ** 0.5).to_numpy())
    mean, error = numbers(pd.Series({"mean": mean, "se": error}), digits=2)
    return f"The observed {what} is {mean} (standard error {error})"


def _sizes(test: Any) -> str:
    samples = test.descriptives()
    if hasattr(test, "concentration"):
        return f"{samples.to_numpy().sum():.0f}"
    are_paired = getattr(test, "paired", hasattr(test, "r"))
    return " and ".join(map(str, samples["n"].iloc[: 1 if are_paired else 2]))


def _headline(test: Any, exact: Any) -> dict[str, str]:
    if name := getattr(test, "parameter", None):
        words = "the standardised effect delta" if name == "delta" else name
        return {f"{name} under H1": f"{words} under H1"}
    names = [name for name in ("risk_difference", "odds_ratio") if hasattr(exact, name)]
    return {f"{name} under H1": f"the {name.replace('_', ' ')} under H1" for name in names}
