"""What a fitted model says about the data."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from numpy.typing import ArrayLike

from exactbayes.inference.plots.canvas import EXACT, FLAGGED, GUIDE, SAMPLED, panel, plain
from exactbayes.models.core.checks import as_array, check_same_rows

_GRID_POINTS = 200
_MAX_POINTS = 2000


def plot_fit(fit: Any, x: Any, y: ArrayLike, prob: float = 0.95) -> Figure:
    """Plot data with the intervals for the latent mean and for a new observation.

    Parameters
    ----------
    fit
        Anything with ``predict(new, prob)``: an exact result or a comparison of models.
    x
        The inputs, as ``predict`` takes them. One column of numbers or dates gives a curve;
        otherwise the observations are plotted against the predicted means.
    """
    check_same_rows(x=x, y=y)
    shown = np.unique(np.linspace(0, len(x) - 1, _MAX_POINTS, dtype=int))
    inputs, observed = pd.DataFrame(x).iloc[shown], np.ravel(y)[shown]
    is_labelled = hasattr(x, "columns") or getattr(x, "name", None) is not None
    first = inputs.iloc[:, 0]
    figure, axes = panel()
    if inputs.shape[1] == 1 and first.dtype.kind in "iufM":
        along = first.min() + (first.max() - first.min()) * np.linspace(0, 1, _GRID_POINTS)
        new = pd.DataFrame({first.name: along})
        _draw_bands(axes, along, fit.predict(new if is_labelled else along, prob), prob)
        places, label = first, first.name if is_labelled else "x"
    else:
        table = fit.predict(inputs if is_labelled else inputs.to_numpy(), prob)
        places, label = table["mean"], "predicted mean"
        ordered = table.sort_values("mean")
        _draw_bands(axes, ordered["mean"], ordered, prob)
    axes.plot(places, observed, ".", color=EXACT, alpha=0.7, markersize=4, label="data")
    axes.set(xlabel=plain(label), ylabel=plain(getattr(y, "name", None) or "y"))
    figure.legend(loc="outside lower center", ncols=4, frameon=False, columnspacing=1, fontsize=9)
    return figure


def plot_paths(new: ArrayLike, paths: ArrayLike) -> Figure:
    """Plot draws of a function, (n_paths, n_new), at the inputs `new`, (n_new,)."""
    inputs, values = np.ravel(new), as_array("paths", paths)
    if values.shape[-1:] != inputs.shape:
        raise ValueError(f"paths must have shape (n_paths, {inputs.size}), not {values.shape}")
    figure, axes = panel()
    order = np.argsort(inputs)
    axes.plot(inputs[order], values[..., order].T, lw=1, alpha=0.8)
    axes.set(xlabel=plain(getattr(new, "name", None) or "x"), ylabel="f(x)")
    return figure


def plot_correlations(correlations: pd.DataFrame) -> Figure:
    """Plot a labelled correlation matrix, each pair as a contour of its standardised density."""
    names = [plain(name) for name in correlations.columns]
    side = 1.8 + 0.7 * len(names)
    figure, axes = panel(side, side)
    for column, row in itertools.combinations(range(len(names)), 2):
        value = correlations.iloc[row, column]
        width, height = 0.85 * np.sqrt([1 + value, 1 - value])
        colour = SAMPLED if value >= 0 else FLAGGED
        fill = (colour, 0.1 + 0.5 * abs(value))
        axes.add_patch(
            Ellipse((column, -row), width, height, angle=45, facecolor=fill, edgecolor=GUIDE)
        )
        axes.text(column, -row, f"{value:.2f}", ha="center", va="center", size=9)
    axes.set_xticks(range(len(names) - 1), names[:-1], rotation=45, ha="right")
    axes.set_yticks(-np.arange(1, len(names)), names[1:])
    axes.set(xlim=(-0.6, len(names) - 1.4), ylim=(0.4 - len(names), -0.4), aspect="equal")
    return figure


def _draw_bands(axes: Axes, along: Any, table: pd.DataFrame, prob: float) -> None:
    for kind, label, alpha in [
        ("observed", "new observation", 0.15),
        ("latent", "latent mean", 0.4),
    ]:
        if f"{kind}_lower" in table:
            bounds = table[f"{kind}_lower"], table[f"{kind}_upper"]
            axes.fill_between(
                along, *bounds, color=SAMPLED, alpha=alpha, lw=0, label=f"{label}, {prob:.0%}"
            )
    axes.plot(along, table["mean"], color=SAMPLED, label="mean")
