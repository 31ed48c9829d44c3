"""The prior over which terms are in the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.checks import as_array, as_number, as_positive, check_known
from exactbayes.models.design import Design
from exactbayes.models.protocol import Array

_UNLISTED = 0.5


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
        (n_terms, n_columns), true where a column belongs to a term.
    inclusion
        (n_terms,) prior probabilities; 1 for a forced term.
    rate
        If given, the terms that are free share one unknown rate.
    """

    terms: tuple[str, ...]
    members: NDArray[np.bool_]
    inclusion: Array
    rate: BetaBinomial | None

    @classmethod
    def resolve(cls, design: Design, prior_inclusion: Any, forced: str | Iterable[str]) -> Self:
        """Check a caller's settings against the terms of `design`."""
        columns = {
            term: where for term, where in design.terms.items() if where != (design.intercept,)
        }
        terms = tuple(columns)
        if not terms:
            raise ValueError("there are no terms to select: the design has only an intercept")
        members = np.zeros((len(terms), len(design.columns)), bool)
        for row, where in zip(members, columns.values(), strict=True):
            row[[column for column in where if column != design.intercept]] = True

        rate = prior_inclusion if isinstance(prior_inclusion, BetaBinomial) else None
        chances = rate.a / (rate.a + rate.b) if rate else prior_inclusion
        inclusion = _per_term(chances, terms, design)
        for term in map(design.term, [forced] if isinstance(forced, str) else forced):
            check_known("term in forced", term, terms)
            if inclusion[terms.index(term)] == 0:
                raise ValueError(f"{term!r} is forced, but its prior_inclusion is 0")
            inclusion[terms.index(term)] = 1.0
        members.flags.writeable = inclusion.flags.writeable = False
        return cls(terms, members, inclusion, rate)

    @property
    def free(self) -> NDArray[np.bool_]:
        """(n_terms,), true for the terms that may be in or out."""
        return (self.inclusion > 0) & (self.inclusion < 1)

    def columns_of(self, included: NDArray) -> NDArray[np.bool_]:
        """Turn (..., n_terms) indicators into (..., n_columns) ones; the intercept is always in."""
        return (included @ self.members.astype(float) > 0) | ~self.members.any(axis=0)

    def given(self, term: str, included: bool) -> Self:
        """Return the prior once `term` is known to be in, or out."""
        check_known("term", term, self.terms)
        position, rate, inclusion = self.terms.index(term), self.rate, self.inclusion.copy()
        if rate and self.free[position]:
            rate = BetaBinomial(rate.a + included, rate.b + (not included))
        inclusion[position] = included
        return replace(self, inclusion=inclusion, rate=rate)

    def __str__(self) -> str:
        groups: dict[str, list[str]] = {}
        for term, chance in zip(self.terms, self.inclusion, strict=True):
            free = f"in with probability {chance:.4g}"
            if self.rate:
                free = f"in at one unknown rate ~ Beta({self.rate.a:g}, {self.rate.b:g})"
            groups.setdefault({0: "never in", 1: "always in"}.get(chance, free), []).append(term)
        return "\n".join(f"{words}: {', '.join(terms)}" for words, terms in groups.items())


def _per_term(values: Any, terms: Sequence[str], design: Design) -> Array:
    labelled = isinstance(values, pd.Series) and values.index.inferred_type == "string"
    if labelled or isinstance(values, Mapping):
        values = {design.term(term): value for term, value in values.items()}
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
