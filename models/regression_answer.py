"""What any regression tells its reader: the formula, the rows, and its terms' Bayes factors."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.answer import (
    ON_REQUEST,
    Answer,
    describe_samples,
    listed,
    priors_in,
    rows_used,
)
from exactbayes.models.core.bayes_factors import with_range
from exactbayes.models.core.layout import cell
from exactbayes.models.data.frames import as_plain, holds_labels
from exactbayes.models.priors.groups import is_group_term
from exactbayes.models.priors.linear import UnitInformationPrior
from exactbayes.models.questions.sensitivity import NARROWER, WIDER

# A Bayes factor has a peak, which for a real but modest effect lies between the ends.
_SCALES = NARROWER, 0.5, 1.0, WIDER
_MOST_LEVELS = 12  # of a factor whose groups are summarised; more would bury the result
_PRIORS = {  # by class, as a paper names them; selection's default has none
    "UnitInformationPrior": "a unit-information prior scaled to the data",
    "JZSPrior": "the JZS prior of scale {0.scale:.3g}",
    "GPrior": "Zellner's g-prior with g = {0.g:.4g}",
    "DesignScaledPrior": "normal priors of sd {0.scale:.3g} per standardised, decorrelated column",
    "NoneType": "normal priors scaled to the predictors",
}
_OF_COEFFICIENTS = re.compile(r"^(beta|slopes|mean of y|g [~=]).*", re.MULTILINE)
_FACTOR = re.compile(r"(?:C|factor)\(`?([^`,)]*)")


def facts(model: Any, bayes_factors: bool | Sequence[str] | None) -> Answer:
    """Return a regression's part of its answer."""
    design, description = model.design, model.describe()
    formula, response = design.source.get("formula"), response_name(model)
    kind = re.split(r" of \d", description, maxsplit=1)[0]
    meaning, ratio = getattr(model, "_scale", ("", None))
    within = " within a group" * bool(design.groups)
    slopes = [c for j, c in enumerate(design.columns) if j != design.intercept]
    # Without an intercept exp(beta) can be a group's own odds or rate, and no ratio.
    ratio = ratio.replace("_", " ") if ratio and slopes and design.intercept is not None else None
    quantity = f"the {ratio or 'coefficient'}"
    return Answer(
        question=f"How does {response} depend on {_right_side(model)}?",
        analysis=f"a Bayesian {kind if kind.startswith('Poisson') else kind.lower()}"
        f"{f' ({formula})' if formula else f' of {response}'} on {len(design)} rows"
        + f", to model the {meaning}{within}"
        * bool(meaning),
        prior=_prior(model.prior, description),
        data=[rows_used(len(design), design.n_dropped)],
        samples=_samples(model, response),
        bayes_factors=term_bayes_factors(model, bayes_factors),
        on_request=ON_REQUEST,
        headline={f"beta[{c}]": f"{quantity} for {c}" for c in slopes or design.columns},
        ratio=ratio,
    )


def term_bayes_factors(
    model: Any, terms: bool | Sequence[str] | None, marginality: bool = True
) -> pd.DataFrame | None:
    """Tabulate the Bayes factors of some terms, or of all, each over a range of priors."""
    design = model.design
    if terms is True:
        # With known noise, as in a meta-analysis, the overall effect is itself in question.
        known = getattr(model, "noise_sd", None) is not None
        terms = [t for t, at in design.terms.items() if known or not design.only_adds_constant(at)]
        terms += [group.label for group in design.groups]
    if not (terms := list(dict.fromkeys([terms] if isinstance(terms, str) else terms or ()))):
        return None
    curves = (model.bayes_factor_by_scale(t, _SCALES, marginality=marginality) for t in terms)
    logs = pd.DataFrame([curve["log_bf10"].to_numpy() for curve in curves], terms, _SCALES)
    table = with_range(logs.pop(1.0).to_frame("log_bf10"), dict(logs.items()))
    table["claim"] = [_claim(model, term) for term in terms]
    left_out = [() if is_group_term(design, term) else design.containing(term) for term in terms]
    return (
        table.assign(left_out_of_both_models=left_out) if marginality and any(left_out) else table
    )


def _prior(prior: Any, description: str) -> str:
    """Name the coefficients' prior, and quote those of the noise and of any groups."""
    named = _PRIORS.get(type(prior).__name__, "the prior {0}").format(prior)
    others = priors_in(_OF_COEFFICIENTS.sub("", description)).removeprefix("Priors: ")
    return f"The coefficients had {named}" + f"; {others}" * bool(others)


def _claim(model: Any, term: str) -> str:
    if is_group_term(model.design, term):
        return f"the group effects {term}"
    if model.design.locate(term)[1] != (model.design.intercept,):
        return f"an effect of {term}"
    # The default prior is centred on the data, and so could test nothing.
    is_known = getattr(model, "noise_sd", None) is not None
    is_moved = is_known and isinstance(model.prior, UnitInformationPrior)
    return "an intercept other than 0" + ", with its prior centred at 0" * is_moved


def response_name(model: Any) -> str:
    """Return the left side of the formula, or else the name of the response's column."""
    name = getattr(vars(model)["_arguments"].get("y"), "name", None)
    return model.design.source.get("formula", "").partition("~")[0].strip() or str(name or "y")


def _right_side(model: Any) -> str:
    design = model.design
    terms = [term for term, at in design.terms.items() if at != (design.intercept,)]
    terms = [term for term in terms if ":" not in term] or terms
    terms += [str(group.factor) for group in design.groups]
    return listed(list(dict.fromkeys(terms))) or "nothing but its mean"


def _samples(model: Any, response: str) -> pd.DataFrame | None:
    """Summarise the response, and again in each group of each factor that is a plain column."""
    counts = getattr(model, "weights", None), getattr(model, "trials", None)
    if any(x is not None and np.any(np.nan_to_num(x, nan=1) != 1) for x in counts):
        return None  # a row is then no single observation
    design, samples = model.design, {response: model.y}
    data = design.source.get("data", {})
    for term in design.terms:
        name = declared[1] if (declared := _FACTOR.match(term)) else term.strip("`")
        if ":" not in term and name in data and (declared or holds_labels(as_plain(data[name]))):
            groups = pd.Series(model.y).groupby(data[name][design.kept].reset_index(drop=True))
            if groups.ngroups <= _MOST_LEVELS:
                samples |= {f"{name} {cell(level, 15)}": y for level, y in groups}
    return describe_samples(samples, samples.values())
