"""Coordinates in which a linear model falls apart into independent normal means.

With beta = centre + basis @ w, the prior makes each w[j] N(0, σ² / penalty), and the data amount to
signal[j] ~ N(strength[j] · w[j], σ²) and the residual sum of squares. One singular value
decomposition thus serves every value of the ridge penalty.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.prior import CoefficientPrior
from exactbayes.models.gaussian_linear.exact.reduction import Reduction

_WELL_CONDITIONED = 1e-4  # the least singular value then keeps 12 digits in the usual algorithm


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The decomposition. Its methods take (K,) penalties, and put that axis last.

    Attributes
    ----------
    centre, basis
        (p,) and (p, p). The first `rank` columns of the basis are those that the data inform.
    strength, signal
        (p,), zero beyond `rank`.
    n_flat
        1 if the first coordinate has a flat prior, else 0.
    """

    rank: int
    n_flat: int
    centre: Array
    basis: Array
    strength: Array
    signal: Array
    rss: float

    @property
    def response_varies(self) -> bool:
        """Whether y is more than what a flat coordinate fits, and rounding."""
        rounding = np.spacing(np.abs(self.signal[: self.n_flat])).sum()
        return bool(self.rss > 0 or np.linalg.norm(self.signal[self.n_flat :]) > rounding)

    def variances(self, penalty: Array) -> Array:
        """Return the posterior variances of w in units of σ², (p, K)."""
        penalised = np.arange(len(self.strength)) >= self.n_flat
        return 1 / (self.strength[:, None] ** 2 + penalised[:, None] * penalty)

    def means(self, penalty: Array) -> Array:
        """Return the posterior means of w, (p, K)."""
        return (self.strength * self.signal)[:, None] * self.variances(penalty)

    def penalised_squares(self, penalty: Array) -> Array:
        """Return the least value of ``|y - X beta|² + penalty · |w|²``, (K,)."""
        shrunk = slice(self.n_flat, self.rank)
        left = penalty / (self.strength[shrunk, None] ** 2 + penalty)
        return self.rss + self.signal[shrunk] ** 2 @ left

    def log_determinant(self, penalty: Array) -> Array:
        """Return log det(Cov(y) / σ²), (K,); a flat coordinate adds its own log precision."""
        squares = self.strength[: self.rank, None] ** 2
        flat = np.log(squares[: self.n_flat]).sum()
        return flat + np.log1p(squares[self.n_flat :] / penalty).sum(axis=0)


def decompose(reduction: Reduction, prior: CoefficientPrior) -> Spectrum:
    """Diagonalise the prior and the likelihood together."""
    design = prior.times_root(reduction.factor)
    target = reduction.target - reduction.factor @ prior.mean
    (rank, p), n_flat = design.shape, prior.n_flat
    if n_flat and design[1:, 0].any():  # the constant is not a column: turn it into the first row
        axes = linalg.qr(design[:, :1])[0]
        design, target = axes.T @ design, target @ axes
    left, values, right = _graded_svd(design[n_flat:, n_flat:])
    rotation = linalg.block_diag(np.eye(n_flat), right)
    if n_flat:  # let the flat coordinate absorb the others' effect on its row
        rotation[0, 1:] = -design[0, 1:] @ right / design[0, 0]
    strength, signal = np.zeros((2, p))
    strength[:rank] = np.r_[np.diag(design)[:n_flat], values]
    signal[:rank] = np.r_[target[:n_flat], left.T @ target[n_flat:]]
    basis = prior.root_times(rotation)
    return Spectrum(rank, n_flat, prior.mean, basis, strength, signal, reduction.rss)


def _graded_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return U (r, r), singular values (r,) and V (p, p) of an (r, p) matrix with r <= p.

    The usual algorithm errs by eps times the largest singular value, which wipes out the small ones
    when columns differ in scale. The Jacobi method of Drmač and Veselić gets each of them right.
    """
    left, values, right = np.linalg.svd(matrix)
    if values.size == 0 or values[-1] > _WELL_CONDITIONED * values[0]:
        return left, values, right.T
    # Only the right vectors are accurate entry by entry, and only for a matrix that is not wide.
    rank = len(matrix)
    by_size = np.argsort(-np.abs(matrix).max(axis=0))
    right, upper, pivots = linalg.qr(matrix[:, by_size].T, pivoting=True)
    # joba=2: rows and columns may both be badly scaled. jobr=0: keep the smallest values too.
    values, left, inner, scaling, _, failed = linalg.lapack.dgejsv(
        upper[:rank].T, joba=2, jobr=0, jobp=0
    )
    if failed:
        raise ValueError("the singular value decomposition of X did not converge")
    right[:, :rank] = right[:, :rank] @ inner
    return left[np.argsort(pivots)], values * (scaling[0] / scaling[1]), right[np.argsort(by_size)]
