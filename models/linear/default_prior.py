"""The default prior of a linear regression: proper, and in the data's own units."""

import numpy as np
from scipy import linalg

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.reduction import RANK_TOLERANCE, Reduction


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
