"""The directions that a design's columns span, found without squaring its condition number."""

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.qr import triangular_factor

ROUNDING = 1e-13  # a direction this small beside its columns' own size is rounding error


def standardise(rows: Rows, intercept: int | None) -> tuple[Array, Array, Array, Array]:
    """Centre the columns over the trials, if there is an intercept, and scale them.

    Returns their (p, p) triangular factor, and the (p,) centres, units and sizes before centring.
    """
    shares = rows.trials * rows.weights / (rows.trials @ rows.weights)
    centres = np.zeros(rows.matrix.shape[1])
    if intercept is not None:
        centres = np.where(np.arange(len(centres)) == intercept, 0.0, shares @ rows.matrix)
    factor = triangular_factor(rows.matrix, shift=centres, row_scales=np.sqrt(shares))
    spreads = np.hypot.reduce(factor, axis=0)
    sizes = np.where(np.hypot(spreads, centres) > 0, np.hypot(spreads, centres), 1.0)
    return factor, centres, np.where(spreads > ROUNDING * sizes, spreads, sizes), sizes


def span(rows: Rows, intercept: int | None) -> tuple[Array, int]:
    """Return a basis (p, p) of the coefficients, and the rank of the rows.

    Over the trials, ``matrix @ basis`` has `rank` orthogonal columns of mean square one, and then
    columns of zeros.
    """
    factor, centres, units, sizes = standardise(rows, intercept)
    rank = np.linalg.matrix_rank(factor / sizes, tol=ROUNDING)
    _, lengths, axes = np.linalg.svd(factor / units)
    lengths[rank:] = 1.0
    basis = axes.T / units[:, None] / lengths
    basis[intercept or 0] -= centres @ basis
    return basis, int(rank)
