"""Tell whether a function treats each row alone, as predictions need."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.types import Array

# Each trial is a call of the caller's function, so the extreme rows of a wide table share trials.
_MAX_TRIALS = 12


def is_row_wise(
    function: Callable[[Any], Any], inputs: Array | pd.DataFrame, matrix: Array
) -> bool:
    """Tell whether training rows, given apart from the others, come out as in the (n, p) `matrix`.

    A row is given twice in a row, with no other. Its minimum, maximum, mean and rank are then its
    own, and a lag or a running sum differs between the copies, in whatever order the data came.
    A few rows are also given together, last first, which a running maximum notices.
    """
    # Wide enough for a function that rounds differently on fewer rows, even in single precision.
    tolerance = 1e-5 * np.ptp(matrix, axis=0) + 1e-12 * np.abs(matrix[0])
    for trial in _trials(inputs, matrix):
        rows = np.repeat(trial[::-1], 2)
        alone = inputs.take(rows, axis=0)
        alone = alone.reset_index(drop=True) if isinstance(alone, pd.DataFrame) else alone
        try:
            with warnings.catch_warnings(action="ignore"):
                again = function(alone)
        except Exception:  # a function that needs all the rows may fail in any way on a few
            return False
        if again.shape != matrix[rows].shape or not (abs(again - matrix[rows]) <= tolerance).all():
            return False
    return True


def refusal(name: str) -> ValueError:
    """Return the error for predicting with a function that is not row-wise."""
    return ValueError(
        f"cannot transform new rows: {name} makes each row depend on the others (as a lag, a "
        "rank or standardising does). Use scale(x) or center(x) in a formula, fix the function's "
        "constants beforehand, or compute it as a column of the data"
    )


def _trials(inputs: Array | pd.DataFrame, matrix: Array) -> list[NDArray[np.intp]]:
    """Choose rows at both ends of every input and output: trimming at a quantile moves no other."""
    if isinstance(inputs, pd.DataFrame):
        columns = [column.to_numpy() for _, column in inputs.items() if column.dtype == float]
    else:
        columns = list(inputs.reshape(len(inputs), -1).T)
    ends = {end(column) for column in (*columns, *matrix.T) for end in (np.argmin, np.argmax)}
    spread = {0, len(matrix) // 2, len(matrix) - 1}
    rest = np.array(sorted(ends - spread), dtype=np.intp)
    together = np.array(sorted(spread | {len(matrix) // 2 - 1} - {-1}))
    groups = [*np.array(sorted(spread))[:, None], together, *np.array_split(rest, _MAX_TRIALS)]
    return [group for group in groups if group.size]
