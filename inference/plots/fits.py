"""What a fitted regression or Gaussian process says about the response."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.plots import canvas
from exactbayes.inference.plots.canvas import EXACT, GUIDE, MAX_PANELS, SAMPLED, plain
from exactbayes.inference.plots.sources import Rows, as_given, exact_of, refitted, thinned
from exactbayes.models.core.checks import as_array, check_known, check_same_rows

_CURVE_POINTS = 30  # a regression's curve looks smooth, and a GLM integrates for each
_MAP_POINTS = 40  # along each side


def plot_fit(fit: Any, x: Any = None, y: Any = None, prob: float = 0.95) -> Figure:
    """Plot data with the intervals for the latent mean and for a new observation.

    One input of numbers or dates gives a curve. Otherwise the observations are plotted against
    the predicted means.

    Parameters
    ----------
    fit
        A result, or anything with ``predict(new, prob)``, such as a comparison of models.
    x, y
        Other rows than the fitted ones; a comparison and a model with ``features=`` need them.
    """
    fit = fit.exact if isinstance(fit, Validation) else fit
    if x is None and y is None:
        rows = Rows.of(fit)
    else:
        check_same_rows(x=x, y=y)
        inputs, name = pd.DataFrame(x), getattr(y, "name", None) or "y"
        kinds = {n: [] if x.dtype.kind in "iufmM" else list(x.unique()) for n, x in inputs.items()}
        rows = Rows(inputs, pd.Series(np.ravel(y), name=name), kinds)
    has_offset = getattr(getattr(fit, "design", None), "offset", None) is not None
    if rows.are_numbers(1) and not has_offset:
        return _plot_curve(fit, rows, prob)
    figure, axes = canvas.panel()
    table = fit.predict(as_given(thinned(rows.inputs)), prob)
    ordered = table.sort_values("mean")
    _draw_bands(axes, ordered["mean"], _without_sure_bounds(ordered), prob)
    _draw_data(axes, table["mean"].rename("predicted mean"), thinned(rows.response))
    canvas.legend(figure)
    return figure


def plot_forecast(result: Any, until: Any = None, prob: float = 0.95) -> Figure:
    """Plot a fit to one input, and its forecast up to `until`: by default a quarter farther."""
    rows = Rows.of(result)
    inputs = rows.inputs[_only_numbers(rows, 1)[0]]
    last = inputs.max()
    until = last + (last - inputs.min()) / 4 if until is None else until
    figure = _plot_curve(exact_of(result), rows, prob, until)
    figure.axes[0].axvline(last, color=GUIDE, lw=1, ls="--")
    return figure


def plot_effects(result: Any, names: Sequence[str] | None = None, prob: float = 0.95) -> Figure:
    """Plot the mean response against each predictor in `names`, by default the first twelve.

    Other numbers are held at their medians and other factors at their commonest levels. With
    group terms, the mean is that of a new group.
    """
    exact, rows = exact_of(result), Rows.of(result)
    names = list(rows.predictors)[:MAX_PANELS] if names is None else np.ravel(names).tolist()
    if not names:
        raise ValueError("the model has no predictor that varies")
    for name in names:
        check_known("predictor", name, rows.predictors)
    figure, grid = canvas.panels([""] * len(names), 2.7)
    for name, axes in zip(names, grid, strict=True):
        axes.sharey(grid[0])
        along = rows.grid(name, _CURVE_POINTS)
        table = exact.predict(rows.completed(along.to_frame()), prob)
        if rows.predictors[name]:
            places, labels = range(len(along)), [plain(level, 16) for level in along]
            axes.vlines(places, table["latent_lower"], table["latent_upper"], color=SAMPLED)
            axes.plot(places, table["mean"], "o", color=SAMPLED)
            is_crowded = len(labels) * max(map(len, labels)) > 30
            axes.set_xticks(places, labels, rotation=90 * is_crowded, size="small")
            axes.set_xlim(-0.5, len(labels) - 0.5)
        else:
            _draw_bands(axes, along, table.drop(columns="observed_lower"), prob)
        axes.set_xlabel(_input_label(name))
    whose = " in a new group" * bool(rows.groups)
    label = f"mean {rows.response.name}{whose}, with {prob:.0%} interval"
    figure.supylabel(plain(label, int(11 * figure.get_figheight())), size="medium", ma="center")
    return figure


def plot_components(result: Any, until: Any = None, prob: float = 0.95) -> Figure:
    """Plot each summand of the kernel of a Gaussian process of one input, on to `until`."""
    exact, rows = refitted(result), Rows.of(result)
    if not hasattr(exact, "components"):
        raise ValueError("only a GaussianProcess has components")
    along = rows.grid(_only_numbers(rows, 1)[0], _process_points(rows), until)
    parts = exact.components(rows.completed(along.to_frame()), prob)
    figure, grid = canvas.panels(list(parts), columns=1, height=1.7)
    for table, axes in zip(parts.values(), grid, strict=True):
        _draw_bands(axes, along, table.rename(columns="latent_{}".format).join(table["mean"]), prob)
    grid[-1].set_xlabel(_input_label(along.name))
    figure.supylabel(plain(f"part of {rows.response.name}, with {prob:.0%} interval"), size=10)
    return figure


def plot_map(result: Any) -> Figure:
    """Map the posterior mean and sd of the latent mean over two inputs, with the data's places."""
    rows = Rows.of(result)
    names = _only_numbers(rows, 2)
    across, up = (rows.grid(name, _MAP_POINTS) for name in names)
    new = up.to_frame().merge(across, how="cross")
    latent, places = exact_of(result).predictive(rows.completed(new)).latent, thinned(rows.inputs)
    figure, grid = canvas.panels(
        [f"{kind} of {rows.response.name}" for kind in ("mean", "sd")], 2.8
    )
    for axes, values, colours in zip(
        list(grid), (latent.mean(), latent.std()), ("viridis", "Oranges"), strict=True
    ):
        figure.colorbar(axes.contourf(across, up, values.reshape(len(up), -1), 12, cmap=colours))
        axes.plot(*(places[name] for name in names), ".", color=EXACT, markersize=2)
        axes.set(xlabel=_input_label(names[0]), ylabel=_input_label(names[1]))
    return figure


