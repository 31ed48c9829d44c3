"""The data of a generalised linear model, as both sides take them."""

from typing import Any, NamedTuple, Self

import numpy as np

from exactbayes.models.core.checks import as_vector, name_rows, snap_to_whole
from exactbayes.models.core.types import Array
from exactbayes.models.data.frequencies import observations


class Rows(NamedTuple):
    """Rows whose linear predictor is ``eta = offset + matrix @ beta``.

    `matrix` is (n, p) and the rest (n,). `y` is a total over `trials`, which are ones where the
    likelihood has none, and a row stands for `weights` equal observations.
    """

    matrix: Array
    y: Array
    trials: Array
    offset: Array
    weights: Array

    def pick(self, rows: slice | np.ndarray) -> Self:
        """Return some of the rows."""
        return type(self)(*(each[rows] for each in self))

    @property
    def observations(self) -> np.ndarray:
        """The row of each observation: a row's number, as many times as its weight."""
        return np.arange(len(self.y))[observations(self.weights)]


def as_counts(name: str, values: Any, rows: Any = None) -> Array:
    """Return (n,) read-only whole numbers, none negative; `rows` labels them in an error."""
    counts = snap_to_whole(as_vector(name, values))
    if (bad := (counts < 0) | (counts != counts.round())).any():
        raise ValueError(
            f"{name} must hold counts, which are whole and not negative, but has "
            f"{counts[bad][0]:.10g}: see {name_rows(bad, rows)}"
        )
    counts.flags.writeable = False
    return counts
