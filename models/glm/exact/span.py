"""The directions that a design's columns span, found without squaring its condition number."""

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.qr import triangular_factor

ROUNDING = 1e-13  # a direction this small beside its columns' own size is rounding error


def span(rows: Rows, intercept: int | None) -> tuple[Array, int]:
    """Return a basis (p, p) of the coefficients, and the rank of the rows.

    Over the trials, ``matrix @ basis`` has `rank` orthogonal columns of mean square one, and then
    columns of zeros.
    """
    size = rows.matrix.shape[1]
    shares = rows.trials * rows.weights / (rows.trials @ rows.weights)
    centres, uncentre = np.zeros(size), np.eye(size)
    if intercept is not None:
        centres = np.where(np.arange(size) == intercept, 0.0, shares @ rows.matrix)
        uncentre[intercept] -= centres
    factor = triangular_factor(rows.matrix, shift=centres, row_scales=np.sqrt(shares))
    spreads = np.hypot.reduce(factor, axis=0)
    sizes = np.hypot(spreads, centres)
    sizes[sizes == 0] = 1.0
    rank = np.linalg.matrix_rank(factor / sizes, tol=ROUNDING)
    scales = np.where(spreads > ROUNDING * sizes, spreads, sizes)
    _, lengths, axes = np.linalg.svd(factor / scales)
    lengths[rank:] = 1.0
    return uncentre @ (axes.T / scales[:, None] / lengths), int(rank)
