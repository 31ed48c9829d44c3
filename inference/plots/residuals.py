"""Whether the observations scatter as the model says that they should."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

from exactbayes.inference.plots import canvas
from exactbayes.inference.plots.canvas import EXACT, GUIDE, SAMPLED
from exactbayes.inference.plots.sources import refitted, thinned

_DRAWS = 1000  # they resolve a residual out to 3.3
_EXTREMES = 20  # in each tail, always shown: thinning would hide the very outliers that matter


def plot_residuals(result: Any) -> Figure:
    """Plot residuals against fitted values, and against the quantiles of a standard normal.

    A measurement's residual is its distance from the prediction of all the other rows, in that
    prediction's sds. Counts, outcomes and an ANOVA have randomised quantile residuals (Dunn and
    Smyth 1996) from posterior predictive draws. Under the model both are about standard normal.
    """
    table, kind = residuals(result)
    figure, (scatter, quantiles) = canvas.panels(["against fitted values", "normal QQ plot"], 2.9)
    ranked = table.sort_values("residual").assign(rank=np.arange(1, len(table) + 1))
    shown = pd.concat([ranked.head(_EXTREMES), thinned(ranked), ranked.tail(_EXTREMES)])
    shown = shown.drop_duplicates("rank").sort_values("rank")
    rank, size = shown["rank"], len(table)
    expected = special.ndtri((rank - 0.5) / size)
    band = special.ndtri(stats.beta.ppf([[0.025], [0.975]], rank, size + 1 - rank))
    quantiles.fill_between(expected, *band, color=SAMPLED, alpha=0.2, lw=0)
    quantiles.plot(expected, expected, color=GUIDE, lw=1)
    scatter.axhline(0, color=GUIDE, lw=1)
    for axes, x in (scatter, shown["fitted"]), (quantiles, expected):
        axes.plot(x, shown["residual"], ".", color=EXACT, alpha=0.7, markersize=4)
    scatter.set(xlabel="fitted value", ylabel=f"{kind} residual")
    quantiles.set_xlabel("normal quantile; pointwise 95% band")
    return figure


def residuals(result: Any) -> tuple[pd.DataFrame, str]:
    """Return each observation's ``fitted`` value and ``residual``, and the kind of residual."""
    exact = refitted(result)
    model = exact.fitted_model()
    if hasattr(model, "slab_scale"):
        raise ValueError("a test has no residuals: fit the same data as a regression")
    (observed,) = model.observed.values()
    if hasattr(exact, "loo") and not getattr(model, "is_discrete", False):
        loo = exact.loo()
        fitted, values, kind = loo.mean, (observed - loo.mean) / loo.sd, "leave-one-out"
    else:
        draws, kind = _predictive_draws(result, exact, model), "quantile"
        below, ties = (draws < observed).sum(axis=0), (draws == observed).sum(axis=0)
        jitter = np.random.default_rng(0).random(len(observed))
        fitted = draws.mean(axis=0)
        values = special.ndtri((below + jitter * (ties + 1)) / (len(draws) + 1))
    return pd.DataFrame({"fitted": np.ravel(fitted), "residual": np.ravel(values)}), kind


def _predictive_draws(result: Any, exact: Any, model: Any) -> np.ndarray:
    """Return (n_draws, n_obs) new responses. Only a sampler draws all of an ANOVA's effects."""
    from exactbayes.inference.nuts.sampler import sample
    from exactbayes.inference.workflow.draws import exact_draws

    idata = getattr(result, "idata", None)
    if idata is None or "posterior_predictive" not in idata.children:
        is_anova = not hasattr(exact, "predict")
        idata = sample(model, seed=0) if is_anova else exact_draws(exact, _DRAWS, 1, seed=0)
    if "posterior_predictive" not in idata.children:
        raise ValueError("the rows are too many for residuals from predictive draws")
    return np.asarray(idata["posterior_predictive"]["y"]).reshape(-1, len(model.observed["y"]))
