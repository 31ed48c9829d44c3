"""A normal linear model with several variance components, at many settings of them at once.

    y = X beta + Σ_f Z[f] b[f] + noise,        noise[i] ~ N(0, σ² / weights[i]),
    beta[j] ~ N(0, σ² sd[j]²) or flat,         b[f][level] ~ N(0, σ² Λ[f] Λ[f]').

This is the penalised least squares of Bates, Mächler, Bolker and Walker (2015), whose Λ is likewise
relative to σ. The factor with the most effects is integrated out level by level (see `levels`).
One Cholesky factorisation of the Schur complement takes the other factors and the columns of X.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.levels import Levels, sparse_columns
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.numerics.qr import RANK_TOLERANCE

MAX_DENSE = 6000  # effects outside the largest factor; one setting then takes seconds and 1 GB
_BLOCK = 2**17  # numbers in one working array, which then stays in the processor's cache


class Integrated(NamedTuple):
    """What the likelihood needs of K settings, each (K,); NaN past the reach of floats.

    With f flat columns, -2 log p(y) is ``(n - f) log(2π σ²) + log_det + squares / σ²``.
    """

    log_det: Array  # of V = Cov(y) / σ², plus that of F' V⁻¹ F for the flat columns F
    log_det_given_beta: Array  # of Cov(y | beta) / σ², which maximum likelihood uses instead
    squares: Array  # the least penalised sum of squares
    rounding: Array  # about the relative error of `squares`, and the absolute one of the others


class VarianceComponents:
    """The rows, reduced once.

    Parameters
    ----------
    X, y
        (n, p) and (n,). Take any prior mean off `y`, and multiply `X` by any prior root, first.
    groupings
        The grouping factors. Terms of one factor go side by side in one `Grouping`.
    n_flat
        The last `n_flat` columns of `X` have a flat prior.
    weights
        (n,) positive numbers.
    mean
        (p - n_flat,) prior means, if not zero; `sd` must then be positive. Taking a rough fit off
        `y`, and giving its negative here, keeps a mean far from zero out of the cross-products.
    floor
        Is added to the sum of squares and taken off again, so that an exact fit can be factorised.
    """

    def __init__(
        self,
        X: Array,
        y: Array,
        groupings: Sequence[Grouping] = (),
        *,
        n_flat: int = 0,
        weights: Array | None = None,
        mean: Array | None = None,
        floor: float = 0.0,
    ) -> None:
        (n, p), self.n_flat, self._mean, self._floor = X.shape, n_flat, mean, floor
        scale = np.ones((n, 1)) if weights is None else np.sqrt(weights)[:, None]
        weighted = [each._replace(columns=scale * each.columns) for each in groupings]
        self.shapes = [(each.n_levels, each.columns.shape[1]) for each in groupings]
        sizes = [n_levels * k for n_levels, k in self.shapes]
        self.largest = int(np.argmax(sizes)) if sizes else None
        self.places: dict[int, slice] = {}  # of the other factors' effects, among the m columns
        start = 0
        for factor, size in enumerate(sizes):
            if factor != self.largest:
                self.places[factor], start = slice(start, start + size), start + size
        if start + p > MAX_DENSE:
            raise ValueError(
                f"there are {start + p} coefficients and group effects outside the largest "
                f"grouping factor; the limit is {MAX_DENSE}"
            )
        self._normal = slice(start, start + p - n_flat)
        dense, self.basis, self._log_det_basis = _sweep_flat(scale * np.c_[X, y], n_flat)
        others = [sparse.csr_array((n, 0)), *(sparse_columns(weighted[f]) for f in self.places)]
        no_factor = Grouping(np.zeros(n, np.intp), np.zeros((n, 1)), 1)
        eliminated = no_factor if self.largest is None else weighted[self.largest]
        self.levels = Levels.of(eliminated, sparse.hstack(others, format="csr"), dense)
        self._log_det_weights = 2 * np.log(scale).sum()

    def integrate(self, sd: Array, roots: Sequence[Array] = ()) -> Integrated:
        """Integrate out all coefficients and effects, in bounded memory.

        `sd` is (K, p - n_flat), and `roots` has a (K, k, k) Λ for each grouping. Zeros are allowed:
        they take a column, or a factor, out of the model.
        """
        step = _BLOCK // (self.levels.within.size + self.levels.factors.size) + 1
        parts = []
        for rows in (slice(start, start + step) for start in range(0, len(sd), step)):
            lower, log_det, loss = self._factorise(sd[rows], [root[rows] for root in roots])
            pivots = np.diagonal(lower, axis1=1, axis2=2) ** 2
            logs = np.log(pivots)
            log_det += logs[:, : self._normal.start].sum(axis=1) - self._log_det_weights
            whole = log_det + logs[:, self._normal.start : -1].sum(axis=1) + self._log_det_basis
            loss = np.maximum(loss, (np.vecdot(lower, lower) / pivots).max(axis=1))
            parts.append([whole, log_det, pivots[:, -1] - self._floor, np.finfo(float).eps * loss])
        return Integrated(*np.hstack(parts))

    def posterior(self, sd: Array, roots: Sequence[Array] = ()) -> "ConditionalPosterior":
        """Return the posterior at K settings. It holds K m numbers for each effect that is used."""
        lower = self._factorise(sd, roots)[0]
        squares = lower[:, -1, -1] ** 2 - self._floor
        lower[:, -1, -1] = -1  # the response's coefficient, which makes the last column the mean
        inverse = np.array([linalg.lapack.dtrtri(each, lower=True)[0] for each in lower])
        loadings = self._times_root(inverse, sd, [root.mT for root in roots]).mT
        return ConditionalPosterior(self, roots, loadings, squares)

    @cached_property
    def cost(self) -> float:
        """About the seconds that one setting takes, from sizes alone so that runs repeat."""
        (patterns, k, _), m = self.levels.factors.shape, len(self.levels.within)
        sums = min(patterns * (k * m) ** 2, self.levels.between.nnz * k * m)
        return 1e-11 * (m**3 + 1000 * m**2 + 10 * sums + 600 * patterns * k**3)

    def _factorise(self, sd: Array, roots: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Return the Schur complements' Cholesky factors, and the rest of `Levels.eliminate`."""
        own = np.zeros((len(sd), 1, 1)) if self.largest is None else roots[self.largest]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            cross, log_det, loss = self.levels.eliminate(own)
            cross = self._times_root(self._times_root(cross, sd, roots).mT, sd, roots)
        penalised = np.arange(self._normal.stop)
        cross[:, penalised, penalised] += 1
        cross[:, -1, -1] += self._floor
        if self._mean is not None:  # the factorisation reads only the lower triangle
            cross[:, -1, self._normal] += (distance := self._mean / sd)
            cross[:, -1, -1] += np.vecdot(distance, distance)
        return _cholesky(cross), log_det, loss

    def _times_root(self, matrix: Array, sd: Array, roots: Sequence[Array]) -> Array:
        """Multiply (K, m, m) in place, from the right, by the block-diagonal root of the prior."""
        matrix[..., self._normal] *= sd[:, None]
        for factor, place in self.places.items():
            root, part = roots[factor], matrix[..., place]
            if root.shape[-1] == 1:
                part *= root
            else:
                part[:] = (part.reshape(len(root), -1, root.shape[-1]) @ root).reshape(part.shape)
        return matrix


