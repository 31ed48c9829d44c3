"""The prior probabilities of subsets, and the tables of a result, whatever the likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.questions.result import Questions
from exactbayes.models.selection.exact.counting import count_models, log_chance_of_respect
from exactbayes.models.selection.subset_prior import SubsetPrior


def count_by_size(prior: SubsetPrior) -> Array:
    """Count the subsets of positive probability that have 0, 1, ... of the free terms."""
    if prior.needs.any():
        return count_models(prior.needs[np.ix_(prior.free, prior.free)])
    return special.comb(prior.free.sum(), np.arange(prior.free.sum() + 1)).round()


def log_prior_parts(prior: SubsetPrior) -> tuple[Array, Array]:
    """Return the log odds of each term, zero unless it is free, and an addend for each size.

    A permitted subset has the log probability ``chosen @ log_odds + by_size[chosen.sum()]``, where
    `chosen` marks the free terms that are in.
    """
    chances, rate = prior.inclusion[prior.free], prior.rate
    log_odds, sizes = np.zeros(len(prior.terms)), np.arange(len(chances) + 1)
    if rate:
        by_size = special.betaln(rate.a + sizes, rate.b + len(chances) - sizes)
        return log_odds, by_size - special.logsumexp(by_size + np.log(count_by_size(prior)))
    log_odds[prior.free], log_empty = special.logit(chances), np.log1p(-chances).sum()
    if prior.needs.any():
        log_empty -= log_chance_of_respect(prior.needs[np.ix_(prior.free, prior.free)], chances)
    return log_odds, np.full(len(sizes), log_empty)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InclusionExact(Questions):
    """A posterior over subsets, with each term's `inclusion` probability.

    `inclusion_error` has their numerical standard errors, which are zero where all is summed.
    """

    inclusion: pd.Series
    inclusion_error: pd.Series
    design: Design
    _tests_contrasts = False  # a contrast is zero when its term is out, so the term's test serves

    @classmethod
    def _labelled(
        cls, design: Design, terms: Sequence[str], found: Any, marginals: dict, **fields: Any
    ) -> Self:
        """Take the evidence, the inclusion probabilities and their errors from `found`."""
        index, laws = pd.Index(terms, name="term"), map(Mixture.bernoulli, found.inclusion)
        return cls(
            marginals=dict(zip(labels("included", terms), laws, strict=True)) | marginals,
            log_evidence=found.log_evidence,
            error=found.error,
            dims={"included": ["term"], "beta": ["coefficient"]},
            coords={"term": list(terms), "coefficient": list(design.columns)},
            inclusion=pd.Series(found.inclusion, index, name="inclusion"),
            inclusion_error=pd.Series(found.inclusion_error, index, name="error"),
            design=design,
            **fields,
        )


def subset_table(
    terms: Sequence[str], included: NDArray[np.bool_], probability: Array, log_bf10: Array
) -> pd.DataFrame:
    """Tabulate m subsets, given as (m, n_terms) indicators, as ``best_models`` returns them."""
    names = np.array(terms, object)
    with np.errstate(over="ignore"):
        numbers = {"probability": probability, "log_bf10": log_bf10, "bf10": np.exp(log_bf10)}
    return pd.DataFrame({"terms": [tuple(names[row]) for row in included]} | numbers)
