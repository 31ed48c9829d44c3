"""Gunel and Dickey's (1974) models of a table, as the rows' probabilities and the shares in each.

A Dirichlet over the cells is one over the rows, times one within each row. So both hypotheses can
use the same variables, which lets a sampler pass from one to the other: under H0 all rows have the
shares of the largest, and only the others' own shares are idle.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Tensor
from exactbayes.models.point_null.sampled.slice_steps import take_slice_steps
from exactbayes.models.tables.settings import Table

_MOST_TABLES = 2_000_000  # with the same margins: about a second to sum


def textbook_model(table: Table, is_null: bool | None = None) -> pm.Model:
    """Return the model of one hypothesis, or of both with the Bernoulli variable `is_null`."""
    cells = [label[1:-1] for label in labels("", *table.coords.values())]
    with pm.Model(coords={**table.coords, "cell": cells}) as model:
        indicator = pm.Bernoulli("is_null", table.prior_null) if is_null is None else int(is_null)
        null, alternative = prior_shapes(table, True), prior_shapes(table, False)
        shapes = {name: _choose(indicator, null[name], alternative[name]) for name in null}
        p = share = pm.Deterministic(
            "share", _share(table, shapes["share_h1"], indicator), dims=tuple(table.coords)
        )
        if table.fixed != "rows":
            p = p * pm.Dirichlet("row_p", shapes["row_p"], dims="row")[:, None]
        if table.fixed == "none":
            p = p * pm.Gamma("total", alpha=shapes["total"], beta=prior_rate(table))
        for name, value in contrasts(table, share, pt).items():
            pm.Deterministic(name, value)
        dims = tuple(table.coords) if table.fixed == "rows" else "cell"
        # As floats, since `pm.Data` would wrap whole numbers round to 32 bits.
        counts = pm.Data("counts_data", np.array(table.observed), dims=dims)
        p, totals = p.reshape(table.observed.shape), table.observed.sum(axis=-1).astype(np.int64)
        if table.fixed == "none":
            pm.Poisson("counts", p, observed=counts, dims=dims)
        else:
            pm.Multinomial("counts", totals, p, observed=counts, dims=dims)
        if table.fixed == "both":
            pm.Potential("given_margins", -pt.switch(indicator, *log_margin_probabilities(table)))
    return model


def prior_shapes(table: Table, is_null: bool) -> dict[str, Array]:
    """Return the shapes of the Dirichlet and gamma priors of one hypothesis, by variable."""
    cells = np.full(table.counts.shape, table.concentration)
    lost_rows, lost_columns = is_null * (np.array(cells.shape) - 1)
    shapes = {"share_h1": cells.copy()}
    if is_null:
        shapes["share_h1"][table.largest_row] = cells.sum(axis=0) - lost_rows
    if table.fixed != "rows":
        shapes["row_p"] = cells.sum(axis=1) - lost_columns
    if table.fixed == "none":
        shapes["total"] = np.array(cells.sum() - lost_rows * lost_columns)
    return shapes


def prior_rate(table: Table) -> Array:
    """Return the rate of the gamma prior, under both hypotheses."""
    return np.array(prior_shapes(table, False)["total"] / table.expected_total)


def contrasts(table: Table, share: Tensor, xp: Any) -> dict[str, Tensor]:
    """Return the contrasts of (..., 2, 2) shares, with `xp` as NumPy or as PyTensor."""
    if table.counts.shape != (2, 2):
        return {}
    log_odds = xp.log(share[..., 1]) - xp.log(share[..., 0])
    found = {"log_odds_ratio": log_odds[..., 1] - log_odds[..., 0]}
    if table.with_risk_difference:
        found["risk_difference"] = share[..., 1, 1] - share[..., 0, 1]
    return found


def log_margin_probabilities(table: Table) -> Array:
    """Return log P(both margins | the total) of a 2 × 2 table, under H0 and under H1."""
    rows, columns, total = table.counts.sum(axis=1), table.counts.sum(axis=0), table.counts.sum()
    if min(*rows, *columns) >= _MOST_TABLES:
        raise ValueError(f"with both margins fixed, PyMC needs a margin below {_MOST_TABLES:,}")
    shapes, log_pmf = prior_shapes(table, True), stats.dirichlet_multinomial.logpmf
    k = np.arange(max(0, rows[0] - columns[1]), min(rows[0], columns[0]) + 1)
    tables = np.column_stack([k, rows[0] - k, columns[0] - k, rows[1] - columns[0] + k])
    null = log_pmf(rows, shapes["row_p"], total)
    null += log_pmf(columns, shapes["share_h1"][table.largest_row], total)
    cells = prior_shapes(table, False)["share_h1"].ravel()
    return np.array([null, special.logsumexp(log_pmf(tables, cells, total))])


def _choose(indicator: Tensor, null: Array, alternative: Array) -> Tensor:
    if isinstance(indicator, int) or np.array_equal(null, alternative):
        return null if indicator == 1 else alternative
    return pt.switch(indicator, null, alternative)


def _share(table: Table, shapes: Tensor, indicator: Tensor) -> Tensor:
    """Add the variable of the shares within rows, and return the shares that the data see."""
    dims, every_row = tuple(table.coords), np.ones(table.counts.shape)
    if indicator == 1:
        return every_row * pm.Dirichlet("share_h0", shapes[table.largest_row], dims=dims[1])
    if indicator == 0:
        return _in_order(pm.Dirichlet("share_h1", shapes, dims=dims), table.side)
    take_slice_steps(own := pm.Dirichlet("share_h1", shapes, dims=dims))
    return pt.switch(indicator, every_row * own[table.largest_row], _in_order(own, table.side))


def _in_order(own: Tensor, side: int) -> Tensor:
    """Cut the prior of two exchangeable rows to one side, if any, by putting them in order."""
    return pt.switch(side * (own[1, 1] - own[0, 1]) >= 0, own, own[::-1]) if side else own
