"""What the figures share: their layout, their colours and safe labels."""

import math
import textwrap

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

EXACT, SAMPLED, FLAGGED, GUIDE = "#222222", "#3b82c4", "#d1495b", "#999999"
_PANELS_A_ROW = 3


def panel(width: float = 6.4, height: float = 3.8) -> tuple[Figure, Axes]:
    """Return a figure with one panel."""
    figure, axes = plt.subplots(figsize=(width, height), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def panels(titles: list[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure with one titled panel for each title."""
    columns = 2 if len(titles) == 4 else min(len(titles), _PANELS_A_ROW)
    rows = math.ceil(len(titles) / columns)
    figure = plt.figure(figsize=(3.1 * columns + 0.8, 2.3 * rows + 0.5), layout="constrained")
    for position, title in enumerate(titles):
        axes = figure.add_subplot(
            rows, columns, position + 1, title=textwrap.fill(plain(title), 28)
        )
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def plain(label: object) -> str:
    """Stop matplotlib from reading a user's label as mathematics."""
    return str(label).replace("$", r"\$")
