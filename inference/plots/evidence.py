"""Evidences, Bayes factors and the probabilities that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from exactbayes.inference.comparison.compare import Comparison
from exactbayes.inference.plots.canvas import EXACT, FLAGGED, GUIDE, SAMPLED, panel, plain
from exactbayes.models.core.result import Exact

if TYPE_CHECKING:
    from exactbayes.inference.marginal_likelihood import Evidence

_MAX_BARS = 30


def plot_evidence(estimates: Mapping[str, Evidence], exact: Exact | float | None = None) -> Figure:
    """Plot named estimates with 95% error bars, against the exact value if there is one."""
    figure, axes = panel(height=1.1 + 0.4 * len(estimates))
    for row, each in enumerate(estimates.values()):
        colour = SAMPLED if each.reliable else FLAGGED
        axes.errorbar(
            each.log_evidence,
            row,
            xerr=1.96 * each.standard_error,
            fmt="o",
            color=colour,
            capsize=3,
        )
    names = [
        plain(name) + ("" if each.reliable else " (unreliable)") for name, each in estimates.items()
    ]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="log evidence, with 95% interval", ylim=(len(names) - 0.5, -0.5))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.locator_params(axis="x", nbins=5)
    truth = exact.log_evidence if isinstance(exact, Exact) else exact
    if truth is not None:
        axes.axvline(truth, color=EXACT, lw=1)
        axes.annotate("exact", (truth, 1.02), xycoords=axes.get_xaxis_transform(), ha="center")
    return figure


def plot_bayes_factor(table: pd.DataFrame) -> Figure:
    """Plot a test's ``bayes_factor_by_scale()`` or ``bayes_factor_by_n()``."""
    figure, axes = panel()
    axes.plot(table.index, table["log_bf10"], color=SAMPLED, marker="." if len(table) < 30 else "")
    axes.axhline(0, color=GUIDE, lw=1)
    by_n = table.index.name == "n"
    axes.set(
        xscale="linear" if by_n else "log",
        xlabel="observations" if by_n else f"slab {plain(table.index.name)}",
        ylabel="log BF10 (above 0 favours H1)",
    )
    return figure


def plot_probabilities(result: Comparison | pd.Series) -> Figure:
    """Plot the probabilities of compared models, or a Series such as ``exact().inclusion``."""
    if isinstance(result, Comparison):
        shown = result.table.head(_MAX_BARS)
        values, errors = shown["probability"], 1.96 * shown["probability_error"]
    else:
        values, errors = result.head(_MAX_BARS), None
    figure, axes = panel(height=1.0 + 0.3 * len(values))
    rows = np.arange(len(values))
    bars = axes.barh(rows, values.fillna(0), xerr=errors, color=SAMPLED)
    axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=3)
    axes.set_yticks(rows, [plain(name) for name in values.index])
    axes.set(xlabel="posterior probability", xlim=(0, 1.1), xticks=np.linspace(0, 1, 6))
    axes.invert_yaxis()
    return figure
