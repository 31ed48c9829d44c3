"""The coefficients' prior as a mean and a covariance, up to the scale that `Scales` describes.

A stated prior gives a precision. The default and Zellner's priors give a multiple of (X'X)⁻¹, and
so apply afresh to any set of columns.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.reduction import Reduction
from exactbayes.models.numerics.qr import RANK_TOLERANCE
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import LinearPrior, StatedPrior, UnitInformationPrior


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """beta = mean + scale · root @ z with z standard normal; scale is 1, sigma or sigma √g.

    Attributes
    ----------
    mean, root
        (p,), and (p, p) or the (p,) diagonal.
    n_flat
        If 1, the first z is an intercept with a flat prior instead, and the first column of `root`
        holds the weights that make a column of ones.
    """

    mean: Array
    root: Array
    n_flat: int = 0

    @classmethod
    def of(
        cls,
        prior: LinearPrior,
        reduction: Reduction,
        constant: Array | None,
        stretch: Stretch | None = None,
    ) -> Self:
        """Read a prior whose settings are resolved; `constant` is that of the `Design`."""
        if stretch and stretch.factor != 1:
            own = cls.of(prior, reduction, constant)
            flat, root = np.hsplit(own.root_times(np.eye(len(own.mean))), [own.n_flat])
            rank = None if isinstance(prior, StatedPrior) else reduction.rank - own.n_flat
            mean, root = stretch.apply(own.mean, root, rank)
            return cls(mean, np.hstack([flat, root]), own.n_flat)
        if isinstance(prior, StatedPrior):
            upper = precision_root(prior)
            if upper.ndim == 1:
                return cls(prior.mean, 1 / upper)
            return cls(prior.mean, linalg.solve_triangular(upper, np.eye(len(upper))))
        zeros, sd = np.zeros(len(reduction.order)), np.sqrt(gram_multiple(prior, reduction.n))
        if isinstance(prior, UnitInformationPrior):
            mean = zeros if constant is None else prior.centre * constant
            return cls(mean, sd * _completed_root(reduction))
        if constant is None:
            return cls(zeros, sd * reduction.solve(np.eye(reduction.rank)))
        # The first column of this root adds one to every row; the others keep the mean fit fixed.
        axes = linalg.qr((reduction.factor @ constant)[:, None])[0]
        return cls(zeros, np.column_stack([constant, sd * reduction.solve(axes[:, 1:])]), 1)

    def times_root(self, matrix: Array) -> Array:
        """Return ``matrix @ root`` for a (m, p) matrix."""
        return matrix * self.root if self.root.ndim == 1 else matrix @ self.root

    def root_times(self, matrix: Array) -> Array:
        """Return ``root @ matrix`` for a (p, m) matrix."""
        return self.root[:, None] * matrix if self.root.ndim == 1 else self.root @ matrix


def precision_root(prior: StatedPrior) -> Array:
    """Return the (p, p) upper Cholesky factor of a stated precision, or its (p,) diagonal."""
    if isinstance(prior, NormalPrior):
        return 1 / prior.sd
    return prior.precision**0.5 if prior.precision.ndim == 1 else linalg.cholesky(prior.precision)


def gram_multiple(prior: UnitInformationPrior | GPrior | JZSPrior, n: int) -> float:
    """Return the multiple of (X'X)⁻¹ that is the covariance at a scale of one."""
    if isinstance(prior, UnitInformationPrior):
        return n * (prior.scale * prior.spread) ** 2
    return (prior.g or n) if isinstance(prior, GPrior) else 1.0


def restrict_prior(prior: LinearPrior, kept: NDArray[np.intp]) -> LinearPrior:
    """Return the prior of the kept coefficients when the others are zero; the noise's stays."""
    match prior:
        case NormalPrior():
            return replace(prior, mean=prior.mean[kept], sd=prior.sd[kept])
        case NormalInverseGamma() if prior.precision.ndim == 1:
            return replace(prior, mean=prior.mean[kept], precision=prior.precision[kept])
        case NormalInverseGamma():
            precision = prior.precision[np.ix_(kept, kept)]
            pull = np.delete(prior.precision[kept], kept, axis=1) @ np.delete(prior.mean, kept)
            mean = prior.mean[kept] + linalg.cho_solve(linalg.cho_factor(precision), pull)
            return replace(prior, mean=mean, precision=precision)
    return prior


def _completed_root(reduction: Reduction) -> Array:
    """Return a (p, p) root of (X'X)⁻¹, completed where the columns are collinear.

    The directions that no row informs get unit variance once the columns are centred and of unit
    length. That makes the prior proper, treats equal columns alike, and changes no evidence.
    """
    root, null = reduction.solve(np.eye(reduction.rank)), reduction.null_space()
    if null.size == 0:
        return root
    first = int(reduction.intercept is not None)
    whole, centred = (np.linalg.norm(reduction.factor[row:], axis=0) for row in (0, first))
    usable = [centred > RANK_TOLERANCE * whole, whole > 0]
    lengths = np.select(usable, [centred, whole], np.sqrt(reduction.n))[:, None]
    lengths[reduction.order[:first]] = 0
    orthonormal, upper = np.linalg.qr(lengths * null)
    null = linalg.solve_triangular(upper, null.T, trans="T").T
    return np.hstack([root - null @ (orthonormal.T @ (lengths * root)), null])
