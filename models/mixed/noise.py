"""Read the known noise sds of fitted rows and of new ones."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_vector, name_rows
from exactbayes.models.core.types import Array
from exactbayes.models.data.frames import as_frame, pick


def read_noise_sd(given: ArrayLike | None, index: pd.Index) -> Array | None:
    """Return (n,) known sds, for rows with these labels."""
    if given is None:
        return None
    sd = np.broadcast_to(as_vector("noise_sd", given), len(index))
    if (sd <= 0).any():
        raise ValueError(f"noise_sd must be positive: see {name_rows(sd <= 0, index)}")
    return sd


def noise_at(
    new: Any, given: ArrayLike | str | None, fitted: Array | None, counts: Array, size: int
) -> Array:
    """Return the (size,) noise sds of new rows, in units of sigma.

    `given` is a number, one for each row, or the name of a column. Without it, a new row has the
    root mean square of the `fitted` rows' known sds, each taken as often as `counts` says.
    """
    if fitted is None:
        if given is not None:
            raise ValueError("noise_sd is for a model that was fitted with noise_sd=")
        return np.ones(size)
    if isinstance(given, str):
        given = pick(as_frame("new", new), [given])[given]
    sd = as_vector(
        "noise_sd", np.sqrt(np.average(fitted**2, weights=counts)) if given is None else given
    )
    if len(sd) not in (1, size) or (sd < 0).any():
        raise ValueError(f"noise_sd must be one sd, or one for each of the {size} new rows")
    return np.broadcast_to(sd, size)
