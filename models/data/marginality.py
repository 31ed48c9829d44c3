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

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.data.monomials import TermShape
from exactbayes.models.data.products import find_products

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
