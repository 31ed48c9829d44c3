"""The prior over which terms are in the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_array, as_number, as_positive, check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.selection.candidates import Candidates

_UNLISTED = 0.5  # the probability of a term that a dict leaves out: even odds, as by default


@dataclass(frozen=True)
class BetaBinomial:
    """Terms enter independently at one unknown rate, which is Beta(a, b).

    The default makes every model size equally likely, which corrects for the number of candidates.
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        for name in ("a", "b"):
            object.__setattr__(self, name, as_positive(name, getattr(self, name)))


@dataclass(frozen=True, eq=False)
class SubsetPrior:
    """The terms of a design other than its intercept, and the chance that each is in.

    Attributes
    ----------
    members
        (n_terms, n_columns), true where one of the `Candidates`' columns belongs to a term.
    inclusion
        (n_terms,) prior probabilities; 1 for a forced term.
    rate
        If given, the terms that are free share one unknown rate.
    contains
        (n_terms, n_terms), true at [i, j] where term i enters only with term j. Other subsets have
        probability zero, and the rest keep the ratios that `inclusion` or `rate` gives them.
    """

    terms: tuple[str, ...]
    members: NDArray[np.bool_]
    inclusion: Array
    rate: BetaBinomial | None
    contains: NDArray[np.bool_]

    @classmethod
    def resolve(
        cls,
        design: Design,
        candidates: Candidates,
        prior_inclusion: Any,
        forced: str | Iterable[str],
        marginality: bool,
    ) -> Self:
        """Check a caller's settings against the terms of `design`."""
        terms = tuple(candidates.terms)
        if not terms:
            raise ValueError("there are no terms to select: the design has only an intercept")
        members = np.zeros((len(terms), candidates.matrix.shape[1]), bool)
        contains = np.zeros((len(terms), len(terms)), bool)
        for position, (term, where) in enumerate(candidates.terms.items()):
            members[position, list(where)] = True
            if marginality and design.contains[term]:
                contains[position] = np.isin(terms, design.contains[term])

        rate = prior_inclusion if isinstance(prior_inclusion, BetaBinomial) else None
        chances = rate.a / (rate.a + rate.b) if rate else prior_inclusion
        inclusion = _per_term(chances, terms, design)
        for term in map(design.term, [forced] if isinstance(forced, str) else forced):
            check_known("term in forced", term, terms)
            if inclusion[terms.index(term)] == 0:
                raise ValueError(f"{term!r} is forced, but its prior_inclusion is 0")
            inclusion[terms.index(term)] = 1.0
        for higher, lower in np.argwhere(contains & np.outer(inclusion == 1, inclusion == 0)):
            raise ValueError(
                f"{terms[higher]!r} is always in, but it contains {terms[lower]!r}, whose "
                "prior_inclusion is 0: change one of them, or pass marginality=False"
            )
        inclusion[contains[inclusion == 1].any(axis=0)] = 1.0
        inclusion[contains[:, inclusion == 0].any(axis=1)] = 0.0
        members.flags.writeable = inclusion.flags.writeable = contains.flags.writeable = False
        return cls(terms, members, inclusion, rate, contains)

    @property
    def free(self) -> NDArray[np.bool_]:
        """(n_terms,), true for the terms that may be in or out."""
        return (self.inclusion > 0) & (self.inclusion < 1)

    @property
    def needs(self) -> NDArray[np.bool_]:
        """The part of `contains` that links two free terms, and so rules subsets out."""
        return self.contains & np.outer(self.free, self.free)

    def columns_of(self, included: NDArray) -> NDArray[np.bool_]:
        """Turn (..., n_terms) indicators into (..., n_columns) ones; the intercept is always in."""
        return (included @ self.members.astype(float) > 0) | ~self.members.any(axis=0)

    def permitted(self) -> NDArray[np.bool_]:
        """List the subsets of positive probability, as (m, n_terms) indicators."""
        included, needs = (self.inclusion == 1)[None], self.needs
        for term in sorted(np.flatnonzero(self.free), key=lambda term: needs[term].sum()):
            larger = included[included[:, needs[term]].all(axis=1)]
            larger[:, term] = True
            included = np.vstack([included, larger])
        return included

    def given(self, term: str, included: bool, matched: bool) -> Self:
        """Return the prior once `term` is known to be in, or out.

        If `matched`, the terms that it contains are in and those that contain it are out, either
        way. Otherwise they are settled only as far as marginality requires.
        """
        check_known("term", term, self.terms)
        position, rate, inclusion = self.terms.index(term), self.rate, self.inclusion.copy()
        inclusion[position] = included
        if matched or included:
            inclusion[self.contains[position]] = 1
        if matched or not included:
            inclusion[self.contains[:, position]] = 0
        if rate:
            settled = inclusion[self.free]
            rate = BetaBinomial(rate.a + (settled == 1).sum(), rate.b + (settled == 0).sum())
        return replace(self, inclusion=inclusion, rate=rate)

    def __str__(self) -> str:
        groups: dict[str, list[str]] = {}
        for term, chance in zip(self.terms, self.inclusion, strict=True):
            free = f"in with probability {chance:.4g}"
            if self.rate:
                free = f"in at one unknown rate ~ Beta({self.rate.a:g}, {self.rate.b:g})"
            groups.setdefault({0: "never in", 1: "always in"}.get(chance, free), []).append(term)
        lines = [f"{words}: {', '.join(terms)}" for words, terms in groups.items()]
        for term, lower in zip(self.terms, self.contains, strict=True):
            if lower.any():
                lines.append(f"{term} enters only with {', '.join(compress(self.terms, lower))}")
        if self.needs.any():
            lines.append("the prior is renormalised over the subsets that this leaves")
        return "\n".join(lines)


def _per_term(values: Any, terms: Sequence[str], design: Design) -> Array:
    labelled = isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex)
    if labelled or isinstance(values, Mapping):
        named = [design.term(str(term)) for term, _ in values.items()]
        if len(set(named)) < len(named):
            raise ValueError(f"prior_inclusion names {max(named, key=named.count)!r} twice")
        values = dict(zip(named, (value for _, value in values.items()), strict=True))
        for term, value in values.items():
            check_known("term in prior_inclusion", term, terms)
            as_number(f"prior_inclusion[{term!r}]", value)
        values = [values.get(term, _UNLISTED) for term in terms]
    inclusion = as_array("prior_inclusion", values)
    if inclusion.ndim and inclusion.shape != (len(terms),):
        raise ValueError(
            f"prior_inclusion has shape {inclusion.shape}, "
            f"but there are {len(terms)} terms: {list(terms[:30])}"
        )
    if (outside := (inclusion < 0) | (inclusion > 1)).any():
        raise ValueError(f"prior_inclusion must lie between 0 and 1, not {inclusion[outside][0]}")
    return np.broadcast_to(inclusion, len(terms)).copy()
