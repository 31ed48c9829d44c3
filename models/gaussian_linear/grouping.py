"""A grouping factor as data: each row's level, and the columns whose coefficients vary by level."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array


class Grouping(NamedTuple):
    """Row i gains ``columns[i] @ effects[levels[i]]``, for (n_levels, k) effects.

    Attributes
    ----------
    levels
        (n,) codes from 0 to ``n_levels - 1``. In rows to predict, -1 is a level not seen before.
    columns
        (n, k): a column of ones for ``(1 | g)``, and x beside it for ``(x | g)``.
    """

    levels: NDArray[np.intp]
    columns: Array
    n_levels: int
