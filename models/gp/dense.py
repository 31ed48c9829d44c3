"""Any kernel, through the Cholesky factor of the covariance matrix. No jitter is added."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp.covariance import (
    Pairs,
    covariance,
    covariance_gradient,
    covariance_matrix,
    triangle_blocks,
    variances,
)
from exactbayes.models.gp.solver import Solver

_EPSILON = np.finfo(float).eps
_MAX_ROWS_WITH_KEPT_PAIRS = 2500
_CROSS_ENTRIES = 4_000_000  # covariances with new rows that are held at one time


class _Fit(NamedTuple):
    log_likelihood: float
    rounding: float
    upper: Array  # K = upper' upper
    whitened: Array  # upper⁻ᵀ y

    def solved(self) -> Array:
        return blas.dtrsv(self.upper, self.whitened)


class Dense(Solver):
    """O(n³) time and one n × n matrix."""

    @property
    def cost(self) -> float:
        n = len(self.x)
        return 5e-5 + 5e-9 * n**2 * (1 + len(self.layout.factors)) + 1e-11 * n**3

    def log_likelihoods(self, values: Array) -> tuple[Array, Array]:
        results = np.array([self._kept_fit(each)[:2] for each in values]).reshape(-1, 2)
        return results[:, 0], results[:, 1]

    def gradient(self, values: Array) -> tuple[float, float, Array]:
        fit, gradient = self._fit(values), np.zeros(len(values))
        if np.isnan(fit.log_likelihood):
            return np.nan, np.inf, gradient
        solved = fit.solved()
        inverse = lapack.dpotri(fit.upper, overwrite_c=True)[0]
        # The derivative by K is (solved solved' - K⁻¹)/2, and one triangle stands for both.
        weights = blas.dsyr(-1.0, solved, a=inverse, overwrite_a=True).T
        on_diagonal = np.einsum("ii->i", weights)
        on_diagonal /= 2
        for rows, mask, pairs in self._blocks():
            block = weights[rows, : rows.stop][mask]
            gradient -= covariance_gradient(self.layout, values, pairs, block)
        gradient[-1] = -2 * values[-1] ** 2 * (on_diagonal * self.noise_shape).sum()
        return fit.log_likelihood, fit.rounding, gradient

    def inverse_parts(self, values: Array) -> tuple[Array, Array]:
        fit = self._kept_fit(values)
        root = lapack.dtrtri(fit.upper)[0]
        return fit.solved(), np.einsum("ij,ij->i", root, root)

    def moments(self, values: Array, new: Array) -> tuple[Array, Array]:
        mean, variance = np.empty(len(new)), variances(self.layout, values, new).copy()
        step = _CROSS_ENTRIES // len(self.x)
        for start in range(0, len(new), step):
            rows = slice(start, start + step)
            mean[rows], cross = self._project(values, new[rows])
            variance[rows] -= np.einsum("ij,ij->j", cross, cross)
        return mean, variance

    def covariance(self, values: Array, new: Array) -> Array:
        return self._joint(values, new)[1]

    def paths(self, values: Array, new: Array, count: int, rng: np.random.Generator) -> Array:
        mean, joint = self._joint(values, new)
        return mean + normal_draws(joint, variances(self.layout, values, new), count, rng)

    def _joint(self, values: Array, new: Array) -> tuple[Array, Array]:
        mean, cross = self._project(values, new)
        joint = covariance_matrix(self.layout, values, new)
        joint -= cross.T @ cross
        return mean, joint

    def _project(self, values: Array, new: Array) -> tuple[Array, Array]:
        """Return the posterior mean, (m,), and the whitened covariances with the data, (n, m)."""
        fit = self._kept_fit(values)
        cross = covariance_matrix(self.layout, values, new, self.x).T
        cross = blas.dtrsm(1.0, fit.upper, cross, trans_a=True, overwrite_b=True)
        return fit.whitened @ cross, cross

    def _kept_fit(self, values: Array) -> _Fit:
        """Factor the matrix, unless the last call did: predictions follow the evidence."""
        key = values.tobytes()
        if (fit := self._last_fit.get(key)) is None:
            self._last_fit.clear()
            fit = self._last_fit[key] = self._fit(values)
        return fit

    def _fit(self, values: Array) -> _Fit:
        n, noise = len(self.x), values[-1] ** 2 * self.noise_shape
        lower = np.zeros((n, n))
        for rows, mask, pairs in self._blocks():
            lower[rows, : rows.stop][mask] = covariance(self.layout, values, pairs)
        diagonal = lower.diagonal() + noise
        np.fill_diagonal(lower, diagonal)
        upper, failed = lapack.dpotrf(lower.T, overwrite_a=True, clean=False)
        if failed:
            return _Fit(np.nan, np.inf, upper, self.y)
        whitened, pivots = blas.dtrsv(upper, self.y, trans=True), upper.diagonal()
        log_likelihood = -np.log(pivots).sum() - (whitened @ whitened + n * np.log(2 * np.pi)) / 2
        cancellation = (1 + whitened**2) @ (diagonal / pivots**2)
        if (noise < 1e-8 * diagonal).any():  # without a floor of noise, pivots hide how bad it is
            solved = blas.dtrsv(upper, whitened)
            with np.errstate(divide="ignore"):
                condition = np.reciprocal(lapack.dpocon(upper, diagonal.mean())[0])
            cancellation += condition + diagonal @ solved**2
        return _Fit(log_likelihood, _EPSILON * cancellation, upper, whitened)

    def _blocks(self) -> Iterable[tuple[slice, Any, Pairs]]:
        small = len(self.x) <= _MAX_ROWS_WITH_KEPT_PAIRS
        return self._kept_blocks if small else triangle_blocks(self.x)

    @cached_property
    def _kept_blocks(self) -> list[tuple[slice, Any, Pairs]]:
        return list(triangle_blocks(self.x))

    @cached_property
    def _last_fit(self) -> dict[bytes, _Fit]:
        return {}


def normal_draws(
    joint: Array, prior_variances: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw (count, m) from a zero-mean normal whose covariance, overwritten here, may be singular.

    On a fine grid it always is. Pivoting stops where only the rounding of the prior is left.
    """
    floor = 16 * _EPSILON * prior_variances.max()
    upper, order, rank, _ = lapack.dpstrf(joint.T, tol=floor, overwrite_a=True)
    draws = np.empty((count, len(joint)))
    draws[:, order - 1] = rng.standard_normal((count, rank)) @ np.triu(upper[:rank])
    return draws
