"""The data of a generalised linear model, as both sides take them."""

from typing import NamedTuple, Self

import numpy as np

from exactbayes.models.core.types import Array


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
        return np.arange(len(self.y)).repeat(self.weights.astype(np.intp))
