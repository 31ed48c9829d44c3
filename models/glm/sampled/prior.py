"""The prior's mean and the Cholesky factor of its covariance, for the PyMC side."""

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.priors.coefficients import NormalPrior

_ROUNDING = 1e-13  # of a column's own size: any less variation than this is none
_BLOCK = 20_000  # rows copied at a time


def mean_and_cholesky(prior: Prior, rows: Rows, design: Design) -> tuple[Array, Array]:
    """Return (p,) and lower triangular (p, p), without forming the covariance."""
    if isinstance(prior, NormalPrior):
        return prior.mean, np.diag(prior.sd)
    moments, centres, unit, seen = standard_moments(rows, design.intercept)
    if not seen.all():
        design.check_powers()
    _, spreads, components = np.linalg.svd(moments)
    # Each principal component of the standardised columns has an effect of sd `scale`.
    effects = prior.scale * components / np.where(seen, spreads, 1.0)[:, None] / unit
    if design.intercept is not None:
        effects[:, design.intercept] -= effects @ centres
    lower = np.linalg.qr(effects, mode="r").T
    return prior.mean(design), lower * np.sign(np.diag(lower))


def standard_moments(rows: Rows, intercept: int | None) -> tuple[np.ndarray, ...]:
    """Return a (p, p) root of the standardised columns' moments, and their centres and units.

    The last (p,) array marks the singular values that are more than rounding.
    """
    counts, size = rows.trials * rows.weights, rows.matrix.shape[1]
    centres = np.zeros(size)
    if intercept is not None:
        centres = np.average(rows.matrix, axis=0, weights=counts) * (np.arange(size) != intercept)
    moments = gram_root(rows.matrix - centres, counts / counts.sum(), np.zeros((size, size)))
    sd = np.hypot.reduce(moments)
    magnitude = np.where(np.hypot(sd, centres) > 0, np.hypot(sd, centres), 1.0)
    unit = np.where(sd > _ROUNDING * magnitude, sd, magnitude)
    return moments / unit, centres, unit, np.linalg.svdvals(moments / magnitude) > _ROUNDING


def gram_root(matrix: Array, weights: Array, start: Array) -> Array:
    """Return R (p, p) with ``R'R = start'start + matrix' diag(weights) matrix``."""
    for first in range(0, len(matrix), _BLOCK):
        block = np.sqrt(weights[first : first + _BLOCK, None]) * matrix[first : first + _BLOCK]
        start = np.linalg.qr(np.vstack([start, block]), mode="r")
    return start
