"""The multivariate normal, the Student t and mixtures of normals, with named columns.

SciPy's versions have no names, and they call a covariance singular once the columns' scales
differ by about 1e5, since they test its eigenvalues. These work on a root (see `roots`).
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from exactbayes.models.core.checks import as_array, as_count, as_generator, as_vector, index_of
from exactbayes.models.core.types import Array, Seed
from exactbayes.models.data import labelled
from exactbayes.models.data.labelled import Columns, by_name, name_order
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.qr import pivot, triangular_factor

_ROUNDING = 1e-15  # in the eigenvalues of a correlation matrix, for each column
_BLOCK_NUMBERS = 2**20  # 8 MB of scores at a time


class Joint(ABC):
    """A distribution over named columns: by default location + root @ Z for a spherical Z.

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
        return self._like_rows(x, self._log_density(labelled.by_column("x", x, self.columns)))

    def draw(self, size: int, *, seed: Seed = None) -> pd.DataFrame:
        """Return `size` independent rows."""
        rows = self._draw(as_count("size", size), as_generator(seed))
        return pd.DataFrame(rows, columns=self.columns)

    def linear(self, weights: Any, offset: Any = 0.0) -> Self:
        """Return the distribution of a'X + b for (k,) weights, or of AX + b for (m, k) weights."""
        matrix = np.atleast_2d(labelled.by_column("weights", weights, self.columns))
        names = labelled.names_of(weights, axis=0) if isinstance(weights, pd.DataFrame) else None
        names = names or labelled.numbered(len(matrix), "y")
        return self._mapped(names, matrix, labelled.column_vector("offset", offset, names))

    def marginal(self, columns: str | Sequence[str]) -> Self:
        """Return the distribution of some of the columns."""
        kept = labelled.positions("columns", columns, self.columns)
        if not kept:
            raise ValueError("columns is empty")
        return self._mapped(self._names(kept), np.eye(len(self.columns))[kept], 0.0)

    def conditional(self, given: Mapping[str, float] | pd.Series) -> Self:
        """Return the distribution of the other columns, given values of some by name."""
        if not isinstance(given, Mapping | pd.Series):
            raise ValueError("given must map column names to values")
        known = labelled.positions("given", list(given.keys()), self.columns)
        rest = [i for i in range(len(self.columns)) if i not in known]
        if not known or not rest:
            raise ValueError("given must name some of the columns, but not all")
        values = as_array("given", [value for _, value in given.items()])
        ordered = self.marginal(self._names(known + rest))
        return ordered._given(values, self.marginal(self._names(known)))

    @abstractmethod
    def by_column(self) -> Mixture:
        """Return the columns' own distributions, as a batch of (k,)."""

    @cached_property
    def _invertible_root(self) -> Array:
        if names := list(itertools.compress(self.columns, pivot(self.root.T).collinear())):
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
    def _log_density(self, x: Array) -> Array: ...

    @abstractmethod
    def _draw(self, size: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _mapped(self, columns: Columns, matrix: Array, offset: Array | float) -> Any: ...

    @abstractmethod
    def _given(self, values: Array, first: Self) -> Any:
        """Condition on the `values` of the first columns, whose own distribution is `first`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(columns={list(self.columns)}, location={self.location})"


class JointNormal(Joint):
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

    def by_column(self) -> Mixture:
        return Mixture(self.location[:, None], np.linalg.norm(self.root, axis=1, keepdims=True))

    def _log_density(self, x: Array) -> Array:
        squares = self.mahalanobis_sq(x) + len(self.columns) * np.log(2 * np.pi)
        return -squares / 2 - roots.half_log_det(self.root)

    def _draw(self, size: int, rng: np.random.Generator) -> Array:
        return self.location + rng.standard_normal((size, len(self.columns))) @ self.root.T

    def _mapped(self, columns: Columns, matrix: Array, offset: Array | float) -> "JointNormal":
        return JointNormal.from_root(columns, matrix @ self.location + offset, matrix @ self.root)

    def _given(self, values: Array, first: Joint) -> "JointNormal":
        rest = _condition(self.location, self.root, first._standardise(values))
        return JointNormal.from_root(self.columns[len(values) :], *rest)


class JointT(Joint):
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

    def by_column(self) -> Mixture:
        scale = np.linalg.norm(self.root, axis=1, keepdims=True)
        return Mixture(self.location[:, None], scale, self.df)

    def _log_density(self, x: Array) -> Array:
        half = len(self.columns) / 2
        gamma_ratio = special.gammaln(half) - special.betaln(half, self.df / 2)
        radial = (self.df / 2 + half) * np.log1p(self.mahalanobis_sq(x) / self.df)
        return gamma_ratio - half * np.log(np.pi * self.df) - radial - roots.half_log_det(self.root)

    def _draw(self, size: int, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal((size, len(self.columns))) @ self.root.T
        return self.location + normal / np.sqrt(rng.chisquare(self.df, (size, 1)) / self.df)

    def _mapped(self, columns: Columns, matrix: Array, offset: Array | float) -> "JointT":
        return JointT(columns, matrix @ self.location + offset, matrix @ self.root, self.df)

    def _given(self, values: Array, first: Joint) -> "JointT":
        z, df = first._standardise(values), self.df + len(values)
        location, root = _condition(self.location, self.root, z)
        return JointT(self.columns[len(z) :], location, root * np.sqrt((self.df + z @ z) / df), df)


class JointMixture(Joint):
    """Normals with (m, k) `means`, (m, k, any) roots of their covariances, and (m,) `weights`."""

    def __init__(self, columns: Columns, means: Array, root: Array, weights: Array) -> None:
        self.columns, self.means, self.weights = columns, means, weights
        self.roots = roots.triangular_root(root)
        self.location = means[0] + weights @ (means - means[0])
        spread = np.concatenate([self.roots, (means - self.location)[..., None]], axis=-1)
        rows = (spread.mT * np.sqrt(weights)[:, None, None]).reshape(-1, len(columns))
        self.root = triangular_factor(rows).T

    sd, cov = JointNormal.sd, JointNormal.cov

    def by_column(self) -> Mixture:
        return Mixture(self.means.T, np.linalg.norm(self.roots, axis=-1).T, weights=self.weights)

    def _log_density(self, x: Array) -> Array:
        blocks = row_blocks(np.atleast_2d(x), self.means.size)
        logs = [special.logsumexp(self._log_parts(block)[0], axis=0) for block in blocks]
        return np.concatenate(logs).reshape(x.shape[:-1])[()]

    def _log_parts(self, rows: Array) -> tuple[Array, Array]:
        """Return each part's log weighted density, (m, n), and the rows' scores, (m, n, k)."""
        scores = (rows - self.means[:, None]) @ self._whiteners.mT
        constant = np.log(self.weights) - roots.half_log_det(self.roots)
        return constant[:, None] - (scores**2 + np.log(2 * np.pi)).sum(axis=-1) / 2, scores

    @cached_property
    def _whiteners(self) -> Array:
        self._standardise(self.location)  # refuses a singular covariance
        return roots.inverse(self.roots)

    def _draw(self, size: int, rng: np.random.Generator) -> Array:
        part = rng.choice(len(self.weights), size, p=self.weights)
        normal = rng.standard_normal((size, len(self.columns)))
        return self.means[part] + np.matvec(self.roots[part], normal)

    def _mapped(self, columns: Columns, matrix: Array, offset: Array | float) -> "JointMixture":
        means = self.means @ matrix.T + offset
        return JointMixture(columns, means, matrix @ self.roots, self.weights)

    def _given(self, values: Array, first: "JointMixture") -> "JointMixture":
        log_parts, scores = first._log_parts(values[None])
        weights = special.softmax(log_parts[:, 0])
        kept = weights > 0
        rest = _condition(self.means[kept], self.roots[kept], scores[kept, 0])
        return JointMixture(self.columns[len(values) :], *rest, weights[kept])


def row_blocks(rows: Array, numbers_per_row: int) -> list[Array]:
    """Cut (n, k) rows into blocks whose work fits in a few megabytes."""
    length = _BLOCK_NUMBERS // numbers_per_row + 1
    return np.split(rows, np.arange(length, len(rows), length))


def _condition(location: Array, lower: Array, scores: Array) -> tuple[Array, Array]:
    """Return the location and the root of the later columns, given the scores of the first."""
    j = scores.shape[-1]
    return location[..., j:] + np.matvec(lower[..., j:, :j], scores), lower[..., j:, j:]


def _semi_definite_root(cov: Array) -> Array:
    sd = np.sqrt(np.abs(np.diag(cov)))
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(cov / np.outer(unit, unit))
    rounding = _ROUNDING * len(cov)
    if values[0] < -np.sqrt(rounding):
        raise ValueError("cov must be positive semi-definite")
    return roots.triangular_root(sd[:, None] * vectors * np.sqrt(values * (values > rounding)))
