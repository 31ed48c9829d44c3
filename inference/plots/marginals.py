"""Draws beside the exact marginals."""

from collections.abc import Sequence

import numpy as np
from arviz_stats.ecdf_utils import ecdf_pit
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.nuts.convergence import thin_to_independent
from exactbayes.inference.plots.canvas import EXACT, GUIDE, MAX_PANELS, SAMPLED, panels
from exactbayes.inference.tabulated_marginal import TabulatedMarginal
from exactbayes.inference.trace import labelled_draws
from exactbayes.models.core.checks import as_probability, check_known
from exactbayes.models.core.result import Exact

_MAX_ECDF_DRAWS = 500
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}


def plot_marginals(result: Validation | Exact, names: Sequence[str] | None = None) -> Figure:
    """Plot exact densities, over the draws if there are any; an atom is a stem with its mass.

    `names` picks the quantities; by default the first twelve, those that disagree most first.
    """
    exact = result.exact if isinstance(result, Validation) else result
    if exact is None or not exact.marginals:
        raise ValueError("result has no marginals to plot")
    idata = result.idata if isinstance(result, Validation) else None
    draws = {} if idata is None else labelled_draws(idata)
    names = _choose(names, list(exact.marginals), result)
    figure, grid = panels(names)
    for name, axes in zip(names, grid, strict=True):
        _draw_marginal(axes, TabulatedMarginal.of(exact.marginals[name]), draws.get(name))
    if draws:
        keys = Line2D([], [], color=EXACT), Patch(color=SAMPLED, alpha=0.5)
        figure.legend(keys, ["exact", "draws"], loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_ecdf(result: Validation, names: Sequence[str] | None = None, prob: float = 0.99) -> Figure:
    """Plot how far the draws' distribution function lies from the exact one.

    A right sampler's curve stays wholly inside the band with probability `prob`. For a result of
    `calibrate`, the curves are those of the ranks.
    """
    if not isinstance(result, Validation) or result.idata is None:
        raise ValueError("result must be a validation that has draws")
    draws, exact = labelled_draws(result.idata), result.exact
    available = [name for name in draws if exact is None or name in exact.marginals]
    names = _choose(names, available, result)
    levels = [draws[name].ravel() for name in names]
    if exact is not None:
        levels = [_levels(TabulatedMarginal.of(exact.marginals[n]), draws[n]) for n in names]
    # One size for all, because simulating the band is the slow part.
    size = min(_MAX_ECDF_DRAWS, *map(len, levels))
    grid_points, _, lower, upper = ecdf_pit(np.zeros(size), as_probability("prob", prob), 1000)
    figure, grid = panels(names)
    for each, axes in zip(levels, grid, strict=True):
        kept = np.sort(each[np.linspace(0, len(each) - 1, size, dtype=int)])
        ecdf = np.searchsorted(kept, grid_points, side="right") / size
        axes.fill_between(
            grid_points, lower - grid_points, upper - grid_points, color=GUIDE, alpha=0.3, lw=0
        )
        axes.plot(grid_points, ecdf - grid_points, color=SAMPLED, lw=1)
    figure.supxlabel(
        "rank of the true value" if exact is None else "exact probability", size="medium"
    )
    figure.supylabel(f"ECDF difference, {prob:.0%} band", size="medium")
    return figure


def _choose(names: Sequence[str] | None, available: list[str], result: object) -> list[str]:
    if names is not None:
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            check_known("quantity", name, available)
        return names
    if isinstance(result, Validation) and result.verdict == "disagrees":
        worst = result.table["z"].abs().groupby("quantity").max()
        available = sorted(available, key=lambda name: -worst.get(name, 0.0))
    return available[:MAX_PANELS]


def _levels(marginal: TabulatedMarginal, draws: NDArray) -> NDArray:
    """Map nearly independent draws to levels that are uniform if they follow the marginal."""
    values = thin_to_independent(draws.astype(float))
    jumps = np.array([marginal.atoms.get(value, 0.0) for value in values])
    return marginal.cdf(values) - jumps * np.random.default_rng(0).random(len(values))


def _draw_marginal(axes: Axes, marginal: TabulatedMarginal, draws: NDArray | None) -> None:
    continuous = 1 - sum(marginal.atoms.values())
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    if continuous > 1e-6:
        _draw_density(axes, marginal, draws, continuous)
    elif len(marginal.atoms) <= 8:
        axes.set_xticks(list(marginal.atoms))
        axes.margins(x=0.5)
    # Mass and density have different units, so the stems get a scale of their own.
    stems = axes.get_xaxis_transform()
    for place, mass in marginal.atoms.items():
        if mass < 1e-4:
            continue
        if draws is not None:
            heights = [0, 0.85 * np.mean(draws == place)]
            axes.plot(
                [place] * 2,
                heights,
                color=SAMPLED,
                alpha=0.5,
                lw=9,
                solid_capstyle="butt",
                transform=stems,
            )
        axes.plot([place] * 2, [0, 0.85 * mass], "o-", color=EXACT, markevery=[1], transform=stems)
        axes.annotate(
            f"{mass:.3g}",
            (place, 0.85 * mass),
            (0, 7),
            stems,
            "offset points",
            ha="center",
            bbox=_BACKING,
        )


def _draw_density(
    axes: Axes, marginal: TabulatedMarginal, draws: NDArray | None, mass: float
) -> None:
    table = marginal.table[~marginal.table["x"].isin(marginal.atoms)]
    within = (table["cdf"] - sum(m * (table["x"] >= at) for at, m in marginal.atoms.items())) / mass
    low, first, third, high = np.interp([0.001, 0.25, 0.75, 0.999], within, table["x"])
    reach = 4 * (third - first)  # a heavy tail must not squeeze the body into a line
    low, high = max(low, first - reach), min(high, third + reach)
    if draws is not None:
        loose = draws[~np.isin(draws, list(marginal.atoms))]
        if loose.size:  # keep wrong draws in view
            low, high = min(low, np.quantile(loose, 0.1)), max(high, np.quantile(loose, 0.9))
        counts, edges = np.histogram(loose, 40, (low, high))
        axes.stairs(
            counts / draws.size / np.diff(edges), edges, fill=True, color=SAMPLED, alpha=0.5
        )
    x = np.linspace(low, high, 300)
    axes.plot(x, marginal.pdf(x), color=EXACT)
    axes.set_ylim(bottom=0)
