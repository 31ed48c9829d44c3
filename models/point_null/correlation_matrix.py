"""The test of the correlation of every pair of columns."""

import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_table
from exactbayes.models.data.frames import as_frame, as_plain, has_names, pick
from exactbayes.models.point_null.correlation import CorrelationTest
from exactbayes.models.point_null.source import NoVariationError

_STATISTICS = ["n", "r", "log_bf10", "bf10", "prob_null"]


def correlation_matrix(data: Any, given: Any = (), **options: Any) -> pd.DataFrame:
    """Run `CorrelationTest` on each pair of columns, on the rows in which both are present.

    Parameters
    ----------
    data
        (n, k) numbers, of which any may be missing.
    given
        Names of columns to hold fixed. A row then needs those too.

    Returns
    -------
    DataFrame
        Five square matrices side by side: ``result["log_bf10"]``, and likewise ``"bf10"``,
        ``"prob_null"``, ``"r"`` and ``"n"``, the number of rows used. The diagonal is NaN, and so,
        with a warning, is a pair that has no r to test.
    """
    frame = as_frame("data", data) if has_names(data) else pd.DataFrame(data).add_prefix("x")
    frame = pick(frame, frame.columns).apply(as_plain)
    as_table("data", frame.astype(object).where(frame.notna(), 0))  # refuses text and infinities
    covariates = pick(frame, [given] if isinstance(given, str) else map(str, given))
    names = frame.columns.difference(covariates.columns, sort=False)
    if len(names) < 2:
        raise ValueError("data needs at least two columns to correlate")
    x, z = (
        frame[names].to_numpy(float, na_value=np.nan).T,
        covariates.to_numpy(float, na_value=np.nan),
    )
    present = ~np.isnan(x) & ~np.isnan(z).any(axis=1)
    found, untested = np.full((len(names), len(_STATISTICS), len(names)), np.nan), []
    for i, j in itertools.combinations(range(len(names)), 2):
        rows = present[i] & present[j]
        found[i, 0, j] = rows.sum()
        try:
            if not rows.any():
                raise NoVariationError("no row has both")
            test = CorrelationTest(
                x[i, rows], x[j, rows], given=z[rows] if z.size else None, **options
            )
            exact = test.exact()
            found[i, 1:, j] = test.r, exact.log_bf10, exact.bf10, exact.prob_null
        except NoVariationError as error:
            untested.append(f"x = {names[i]!r}, y = {names[j]!r}: {error}")
        found[j, :, i] = found[i, :, j]
    if untested:
        warnings.warn(
            f"{len(untested)} of the pairs cannot be tested, such as {untested[0]}", stacklevel=2
        )
    return pd.DataFrame(
        found.reshape(len(names), -1), names, pd.MultiIndex.from_product([_STATISTICS, names])
    )
