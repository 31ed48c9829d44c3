"""The prior probabilities of subsets, and the tables of a result, whatever the likelihood."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.result import Marginal, labels
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.mixture import Mixture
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


def indicator_marginals(terms: Sequence[str], inclusion: Array) -> dict[str, Marginal]:
    """Return the marginals of ``included``, from the (n_terms,) inclusion probabilities."""
    return dict(zip(labels("included", terms), map(Mixture.bernoulli, inclusion), strict=True))


def subset_table(
    terms: Sequence[str], included: NDArray[np.bool_], probability: Array, log_bf10: Array
) -> pd.DataFrame:
    """Tabulate m subsets, given as (m, n_terms) indicators, as ``best_models`` returns them."""
    names = np.array(terms, object)
    with np.errstate(over="ignore"):
        numbers = {"probability": probability, "log_bf10": log_bf10, "bf10": np.exp(log_bf10)}
    return pd.DataFrame({"terms": [tuple(names[row]) for row in included]} | numbers)
