"""Any kernel, through the Cholesky factor of the covariance matrix. No jitter is added."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact.covariance import (
    Pairs,
    Terms,
    blocks,
    covariance,
    covariance_gradient,
    covariance_matrix,
    variances,
)
from exactbayes.models.gp.exact.solver import Solver
from exactbayes.models.gp.specification import MAX_INTEGRATED_ROWS

_CROSS_ENTRIES = 4_000_000  # covariances with new rows that are held at one time: 32 MB


class _Cholesky(NamedTuple):
    log_likelihood: float
    rounding: float
    root: Array  # K = root root', lower triangular
    whitened: Array  # root⁻¹ y


class _Lags(NamedTuple):
    terms: Terms  # those that depend on the distance alone
    pairs: Pairs  # (1, k): a pair at each distinct distance
    places: NDArray[np.intp]  # (n, n), into the pairs


class Dense(Solver):
    """O(n³) time and one n × n matrix."""

    @property
    def cost(self) -> float:
        n, n_factors = len(self.x), sum(len(term.factors) for term in self._direct)
        return 5e-5 + n**2 * (2e-9 + 6e-9 * n_factors) + 1e-11 * n**3

    def log_likelihoods(self, values: Array) -> tuple[Array, Array]:
        results = np.array([self._kept_factor(each)[:2] for each in values]).reshape(-1, 2)
        return results[:, 0], results[:, 1]

    def gradient(self, values: Array) -> tuple[float, float, Array]:
        log_likelihood, rounding, root, whitened = self._factor(values)
        gradient = np.zeros(len(values))
        if np.isnan(log_likelihood):
            return log_likelihood, rounding, gradient
        solved = blas.dtrsv(root, whitened, lower=True, trans=True)
        inverse = lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        # The derivative by K is (solved solved' - K⁻¹)/2, and one triangle stands for both.
        weights = blas.dsyr(-1.0, solved, a=inverse, lower=True, overwrite_a=True).T
        np.fill_diagonal(weights, weights.diagonal() / 2)
        for block, pairs in blocks(self.x) if self._direct else ():
            gradient -= covariance_gradient(self._direct, values, pairs, weights[block])
        if lags := self._lags:
            by_lag = np.bincount(lags.places.ravel(), weights.ravel())[None]
            gradient -= covariance_gradient(lags.terms, values, lags.pairs, by_lag)
        gradient[-1] = -2 * values[-1] ** 2 * (weights.diagonal() * self.noise_shape).sum()
        return log_likelihood, rounding, gradient

    def inverse_parts(self, values: Array) -> tuple[Array, Array]:
        *_, root, whitened = self._kept_factor(values)
        inverse = lapack.dtrtri(root, lower=True)[0]
        return np.einsum("i,ij", whitened, inverse), np.einsum("ij,ij->j", inverse, inverse)

    def moments(self, values: Array, new: Array, terms: Terms) -> tuple[Array, Array]:
        mean, variance = np.empty(len(new)), variances(terms, values, new)
        for start in range(0, len(new), step := _CROSS_ENTRIES // len(self.x)):
            rows = slice(start, start + step)
            mean[rows], cross = self._project(values, new[rows], terms)
            variance[rows] -= np.einsum("ij,ij->j", cross, cross)
        return mean, variance

    def covariance(self, values: Array, new: Array) -> Array:
        joint = covariance_matrix(self.terms, values, new)
        cross = self._project(values, new, self.terms)[1]
        joint -= cross.T @ cross
        return joint

    def paths(self, values: Array, new: Array, count: int, rng: np.random.Generator) -> Array:
        joint, prior = self.covariance(values, new), variances(self.terms, values, new)
        mean = self.moments(values, new, self.terms)[0]
        return mean + normal_draws(joint, float(prior.max()), count, rng)

    def _project(self, values: Array, new: Array, terms: Terms) -> tuple[Array, Array]:
        """Return the posterior mean, (m,), and the whitened covariances with the data, (n, m)."""
        *_, root, whitened = self._kept_factor(values)
        cross = covariance_matrix(terms, values, new, self.x).T
        cross = blas.dtrsm(1.0, root, cross, lower=True, overwrite_b=True)
        return whitened @ cross, cross

    @cached_property
    def _lags(self) -> _Lags | None:
        """Inputs on a grid, even one with gaps or of calendar months, have few distinct lags."""
        t, n = self.x[:, 0], len(self.x)
        terms = [x for x in self.terms if x.factors and all(leaf.scales for leaf in x.factors)]
        is_grid = n <= MAX_INTEGRATED_ROWS and len(np.unique(np.diff(np.sort(t)))) < n / 4
        if not (terms and is_grid and self.x.shape[1] == 1):
            return None
        index, lags = pd.factorize(np.abs(t[:, None] - t).ravel())
        return _Lags(terms, (lags[None, :, None], np.zeros(1), False), index.reshape(n, n))

    @cached_property
    def _direct(self) -> Terms:
        """The terms that are evaluated for every pair of rows."""
        return [term for term in self.terms if not (self._lags and term in self._lags.terms)]

    def _kept_factor(self, values: Array) -> _Cholesky:
        """Factor the matrix, unless the last call did: predictions follow the evidence."""
        kept = vars(self).setdefault("_kept", {})
        if (factor := kept.get(key := values.tobytes())) is None:
            kept.clear()
            factor = kept[key] = self._factor(values)
        return factor

    def _factor(self, values: Array) -> _Cholesky:
        n, noise = len(self.x), values[-1] ** 2 * self.noise_shape
        if lags := self._lags:
            matrix = covariance(lags.terms, values, lags.pairs).take(lags.places, mode="clip")
        else:
            matrix = np.zeros((n, n))
        for block, pairs in blocks(self.x) if self._direct else ():
            matrix[block] += covariance(self._direct, values, pairs)
        np.fill_diagonal(matrix, diagonal := matrix.diagonal() + noise)
        root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            return _Cholesky(np.nan, np.inf, root, self.y)
        whitened, pivots = blas.dtrsv(root, self.y, lower=True), root.diagonal()
        log_likelihood = -np.log(pivots).sum() - (whitened @ whitened + n * np.log(2 * np.pi)) / 2
        cancellation = (1 + whitened**2) @ (diagonal / pivots**2)
        if (noise < 1e-8 * diagonal).any():  # without a floor of noise, pivots hide how bad it is
            with np.errstate(divide="ignore"):
                condition = np.reciprocal(lapack.dpocon(root, diagonal.mean(), "L")[0])
            solved = blas.dtrsv(root, whitened, lower=True, trans=True)
            cancellation += condition + diagonal @ solved**2
        return _Cholesky(log_likelihood, np.finfo(float).eps * cancellation, root, whitened)


def normal_draws(
    joint: Array, prior_variance: float, count: int, rng: np.random.Generator
) -> Array:
    """Draw (count, m) from a zero-mean normal whose covariance, overwritten here, may be singular.

    On a fine grid it always is. Pivoting stops where only the rounding of the prior is left.
    """
    floor = 16 * np.finfo(float).eps * prior_variance
    upper, order, rank, _ = lapack.dpstrf(joint.T, tol=floor, overwrite_a=True)
    draws = np.empty((count, len(joint)))
    draws[:, order - 1] = rng.standard_normal((count, rank)) @ np.triu(upper[:rank])
    return draws
