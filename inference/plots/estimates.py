"""Estimates as a reader wants them: against the prior, side by side, and as correlations."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from exactbayes.inference.plots import canvas
from exactbayes.inference.plots.canvas import EXACT, FLAGGED, GUIDE, MAX_ROWS, SAMPLED, plain
from exactbayes.inference.plots.sources import exact_of
from exactbayes.models.core.checks import as_probability, check_known
from exactbayes.models.core.result import Exact

_COEFFICIENT = re.compile(r"(?:beta|effect)\[(?!Intercept\]$)(.*)\]", re.DOTALL)
MAX_CORRELATED = 16  # columns; the numbers of more would not fit in their ellipses


def plot_prior_posterior(result: Any, prob: float = 0.95) -> Figure:
    """Plot the prior and the posterior of a test's parameter under H1, with the null marked.

    The dots are the two densities at a point null. Where H0 is H1 with the parameter fixed there,
    the prior's over the posterior's is the Bayes factor.
    """
    exact, tail = exact_of(result), (1 - as_probability("prob", prob)) / 2
    if not hasattr(exact, "slab_prior"):
        raise ValueError(
            "this plot is for a test of one parameter; for other models, "
            "use az.plot_prior_posterior(exact_draws(result))"
        )
    prior, posterior = exact.slab_prior, exact.slab
    null = np.array(getattr(exact, "null_region", [0.0, 0.0]))  # a table's is a log odds ratio of 0
    low, lower, median, upper, high = posterior.ppf(np.array([1e-3, tail, 0.5, 1 - tail, 1 - 1e-3]))
    # The prior's quartiles are in view, unless that would squeeze the posterior into a line.
    quartiles = prior.ppf(np.array([0.25, 0.75])).clip(5 * low - 4 * high, 5 * high - 4 * low)
    ends = np.r_[low, high, quartiles, null[np.isfinite(null)]]
    margin = 0.15 * np.ptp(ends)
    x = np.linspace(ends.min() - margin, ends.max() + margin, 400)
    x = np.union1d(x, np.linspace(low, high, 200))
    figure, axes = canvas.panel()
    is_h1 = (x <= null[0]) | (x >= null[1])  # a loaded density is interpolated across the gap
    axes.plot(x, prior.pdf(x) * is_h1, "--", color=EXACT, lw=1.2, label="prior")
    axes.plot(x, posterior.pdf(x) * is_h1, color=SAMPLED, label="posterior")
    inside = np.linspace(lower, upper, 200)
    text = f"median and {prob:.0%}: {_interval(median, lower, upper)}"
    axes.fill_between(inside, posterior.pdf(inside), color=SAMPLED, alpha=0.25, lw=0, label=text)
    if null[0] == null[1]:
        axes.axvline(null[0], color=FLAGGED, lw=1, label="H0")
        axes.plot(null, [prior.pdf(null[0]), posterior.pdf(null[0])], "o", color=FLAGGED)
    else:
        axes.axvspan(*null.clip(x[0], x[-1]), color=FLAGGED, alpha=0.15, lw=0, label="H0")
    heights = [each.pdf(each.ppf(np.array([0.4, 0.6]))) for each in (prior, posterior)]
    top = min(axes.get_ylim()[1], 3 * np.max(heights))  # a density may be infinite at a bound
    name = next(iter(exact.marginals))
    axes.set(xlabel=f"{name} under H1", ylabel="density", xlim=x[[0, -1]], ylim=(0, top))
    canvas.legend(figure)
    return figure


def plot_forest(result: Any, names: Sequence[str] | None = None, prob: float = 0.95) -> Figure:
    """Plot medians and intervals, a row each, with their numbers and a line at no effect.

    Parameters
    ----------
    result
        A result, or any table with ``lower``, ``upper`` and ``median`` or ``mean``.
    names
        By default the first thirty coefficients but the intercept; without any, the marginals.
    """
    names, label = None if names is None else np.ravel(names).tolist(), "estimate and interval"
    if isinstance(result, pd.DataFrame):
        table = result.head(MAX_ROWS) if names is None else result.loc[names]
        label = result.attrs.get("title", label)
    else:
        marginals, label = exact_of(result).marginals, f"median and {prob:.0%} interval"
        for name in names or ():
            check_known("quantity", name, marginals)
        names = names or (coefficients(result) or list(marginals))[:MAX_ROWS]
        if not names:
            raise ValueError("result has no marginals to plot")
        table = Exact(marginals={name: marginals[name] for name in names}).summary(prob)
        table = table.rename(index=lambda name: _COEFFICIENT.sub(r"\1", name))
    rows = [", ".join(map(str, each)) if isinstance(each, tuple) else each for each in table.index]
    figure, axes = canvas.labelled_rows(rows, 7.5)
    centre, lower, upper = table.get("median", table.get("mean")), table["lower"], table["upper"]
    axes.hlines(range(len(table)), lower, upper, color=SAMPLED)
    axes.plot(centre, range(len(table)), "o", color=SAMPLED)
    if table.attrs.get("is_ratio"):
        canvas.log_x(axes, min(lower.min(), 1), max(upper.max(), 1))
        axes.axvline(1, color=GUIDE, lw=1, zorder=0)
    elif max(lower.min(), -upper.max()) < upper.max() - lower.min():
        axes.axvline(0, color=GUIDE, lw=1, zorder=0)
    numbers = axes.secondary_yaxis("right")
    texts = [_interval(*each) for each in zip(centre, lower, upper, strict=True)]
    numbers.set_ticks(range(len(table)), texts)
    numbers.tick_params(length=0, labelsize="small")
    numbers.spines["right"].set_visible(False)
    axes.set_xlabel(plain(label, 50))
    return figure


def coefficients(result: Any) -> list[str]:
    """Return the labels of a result's coefficients or effects, but for the intercept."""
    return list(filter(_COEFFICIENT.fullmatch, exact_of(result).marginals))


def plot_correlations(correlations: Any) -> Figure:
    """Plot a result's posterior mean correlations, or a labelled matrix, as ellipses.

    Each is a contour of the pair's standardised density. A result shows its first 16 columns.
    """
    if not isinstance(correlations, pd.DataFrame):
        correlations = _mean_correlations(exact_of(correlations))
    names = [plain(name, 24) for name in correlations.columns]
    side = 2.5 + 0.6 * len(names)
    figure, axes = canvas.panel(side, side)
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


def _mean_correlations(exact: Exact) -> pd.DataFrame:
    if not any(name.startswith("corr[") for name in exact.marginals):
        raise ValueError("result has no correlations: it must be that of a MultivariateNormal")
    names = list(exact.coords[exact.dims["corr"][0]])[:MAX_CORRELATED]
    matrix = pd.DataFrame(np.eye(len(names)), names, names)
    for a, b in itertools.combinations(names, 2):
        matrix.loc[b, a] = exact.marginals[f"corr[{a}, {b}]"].mean()
    return matrix


def _interval(*numbers: float) -> str:
    return "{} [{}, {}]".format(*map(canvas.rounded, numbers))
