"""Gunel and Dickey's (1974) models of a table, as they are written down."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Tensor
from exactbayes.models.tables.settings import Table

_MOST_TABLES = 2_000_000  # with the same margins: about a second to sum


def textbook_model(table: Table, is_null: bool | None = None) -> pm.Model:
    """Return the model of one hypothesis, or of both with the Bernoulli variable `is_null`."""
    cells = [label[1:-1] for label in labels("", *table.coords.values())]
    with pm.Model(coords={**table.coords, "cell": cells}) as model:
        dims = tuple(table.coords) if table.fixed == "rows" else "cell"
        if is_null is None:
            indicator = pm.Bernoulli("is_null", table.prior_null)
            p = pt.switch(indicator, _independent(table), _associated(table, dims))
        else:
            indicator = pt.constant(int(is_null))
            p = _independent(table) if is_null else _associated(table, dims)
        share = p / p.sum(axis=1, keepdims=True)
        if is_null is None:  # so that rounding leaves the contrasts exactly zero under H0
            share = pt.switch(indicator, model["column_p_h0"], share)
        pm.Deterministic("share", share, dims=tuple(table.coords))
        for name, value in contrasts(table, share, pt).items():
            pm.Deterministic(name, value)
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


def prior_shapes(table: Table) -> dict[str, Array]:
    """Return the shapes of every Dirichlet and gamma prior that a sampling plan may use."""
    cells = np.full(table.counts.shape, table.concentration)
    n_rows, n_columns = cells.shape
    return {
        "row_p_h0": cells.sum(axis=1) - (n_columns - 1),
        "column_p_h0": cells.sum(axis=0) - (n_rows - 1),
        "total_h0": np.array(cells.sum() - (n_rows - 1) * (n_columns - 1)),
        "p_h1": cells.reshape(table.observed.shape),
        "total_h1": np.array(cells.sum()),
    }


def prior_rate(table: Table) -> Array:
    """Return the rate of both gamma priors."""
    return np.array(prior_shapes(table)["total_h1"] / table.expected_total)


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
    shapes, log_pmf = prior_shapes(table), stats.dirichlet_multinomial.logpmf
    k = np.arange(max(0, rows[0] - columns[1]), min(rows[0], columns[0]) + 1)
    tables = np.column_stack([k, rows[0] - k, columns[0] - k, rows[1] - columns[0] + k])
    null = log_pmf(rows, shapes["row_p_h0"], total) + log_pmf(columns, shapes["column_p_h0"], total)
    return np.array([null, special.logsumexp(log_pmf(tables, shapes["p_h1"], total))])


def _independent(table: Table) -> Tensor:
    """Add H0's variables, and return the cells' probabilities, or their means if none is fixed."""
    shapes, (row, column) = prior_shapes(table), table.coords
    columns = pm.Dirichlet("column_p_h0", shapes["column_p_h0"], dims=column)
    if table.fixed == "rows":
        return np.ones(table.counts.shape) * columns
    p = pm.Dirichlet("row_p_h0", shapes["row_p_h0"], dims=row)[:, None] * columns
    return p * _total(table, "total_h0")


def _associated(table: Table, dims: Any) -> Tensor:
    """Add H1's variables, and return as `_independent` does."""
    p = pm.Dirichlet("p_h1", prior_shapes(table)["p_h1"], dims=dims).reshape(table.counts.shape)
    if table.side:  # the rows are exchangeable, so putting them in order cuts the prior to a side
        p = pt.switch(table.side * (p[1, 1] - p[0, 1]) >= 0, p, p[::-1])
    return p * _total(table, "total_h1")


def _total(table: Table, name: str) -> Tensor:
    if table.fixed != "none":
        return 1
    return pm.Gamma(name, alpha=prior_shapes(table)[name], beta=prior_rate(table))