@dataclass(frozen=True, eq=False)
class ConditionalPosterior:
    """The normal posterior at each of K settings. Variances are in units of σ².

    Every unknown has m loadings: on m - 1 shared standard normals, and last on 1 (its mean).
    The effects of the largest factor have, besides, a part that is independent between levels.
    """

    _model: VarianceComponents
    _roots: Sequence[Array]
    _loadings: Array  # (K, m, m), of the columns of the Schur complement
    squares: Array  # (K,), as in `Integrated`

    def coefficients(self) -> tuple[Array, Array]:
        """Return the mean (K, p) and the covariance (K, p, p) of beta."""
        return _moments(self._beta)

    def effects(self, factor: int) -> tuple[Array, Array]:
        """Return the means (K, L, k) and covariances (K, L, k, k) of one factor's effects."""
        mean, covariance = _moments(self._effects(factor))
        if factor == self._model.largest:
            covariance += self._regression[1] @ self._regression[1].mT
        return mean, covariance

    def fit_at(self, X: Array, groupings: Sequence[Grouping] = ()) -> tuple[Array, Array]:
        """Return the mean and variance, each (K, n), of the regression at n rows, without noise."""
        n_blocks = len(X) * self._loadings[..., 0].size // _BLOCK + 1
        blocks = np.array_split(np.arange(len(X)), min(n_blocks, max(len(X), 1)))
        mean, variance = np.concatenate([self._fit(X, groupings, rows) for rows in blocks], axis=2)
        return mean, variance

    def fit_of_blocks(
        self, X: Array, groupings: Sequence[Grouping], size: int
    ) -> tuple[Array, Array]:
        """Return the mean (K, B, size) and covariance (K, B, size, size) of B runs of rows.

        The rows' levels must all be known ones.
        """
        loadings, own = self._parts(X, groupings, slice(None))
        mean, covariance = _moments(loadings.reshape(len(loadings), -1, size, loadings.shape[-1]))
        if (factor := self._model.largest) is not None:
            levels = groupings[factor].levels.reshape(-1, size)
            part = own[factor].reshape(*mean.shape, -1)
            covariance += part @ part.mT * (levels[:, None] == levels[:, :, None])
        return mean, covariance

    def average_fit(self, X: Array, groupings: Sequence[Grouping]) -> tuple[Array, Array]:
        """Return the mean and variance, each (K,), of the average fit of rows of known levels."""
        loadings, variance = X.mean(axis=0) @ self._beta, 0.0
        for factor, grouping in enumerate(groupings):
            shares = sparse_columns(grouping).mean(axis=0).reshape(grouping.n_levels, -1)
            loadings += np.einsum("lk,Klkm->Km", shares, self._effects(factor))
            if factor == self._model.largest:
                variance = (np.vecmat(shares, self._regression[1]) ** 2).sum(axis=(1, 2))
        return loadings[:, -1], variance + (loadings[:, :-1] ** 2).sum(axis=1)

    def draw(self, sigma: Array, rng: np.random.Generator) -> tuple[Array, list[Array]]:
        """Draw beta (K, S, p) and each factor's effects (K, S, L, k) for (K, S) noise sds."""
        model, (count, size) = self._model, sigma.shape
        normals = sigma[:, None] * rng.standard_normal((count, self._loadings.shape[1], size))
        normals[:, -1] = 1
        # Each column of these loadings is one draw, and the same maps apply to it.
        drawn = replace(self, _loadings=self._loadings @ normals)
        effects = [drawn._effects(factor) for factor in range(len(model.shapes))]
        if model.largest is not None:
            own = sigma[:, None, None] * rng.standard_normal(effects[model.largest].shape)
            effects[model.largest] = effects[model.largest] + drawn._regression[1] @ own
        return drawn._beta.mT, [np.moveaxis(each, -1, 1) for each in effects]

    def _fit(self, X: Array, groupings: Sequence[Grouping], rows: NDArray[np.intp]) -> Array:
        loadings, own = self._parts(X, groupings, rows)
        variance = sum(np.vecdot(each, each) for each in (*own, loadings[..., :-1]))
        return np.array([loadings[..., -1], variance])

    def _parts(
        self, X: Array, groupings: Sequence[Grouping], rows: NDArray[np.intp] | slice
    ) -> tuple[Array, list[Array]]:
        """Return the shared loadings (K, n, m), and (K, n, k) on each factor's own normals."""
        loadings = X[rows] @ self._beta
        own: list[Array] = []
        for factor, grouping in enumerate(groupings):
            levels, columns = grouping.levels[rows], grouping.columns[rows]
            known = columns * (levels >= 0)[:, None]
            loadings += np.einsum("nk,Knkm->Knm", known, self._effects(factor)[:, levels])
            own.append((columns - known) @ self._roots[factor])  # a new level has its prior
            if factor == self._model.largest:
                own[-1] += np.vecmat(known, self._regression[1][:, levels])
        return loadings, own

    @cached_property
    def _beta(self) -> Array:
        basis = self._model.basis
        return basis[:-1] @ self._loadings[:, -len(basis) :]

    def _effects(self, factor: int) -> Array:
        if factor == self._model.largest:
            return self._eliminated
        loadings = self._loadings[:, self._model.places[factor]]
        return loadings.reshape(len(loadings), *self._model.shapes[factor], -1)

    @cached_property
    def _regression(self) -> tuple[Array, Array]:
        assert self._model.largest is not None
        return self._model.levels.regress(self._roots[self._model.largest])

    @cached_property
    def _eliminated(self) -> Array:
        gain, loadings = self._regression[0], self._loadings.swapaxes(0, 1)
        projected = self._model.levels.between @ loadings.reshape(len(loadings), -1)
        return -gain @ np.moveaxis(projected.reshape(*gain.shape[1:3], len(gain), -1), 2, 0)


