"""Both models of a table on one set of coordinates, in which each is roughly standard normal.

A Dirichlet variable is broken into sticks, whose logits are centred and scaled by the counts. H0
needs fewer coordinates than H1, and gives the rest a standard normal pseudo-prior (Carlin and Chib
1995), so that the sum over the hypotheses is one smooth hill.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.point_null.sampled.coordinates import (
    add_coordinates,
    draw_case,
    observe_rest,
)
from exactbayes.models.tables.sampled import pymc_model
from exactbayes.models.tables.sampled.density import TableDensity, by_case
from exactbayes.models.tables.settings import Table

_LARGEST_TOTAL = 1e10  # beyond it log n! rounds by more than `validate` allows between densities


def sampling_form(table: Table, is_null: bool | None = None) -> SamplingForm:
    """Return the form of both hypotheses, or of one."""
    if table.counts.sum() > _LARGEST_TOTAL:
        raise ValueError(f"the samplers take a table of at most {_LARGEST_TOTAL:g} observations")
    priors = {True: table.prior_null, False: 1 - table.prior_null}
    priors = priors if is_null is None else {is_null: 1.0}
    size = _n_sticks(table, all(priors)) + (table.fixed == "none")
    rows = [_sticks(table, null, prior, size) for null, prior in priors.items()]
    sticks, numbers = map(np.array, zip(*rows, strict=True))
    with pm.Model() as model:
        z, data = add_coordinates(size), (pm.Data("sticks", sticks), pm.Data("numbers", numbers))
        observe_rest(z, TableDensity()(z, *data), float(table.counts.sum()))
    complete = partial(_complete, table, list(priors), sticks, numbers)
    return SamplingForm(model, complete, by_algebra=("is_null",))


def _dirichlets(table: Table, is_null: bool) -> dict[str, tuple[Array, Array]]:
    """Return the prior shapes and the counts of the Dirichlet variables that the data see."""
    shapes, y = pymc_model.prior_shapes(table, is_null), table.counts
    own = shapes["share_h1"]
    shares = (own[table.largest_row], y.sum(axis=0)) if is_null else (own, y)
    rows = {"row_p": (shapes["row_p"], y.sum(axis=1))} if "row_p" in shapes else {}
    return {**rows, "share_h1": shares}


def _n_sticks(table: Table, is_null: bool) -> int:
    return sum(y[..., 1:].size for _, y in _dirichlets(table, is_null).values())


def _sticks(table: Table, is_null: bool, probability: float, size: int) -> tuple[Array, Array]:
    """State one hypothesis, whose log density is -Σ taken softplus(-u) + left softplus(u).

    Returns
    -------
    sticks
        (6, size): taken, left, centre, width, whether the coordinate is idle, and gap. The logits
        are u = centre + width z, or if one-sided centre + width z[0] + gap softplus(shift + z[1]).
        If nothing is fixed, the first u is instead the log of the expected total.
    numbers
        That shift; the shape and rate of the total's gamma posterior; and the terms of the log
        density in u, and of the log of |du / dz|, that are free of z.
    """
    y = table.observed
    log_constant, parts = np.log(probability) - special.gammaln(y + 1).sum(), []
    for shapes, counts in _dirichlets(table, is_null).values():
        powers = shapes + counts
        parts.append([powers[..., :-1].ravel(), powers[..., :0:-1].cumsum(-1)[..., ::-1].ravel()])
        log_constant -= _log_beta(shapes)
    taken, left = np.concatenate(parts, axis=1)
    centre, width, shift = np.log(taken / left), np.sqrt(1 / taken + 1 / left), 0.0
    gap: Array = np.zeros(size)
    log_jacobian, power, rate = np.log(width).sum(), 0.0, 0.0
    if table.side and not is_null:
        centre, width, gap, shift = _one_sided_map(taken, left, table.side)
        log_jacobian, log_constant = np.log(width[0] * np.ptp(gap)), log_constant + np.log(2)
    columns = np.array([taken, left, centre, width])
    if table.fixed == "none":
        a, b = pymc_model.prior_shapes(table, is_null)["total"], pymc_model.prior_rate(table)
        power, rate = float(a + y.sum()), float(b + 1)
        columns = np.c_[[0, 0, np.log(power / rate), power**-0.5], columns]
        log_constant += a * np.log(b) - special.gammaln(a)
        log_jacobian -= np.log(power) / 2
    else:
        log_constant += special.gammaln(y.sum(axis=-1) + 1).sum()
    if table.fixed == "both":
        log_constant -= pymc_model.log_margin_probabilities(table)[1 - is_null]
    is_idle = np.arange(size) >= columns.shape[1]
    sticks = np.vstack([np.pad(columns, [(0, 0), (0, is_idle.sum())]), is_idle, gap])
    return np.ascontiguousarray(sticks), np.array([shift, power, rate, log_constant, log_jacobian])


def _one_sided_map(taken: Array, left: Array, side: int) -> tuple[Array, Array, Array, float]:
    """State two logits as their weighted mean, and a gap that keeps its sign."""
    sizes = taken + left
    excess = taken[0] - sizes[0] * taken.sum() / sizes.sum()
    if is_against := side * excess < 0:  # the posterior then clings to equal rates
        taken, left = np.outer([taken.sum(), left.sum()], sizes / sizes.sum())
    logits, precisions = np.log(taken / left), taken * left / sizes
    weights, sd = precisions / precisions.sum(), np.sqrt(np.sum(1 / precisions))
    score = side * (excess * sd if is_against else (logits[0] - logits[1]) / sd)
    typical = np.exp(np.arcsinh(score / 2))  # near the mean of N(score, 1) cut at zero
    centre, width = np.full(2, weights @ logits), np.full(2, precisions.sum() ** -0.5)
    return centre, width, side * sd * weights[::-1] * [1, -1], typical + np.log(-np.expm1(-typical))


def _complete(
    table: Table,
    cases: list[bool],
    sticks: Array,
    numbers: Array,
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    """Draw the hypothesis, and from their prior any variables that it leaves idle."""
    z = np.array(draws["coordinates"], order="C")
    log_cases, log_extra, u = by_case(z, sticks, numbers)
    chosen, log_ratio = draw_case(log_cases, log_extra, rng)
    is_null = np.array(cases)[chosen]
    completed: dict[str, Any] = {"is_null": 1 * is_null}
    for k, null in enumerate(cases):
        values, log_volume = _variables(table, null, u[:, k], rng)
        used = chosen == k
        log_ratio[used] += log_volume[used]
        for name, x in values.items():
            completed.setdefault(name, x)[used] = x[used]
    own = completed["share_h1"]
    share = np.where(is_null[:, None, None], own[:, [table.largest_row]], own)
    if table.side:  # under H1 the form has the rows in order, and the model in either order
        is_swapped = ~is_null & (rng.random(len(z)) < 0.5)
        own[is_swapped] = own[is_swapped, ::-1]
        log_ratio -= ~is_null * np.log(2)
    contrasts = pymc_model.contrasts(table, share, np)
    return Completion({**completed, "share": share, **contrasts}, log_ratio)


def _variables(
    table: Table, is_null: bool, u: Array, rng: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Return one hypothesis' variables, and the log density of idle ones less the log Jacobian."""
    size, values = len(u), {}
    log_volume: Array = np.zeros(size)
    if table.fixed == "none":
        values["total"], log_volume, u = np.exp(u[:, 0]), -u[:, 0], u[:, 1:]
    for name, (_, y) in _dirichlets(table, is_null).items():
        own, u = np.split(u, [y[..., 1:].size], axis=1)
        values[name] = _join_sticks(own.reshape(size, *y.shape[:-1], -1))
        log_volume -= np.log(values[name]).reshape(size, -1).sum(axis=1)
    if is_null:
        shapes = pymc_model.prior_shapes(table, False)["share_h1"][1:]
        idle = rng.gamma(shapes, size=(size, *shapes.shape))
        idle /= idle.sum(axis=-1, keepdims=True)
        log_volume += special.xlogy(shapes - 1, idle).sum(axis=(1, 2)) - _log_beta(shapes)
        values["share_h1"] = np.insert(idle, table.largest_row, values["share_h1"], axis=1)
    return values, log_volume


def _log_beta(shapes: Array) -> float:
    """Sum the log normalising constants of Dirichlets along the last axis."""
    return special.gammaln(shapes).sum() - special.gammaln(shapes.sum(axis=-1)).sum()


def _join_sticks(u: Array) -> Array:
    """Turn (..., k - 1) logits of the share that each stick takes into (..., k) probabilities."""
    zero = np.zeros_like(u[..., :1])
    log_left = np.concatenate([zero, special.log_expit(-u).cumsum(axis=-1)], axis=-1)
    return np.exp(log_left + np.concatenate([special.log_expit(u), zero], axis=-1))
