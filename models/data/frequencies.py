"""Frequency weights: a row with the weight w stands for w equal rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_vector, name_rows, snap_to_whole
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design

_MAX_COPIES = 10**7  # of weighted rows, written out one by one: more would fill the memory


def read_weights(given: ArrayLike | None, index: pd.Index) -> Array | None:
    """Return (n,) frequencies, for rows with these labels."""
    if given is None:
        return None
    weights = snap_to_whole(np.broadcast_to(as_vector("weights", given), len(index)))
    if (bad := (weights < 0) | (weights % 1 != 0)).any():
        raise ValueError(
            f"weights count equal rows, so they must be whole and not negative: see "
            f"{name_rows(bad, index)}. For rows of known precision, give noise_sd="
        )
    if not weights.any():
        raise ValueError("all the weights are zero")
    return weights


def observations(weights: Array | None) -> slice | NDArray[np.intp]:
    """Return the row of each observation: a row's number, as many times as its weight."""
    if weights is None:
        return slice(None)
    if (total := weights.sum()) > max(_MAX_COPIES, len(weights)):
        raise ValueError(
            f"the weights stand for {total:,.0f} observations, and no more than "
            f"{_MAX_COPIES:,} can be listed one by one; exact() and mle() have no such limit"
        )
    return np.arange(len(weights)).repeat(weights.astype(np.intp))


def repeated(design: Design, weights: Array | None) -> Design:
    """Return the design with one row for each observation."""
    if weights is None:
        return design
    rows = observations(weights)
    groups = tuple(replace(t, codes=t.codes[rows], matrix=t.matrix[rows]) for t in design.groups)
    offset = None if design.offset is None else design.offset[rows]
    matrix, index = design.matrix[rows], design.index[rows]
    return replace(design, matrix=matrix, index=index, offset=offset, groups=groups, source={})
