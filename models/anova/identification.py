"""Refuse, with the cause, a design whose terms the data cannot tell apart."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from exactbayes.models.anova.layout import Factor, Layout, Term, cell_codes, varies_within
from exactbayes.models.core.types import Array

MAX_MODELS = 2000  # four factors and three covariates make 1,336 models; five factors make 7,580
MAX_COLUMNS = 400  # the posterior keeps hundreds of covariance matrices of this order
_COLLINEAR = 1e-7  # of a column's length; the cross-products keep two digits of what is left


def check_formula(
    terms: Sequence[tuple[str, ...]], response: str, subject: str | None, random: Collection[str]
) -> None:
    """Refuse a formula that does not fit `subject` and `random`, or that lacks a lower term."""
    used = set(itertools.chain(*terms))
    if response in {*used, *random, subject}:
        raise ValueError(f"the response {response!r} is also among the factors")
    for name in set(random) - used - {subject}:
        raise ValueError(f"random names {name!r}, which is in no term: add + {name} to the formula")
    if len(set(map(frozenset, terms))) < len(terms) or any(len(set(t)) < len(t) for t in terms):
        raise ValueError("the formula has a column both with C() and without it")
    fixed = {frozenset(term): term for term in terms if {*random, subject}.isdisjoint(term)}
    if not fixed:
        raise ValueError("the formula has no fixed term to test")
    for term in fixed.values():
        for lower in itertools.combinations(term, len(term) - 1):
            if lower and frozenset(lower) not in fixed:
                raise ValueError(
                    f"{':'.join(term)} needs {':'.join(lower)} in the formula: "
                    f"write {' * '.join(term)}, or name a nested factor in random="
                )


def check_size(terms: Sequence[tuple[str, ...]], factors: Mapping[str, Factor]) -> None:
    """Refuse more models or fixed effects than the limits."""
    list_models(terms)
    width = sum(math.prod(len(factors[v].levels) - 1 for v in t if v in factors) for t in terms)
    if width > MAX_COLUMNS:
        raise ValueError(
            f"the fixed terms have {width} degrees of freedom; the limit is {MAX_COLUMNS}: "
            "name a factor that identifies subjects or items in subject= or random="
        )


def list_models(terms: Sequence[Sequence[str]]) -> list[tuple[int, ...]]:
    """List the subsets that respect marginality, as positions in `terms`; the full one is last."""
    models: list[frozenset[int]] = [frozenset()]
    for j in sorted(range(len(terms)), key=lambda j: len(terms[j])):
        lower = {i for i, other in enumerate(terms) if set(other) < set(terms[j])}
        models += [model | {j} for model in models if lower <= model]
        if len(models) > MAX_MODELS:
            raise ValueError(
                f"these {len(terms)} terms make too many models; the limit is {MAX_MODELS}: "
                "leave out the highest interactions, or a factor or covariate"
            )
    return [tuple(sorted(model)) for model in models]


def within_factors(name: str, subject: Factor, factors: Mapping[str, Factor]) -> list[str]:
    """Return the factors that vary within most subjects; refuse one that varies in only a few."""
    repeated, within = (np.bincount(subject.codes) > 1).sum(), []
    for label, factor in factors.items():
        varies = varies_within(factor, subject)
        if 2 * varies.sum() > repeated:
            within.append(label)
        elif varies.any():
            first = varies.argmax()
            seen = [factor.levels[code] for code in np.unique(factor.codes[subject.codes == first])]
            raise ValueError(
                f"{name} {subject.levels[first]} is in more than one group of {label} "
                f"({', '.join(seen)}), which is constant within {(~varies).sum()} of the "
                f"{len(varies)} subjects: correct that, or spell out the terms with random="
            )
    return within


def check_covariates(covariates: Mapping[str, Array], subject: Factor) -> None:
    """Refuse numbers that look like a within factor, which as a covariate would get no slopes."""
    for name, values in covariates.items():
        levels, codes = np.unique_inverse(values)
        seen = cell_codes([subject, Factor(codes, tuple(levels))], len(codes)).max() + 1
        if 2 * seen > len(levels) * len(subject.levels) and seen > len(subject.levels) > 2:
            raise ValueError(
                f"{name} holds numbers, but the subjects share its {len(levels)} values: write "
                f"C({name}) for a within factor, or I({name}) for a covariate with one common slope"
            )


def check_cells(factors: Mapping[str, Factor]) -> None:
    """Refuse an interaction of these factors if some combination of their levels has no row."""
    if len(factors) < 2:
        return
    codes = cell_codes(list(factors.values()), len(next(iter(factors.values())).codes))
    first = np.unique(codes, return_index=True)[1]
    seen = {tuple(each.levels[each.codes[row]] for each in factors.values()) for row in first}
    for cell in itertools.product(*(each.levels for each in factors.values())):
        if cell not in seen:
            where = ", ".join(f"{name}={level}" for name, level in zip(factors, cell, strict=True))
            raise ValueError(
                f"the cell {where} is empty, so {':'.join(factors)} cannot be identified: "
                "leave that interaction out, or merge levels"
            )


def check_factor(upper: Array, owners: Sequence[str]) -> None:
    """Refuse the first column that repeats earlier ones, from the R of their QR decomposition."""
    pivots = np.pad(np.abs(np.diag(upper)), (0, upper.shape[1] - len(upper)))
    for j in np.flatnonzero(pivots <= _COLLINEAR * np.linalg.norm(upper, axis=0)).tolist():
        shares = np.abs(np.linalg.solve(upper[:j, :j], upper[:j, j]))
        others = dict.fromkeys(owners[int(i)] for i in np.flatnonzero(shares > _COLLINEAR))
        others.pop(owners[j], None)
        cause = f"it is confounded with {', '.join(others)}" if others else "too few values differ"
        raise ValueError(f"the design cannot identify {owners[j]}: {cause}")


def check_layout(layout: Layout) -> None:
    """Refuse a constant response, confounded terms, and terms that leave nothing to the noise."""
    n = len(layout.y)
    if np.ptp(layout.y) == 0:
        raise ValueError(f"the response {layout.response} is the same in every row")
    owners = ["the mean", *(term.name for term in layout.fixed for _ in term.columns.T)]
    columns = np.column_stack([np.ones(n), *(term.columns for term in layout.fixed)])
    check_factor(np.linalg.qr(columns, mode="r"), owners)
    if len(owners) == n:
        raise ValueError(
            f"the design cannot tell {owners[-1]} from the noise, as the terms fit all {n} rows "
            "exactly: leave it out"
        )
    for term in layout.random:
        if cause := _why_unidentified(term, layout):
            raise ValueError(f"the design cannot identify {term.name}: {cause}")


def _why_unidentified(term: Term, layout: Layout) -> str | None:
    group, n = layout.groups[str(term.group)], len(layout.y)
    between = {name for name, f in layout.factors.items() if not varies_within(f, group).any()}

    def count_cells(names: Sequence[str], *more: Factor) -> int:
        return int(cell_codes([*more, *(layout.factors[name] for name in names)], n).max()) + 1

    if len(group.levels) < 2:
        return f"{term.group} has a single level"
    for name in between.intersection(term.variables):
        return f"{name} does not vary within {term.group}"
    if count_cells(term.variables, group) == n:
        return "each of its cells has a single row, so it is the noise"
    for other in layout.fixed:
        is_between = between.issuperset(other.variables)
        if is_between and count_cells(other.variables) == len(group.levels):
            return f"each level of {other.name} has a single {term.group}"
    return None
