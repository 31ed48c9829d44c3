"""The prior of a group term's effects, as settings: a prior for each sd, and an LKJ correlation."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from exactbayes.models.core.checks import as_positive, check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.marginality import lower_terms
from exactbayes.models.data.monomials import read_terms
from exactbayes.models.priors.scale import HalfNormal, ScalePrior

if TYPE_CHECKING:
    from exactbayes.models.data.design import Design
    from exactbayes.models.data.formula.groups import GroupTerm

_TIED_DIGITS = 9  # means that agree this far differ only by the order of their rows

# One prior for every sd; or priors by factor or term, each one prior or priors by column.
type GroupSD = ScalePrior | Mapping[str, ScalePrior | Mapping[str, ScalePrior]] | None


@dataclass(frozen=True, eq=False)
class GroupPrior:
    """Each group's k effects are ``basis @ u``, with u ~ N(0, diag(s) R diag(s)).

    Results report the sds and correlations of the effects themselves, not those of u.

    Attributes
    ----------
    name
        Stands in the names of the term's variables: the factor, numbered from its second term on.
    sd
        The k priors of s, all of one family.
    eta
        R ~ LKJ(eta), or None where R is the identity.
    basis
        (k, k): the identity, unless a default prior is stated for centred columns.
    """

    term: GroupTerm
    name: str
    sd: tuple[ScalePrior, ...]
    eta: float | None
    basis: Array

    @property
    def pairs(self) -> list[str]:
        """Label the correlations, in the order of ``np.triu_indices(k, 1)``."""
        pairs = itertools.combinations(self.term.columns, 2)
        return [] if self.eta is None else [", ".join(pair) for pair in pairs]

    @property
    def scale_name(self) -> str:
        """The variable that holds s, which is the reported sd only if the basis is the identity."""
        return (
            f"{'sd' if np.array_equal(self.basis, np.eye(len(self.sd))) else 'scale'}_{self.name}"
        )

    @property
    def dims(self) -> dict[str, list[str]]:
        """The dimensions of the term's variables: its sds, any correlations, and its effects."""
        level, column, pair = (f"{self.name}_{each}" for each in ("level", "column", "pair"))
        correlations = {f"corr_{self.name}": [pair]} if self.pairs else {}
        effects = {f"effect_{self.name}": [level, column]}
        return {f"sd_{self.name}": [column], **correlations, **effects}

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels along each of `dims`."""
        labels = {"level": self.term.levels, "column": self.term.columns, "pair": self.pairs}
        return {f"{self.name}_{dim}": list(each) for dim, each in labels.items() if each}

    def describe(self) -> list[str]:
        """State the prior, one statement a line."""
        names, by_level = list(self.term.columns), np.tril(self.basis, -1).round(9).any()
        if self.basis[0, 1:].any() and not by_level:
            names[0] += " at the average row"
        lines = [f"{self.term.label}: normal effects of {len(self.term.levels)} groups"]
        if by_level:
            lines.append("  (each level's own effect stands in for the factor's contrasts)")
        lines += [f"  sd of {name} ~ {sd}" for name, sd in zip(names, self.sd, strict=True)]
        return lines + ([f"  their correlation ~ LKJ({self.eta:g})"] if self.pairs else [])


def resolve_groups(
    terms: Sequence[GroupTerm],
    group_sd: GroupSD,
    group_eta: float,
    spread: float,
    y: Array,
    weights: Array | None,
) -> tuple[GroupPrior, ...]:
    """Return each term's prior.

    By default each sd is half-normal, on the scale at which its column would move the linear
    predictor by `spread`. `y` and `weights` are the (n,) responses and frequencies of the rows.
    """
    eta, seen, priors = as_positive("group_eta", group_eta), Counter[str](), []
    for term, stated in zip(terms, _by_term(terms, group_sd), strict=True):
        seen[term.factor] += 1
        number = f"_{seen[term.factor]}" if seen[term.factor] > 1 else ""
        correlated = term.correlated and len(term.columns) > 1
        basis: Array = np.eye(len(term.columns))
        if stated is None:
            basis = _standard_basis(term, y, weights) if correlated else basis
            sizes = np.sqrt(np.average((term.matrix @ basis) ** 2, axis=0, weights=weights))
            stated = tuple(HalfNormal(spread / (size or 1.0)) for size in sizes)
        name = term.factor.replace("/", "_") + number  # PyMC allows no slash in a name
        priors.append(GroupPrior(term, name, stated, eta if correlated else None, basis))
    return tuple(priors)


def find_terms(terms: Sequence[GroupTerm], name: str) -> list[int]:
    """Return the places of the terms that `name` means: one by its label, or all of a factor."""
    wanted = _spelling(name)
    labelled = [j for j, term in enumerate(terms) if _spelling(term.label) == wanted]
    return labelled or [j for j, term in enumerate(terms) if term.factor == name]


def is_group_term(design: Design, name: str) -> bool:
    """Tell whether `name` means a group term or a grouping factor, and not some coefficients."""
    is_fixed = name in design.terms or name in design.columns
    return not is_fixed and ("|" in name or bool(find_terms(design.groups, name)))


def scale_groups(groups: Sequence[GroupPrior], name: str, factor: float) -> tuple[GroupPrior, ...]:
    """Multiply the sds of the terms that `name` means; a factor of zero takes those terms out."""
    if not (places := find_terms([each.term for each in groups], name)):
        labels = [each.term.label for each in groups]
        raise ValueError(f"unknown group term {name!r}: choose from {labels}")
    return tuple(
        replace(each, sd=tuple(sd.scaled(factor) for sd in each.sd)) if j in places else each
        for j, each in enumerate(groups)
        if factor or j not in places
    )


def _spelling(label: str) -> str:
    return "".join(str(label).split()).removeprefix("(").removesuffix(")").removeprefix("1+")


def _by_term(terms: Sequence[GroupTerm], given: GroupSD) -> list[tuple[ScalePrior, ...] | None]:
    """Return the stated priors of each term's sds, or None for the default."""
    if given is not None and not terms:
        raise ValueError("group_sd is given, but the model has no group term such as (1 | g)")
    stated: list[Any] = [given] * len(terms)
    if isinstance(given, Mapping):
        stated, known = [None] * len(terms), [x for t in terms for x in (t.factor, t.label)]
        for name in sorted(given, key=lambda name: str(name).startswith("(")):  # factors first
            if not (places := find_terms(terms, name)):
                check_known("group term", name, known)
            for place in places:
                stated[place] = given[name]
    return [x if x is None else _by_column(t, x) for t, x in zip(terms, stated, strict=True)]


