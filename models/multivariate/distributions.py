"""The multivariate normal and Student-t distributions, with named columns.

SciPy's versions have no names, and they call a covariance singular once the columns' scales
differ by about 1e5, since they test its eigenvalues. These work on a root (see `roots`).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from exactbayes.models.core.checks import (
    as_array,
    as_count,
    as_generator,
    as_vector,
    by_name,
    index_of,
    name_order,
)
from exactbayes.models.core.protocol import Array, Seed
from exactbayes.models.data import labelled
from exactbayes.models.data.labelled import Columns
from exactbayes.models.multivariate import roots
from exactbayes.models.multivariate.moments import SampleMoments

_ROUNDING = 1e-15  # in the eigenvalues of a correlation matrix, for each column


class Elliptical(ABC):
    """What the normal and the t share: X = location + root @ Z for a spherical Z.

    Points and rows that have names are matched to the columns by them, and results for the rows
    of a frame have its index.
    """

    columns: Columns
    location: Array  # (k,)
    root: Array  # (k, k), lower triangular

    @property
    def mean(self) -> pd.Series:
        """The mean vector."""
        return pd.Series(self.location, self.columns)

    @property
    def corr(self) -> pd.DataFrame:
        """The correlation matrix."""
        if not self.root.any(axis=1).all():
            raise ValueError("a column without variance has no correlation")
        return self._square(roots.correlation(self.root))

    @property
    def partial_corr(self) -> pd.DataFrame:
        """Each pair's correlation given all the other columns."""
        return self._square(roots.partial_correlation(self._invertible_root))

    def mahalanobis_sq(self, x: Any) -> Any:
        """Return the squared Mahalanobis distance of a (k,) point or of (m, k) rows.

        For a normal's own draws it is χ² with k degrees of freedom.
        """
        return self._like_rows(x, (self._standardise(x) ** 2).sum(axis=-1))

    def pdf(self, x: Any) -> Any:
        """Return the density at a (k,) point or at (m, k) rows."""
        return np.exp(self.logpdf(x))

    def logpdf(self, x: Any) -> Any:
        """Return the log density at a (k,) point or at (m, k) rows."""
        return self._log_radial(self.mahalanobis_sq(x)) - roots.half_log_det(self.root)

    def draw(self, size: int, *, seed: Seed = None) -> pd.DataFrame:
        """Return `size` independent rows."""
        spherical = self._spherical(as_count("size", size), as_generator(seed))
        return pd.DataFrame(self.location + spherical @ self.root.T, columns=self.columns)

    def linear(self, weights: Any, offset: Any = 0.0) -> Self:
        """Return the distribution of a'X + b for (k,) weights, or of AX + b for (m, k) weights."""
        matrix = np.atleast_2d(labelled.by_column("weights", weights, self.columns))
        names = labelled.names_of(weights, axis=0) if isinstance(weights, pd.DataFrame) else None
        names = names or labelled.numbered(len(matrix), "y")
        location = matrix @ self.location + labelled.column_vector("offset", offset, names)
        return self._like(names, location, matrix @ self.root)

    def marginal(self, columns: str | Sequence[str]) -> Self:
        """Return the distribution of some of the columns."""
        kept = labelled.positions("columns", columns, self.columns)
        if not kept:
            raise ValueError("columns is empty")
        return self._like(self._names(kept), self.location[kept], self.root[kept])

    def conditional(self, given: Mapping[str, float] | pd.Series) -> Self:
        """Return the distribution of the other columns, given values of some by name."""
        if not isinstance(given, Mapping | pd.Series):
            raise ValueError("given must map column names to values")
        known = labelled.positions("given", list(given.keys()), self.columns)
        rest = [i for i in range(len(self.columns)) if i not in known]
        if not known or not rest:
            raise ValueError("given must name some of the columns, but not all")
        values = as_array("given", [value for _, value in given.items()])
        z = self.marginal(self._names(known))._standardise(values)
        below = roots.triangular_root(self.root[known + rest])[len(known) :]
        location = self.location[rest] + below[:, : len(known)] @ z
        return self._given(z, self._names(rest), location, below[:, len(known) :])

    @cached_property
    def _invertible_root(self) -> Array:
        size = np.linalg.norm(self.root, axis=1)
        rank, involved = roots.rank_and_dependent_rows(self.root, size, terms=len(size))
        if rank < len(size):
            names = list(self._names(np.flatnonzero(involved).tolist()))
            raise ValueError(f"the covariance of {names} is singular: it has no inverse or density")
        return self.root

    def _standardise(self, x: Any) -> Array:
        deviations = labelled.by_column("x", x, self.columns) - self.location
        return linalg.solve_triangular(self._invertible_root, deviations.T, lower=True).T

    def _like_rows(self, x: Any, result: Array) -> Any:
        """Give an (m,) or (m, k) result the row labels of `x`, if it has any."""
        if isinstance(x, pd.Series) or (index := index_of(x)) is None:
            return result
        if result.ndim == 1:
            return pd.Series(result, index)
        return pd.DataFrame(result, index, self.columns)

    def _names(self, indices: list[int]) -> Columns:
        return tuple(self.columns[i] for i in indices)

    def _square(self, matrix: Array) -> pd.DataFrame:
        return pd.DataFrame(matrix, self.columns, self.columns)

    @abstractmethod
    def _log_radial(self, squared: Array) -> Array: ...

    @abstractmethod
    def _spherical(self, size: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _like(self, columns: Columns, location: Array, root: Array) -> Any: ...

    def _given(self, z: Array, columns: Columns, location: Array, root: Array) -> Any:
        return self._like(columns, location, root)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(columns={list(self.columns)}, location={self.location})"


class JointNormal(Elliptical):
    """The normal distribution with a (k,) `mean` and a positive semi-definite (k, k) `cov`.

    The columns take their names from either argument, and are x0, x1, ... otherwise.
    """

    def __init__(self, mean: Any, cov: Any) -> None:
        names = labelled.names_of(mean) or labelled.names_of(cov) or labelled.names_of(cov, 0)
        self.columns = names or labelled.numbered(len(as_vector("mean", mean)))
        self.location = labelled.column_vector("mean", mean, self.columns)
        self.root = _semi_definite_root(labelled.symmetric_matrix("cov", cov, self.columns))

    @classmethod
    def from_root(cls, columns: Columns, location: Array, root: Array) -> Self:
        """Return the normal with covariance ``root @ root.T``, for a checked (k, any) `root`."""
        normal = cls.__new__(cls)
        normal.columns, normal.location = columns, location
        normal.root = roots.triangular_root(root)
        return normal

    @property
    def sd(self) -> pd.Series:
        """The standard deviations."""
        return pd.Series(np.linalg.norm(self.root, axis=1), self.columns)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix C."""
        return self._square(self.root @ self.root.T)

    @property
    def precision(self) -> pd.DataFrame:
        """The inverse of the covariance matrix."""
        inverse = linalg.solve_triangular(self._invertible_root, np.eye(len(self.root)), lower=True)
        return self._square(inverse.T @ inverse)

    @property
    def sqrt_cov(self) -> pd.DataFrame:
        """The symmetric square root C^½."""
        return self._square(self.root @ self._rotation.T)

    def whiten(self, x: Any) -> Any:
        """Return C^-½ (x - mean) for a (k,) point or (m, k) rows: standard normal, if x is ours."""
        return self._like_rows(x, self._standardise(x) @ self._rotation.T)

    def unwhiten(self, z: Any) -> Any:
        """Return mean + C^½ z for a (k,) point or (m, k) rows: the inverse of `whiten`."""
        rotated = labelled.by_column("z", z, self.columns) @ self._rotation
        return self._like_rows(z, self.location + rotated @ self.root.T)

    def log_likelihood_of(self, moments: SampleMoments) -> float:
        """Return the log density of a whole sample from its size, mean and covariance alone."""
        order = name_order("moments", moments.columns, self.columns)
        ordered = self.marginal(self._names(np.argsort(order).tolist()))
        return moments.log_likelihood(ordered.location, ordered._invertible_root)

    @cached_property
    def _rotation(self) -> Array:
        # root = C^½ @ rotation. Whitening by the root and then rotating stays accurate where an
        # eigendecomposition of C would lose the small columns.
        return linalg.polar(self.root, side="left")[0]

    def _log_radial(self, squared: Array) -> Array:
        return -(squared + len(self.columns) * np.log(2 * np.pi)) / 2

    def _spherical(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((size, len(self.columns)))

    def _like(self, columns: Columns, location: Array, root: Array) -> "JointNormal":
        return JointNormal.from_root(columns, location, root)


class JointT(Elliptical):
    """The Student t with `df` degrees of freedom and scale matrix ``root @ root.T``."""

    def __init__(self, columns: Columns, location: Array, root: Array, df: float) -> None:
        self.columns, self.df = tuple(map(str, columns)), df
        self.location = labelled.column_vector("location", location, self.columns)
        self.root = roots.triangular_root(np.asarray(by_name("root", root, self.columns, axes=[0])))

    @property
    def scale(self) -> pd.DataFrame:
        """The scale matrix, which SciPy calls the shape."""
        return self._square(self.root @ self.root.T)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix."""
        if self.df <= 2:
            raise ValueError(f"a t with {self.df:g} degrees of freedom has no finite covariance")
        return self.scale * self.df / (self.df - 2)

    def _log_radial(self, squared: Array) -> Array:
        half = len(self.columns) / 2
        gamma_ratio = special.gammaln(half) - special.betaln(half, self.df / 2)
        constant = gamma_ratio - half * np.log(np.pi * self.df)
        return constant - (self.df / 2 + half) * np.log1p(squared / self.df)

    def _spherical(self, size: int, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal((size, len(self.columns)))
        return normal / np.sqrt(rng.chisquare(self.df, (size, 1)) / self.df)

    def _like(self, columns: Columns, location: Array, root: Array) -> "JointT":
        return JointT(columns, location, root, self.df)

    def _given(self, z: Array, columns: Columns, location: Array, root: Array) -> "JointT":
        df = self.df + len(z)
        return JointT(columns, location, root * np.sqrt((self.df + z @ z) / df), df)


def _semi_definite_root(cov: Array) -> Array:
    sd = np.sqrt(np.abs(np.diag(cov)))
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(cov / np.outer(unit, unit))
    rounding = _ROUNDING * len(cov)
    if values[0] < -np.sqrt(rounding):
        raise ValueError("cov must be positive semi-definite")
    return roots.triangular_root(sd[:, None] * vectors * np.sqrt(values * (values > rounding)))
