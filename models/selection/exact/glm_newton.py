"""Normal approximations to a batch of posteriors that share their rows and their likelihood."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows

_MAX_STEPS = 500  # under separation a step moves eta by about 1, and the mode is nearer than this
_MAX_HALVINGS = 60  # leave nothing of a step
_MAX_PRODUCTS = 2**22  # of pairs of columns, kept for all the rows: 32 MB
_NODES = np.linspace(-4.5, 4.5, 19)  # in sds of eta; even, as a likelihood may be nearly a step
_SWEEPS, _DAMPING = 8, 0.5  # of expectation propagation: only a proposal depends on them


class Normals(NamedTuple):
    """The m approximations ``z = centre + standard normal @ root``, to priors N(0, sd² I)."""

    centre: Array  # (m, k)
    root: Array  # (m, k, k), triangular
    log_sd: Array  # (m,)
    log_evidence: Array  # (m,), without the likelihood's constant

    def pick(self, which: NDArray) -> Self:
        """Return a copy of some."""
        return type(self)(*(part[which] for part in self))

    def put(self, which: NDArray, others: Self) -> None:
        """Overwrite some."""
        for part, new in zip(self, others, strict=True):
            part[which] = new


class Axes:
    """Orthonormal `columns` (n, r) that span every subset, so a batch is one matrix product."""

    def __init__(self, columns: Array) -> None:
        self.columns, (n, r) = columns, columns.shape
        left, right = np.triu_indices(r)
        self._pair = np.empty((r, r), np.intp)
        self._pair[left, right] = self._pair[right, left] = np.arange(len(left))
        is_small = n * len(left) <= _MAX_PRODUCTS
        self._products = columns[:, left] * columns[:, right] if is_small else None

    def gram(self, matrix: Array, weights: Array) -> Array:
        """Return the (m, k, k) cross-products of (m, k, r) combinations, with (..., n) weights."""
        if self._products is not None:
            return matrix @ (weights @ self._products).take(self._pair, axis=-1) @ matrix.mT
        combined = matrix @ self.columns.T
        return (combined * weights[..., None, :]) @ combined.mT


class Batch(NamedTuple):
    """m regressions with ``eta = offset + z @ matrix @ axes.columns.T``.

    `offset` is (m or 1, n), z is (m, k) and `matrix` is (m, k, r).
    """

    likelihood: Likelihood
    rows: Rows
    axes: Axes
    offset: Array
    matrix: Array

    def pick(self, which: NDArray[np.intp]) -> Self:
        """Return some, given in ascending order."""
        if len(which) == len(self.matrix):
            return self
        offset = self.offset[which] if len(self.offset) > 1 else self.offset
        return self._replace(offset=offset, matrix=self.matrix[which])

    def eta(self, z: Array) -> Array:
        """Return the (m, n) linear predictors."""
        return self.offset + np.vecmat(z, self.matrix) @ self.axes.columns.T

    def first_guess(self, eta: Array) -> Array:
        """Maximise the standard normal prior times the likelihood's parabola about (n,) `eta`."""
        slope, curvature = self.likelihood.weighted_derivatives(eta, self.rows)
        return self._solve(slope + curvature * (eta - self.offset), curvature, np.ones(1))[0]

    def laplace(self, start: Array, log_sd: Array, tolerance: float) -> Normals:
        """Take Newton's steps until the next would gain less than `tolerance`."""
        m, k = start.shape
        found = Normals(np.zeros((m, k)), np.empty((m, k, k)), log_sd.copy(), np.empty(m))
        batch, active, step = self, np.arange(m), start
        level = self.likelihood.total(self.offset, self.rows)
        for _ in range(_MAX_STEPS):
            precision = np.exp(-2 * log_sd[active])
            z, eta, level = batch._advance(found.centre[active], step, precision, level)
            slope, curvature = self.likelihood.weighted_derivatives(eta, self.rows)
            step, root, gain = batch._solve(slope, curvature, precision, z)
            volume = np.log(np.diagonal(root, 0, 1, 2)).sum(axis=1) - k * log_sd[active]
            found.put(active, Normals(z, root, log_sd[active], level + gain + volume))
            going = np.flatnonzero(gain > tolerance + 1e-14 * np.abs(level))
            if not going.size:
                return found
            batch, active, step, level = batch.pick(going), active[going], step[going], level[going]
        raise ValueError("cannot find the posterior mode of some subset: the prior is far too wide")

    def skewness(self, normals: Normals) -> Array:
        """Return (m,) measures that pass 1 where eta moves too far for Laplace's approximation."""
        variance = self._variance(normals.root)
        curvature = self.likelihood.weighted_derivatives(self.eta(normals.centre), self.rows)[1]
        return np.vecdot(curvature, variance**3)

    def propagate(self, normals: Normals) -> Normals:
        """Move from the modes towards the means and covariances, by expectation propagation."""
        (centre, root, log_sd, _), rows = normals, self.rows
        origin, nodes = self.eta(centre), _NODES[:, None, None]
        # Each row's likelihood stands as a parabola about `origin`.
        slope, curvature = self.likelihood.weighted_derivatives(origin, rows)
        for _ in range(_SWEEPS):
            mean = self.eta(centre) - origin
            sd = np.maximum(np.sqrt(self._variance(root)), 1e-4)
            away = mean + sd * nodes
            with np.errstate(over="ignore"):
                kernel = self.likelihood.kernel(origin + away, rows.y, rows.trials) * rows.weights
            tilted = special.softmax(
                kernel - (slope - curvature * away / 2) * away - nodes**2 / 2, 0
            )
            shift, square = np.tensordot([_NODES, _NODES**2], tilted, 1)
            variance = np.clip(square - shift**2, 0.1, 10) * sd**2
            change = np.maximum(_DAMPING * (1 / variance - sd**-2), -curvature)
            slope = slope + change * mean + _DAMPING * sd * shift / variance
            curvature = curvature + change
            pull = slope + curvature * (origin - self.offset)
            centre, root, _ = self._solve(pull, curvature, np.exp(-2 * log_sd))
        return normals._replace(centre=centre, root=root)

    def _variance(self, root: Array) -> Array:
        """Return the (m, n) variances of eta."""
        each = np.tensordot(root @ self.matrix, self.axes.columns.T, 1)
        return np.einsum("mkn,mkn->mn", each, each)

    def _advance(self, z: Array, step: Array, precision: Array, level: Array) -> tuple[Array, ...]:
        """Halve each step until it falls no lower than `level`; return z, eta and the height."""
        for _ in range(_MAX_HALVINGS):
            eta = self.eta(new := z + step)
            with np.errstate(over="ignore", invalid="ignore"):
                height = self.likelihood.total(eta, self.rows) - precision * np.vecdot(new, new) / 2
            if (holds := height >= level - 1e-9 * (1 + np.abs(level))).all():
                break
            step = np.where(holds[:, None], step, step / 2)
        return new, eta, height

    def _solve(
        self, slope: Array, curvature: Array, precision: Array, z: Array | float = 0.0
    ) -> tuple[Array, Array, Array]:
        """Return Newton's step from `z`, a root of the inverse curvature, and the step's gain."""
        hessian = self.axes.gram(self.matrix, curvature)
        hessian += precision[:, None, None] * np.eye(hessian.shape[1])
        root = np.linalg.inv(np.linalg.cholesky(hessian))
        gradient = np.matvec(
            root, np.matvec(self.matrix, slope @ self.axes.columns) - precision[:, None] * z
        )
        return np.vecmat(gradient, root), root, np.vecdot(gradient, gradient) / 2
