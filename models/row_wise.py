"""Tell whether a design's functions treat each row alone, as predictions need."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.protocol import Array


def is_row_wise(
    encoder: Callable[[Any], Array], inputs: Array | pd.DataFrame, matrix: Array
) -> bool:
    """Tell whether a few training rows, given alone, come out as they did among the others."""
    n_rows = len(matrix)
    rows = np.unique(np.linspace(0, n_rows - 1, min(5, max(n_rows - 1, 1)), dtype=int))[::-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            again = encoder(inputs.take(rows, axis=0))
    except Exception:  # a function that needs all the rows may fail in any way on a few
        return False
    sizes = np.abs(matrix[:: max(n_rows // 100, 1)]).max(axis=0) + np.abs(matrix[rows])
    return again.shape == sizes.shape and bool((np.abs(again - matrix[rows]) <= 1e-6 * sizes).all())
