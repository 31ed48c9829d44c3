"""Both models of a table on one set of coordinates, in which each is roughly standard normal.

A Dirichlet variable is broken into sticks, whose logits are centred and scaled by the counts. H0
needs fewer coordinates than H1, and gives the rest a standard normal pseudo-prior (Carlin and Chib
1995), so that the sum over the hypotheses is one smooth hill.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.point_null.sampled.likelihood import Tensor, as_tensors, log_sum
from exactbayes.models.tables.sampled import pymc_model
from exactbayes.models.tables.settings import Table

_START_DF = 4.0  # SMC starts from a Student t, whose tails cover those of an empty cell
_LARGEST_TOTAL = 1e10  # beyond it log n! rounds by more than `validate` allows between densities
_NUMPY = SimpleNamespace(softplus=special.softplus, exp=np.exp)


class Sticks(NamedTuple):
    """One hypothesis, with a log density of -Σ taken softplus(-u) + left softplus(u) in logits u.

    Attributes
    ----------
    taken, left, centre, width
        (n_sticks,). u = centre + width z, but for the gap of a one-sided test.
    gap
        (2,) how the logits move with that gap, which is softplus(shift + z[0]).
    total
        (4,) shape, rate, centre and width for the log of the expected total.
    log_constant, log_jacobian
        The terms of the log density in u, and of the log of |du / dz|, that are free of z.
    """

    taken: Tensor
    left: Tensor
    centre: Tensor
    width: Tensor
    gap: Tensor
    shift: Tensor
    total: Tensor
    log_constant: Tensor
    log_jacobian: Tensor


def sampling_form(table: Table, is_null: bool | None = None) -> SamplingForm:
    """Return the form of both hypotheses, or of one."""
    if table.counts.sum() > _LARGEST_TOTAL:
        raise ValueError(f"the samplers take a table of at most {_LARGEST_TOTAL:g} observations")
    priors = {True: table.prior_null, False: 1 - table.prior_null}
    priors = priors if is_null is None else {is_null: 1.0}
    cases = {null: _sticks(table, null, prior) for null, prior in priors.items()}
    size = max(_n_sticks(table, null) for null in cases) + (table.fixed == "none")
    with pm.Model() as model:
        z = pm.StudentT("coordinates", nu=_START_DF, shape=size)
        data = {null: as_tensors(each, f"h{1 - null}_{{}}") for null, each in cases.items()}
        log_cases = [_evaluate(table, null, each, z, pt)[0] for null, each in data.items()]
        # The Student t stands in for the prior, and the likelihood makes up for it.
        rest = log_sum(pt.stack(log_cases)) - pm.logp(pm.StudentT.dist(nu=_START_DF), z).sum()
        total = pm.Data("total_data", table.counts.sum())
        pm.CustomDist("statistic", rest, logp=lambda _, rest: rest, observed=total)
    return SamplingForm(model, partial(_complete, table, cases), by_algebra=("is_null",))


def _dirichlets(table: Table, is_null: bool) -> dict[str, tuple[Array, Array]]:
    """Return the prior shapes and the counts of the Dirichlet variables that the data see."""
    shapes, y = pymc_model.prior_shapes(table, is_null), table.counts
    own = shapes["share_h1"]
    shares = (own[table.largest_row], y.sum(axis=0)) if is_null else (own, y)
    rows = {"row_p": (shapes["row_p"], y.sum(axis=1))} if "row_p" in shapes else {}
    return {**rows, "share_h1": shares}


def _n_sticks(table: Table, is_null: bool) -> int:
    return sum(y[..., 1:].size for _, y in _dirichlets(table, is_null).values())


def _sticks(table: Table, is_null: bool, probability: float) -> Sticks:
    y = table.observed
    log_constant, parts = np.log(probability) - special.gammaln(y + 1).sum(), []
    for shapes, counts in _dirichlets(table, is_null).values():
        powers = shapes + counts
        parts.append([powers[..., :-1].ravel(), powers[..., :0:-1].cumsum(-1)[..., ::-1].ravel()])
        log_constant -= _log_beta(shapes)
    taken, left = np.concatenate(parts, axis=1)
    centre, width, shift = np.log(taken / left), np.sqrt(1 / taken + 1 / left), 0.0
    gap: Array = np.zeros(2)
    log_jacobian, total = np.log(width).sum(), np.zeros(4)
    if table.side and not is_null:
        centre, width, gap, shift = _one_sided_map(taken, left, table.side)
        log_jacobian, log_constant = np.log(width[0] * np.ptp(gap)), log_constant + np.log(2)
    if table.fixed == "none":
        shape, rate = pymc_model.prior_shapes(table, is_null)["total"], pymc_model.prior_rate(table)
        power = shape + y.sum()
        total = np.array([power, rate + 1, np.log(power / (rate + 1)), power**-0.5])
        log_constant += shape * np.log(rate) - special.gammaln(shape)
        log_jacobian += np.log(total[3])
    else:
        log_constant += special.gammaln(y.sum(axis=-1) + 1).sum()
    if table.fixed == "both":
        log_constant -= pymc_model.log_margin_probabilities(table)[1 - is_null]
    return Sticks(taken, left, centre, width, gap, shift, total, log_constant, log_jacobian)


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


def _evaluate(table: Table, is_null: bool, sticks: Sticks, z: Tensor, xp: Any) -> tuple:
    """Return log p(z, data, hypothesis), the part that is not the model's, u and the log total."""
    n, log_extra, log_density, log_total = _n_sticks(table, is_null), sticks.log_jacobian, 0, None
    if table.fixed == "none":
        log_total, z = sticks.total[2] + sticks.total[3] * z[..., 0], z[..., 1:]
        log_density = sticks.total[0] * log_total - sticks.total[1] * xp.exp(log_total)
    if table.side and not is_null:
        free = sticks.shift + z[..., :1]
        u = sticks.centre + sticks.width * z[..., 1:] + sticks.gap * xp.softplus(free)
        log_extra = log_extra - xp.softplus(-free)[..., 0]
    else:
        u = sticks.centre + sticks.width * z[..., :n]
    if is_null:
        log_extra = log_extra - (z[..., n:] ** 2 + np.log(2 * np.pi)).sum(axis=-1) / 2
    log_density -= (sticks.taken * xp.softplus(-u) + sticks.left * xp.softplus(u)).sum(axis=-1)
    return sticks.log_constant + log_density + log_extra, log_extra, u, log_total


