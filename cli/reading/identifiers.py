"""Tell a column that names its rows from one that measures them."""

import re

import numpy as np
import pandas as pd

# ID, subject_id and subjectId, and what pandas calls an index that was saved and read again.
_NAME = re.compile(r"(?i:(?:^|[\W_])id(?:$|[\W_]))|[a-z]I[dD]$|^Unnamed: \d+$")
_MIN_ROWS = 5  # fewer measurements count up by chance


def is_identifier(column: pd.Series, is_first: bool) -> bool:
    """Recognise an identifier by its name or as a count of the rows; refuse a column in doubt."""
    values = column.dropna().to_numpy(float)
    if (values != values.round()).any():
        return False
    if _NAME.search(str(column.name)):
        return True
    if len(values) < _MIN_ROWS:
        return False
    is_consecutive = (np.diff(np.sort(values)) == 1).all()
    if is_consecutive and values.min() in (0, 1):
        return True
    if is_consecutive or (is_first and (np.diff(values) > 0).all()):
        raise ValueError(
            f"column {column.name!r} counts up, so it may only identify the rows: "
            "list the columns to model"
        )
    return False
