"""Turn a formula and a table into the terms of an analysis of variance."""

import itertools
from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from exactbayes.models.anova import identification
from exactbayes.models.anova.layout import Factor, Layout, Term, cell_codes, product
from exactbayes.models.core.checks import as_vector, check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.expression import (
    Expression,
    Value,
    caller_scope,
    check_finite,
    is_missing,
)
from exactbayes.models.data.formula.factor import Categories, learn_factor, tidy_label
from exactbayes.models.data.formula.syntax import ParsedFormula, parse
from exactbayes.models.data.frames import as_frame, pick

type Variables = Mapping[str, Factor | Array]  # a covariate is its (n,) values


class PriorScales(NamedTuple):
    """The r of each kind of term: its standardised effects are Cauchy with this scale."""

    fixed: float
    random: float
    covariate: float


def read_layout(
    formula: str,
    data: Any,
    subject: str | None,
    random: Collection[str],
    scales: PriorScales,
    missing: str,
) -> Layout:
    """Evaluate the formula, add the subject's terms, and refuse what the data cannot identify."""
    data = as_frame("data", data)
    parsed, scope = _parse(formula, data), caller_scope()
    grouping = list(dict.fromkeys([*random, *([] if subject is None else [subject])]))
    expressions = {source: Expression(source, parsed, scope) for source in parsed.expressions()}
    names = {source: _name(each) for source, each in expressions.items()}
    read = pick(data, dict.fromkeys([*parsed.used_columns(), *grouping]))
    values, kept = _evaluate(
        {names[s]: each for s, each in expressions.items()}, read, grouping, missing
    )
    response = names.pop(parsed.response[0])
    y = as_vector(response, values[response])
    groups = {name: _group(values[name]) for name in grouping}
    variables = {
        name: _variable(expressions[source], values[name])
        for source, name in names.items()
        if name not in groups
    }
    terms = [tuple(names[source] for source in term) for term in parsed.terms if term]
    identification.check_formula(terms, response, subject, random)
    fixed = [term for term in terms if groups.keys().isdisjoint(term)]
    nuisance = [term for term in terms if term not in fixed]
    factors = {name: each for name, each in variables.items() if isinstance(each, Factor)}
    if subject is not None:
        bare = {k: x for k, x in variables.items() if k in data and not isinstance(x, Factor)}
        identification.check_covariates(bare, groups[subject])
        added = _subject_terms(subject, groups[subject], factors)
        nuisance += [term for term in added if set(term) not in map(set, nuisance)]
    for term in fixed:
        identification.check_cells({name: factors[name] for name in term if name in factors})
    identification.check_size(fixed, factors)
    built = [_random_term(term, variables, groups, scales.random) for term in nuisance]
    layout = Layout(
        response,
        y,
        tuple(_fixed_term(term, variables, scales) for term in fixed),
        tuple(term for term, _ in built),
        factors,
        {str(term.group): group for term, group in built},
        {name: each for name, each in variables.items() if not isinstance(each, Factor)},
        read.index[kept],
        int((~kept).sum()),
    )
    identification.check_layout(layout)
    return layout


def _parse(formula: str, data: pd.DataFrame) -> ParsedFormula:
    parsed = parse(formula, list(dict.fromkeys(data.columns)))
    if parsed.groups:
        raise ValueError("Anova takes no group term such as (1 | id): give subject= or random=")
    if parsed.offsets or len(parsed.response) > 1 or () not in parsed.terms:
        raise ValueError("Anova takes one response, with an intercept and without an offset")
    return parsed


def _name(expression: Expression) -> str:
    """Call ``C(dose)`` by the name of its column."""
    wrapped = expression.source.partition("(")[2].partition(",")[0].removesuffix(")")
    is_declared = expression.source.startswith(("C(", "factor(")) and wrapped in expression.columns
    return expression.columns[wrapped] if is_declared else expression.label


