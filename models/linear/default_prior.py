"""The default prior of a linear regression: proper, and in the data's own units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from exactbayes.models.core.checks import as_number, as_positive
from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.reduction import RANK_TOLERANCE, Reduction


@dataclass(frozen=True)
class UnitInformationPrior:
    """beta ~ N(m, n spread² (X'X)⁻¹) and, independently, sigma ~ HalfNormal(spread).

    X m is `centre` in every row if the columns span a constant, and otherwise m is zero.
    The prior weighs as much as one row whose noise sd is `spread`, and depends on X only through
    the space that its columns span.
    Zellner's prior has sigma in place of `spread`, and so inflates sigma when R² is high.
    """

    centre: float
    spread: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre", as_number("centre", self.centre))
        object.__setattr__(self, "spread", as_positive("spread", self.spread))

    @classmethod
    def scaled_to(cls, y: Array, has_constant: bool) -> Self:
        """Take the mean of `y` (zero without a constant) and its spread about that."""
        if (np.ptp(y) if has_constant else np.abs(y).max()) == 0:
            raise ValueError(
                f"y {'has one row' if y.size == 1 else 'is constant'}, so there is no spread to "
                "scale a default prior to: give prior=, with its noise stated"
            )
        centre = float(y.mean()) if has_constant else 0.0
        return cls(centre, np.sqrt(np.mean((y - centre) ** 2)))


def unit_information_root(reduction: Reduction) -> Array:
    """Return a (p, p) root of n (X'X)⁻¹, completed where the columns are collinear.

    The directions that no row informs get unit variance as standardised slopes. That makes the
    prior proper, treats equal columns alike, and changes no fitted value or evidence.
    """
    root = reduction.solve(np.sqrt(reduction.n) * np.eye(reduction.rank))
    null = reduction.null_space()
    if null.size == 0:
        return root
    sizes = _column_sizes(reduction)[:, None]
    orthonormal, upper = np.linalg.qr(sizes * null)
    null = linalg.solve_triangular(upper, null.T, trans="T").T
    return np.hstack([root - null @ (orthonormal.T @ (sizes * root)), null])


def _column_sizes(reduction: Reduction) -> Array:
    """Return each column's sd: zero for the intercept, but its value for any other constant."""
    first = int(reduction.intercept is not None)
    whole = np.linalg.norm(reduction.factor, axis=0) / np.sqrt(reduction.n)
    centred = np.linalg.norm(reduction.factor[first:], axis=0) / np.sqrt(reduction.n)
    sizes = np.select([centred > RANK_TOLERANCE * whole, whole > 0], [centred, whole], 1.0)
    sizes[reduction.order[:first]] = 0
    return sizes