def _sweep_flat(columns: Array, n_flat: int) -> tuple[Array, Array, float]:
    """Make the flat columns of ``[X y]`` orthonormal, and the others orthogonal to them.

    That changes no likelihood, and keeps large origins out of the cross-products. Returns the new
    columns, the matrix that makes them of the old ones, and log det F'F.
    """
    basis, flat = np.eye(columns.shape[1]), slice(-n_flat - 1, -1)
    orthonormal, upper = np.linalg.qr(columns[:, flat])
    pivots = np.abs(np.diag(upper))
    if len(pivots) < n_flat or (pivots <= RANK_TOLERANCE * np.linalg.norm(upper, axis=0)).any():
        raise ValueError("the columns with a flat prior are collinear")
    projections = orthonormal.T @ columns
    swept = columns - orthonormal @ projections
    swept[:, flat], projections[:, flat] = orthonormal, -np.eye(n_flat)
    basis[flat] = -linalg.solve_triangular(upper, projections)
    return swept, basis, 2 * np.log(pivots).sum()


def _cholesky(matrices: Array) -> Array:
    """Factorise (K, m, m); NaN where rounding leaves a matrix short of positive definite."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])


def _moments(loadings: Array) -> tuple[Array, Array]:
    return loadings[..., -1], loadings[..., :-1] @ loadings[..., :-1].mT
