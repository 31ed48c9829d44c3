"""What the results under all four priors share."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Exact, Marginal, labels
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.labelled import Columns
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.multivariate.classical.distributions import Joint
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.dims import MATRIX, REVERSED, VECTOR, coords_of
from exactbayes.models.numerics.lazy import LazyMarginals

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut

MAX_DRAWN_ENTRIES = 200_000_000  # draws × k²; each matrix variable then takes 1.6 GB
_REPORTED = {"mu": VECTOR, "sd": VECTOR, "corr": MATRIX, "partial_corr": MATRIX}
_FACTORS = {"chol_corr": MATRIX, "wishart_chol_corr": REVERSED, "wishart_diagonal": VECTOR}


class LeftOut(NamedTuple):
    """Each row's distribution given the others: (n,) log densities, and (n, k) means and sds.

    The log density is NaN where the row is too influential for the fit to all rows to show it.
    """

    log_density: Array
    mean: Array
    sd: Array


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MultivariateExact(Exact):
    """The posterior of a multivariate normal, given the rows of `data`."""

    data: pd.DataFrame

    @property
    def mu(self) -> Joint:
        """The joint posterior of the mean."""
        raise NotImplementedError

    def predictive(self) -> Joint:
        """Return the distribution of a new row."""
        raise NotImplementedError

    def predict(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate, by column, intervals of mass `prob` for the mean and for a new row."""
        sides = Predictive(self.mu.by_column(), self.predictive().by_column())
        return sides.table(prob).set_axis(self.data.columns)

    def map(self) -> pd.Series:
        """Return the joint posterior mode, labelled like the marginals."""
        mode, columns = self._mode(), tuple(self.data.columns)
        values = {label: mode[name][0][entry] for label, name, entry in _entries(columns, mode)}
        return pd.Series(values, name="map")

    def loo(self) -> LeaveOneOut:
        """Predict each row from all the others, under the same prior."""
        from exactbayes.models.core.loo import leave_one_out

        rows, columns = self.data.to_numpy(), tuple(self.data.columns)
        if len(rows) == 1:
            raise ValueError("leave-one-out needs at least two rows")
        (log_density, mean, sd), fitted = self._left_out(rows)
        for i in np.flatnonzero(np.isnan(log_density)):
            new = self._refit(SampleMoments.of(np.delete(rows, i, axis=0), columns))
            each = new.by_column()
            log_density[i], mean[i], sd[i] = new.logpdf(rows[i]), each.mean(), each.std()
        return leave_one_out(
            log_density=log_density,
            mean=mean,
            sd=sd,
            fitted_log_density=fitted,
            index=self.data.index,
            columns=columns,
        )

    def _mode(self) -> Draws:
        """Return the mode as a single draw."""
        raise NotImplementedError

    def _left_out(self, rows: Array) -> tuple[LeftOut, Array]:
        """Return each row's distribution given the others, and its log density given all."""
        raise NotImplementedError

    def _refit(self, moments: SampleMoments) -> Joint:
        """Return the distribution of a new row given other data."""
        raise NotImplementedError


def labelled_fields(posterior: Any, data: pd.DataFrame) -> dict[str, Any]:
    """Return the data, marginals, dims and coords of a result.

    `posterior` has a method for each variable that it reports, from column numbers to a marginal.
    """
    columns, names = tuple(data.columns), [name for name in _REPORTED if hasattr(posterior, name)]
    builders: dict[str, Callable[[], Marginal]] = {
        label: partial(getattr(posterior, name), *entry)
        for label, name, entry in _entries(columns, names)
    }
    layout = {"dims": _REPORTED | _FACTORS, "coords": coords_of(columns)}
    return {"data": data, "marginals": LazyMarginals(builders), **layout}


def check_draw_count(size: int, k: int) -> None:
    """Refuse more draws of k × k matrices than fit in memory."""
    if size * k**2 > MAX_DRAWN_ENTRIES:
        most = MAX_DRAWN_ENTRIES // k**2
        raise ValueError(f"{size} draws of {k} × {k} matrices are too many: the limit is {most}")


def named_draws(mu: Array, root: Array) -> dict[str, Array]:
    """Name (m, k) draws of the mean and what follows from (m, k, k) roots of the covariance."""
    return {
        "mu": mu,
        "sd": np.linalg.norm(root, axis=-1),
        "corr": roots.correlation(root),
        "partial_corr": roots.partial_correlation(root),
    }


def _entries(columns: Columns, names: Any) -> list[tuple[str, str, tuple[int, ...]]]:
    """List the label, the variable and the index of each entry. A pair of columns appears once."""
    return [
        (labels(name, *([columns[i]] for i in entry))[0], name, entry)
        for name in names
        for entry in itertools.combinations(range(len(columns)), len(_REPORTED[name]))
    ]