def _complete(
    table: Table, cases: dict[bool, Sticks], draws: Draws, rng: np.random.Generator
) -> Completion:
    """Draw the hypothesis, and from their prior any variables that it leaves idle."""
    z = draws["coordinates"]
    found = {null: _evaluate(table, null, each, z, _NUMPY) for null, each in cases.items()}
    log_shares = special.log_softmax([each[0] for each in found.values()], axis=0)
    chosen = np.argmax(log_shares + rng.gumbel(size=log_shares.shape), axis=0)
    is_null, log_ratio = np.array(list(cases))[chosen], log_shares[chosen, np.arange(len(z))]
    completed: dict[str, Any] = {"is_null": 1 * is_null}
    for null, (_, log_extra, u, log_total) in found.items():
        values, log_volume = _variables(table, null, u, log_total, rng)
        used = is_null == null
        log_ratio[used] += (log_volume - log_extra)[used]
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
    table: Table, is_null: bool, u: Array, log_total: Array | None, rng: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Return one hypothesis' variables, and the log density of idle ones less the log Jacobian."""
    size, values, log_volume = len(u), {}, np.zeros(len(u))
    for name, (_, y) in _dirichlets(table, is_null).items():
        own, u = np.split(u, [y[..., 1:].size], axis=1)
        values[name] = _join_sticks(own.reshape(size, *y.shape[:-1], -1))
        log_volume -= np.log(values[name]).reshape(size, -1).sum(axis=1)
    if log_total is not None:
        values["total"], log_volume = np.exp(log_total), log_volume - log_total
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