def plot_paths(new: ArrayLike, paths: ArrayLike) -> Figure:
    """Plot draws of a function, (n_paths, n_new), at the inputs `new`, (n_new,)."""
    inputs, values = np.ravel(new), as_array("paths", paths)
    if values.shape[-1:] != inputs.shape:
        raise ValueError(f"paths must have shape (n_paths, {inputs.size}), not {values.shape}")
    figure, axes = canvas.panel()
    order = np.argsort(inputs)
    axes.plot(inputs[order], values[..., order].T, lw=1, alpha=0.8)
    axes.set(xlabel=plain(getattr(new, "name", None) or "x"), ylabel="f(x)")
    return figure


def _plot_curve(fit: Any, rows: Rows, prob: float, until: Any = None) -> Figure:
    (name,) = rows.predictors
    is_regression = any(label.startswith("beta[") for label in getattr(fit, "marginals", ()))
    along = rows.grid(name, _CURVE_POINTS if is_regression else _process_points(rows), until)
    table = fit.predict(rows.completed(along.to_frame()), prob)
    figure, axes = canvas.panel()
    _draw_bands(axes, along, _without_sure_bounds(table), prob)
    _draw_data(axes, thinned(rows.inputs[name]), thinned(rows.response))
    axes.set_title("bands for a new group" * bool(rows.groups), size="medium")
    canvas.legend(figure)
    return figure


def _process_points(rows: Rows) -> int:
    """Follow a process between its observations, as far as a figure's width can show that."""
    return int(np.clip(3 * len(rows.inputs), 120, 600))


def _only_numbers(rows: Rows, count: int) -> list[Any]:
    if not rows.are_numbers(count):
        raise ValueError(
            f"this plot is for {count} numeric input{'s' * (count > 1)}, "
            f"not {list(rows.predictors)}: see plot_effects"
        )
    return list(rows.predictors)


def _without_sure_bounds(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the interval for a new observation if that is a yes or a no: it would say nothing."""
    is_binary = table.filter(like="observed_").isin([0, 1]).all(axis=None)
    return table.drop(columns="observed_lower", errors="ignore") if is_binary else table


def _input_label(name: Any) -> str:
    return f"x{name}" if isinstance(name, int) else plain(name)


def _draw_data(axes: Axes, x: pd.Series, y: pd.Series) -> None:
    axes.plot(x, y, ".", color=EXACT, alpha=0.7, markersize=4 if len(x) < 300 else 2, label="data")
    axes.set(xlabel=_input_label(x.name), ylabel=plain(y.name, 40))


def _draw_bands(axes: Axes, along: pd.Series, table: pd.DataFrame, prob: float) -> None:
    for kind, label, alpha in ("observed", "new observation", 0.15), ("latent", "latent mean", 0.4):
        if f"{kind}_lower" in table:
            bounds = table[f"{kind}_lower"], table[f"{kind}_upper"]
            axes.fill_between(
                along, *bounds, color=SAMPLED, alpha=alpha, lw=0, label=f"{label}, {prob:.0%}"
            )
    axes.plot(along, table["mean"], color=SAMPLED, lw=1.2, label="mean")
    if along.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