def _evaluate(
    expressions: Mapping[str, Expression], read: pd.DataFrame, grouping: list[str], missing: str
) -> tuple[dict[str, Value], Any]:
    """Return each variable in the rows that are kept, and the mask of those rows."""
    check_known("value of missing", missing, ("raise", "drop"))
    values: dict[str, Value] = {name: read[name] for name in grouping}
    for name in grouping if missing == "raise" else ():
        check_finite(f"column {name!r}", read[name], '; missing="drop" leaves such rows out')
    for name, expression in expressions.items():
        if name not in values:
            values[name] = expression.learn(read, missing == "drop")
    kept = ~np.any([is_missing(value) for value in values.values()], axis=0)
    if not kept.any():
        raise ValueError("no row is left once missing or infinite values are dropped")
    return {name: value[kept] for name, value in values.items()}, kept


def _group(labels: Value) -> Factor:
    codes, levels = pd.factorize(labels)
    return Factor(codes, tuple(str(tidy_label(level)) for level in levels))


def _variable(expression: Expression, value: Value) -> Factor | Array:
    """Labels are a factor, and so are numbers with two values: they can say no more than labels."""
    kind, encoded = learn_factor(expression, value)
    if isinstance(kind, Categories):
        return Factor(encoded, tuple(map(str, kind.levels)))
    if encoded.shape[1] > 1:
        raise ValueError(f"{expression.label} has several columns; a covariate must be one")
    levels, codes = np.unique_inverse(encoded[:, 0])
    if len(levels) == 1:
        raise ValueError(f"{expression.label} is the same in every row")
    if len(levels) == 2:
        return Factor(codes, tuple(str(tidy_label(level)) for level in levels))
    return encoded[:, 0]


def _subject_terms(name: str, subject: Factor, factors: Mapping[str, Factor]) -> list[tuple]:
    """List the subject and its slopes, but for any that has a single row to each effect."""
    within = identification.within_factors(name, subject, factors)
    sizes, n = range(len(within) + 1), len(subject.codes)
    return [
        (name, *term)
        for term in itertools.chain(*(itertools.combinations(within, size) for size in sizes))
        if cell_codes([subject, *(factors[each] for each in term)], n).max() + 1 < n
    ]


def _fixed_term(term: tuple[str, ...], variables: Variables, scales: PriorScales) -> Term:
    parts, maps, labels = [], [], []
    for name in term:
        if isinstance(each := variables[name], Factor):
            parts.append(each.contrasts[each.codes])
            maps.append(each.contrasts)
            labels.append([f"{name}={level}" for level in each.levels])
        else:
            parts.append((each - each.mean())[:, None])
            labels.append([name])
    effects: Array = np.ones((1, 1))
    columns, effects = product(parts), reduce(np.kron, maps, effects)
    if has_covariate := len(maps) < len(term):
        upper = np.linalg.qr(columns / np.sqrt(len(columns)), mode="r")
        identification.check_factor(upper, [":".join(term)] * columns.shape[1])
        whitener = linalg.solve_triangular(upper, np.eye(len(upper)))
        columns, effects = columns @ whitener, effects @ whitener
    scale = scales.covariate if has_covariate else scales.fixed
    names = tuple(map(":".join, itertools.product(*labels)))
    return Term(":".join(term), term, columns, scale, None, effects, names)


def _random_term(
    term: tuple[str, ...], variables: Variables, groups: Mapping[str, Factor], scale: float
) -> tuple[Term, Factor]:
    """Return a random term, and its grouping: the combinations of its random factors."""
    by = {name: group for name, group in groups.items() if name in term}
    slopes = tuple(name for name in term if name not in by)
    n = len(next(iter(by.values())).codes)
    parts: list[Array] = [np.ones((n, 1))]
    for name in slopes:
        if not isinstance(factor := variables[name], Factor):
            raise ValueError(
                f"{':'.join(term)} is a random slope on the covariate {name}, which Anova lacks: "
                f"write C({name}) if it is a factor, or use a group term in LinearRegression"
            )
        parts.append(factor.contrasts[factor.codes])
    codes = cell_codes(list(by.values()), n)
    first = np.unique(codes, return_index=True)[1]
    levels = tuple(":".join(each.levels[each.codes[row]] for each in by.values()) for row in first)
    built = Term(":".join([*by, *slopes]), slopes, product(parts), scale, ":".join(by))
    return built, Factor(codes, levels)
