"""Leave out, on request, the rows in which any of a model's inputs has a gap."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known, shared_index
from exactbayes.models.data.frames import as_frame, as_plain, has_names, is_absent

type Missing = Literal["raise", "drop"]


def complete_rows(missing: Missing, **inputs: Any) -> tuple[list[Any], NDArray[np.bool_] | None]:
    """Return the inputs without the rows that have a missing or infinite value, and which stay.

    Columns and named tables keep their rows' labels, or else their positions as labels. An input
    without rows, such as None, comes back as it is, and so do all if `missing` is ``"raise"``.
    """
    check_known("value of missing", missing, ("raise", "drop"))
    if missing == "raise":
        return list(inputs.values()), None
    by_row = {name: each for name, each in inputs.items() if has_names(each) or np.ndim(each)}
    index = shared_index(**by_row)
    tables = {name: _as_rows(name, each, index) for name, each in by_row.items()}
    columns = (column for each in tables.values() for _, column in pd.DataFrame(each).items())
    kept = ~np.any([is_absent(as_plain(column)) for column in columns], axis=0)
    if not kept.any():
        raise ValueError("no row is left once missing or infinite values are dropped")
    return [tables[name][kept] if name in tables else each for name, each in inputs.items()], kept


def _as_rows(name: str, values: Any, index: pd.Index) -> pd.DataFrame | pd.Series | np.ndarray:
    if has_names(values):
        return as_frame(name, values).set_axis(index)
    if np.ndim(values) > 1:
        return pd.DataFrame(values).to_numpy()  # which turns masked entries into NaN
    return pd.Series(values.to_pandas() if hasattr(values, "to_pandas") else values).set_axis(index)
