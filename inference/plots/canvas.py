"""What the figures share: their layout, their colours and safe labels."""

import math
import re
from collections.abc import Iterable, Sequence

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

EXACT, SAMPLED, FLAGGED, GUIDE = "#222222", "#3b82c4", "#d1495b", "#999999"
MAX_PANELS = 12  # a page of them, at three to a row
MAX_ROWS = 30  # of bars or intervals: a page of them
MAX_POINTS = 2000  # more only cover each other


def panel(width: float = 6.4, height: float = 3.8) -> tuple[Figure, Axes]:
    """Return a figure with one panel."""
    figure, axes = plt.subplots(figsize=(width, height), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def panels(
    titles: Sequence[str], height: float = 2.3, columns: int = 3
) -> tuple[Figure, list[Axes]]:
    """Return a figure with one titled panel for each title."""
    columns = min(2 if len(titles) == 4 else len(titles), columns)
    rows = math.ceil(len(titles) / columns)
    size = max(3.1 * columns + 0.8, 6.4), height * rows + 0.5
    figure = plt.figure(figsize=size, layout="constrained")
    for position, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, position + 1)
        axes.set_title(plain(title), size="medium")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def labelled_rows(labels: Iterable[object], width: float = 6.4) -> tuple[Figure, Axes]:
    """Return a figure with a row for each label, at heights 0, 1, ... from the top."""
    texts = [plain(label, 40) for label in labels]
    lines = 1 + max(text.count("\n") for text in texts)
    figure, axes = panel(width, 1.0 + (0.14 + 0.17 * lines) * len(texts))
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(len(texts) - 0.5, -0.5)
    return figure, axes


def log_x(axes: Axes, low: float, high: float) -> None:
    """Make the x axis logarithmic, with plain numbers at steps that suit its range."""
    decades = LogLocator(subs=(1,) if high > 1e3 * low else (1, 2, 5))
    ticks = decades if high > 6 * low else MaxNLocator(5, steps=[1, 2, 5, 10])
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=ticks, minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")


def legend(figure: Figure) -> None:
    """Put the key to the first panel under the figure."""
    tight: dict = {"columnspacing": 1, "handlelength": 1.3, "handletextpad": 0.5}
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9, **tight)


def rounded(value: float) -> str:
    """Write a number to three digits, with an exponent only where it saves room."""
    return f"{float(f'{value:.3g}'):g}"


def plain(label: object, width: int = 32) -> str:
    """Return a user's label as text, never mathematics, in lines that break between words."""
    lines = [""]
    for word in re.split(r"(?<=[\s:\[_])", str(label)):
        if lines[-1] and len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines).replace("$", r"\$")
