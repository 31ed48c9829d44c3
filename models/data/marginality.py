"""Which terms contain which, and the models that respect it (Nelder's principle of marginality).

Beside ``a:b``, the coefficient of ``a`` is its effect where b is zero or at its first level. A
model that has ``a:b`` and lacks ``a`` therefore changes with the origin or the labels of b. Only
models that have every lower term of each of their terms are free of such choices.

Nothing here depends on the likelihood or on the prior of the coefficients.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.data.monomials import TermShape
from exactbayes.models.data.products import find_products

if TYPE_CHECKING:
    from exactbayes.models.data.design import Design

# Every subset of one group's lower terms is held in memory; this allows 20 crossed variables.
_MAX_LOWER_SUBSETS = 2**20

type Flags = NDArray[np.bool_]
type Indices = NDArray[np.intp]


def lower_terms(
    matrix: Array, terms: Mapping[str, Sequence[int]], shapes: Mapping[str, TermShape]
) -> dict[str, tuple[str, ...]]:
    """Return the terms that each term contains, directly or through others.

    The `shapes` that a formula gives are read first, and then the numbers in `matrix`.
    """
    lower: dict[str, set[str]] = {term: set() for term in terms}
    for higher, inner in itertools.chain(_written(shapes), _computed(matrix, terms, shapes)):
        if higher != inner and higher not in lower[inner] and inner not in lower[higher]:
            for term in [higher, *(term for term in terms if higher in lower[term])]:
                lower[term] |= {inner} | lower[inner]
    place = {term: position for position, term in enumerate(terms)}
    return {term: tuple(sorted(lower[term], key=place.__getitem__)) for term in terms}


def _written(shapes: Mapping[str, TermShape]) -> Iterator[tuple[str, str]]:
    """Pair each term with its divisors, then with the terms that supply a divisor that it lacks."""
    using = defaultdict(list)
    for term, shape in shapes.items():
        for variable in shape.highest:
            using[variable].append(term)
    related = dict.fromkeys(p for group in using.values() for p in itertools.permutations(group, 2))
    yield from ((a, b) for a, b in related if shapes[b].highest < shapes[a].highest)
    for a, b in related:
        if any(part < shapes[a].highest for part in shapes[b].supplies):
            yield a, b


def _computed(
    matrix: Array, terms: Mapping[str, Sequence[int]], shapes: Mapping[str, TermShape]
) -> Iterator[tuple[str, str]]:
    """Pair each column that is a product, though not written as one, with its factors."""
    single = [term for term, columns in terms.items() if len(columns) == 1]
    for whole, *factors in find_products(matrix[:, [terms[term][0] for term in single]]):
        if shapes:
            written = shapes[single[whole]].highest
            # x is the square of sqrt(x), but the formula says which comes from which.
            if written.total() > 1 or any(shapes[single[j]].reads & set(written) for j in factors):
                continue
        yield from ((single[whole], single[factor]) for factor in factors)


class TermTest(NamedTuple):
    """The columns, as indices into a design, of the two models that a Bayes factor compares.

    If `add_ones`, both models also have a column of ones.
    """

    larger: Indices
    smaller: Indices
    add_ones: bool


def term_test(design: Design, name: str, *, marginality: bool, keep_constant: bool) -> TermTest:
    """Return the models with and without a term, or without one column of a term.

    With `marginality` both lack the terms that contain it. With `keep_constant` both span a
    constant if the design does, even where the tested term is the one that supplies it.
    """
    term, tested = design.locate(name)
    higher = design.containing(term) if marginality else ()
    larger = np.setdiff1d(
        np.arange(len(design.columns)), [j for t in higher for j in design.terms[t]]
    )
    smaller = np.setdiff1d(larger, tested)
    if not keep_constant or design.constant is None:
        return TermTest(larger, smaller, False)
    if design.only_adds_constant(tested):
        raise ValueError(
            f"{name!r} adds only the constant, and the intercept has no Bayes factor under a prior "
            "that is flat or centred on the data: state a prior for each coefficient"
        )
    carriers = np.flatnonzero(design.constant)
    larger, smaller = (
        kept[kept != carriers[0]] if np.isin(carriers, kept).all() else kept
        for kept in (larger, smaller)
    )
    return TermTest(larger, smaller, True)


def respects(contains: Flags, included: NDArray) -> Flags:
    """Tell which of (..., k) subsets have every lower term; ``contains[i, j]`` if i contains j."""
    return ~((1.0 - included) @ contains.T * included).any(axis=-1)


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
