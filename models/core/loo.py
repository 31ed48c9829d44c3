"""Exact leave-one-out results, as the record that ArviZ's comparisons take.

This module imports ArviZ, so a family imports it inside its ``loo()``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from exactbayes.models.core.types import Array


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(ELPDDataLOO):
    """ArviZ's ``elpd``, ``se``, ``p`` and ``elpd_i``, with no importance sampling behind them.

    Attributes
    ----------
    mean, sd
        Of each observation's predictive distribution given all the others, by the data's index.
        They are tables where an observation is a row of several columns.
    """

    mean: pd.Series | pd.DataFrame
    sd: pd.Series | pd.DataFrame

    def table(self) -> pd.DataFrame:
        """Tabulate each observation's predictive ``mean``, ``sd`` and ``log_density``."""
        columns = {
            name if each.ndim == 1 else f"{name}[{column}]": values.array
            for name, each in (("mean", self.mean), ("sd", self.sd))
            for column, values in pd.DataFrame(each).items()
        }
        return pd.DataFrame(columns | {"log_density": self.elpd_i.values}, self.mean.index)

    def __str__(self) -> str:
        return (
            f"Exact leave-one-out over {self.n_data_points} observations: "
            f"elpd {self.elpd:.2f} (se {self.se:.2f}), effective parameters {self.p:.2f}"
        )


def leave_one_out(
    *,
    log_density: Array,
    mean: Array,
    sd: Array,
    fitted_log_density: Array,
    index: pd.Index,
    columns: Any = (),
) -> LeaveOneOut:
    """Build the record from (n,) arrays and the labels of their rows.

    `log_density` is log p(y[i] | all other y). `fitted_log_density` is the log posterior predictive
    density at y[i] given all of y; its excess is the effective number of parameters. With
    `columns`, `mean` and `sd` are (n, k).
    """

    def labelled(name: str, values: Array) -> pd.Series | pd.DataFrame:
        return (
            pd.DataFrame(values, index, columns) if columns else pd.Series(values, index, name=name)
        )

    return LeaveOneOut(
        elpd=float(log_density.sum()),
        se=float(np.sqrt(log_density.size * log_density.var())),
        p=float((fitted_log_density - log_density).sum()),
        n_samples=0,
        n_data_points=log_density.size,
        scale="log",
        warning=False,
        good_k=None,
        # Without the labels: ArviZ subtracts two of these, and xarray would drop unmatched rows.
        elpd_i=xr.DataArray(log_density, dims="obs"),
        mean=labelled("mean", mean),
        sd=labelled("sd", sd),
    )
