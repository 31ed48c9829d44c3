"""The data as one small triangle with columns of unit length, and the way back to user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.reduction import RANK_TOLERANCE, Reduction


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Working coefficients b, for which ``beta = shift + basis @ b``.

    Attributes
    ----------
    triangles
        (n_factors, p + 1, p + 1): the QR factor of the columns and the response. Under a normal
        slab it includes the prior's rows, and the factor of those rows alone follows it.
    basis, shift
        (p, p) and (p,).
    tolerance
        Zero for independent columns; else the size below which a pivot is rounding.
    """

    triangles: Array
    basis: Array
    shift: Array
    tolerance: float = 0.0

    @classmethod
    def centred(cls, data: Reduction, intercept: int | None, centre: float) -> Self:
        """Make the other columns orthogonal to the intercept, and take `centre` off y."""
        factor, target = data.factor.copy(), data.target.copy()
        whole = np.linalg.norm(factor, axis=0)
        basis, shift = np.eye(len(whole)), np.zeros(len(whole))
        if intercept is not None:
            others, root_n = np.arange(len(whole)) != intercept, factor[0, intercept]
            basis[intercept, others] = -factor[0, others] / root_n
            factor[0, others], shift[intercept] = 0.0, centre
            target[0] -= root_n * centre
        lengths = np.linalg.norm(factor, axis=0)
        constant = lengths <= RANK_TOLERANCE * whole
        lengths[constant] = np.where(whole > 0, whole, np.sqrt(data.n))[constant]
        unit = np.where(constant, 0.0, factor / lengths)
        tolerance = 0.0
        if data.rank < len(whole):
            # Midway, on a log scale, between rounding and the weakest direction that is real.
            rounding = RANK_TOLERANCE * (whole / lengths).max(initial=1.0)
            tolerance = np.sqrt(rounding * np.linalg.svd(unit, compute_uv=False).min(initial=1.0))
        return cls(_triangle(unit, target, data.rss)[None], basis / lengths, shift, tolerance)

    @classmethod
    def with_prior_rows(cls, data: Reduction, mean: Array, root: Array) -> Self:
        """Append the rows ``root @ beta = root @ mean`` that stand for a normal slab."""
        factor, target = np.vstack([data.factor, root]), np.r_[data.target, root @ mean]
        lengths = np.linalg.norm(factor, axis=0)
        both = _triangle(factor / lengths, target, data.rss)
        prior = _triangle(root / lengths, root @ mean, 0.0)
        return cls(np.stack([both, prior]), np.diag(1 / lengths), np.zeros(len(mean)))

    @cached_property
    def well_conditioned(self) -> bool:
        """Whether a covariance matrix, which squares the condition number, keeps six digits."""
        return bool(np.linalg.svdvals(self.triangles[0, :-1, :-1]).min() > 1e-5)


def _triangle(factor: Array, target: Array, rss: float) -> Array:
    size = factor.shape[1] + 1
    rest = np.zeros((size, size))
    rest[-1, -1] = np.sqrt(rss)
    return np.linalg.qr(np.vstack([np.column_stack([factor, target]), rest]), mode="r")
