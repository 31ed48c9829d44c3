"""The sample mean and scatter: all that a normal likelihood needs of the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.data.labelled import Columns
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.numerics.qr import pivot, triangular_factor


@dataclass(frozen=True, eq=False, repr=False)
class SampleMoments:
    """The size, mean, unbiased covariance and correlation of a table."""

    columns: Columns
    n: int
    centre: Array  # (k,), the column means
    scatter_root: Array  # (k, k), the lower root of the sum of (x - centre)(x - centre)'

    @classmethod
    def of(cls, data: Array, columns: Columns) -> Self:
        """Summarise checked (n, k) data."""
        # Differences from a row are exact under a large origin, and zero in a constant column.
        upper = triangular_factor(np.ones(len(data)), data, shift=np.r_[0.0, data[0]])
        return cls(columns, len(data), data[0] + upper[0, 1:] / upper[0, 0], upper[1:, 1:].T)

    @property
    def mean(self) -> pd.Series:
        """The sample mean."""
        return pd.Series(self.centre, self.columns)

    @property
    def cov(self) -> pd.DataFrame:
        """The unbiased covariance S, which divides by n - 1."""
        if self.n == 1:
            raise ValueError("a single row has no sample covariance")
        cov = self.scatter_root @ self.scatter_root.T / (self.n - 1)
        return pd.DataFrame(cov, self.columns, self.columns)

    @property
    def corr(self) -> pd.DataFrame:
        """The sample correlation, S[i, j] / sqrt(S[i, i] S[j, j])."""
        self.require_spread("the sample correlation does not exist")
        return pd.DataFrame(roots.correlation(self.scatter_root), self.columns, self.columns)

    def require_spread(self, consequence: str) -> None:
        """Refuse a single row or a constant column."""
        if self.n == 1:
            raise ValueError(f"data has a single row, so {consequence}")
        if constant := self._names(~self.scatter_root.any(axis=1)):
            raise ValueError(f"the columns {constant} of data are constant, so {consequence}")

    def dependence(self) -> tuple[int, list[str]]:
        """Return the rank of the centred data, and the columns in any exact linear relation."""
        # Each number was rounded relative to its own size, origin included.
        size = np.hypot(np.linalg.norm(self.scatter_root, axis=1), np.sqrt(self.n) * self.centre)
        pivoted = pivot(self.scatter_root.T, size)
        return pivoted.rank, self._names(pivoted.collinear())

    def log_likelihood(self, mean: Array, root: Array) -> float:
        """Return the log likelihood of the normal with this (k,) mean and lower (k, k) root."""
        deviations = np.c_[self.scatter_root, np.sqrt(self.n) * (self.centre - mean)]
        squares = (linalg.solve_triangular(root, deviations, lower=True) ** 2).sum()
        constant = len(mean) / 2 * np.log(2 * np.pi) + roots.half_log_det(root)
        return float(-self.n * constant - squares / 2)

    def _names(self, selected: NDArray[np.bool_]) -> list[str]:
        return [self.columns[i] for i in np.flatnonzero(selected)]

    def __repr__(self) -> str:
        return f"SampleMoments({self.n} rows, columns={list(self.columns)})"
