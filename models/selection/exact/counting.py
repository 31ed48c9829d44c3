"""Count and weigh the subsets that respect marginality, without listing them all."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.data.marginality import Flags, Indices

# Every subset of one group's lower terms is held in memory; this allows 20 crossed variables.
_MAX_LOWER_SUBSETS = 2**20


def count_models(contains: Flags) -> Array:
    """Count the subsets of k terms that respect marginality, for each size from 0 to k."""
    counts = np.ones(1)
    for lower, subsets, highest in _groups(contains):
        n_open = np.zeros(subsets.shape[1], int)
        for term in highest:
            n_open += _may_enter(contains[term, lower], subsets)
        tally = np.zeros((len(highest) + 1, len(lower) + 1))
        np.add.at(tally, (n_open, subsets.sum(axis=0)), 1)
        taken = np.arange(len(highest) + 1)
        ways = special.comb(taken[:, None], taken)
        counts = np.convolve(counts, np.sum(list(map(np.convolve, tally, ways)), axis=0))
    return counts


def log_chance_of_respect(contains: Flags, chances: Array) -> float:
    """Return the log probability that terms that enter independently respect marginality."""
    log_in, log_out, total = np.log(chances), np.log1p(-chances), 0.0
    for lower, subsets, highest in _groups(contains):
        log_weights = np.zeros(subsets.shape[1])
        for term, included in zip(lower, subsets, strict=True):
            log_weights += np.where(included, log_in[term], log_out[term])
        for term in highest:
            log_weights += log_out[term] * ~_may_enter(contains[term, lower], subsets)
        total += special.logsumexp(log_weights)
    return float(total)


def _groups(contains: Flags) -> Iterator[tuple[Indices, Flags, Indices]]:
    """Split the terms into unrelated groups, and list the subsets of each group's lower terms.

    Yields the terms that another contains, their (n_lower, m) subsets, and the other terms. Given
    one of the subsets, each of those either is barred or enters freely.
    """
    from scipy.sparse import csgraph

    n_groups, group = csgraph.connected_components(contains, directed=False)
    is_lower, order = contains.any(axis=0), np.argsort(contains.sum(axis=1))
    for members in (order[group[order] == each] for each in range(n_groups)):
        lower, subsets = members[is_lower[members]], np.zeros((0, 1), bool)
        for position, term in enumerate(lower):
            extended = subsets[:, _may_enter(contains[term, lower[:position]], subsets)]
            is_in = np.repeat([False, True], [subsets.shape[1], extended.shape[1]])
            subsets = np.vstack([np.hstack([subsets, extended]), is_in])
            if subsets.shape[1] > _MAX_LOWER_SUBSETS:
                raise ValueError(
                    "too many terms are crossed to count the models that respect marginality: "
                    "force some lower terms, or drop some interactions"
                )
        yield lower, subsets, members[~is_lower[members]]


def _may_enter(needs: Flags, subsets: Flags) -> Flags:
    return subsets[needs].all(axis=0)
