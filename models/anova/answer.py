"""What an analysis of variance tells its reader: cell means, effects and the best models."""

from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.anova.layout import Layout
from exactbayes.models.core.answer import ON_REQUEST, Answer, describe_samples, listed, rows_used
from exactbayes.models.core.bayes_factors import across, at_each_scale

# Models that are refitted unasked: those of three crossed factors, or of two if each is sampled.
_QUICK = {"quadrature": 19, "importance sampling": 5}
_INCLUSION = (
    "A term's Bayes factor weighs all models that have it against all that do not, "
    "and a model's weighs it against the model with no fixed term."
)
_BEST = 10  # models shown
_MOST_CELLS = 24  # a larger design is summarised by the levels of each factor


def facts(model: Any, exact: Any, bayes_factors: Any) -> Answer:
    """Return each term's inclusion Bayes factor, over a range of priors, and the best models."""
    layout, terms = model.layout, [term.name for term in model.layout.fixed]
    effects, notes = None, ["The estimates are those of the model with every term."]
    if bayes_factors or (bayes_factors is None and len(exact.models) <= _QUICK[exact.method]):
        fits = rescaled(exact)
        notes.append(_INCLUSION)
        effects = across(fits, lambda fit: fit.effects[["probability", "log_bf10"]])
        details = {"best_models": best_models(fits, _BEST)}
        if any(len(term.variables) > 1 for term in layout.fixed):
            details["bayes_factors_across_matched_models"] = across(fits, _matched)
    else:
        details = {"inclusion": exact.effects[["prior", "probability"]]}
        details["best_models"] = exact.best_models(_BEST)[["probability", "terms"]]
    by_scale: dict[float, list[str]] = {}
    for term in (*layout.fixed, *layout.random):
        by_scale.setdefault(term.scale, []).append(term.name)
    always = listed([term.name for term in layout.random])
    return Answer(
        question=f"Does {layout.response} depend on {listed(terms)}?",
        analysis=f"a Bayesian analysis of variance of {layout.response} on {len(layout.y)} rows, "
        f"averaged over {len(exact.models)} equally probable models"
        + f" that all have the random terms {always}"
        * bool(always),
        prior="The priors were those of Rouder et al. (2012), with "
        + "; ".join(f"r = {r:.3g} for {listed(names)}" for r, names in by_scale.items()),
        data=[rows_used(len(layout.y), layout.n_dropped)],
        samples=_cells(layout),
        bayes_factors=effects,
        on_request=ON_REQUEST,
        notes=notes,
        details=details,
    )


def rescaled(exact: Any) -> dict[float, Any]:
    """Return the result by multiple of the fixed terms' r. The refits are kept on `exact`."""
    if "_rescaled" not in vars(exact):
        vars(exact)["_rescaled"] = at_each_scale(exact, exact.fitted_model().with_scale)
    return vars(exact)["_rescaled"]


def best_models(fits: dict[float, Any], count: int) -> pd.DataFrame:
    """Tabulate the most probable models, each against the one without any fixed term."""
    models = across(fits, lambda fit: fit.models.drop(columns="error")).head(count)
    return models.assign(terms=models.index).reset_index(drop=True)


def _matched(fit: Any) -> pd.DataFrame:
    return fit.effects["matched_log_bf10"].to_frame("log_bf10")


def _cells(layout: Layout) -> pd.DataFrame:
    """Summarise the response in each cell of the fixed factors, or else at each level of each."""
    factors = {
        name: pd.Categorical.from_codes(factor.codes, [f"{name} {x}" for x in factor.levels])
        for name, factor in layout.factors.items()
    }
    is_small = 0 < np.prod([len(x.categories) for x in factors.values()]) <= _MOST_CELLS
    samples = {layout.response: layout.y}
    for keys in (
        [list(factors.values())] if is_small and factors else [[x] for x in factors.values()]
    ):
        samples |= {", ".join(cell): y for cell, y in pd.Series(layout.y).groupby(keys)}
    return describe_samples(samples, samples.values())
