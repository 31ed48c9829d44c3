"""The observations that the PyMC side sees: each row as many times as its weight."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.mixed.specification import Specification

MAX_REPEATED = 1e8  # numbers in the design once its rows are repeated: 800 MB


class Observations(NamedTuple):
    """The design's row for each observation; X and y less the offset; and any known noise sds."""

    rows: slice | NDArray[np.intp]
    statistics: SufficientStatistics
    noise_sd: Array | None

    @classmethod
    def of(cls, model: Specification) -> Self:
        """Repeat the rows, or leave them uncopied if there are no weights."""
        design, weights = model.design, model.weights
        if weights is not None and weights.sum() * len(design.columns) > MAX_REPEATED:
            raise ValueError(
                "the PyMC model repeats each row by its weight, "
                f"and {weights.sum():.0f} rows are too many"
            )
        rows = (
            slice(None) if weights is None else np.arange(len(design)).repeat(weights.astype(int))
        )
        y = model.y if design.offset is None else model.y - design.offset
        statistics = SufficientStatistics(design.matrix[rows], y[rows], design.intercept)
        return cls(rows, statistics, None if model.noise_sd is None else model.noise_sd[rows])
