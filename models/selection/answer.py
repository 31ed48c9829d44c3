"""What variable selection tells its reader: which terms belong, and the best models."""

from dataclasses import replace
from typing import Any

from exactbayes.models import regression_answer
from exactbayes.models.core.answer import Answer, listed
from exactbayes.models.core.layout import probability

# Free terms, under normal noise. Each one's Bayes factors take eight more sums over the subsets.
_QUICK = 6


def facts(model: Any, exact: Any, bayes_factors: Any) -> Answer:
    """Return the inclusion probabilities, and the Bayes factors if they are quick or asked for."""
    free = exact.inclusion[model.subsets.free].sort_values(ascending=False, kind="stable")
    if bayes_factors is None and len(free) <= _QUICK and not model.is_discrete:
        bayes_factors = True
    terms = list(free.index) if bayes_factors is True else bayes_factors
    answer = regression_answer.facts(model, terms)
    likely = free.head(max(1, int((free > 0.5).sum())))
    chances = listed([f"{probability(chance, 2)} for {term}" for term, chance in likely.items()])
    if len(likely) < len(free):
        chances += f", and at most {max(free.iloc[len(likely)], 0.01):.2f} for any other term"
    subsets = str(model.subsets).splitlines()
    subsets = subsets if subsets[1:] else [f"each term was {x.partition(': ')[0]}" for x in subsets]
    inclusion = exact.inclusion.to_frame("probability")
    if exact.inclusion_error.any():
        inclusion["error"] = exact.inclusion_error
    best = exact.best_models(5)[["probability", "terms"]].reset_index(drop=True)
    return replace(
        answer,
        question=f"Which terms belong in a model of {regression_answer.response_name(model)}?",
        finding=f"The posterior inclusion probability is {chances}" * bool(chances),
        prior="; ".join([answer.prior, *subsets]),
        headline={},
        notes=["The estimates average over the models; a term that is left out counts as 0."],
        details={"inclusion": inclusion, "best_models": best},
    )
