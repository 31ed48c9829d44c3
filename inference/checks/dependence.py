"""Rows that hold the dependence within each pair of quantities against exact joint draws.

Correlations of normal scores are the sharpest check of a monotone dependence. They miss every
other kind, and have no usable error where a quantity nearly always takes one value. So each pair
is also cut into a small contingency table, whose cells are compared by an exact test.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.inference.checks.marginal_checks import Reference
from exactbayes.inference.checks.verdict import Rows
from exactbayes.inference.checks.z_scores import (
    ROUNDING,
    Row,
    Shape,
    mean_row,
    number_row,
    worst_of,
)
from exactbayes.inference.nuts.convergence import effective_size
from exactbayes.models.core.types import Array

MAX_CROSS_TABULATED = 200  # quantities; time and memory grow with the square of their number
_RARE = 20.0  # kurtosis of an indicator with probability near 0.05
_CUTS = (0.1, 0.5, 0.9)  # the outer classes show dependence between the tails
_MIN_CLASS = 5  # draws in both samples together; fewer could never reach the limit on z
_SCREENED = 10  # only the largest gaps repay an effective sample size of their own
_PAIRS_SHOWN = 3  # the table should stay short


class _Class(NamedTuple):
    """A range or single value of one quantity, and which draws fall in it."""

    name: str
    label: str
    source: str
    sampled: NDArray[np.bool_]  # (chain, draw)
    exact: NDArray[np.bool_]  # (n_exact,)


def dependence_rows(
    references: Mapping[str, Reference],
    draws: Mapping[str, NDArray],
    exact_draws: Mapping[str, NDArray],
) -> tuple[Rows, int]:
    """Compare (chain, draw) `draws` with independent `exact_draws`, (n_exact,), pair by pair.

    Returns the rows that differ most, and the number of tests that they were chosen from.
    """
    if len(exact_draws) < 2:
        return {}, 0
    first = next(iter(exact_draws))
    exact_size = 1 / (1 / exact_draws[first].size + 1 / references[first].effective_draws)
    regular = {n: references[n] for n in exact_draws if references[n].bins.kurtosis < _RARE}
    # Those that no correlation covers come first.
    tabulated = sorted(exact_draws, key=regular.__contains__)[:MAX_CROSS_TABULATED]
    classes = [
        each
        for n in tabulated
        for each in _classes(n, references[n].source, draws[n], exact_draws[n])
    ]
    rows = _correlation_rows(regular, draws, exact_draws, exact_size)
    rows |= _worst_cell(classes, draws, exact_size)
    counts = len(regular), len({each.name for each in classes})
    return rows, sum(count * (count - 1) // 2 for count in counts)


def _correlation_rows(
    references: Mapping[str, Reference],
    draws: Mapping[str, NDArray],
    exact_draws: Mapping[str, NDArray],
    exact_size: float,
) -> Rows:
    names = list(references)
    if len(names) < 2:
        return {}
    sampled, exact = (
        np.array([references[n].unit_scores(source[n]) for n in names])
        for source in (draws, exact_draws)
    )
    first, second = np.triu_indices(len(names), 1)
    correlation, found = (_mean_products(scores)[first, second] for scores in (exact, sampled))
    fisher = np.arctanh(np.clip([correlation, found], ROUNDING - 1, 1 - ROUNDING))
    rows = {}
    for pair in np.argsort(-np.abs(fisher[1] - fisher[0]))[:_SCREENED]:
        both = [first[pair], second[pair]]
        key = " and ".join(names[index] for index in both), "correlation"
        row = _correlation_row(sampled[both], exact[both], correlation[pair], exact_size)
        rows[key] = _of_pair(row, *(references[names[index]].source for index in both))
    return {key: rows[key] for key in sorted(rows, key=lambda k: -abs(rows[k].z))[:_PAIRS_SHOWN]}


def _of_pair(row: Row, first: str, second: str) -> Row:
    """One quantity drawn by algebra gives the dependence by algebra."""
    return row._replace(source="algebra" if second == "algebra" else first)


def _mean_products(values: Array) -> Array:
    flat = values.reshape(len(values), -1)
    return flat @ flat.T / flat.shape[1]


def _correlation_row(sampled: Array, exact: Array, correlation: float, size: float) -> Row:
    """Test through the correlation's influence function, which is precise even near 1."""
    found, expected = (
        correlation + a * b - correlation * (a**2 + b**2) / 2 for a, b in (sampled, exact)
    )
    # Pooled, the shape includes rare values that one of the two samples happened to miss.
    pooled = Shape.of_sample(np.r_[found.ravel(), expected.ravel()])
    row = mean_row(found, correlation, pooled, size)
    return row if row.error > ROUNDING else number_row(row.exact, row.estimate, row.error)


