"""Evidences, Bayes factors and the probabilities that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from exactbayes.inference.comparison.compare import Comparison
from exactbayes.inference.plots import canvas
from exactbayes.inference.plots.canvas import EXACT, FLAGGED, GUIDE, MAX_ROWS, SAMPLED, plain
from exactbayes.inference.plots.sources import exact_of
from exactbayes.models.core.result import Exact

if TYPE_CHECKING:
    from exactbayes.inference.marginal_likelihood import Evidence

_GUIDES = {"1/10": 1 / 10, "1/3": 1 / 3, "1": 1, "3": 3, "10": 10}  # Jeffreys's grades of evidence
_SCALES_SHOWN = 1 / 16, 8  # times a test's own: the range of a regression's table


def plot_evidence(estimates: Mapping[str, Evidence] | Any, exact: Any = None) -> Figure:
    """Plot named estimates, or a validation's, with 95% error bars against the exact value."""
    if not isinstance(estimates, Mapping):
        if getattr(estimates, "evidence", None) is None:
            raise ValueError("estimates must be evidences by name, or a validation that has one")
        return plot_evidence({"estimate": estimates.evidence}, estimates.exact)
    figure, axes = canvas.labelled_rows(
        f"{name}{'' if each.reliable else ' (unreliable)'}" for name, each in estimates.items()
    )
    for row, each in enumerate(estimates.values()):
        colour, error = SAMPLED if each.reliable else FLAGGED, 1.96 * each.standard_error
        axes.errorbar(each.log_evidence, row, xerr=error, fmt="o", color=colour, capsize=3)
    axes.set_xlabel("log evidence, with 95% interval")
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.locator_params(axis="x", nbins=5)
    truth = exact.log_evidence if isinstance(exact, Exact) else exact
    if truth is not None:
        axes.axvline(truth, color=EXACT, lw=1)
        axes.annotate("exact", (truth, 1.02), xycoords=axes.get_xaxis_transform(), ha="center")
    return figure


def plot_bayes_factor(table: Any, term: str | None = None) -> Figure:
    """Plot a Bayes factor against the width of the prior, with the result's own width marked.

    Parameters
    ----------
    table
        A result, or any table from ``bayes_factor_by_scale`` or ``bayes_factor_by_n``.
    term
        Of a regression or an ANOVA. A regression that has one term needs none.
    """
    own, label = None, "scale of the prior"
    if not isinstance(table, pd.DataFrame):
        table, own, label = _robustness(exact_of(table), term)
    figure, axes = canvas.panel()
    axes.plot(table.index, table["log_bf10"], color=SAMPLED, marker="." if len(table) < 30 else "")
    if table.index.name == "n":
        axes.set_xlabel("observations")
        axes.locator_params(axis="x", integer=True)
    else:
        axes.set_xlabel(plain(label, 70))
        canvas.log_x(axes, table.index.min(), table.index.max())
    if own is not None:
        text = f"your prior, scale {own[0]:.3g}: BF10 = {_as_factor(own[1])}"
        axes.plot(*own, "o", color=FLAGGED, label=text)
        canvas.legend(figure)
    _label_bayes_factors(axes)
    return figure


def plot_probabilities(result: Any) -> Figure:
    """Plot the probabilities of compared models, of terms, of a test's hypotheses, or a Series."""
    values, errors = result, None
    if isinstance(result, Comparison):
        shown = result.table.head(MAX_ROWS)
        values, errors = shown["probability"], 1.96 * shown["probability_error"]
    elif not isinstance(result, pd.Series):
        if hasattr(exact := exact_of(result), "inclusion"):
            values = exact.inclusion.sort_values(ascending=False, kind="stable")
        elif hasattr(exact, "prob_null"):
            values = pd.Series({"H0": exact.prob_null, "H1": 1 - exact.prob_null})
        else:
            raise ValueError("only a test, an ANOVA, a selection or a comparison has probabilities")
    values = values.head(MAX_ROWS)
    figure, axes = canvas.labelled_rows(values.index)
    bars = axes.barh(range(len(values)), values.fillna(0), xerr=errors, color=SAMPLED)
    axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=3)
    axes.set(xlabel="posterior probability", xlim=(0, 1.1), xticks=np.linspace(0, 1, 6))
    return figure


def _robustness(exact: Any, term: str | None) -> tuple[pd.DataFrame, tuple[float, float], str]:
    """Return the curve, the result's own scale and log Bayes factor, and what the scale is."""
    model = exact if hasattr(exact, "by_scale") else exact.fitted_model()  # a loaded test has it
    if hasattr(model, "slab_scale"):
        own = model.slab_scale
        table = exact.by_scale if model is exact else model.bayes_factor_by_scale()
        shown = table.loc[own * _SCALES_SHOWN[0] : own * _SCALES_SHOWN[1]]
        return shown, (own, exact.log_bf10), "scale of the prior under H1"
    if not hasattr(model, "bayes_factor_by_scale"):
        raise ValueError(f"a {type(model).__name__} has no Bayes factor of its own to plot")
    if term is None and hasattr(model, "design"):
        term, *others = [each for each in model.design.terms if each != "Intercept"] or [None]
        if others or term is None:
            raise ValueError(f"name the term to test, one of {list(model.design.terms)}")
    table = model.bayes_factor_by_scale(term)
    return table, (1, table["log_bf10"][1]), f"{table.attrs['scaled']}, as a multiple of yours"


def _label_bayes_factors(axes: Axes) -> None:
    """Label an axis of natural logs with the factors themselves, and rule it at 1, 3 and 10."""
    low, high = axes.get_ylim()
    guides = {text: np.log(value) for text, value in _GUIDES.items()}
    shown = {t: y for t, y in guides.items() if (y >= 0 or low < 0) and (y <= 0 or high > 0)}
    for y in shown.values():
        axes.axhline(y, color=GUIDE, lw=1, ls="--" if y else "-", zorder=0)
    low, high = min(low, *shown.values()), max(high, *shown.values())
    low, high = low - (high - low) / 25, high + (high - low) / 25
    powers = MaxNLocator(6, integer=True).tick_values(low / np.log(10), high / np.log(10))
    ticks = {_as_factor(y): y for y in np.round(powers) * np.log(10) if low <= y <= high}
    ticks |= shown if high - low < 22 else {}  # on a longer axis their labels would collide
    axes.set_yticks(list(ticks.values()), list(ticks))
    axes.set(ylim=(low, high), ylabel="BF10 (above 1 favours H1)")


def _as_factor(log_bf: float) -> str:
    """Write a Bayes factor to three digits, however far it lies beyond floating point."""
    power = round(log_bf / np.log(10), 9)
    if abs(power) < 3:
        return f"1/{10**-power:.0f}" if power in (-1, -2) else f"{10**power:.3g}"
    return f"{10 ** (power % 1):.3g}e{power // 1:.0f}"