def _by_column(term: GroupTerm, given: Any) -> tuple[ScalePrior, ...]:
    sd = tuple(given.get(name) if isinstance(given, Mapping) else given for name in term.columns)
    if not all(isinstance(each, ScalePrior) for each in sd) or len(set(map(type, sd))) > 1:
        raise ValueError(
            f"group_sd of {term.label} must be a prior such as HalfNormal(1), or a dict with one "
            f"of the same family for each of {list(term.columns)}, not {given!r}"
        )
    return sd  # type: ignore[return-value]


def _standard_basis(term: GroupTerm, y: Array, weights: Array | None) -> Array:
    """Return (k, k) combinations of a term's columns that no origin, label or coding changes.

    Each column loses its regression on the intercept and on the terms that it contains, as x:z
    does on x and z. A factor of three or more levels becomes their indicators, since no set of
    its contrasts treats the levels alike; fully crossed factors become those of their cells. Only
    one set of indicators fits beside the intercept, so other factors get `_even_contrasts`.
    """
    matrix, encoder, basis = term.matrix, term._encoder, np.eye(len(term.columns))
    if "Intercept" not in encoder.terms:
        return basis
    places = {name: [term.columns.index(x) for x in encoder.names(name)] for name in encoder.terms}
    ones, scaled = places["Intercept"], matrix * np.sqrt(1 if weights is None else weights[:, None])
    for name, lower in lower_terms(matrix, places, read_terms(encoder)).items():
        if name != "Intercept":
            below = sorted({*ones, *(j for each in lower for j in places[each])})
            lengths = np.linalg.norm(scaled[:, below], axis=0).clip(np.finfo(float).tiny)
            slopes = np.linalg.lstsq(scaled[:, below] / lengths, scaled[:, places[name]])[0]
            basis[np.ix_(below, places[name])] = -slopes / lengths[:, None]
            own = [[_even_contrasts(term, *x, y, weights) for x in b] for b in encoder.terms[name]]
            even = linalg.block_diag(*(reduce(np.kron, each[::-1]) for each in own))
            basis[:, places[name]] = basis[:, places[name]] @ even
    reads = {
        name: {f for block in blocks for f, _ in block} for name, blocks in encoder.terms.items()
    }
    crossed = [j for name in places if reads[name] <= term.slope_codes.keys() for j in places[name]]
    several = [ones + each for each in places.values() if len(each) > 1]
    of_labels = [each for each in several if set(each) <= set(crossed)]
    for block in [crossed, *of_labels * (len(of_labels) == 1)] if of_labels else several:
        if len(cells := np.unique(matrix[:, block], axis=0)) == len(block):
            basis[np.ix_(block, block)] = np.linalg.pinv(cells[np.lexsort(cells.T)])
            break
    return basis


def _even_contrasts(
    term: GroupTerm, source: str, reduced: bool, y: Array, weights: Array | None
) -> Array:
    """Return the map from a factor's columns to orthonormal Helmert contrasts of its levels.

    All levels get the same prior variance. The contrasts need the levels in some order, and no
    label may set it: it is that of their mean responses' distances from the overall mean.
    """
    factor: Any = term._encoder.factors[source]
    size = len(factor.names(reduced))
    if not (reduced and size > 1 and source in term.slope_codes):
        return np.eye(size)
    codes, counts = term.slope_codes[source], np.ones(len(y)) if weights is None else weights
    centred, totals = y - np.average(y, weights=counts), np.bincount(codes, counts)
    distances = np.abs(np.bincount(codes, counts * centred)) / totals.clip(1)
    # Means of counts often tie; how they scatter over the groups then decides.
    by_group = np.bincount(term.codes * len(totals) + codes, counts * centred)
    scatter = np.bincount(np.arange(len(by_group)) % len(totals), by_group**2)
    keys = [(x / (x.max() or 1.0)).round(_TIED_DIGITS) for x in (scatter, distances)]
    order = np.lexsort([np.array(factor.levels, str), *keys])
    coding = factor.columns(order, reduced)
    return np.linalg.solve(np.c_[np.ones(size + 1), coding], linalg.helmert(size + 1).T)[1:]