def _classes(name: str, source: str, sampled: NDArray, exact: NDArray) -> list[_Class]:
    """Cut a quantity at its exact quantiles. An atom at a cut is a class of its own."""
    cuts = np.unique(np.quantile(exact, _CUTS, method="inverted_cdf"))
    margin = 8 * np.spacing(np.abs(cuts))  # two routes to one atom may round differently
    edges = np.sort(np.r_[cuts - margin, cuts + margin])
    codes = np.searchsorted(edges, sampled), np.searchsorted(edges, exact)
    found = []
    for code in range(len(edges) + 1):
        in_sampled, in_exact = (each == code for each in codes)
        if _MIN_CLASS <= in_sampled.sum() + in_exact.sum() < sampled.size + exact.size:
            members = np.r_[sampled[in_sampled], exact[in_exact]]
            label = _describe_class(name, members, cuts, code // 2)
            found.append(_Class(name, label, source, in_sampled, in_exact))
    return found


def _describe_class(name: str, members: NDArray, cuts: Array, cuts_below: int) -> str:
    if members.min() == members.max():
        return f"{name} = {members[0]:.6g}"
    for digits in range(3, 18):  # as few as tell the cuts apart
        texts = [f"{cut:.{digits}g}" for cut in cuts]
        if len(set(texts)) == len(texts):
            break
    if cuts_below == len(cuts):
        return f"{name} > {texts[-1]}"
    lower = f"{texts[cuts_below - 1]} < " if cuts_below else ""
    return f"{lower}{name} < {texts[cuts_below]}"


def _worst_cell(classes: list[_Class], draws: Mapping[str, NDArray], exact_size: float) -> Rows:
    """Return the cell that differs most. Its z allows for the other cells of the same pair."""
    _, owner, n_classes = np.unique(
        [each.name for each in classes], return_inverse=True, return_counts=True
    )
    first, second = np.nonzero(owner[:, None] < owner)
    if not first.size:
        return {}
    sampled, exact = (
        _mean_products(np.array(side, dtype=np.float32))[first, second]
        for side in ([each.sampled for each in classes], [each.exact for each in classes])
    )
    gaps = np.abs(np.arcsin(np.sqrt(sampled)) - np.arcsin(np.sqrt(exact)))  # of equal variance
    rows = {}

    @cache
    def size_of(key: str | int) -> float:
        return effective_size(1.0 * (draws[key] if isinstance(key, str) else classes[key].sampled))

    for cell in np.argsort(-gaps)[:_SCREENED]:
        both = sorted([first[cell], second[cell]])
        a, b = (classes[index] for index in both)
        inside = a.sampled & b.sampled
        # A cell that the chains rarely visit cannot show how long they would stay in it.
        sizes = effective_size(1.0 * inside), *map(size_of, [*both, a.name, b.name])
        size = min(inside.size, *sizes)
        row = _two_shares(inside.mean(), size, (a.exact & b.exact).mean(), exact_size)
        row = worst_of(int(n_classes[owner[both]].prod()), row)
        rows[f"{a.label}, {b.label}", "worst cell"] = _of_pair(row, a.source, b.source)
    worst = max(rows, key=lambda key: abs(rows[key].z))
    return {worst: rows[worst]}


def _two_shares(share: float, size: float, exact: float, exact_size: float) -> Row:
    """Compare two frequencies by the exact conditional test of two Poisson counts.

    Given their sum, the first count is binomial. That holds however rare the event is, and errs
    on the safe side for a common one.
    """
    counts, weight = (share * size, exact * exact_size), size / (size + exact_size)
    if share > exact:
        tail = special.betainc(counts[0], counts[1] + 1, weight)
    else:
        tail = special.betainc(counts[1], counts[0] + 1, 1 - weight) if exact else 1.0
    z = -special.ndtri(np.clip(tail, np.finfo(float).tiny, 0.5)) * np.sign(share - exact)
    error = np.sqrt(sum(counts) / (size * exact_size))
    return Row(float(exact), float(share), float(error), float(z))
