"""Newton's method for a likelihood, alone or times a standard normal prior.

Each Hessian is formed in coordinates that the one before it has whitened, so it is near the
identity however badly the columns are scaled, and forming it loses no digits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.qr import triangular_factor

_CHUNK = 4096  # rows whose whitened copy stays in the cache
_SETTLED = 1e-8  # a relative step whose square, the next step, is rounding error
_ROUNDING_MAY_SHOW = 1e-4  # a relative step below this that fails to halve is rounding error


class Ascent(NamedTuple):
    """A point (p,), its linear predictor (n,), and a root (p, p) of the inverse curvature there."""

    point: Array
    eta: Array
    root: Array
    converged: bool = False


def chunks(n_rows: int) -> list[slice]:
    """Divide the rows into runs that stay in the cache."""
    return [slice(start, start + _CHUNK) for start in range(0, n_rows, _CHUNK)]


def first_guess(likelihood: Likelihood, rows: Rows, prior_precision: float) -> Ascent:
    """Maximise the likelihood's parabola about the data's own means."""
    eta = likelihood.start(rows)
    slope, weights = likelihood.weighted_derivatives(eta, rows)
    prior = np.sqrt(prior_precision) * np.eye(rows.matrix.shape[1])
    root = np.linalg.inv(triangular_factor(rows.matrix, row_scales=np.sqrt(weights), top=prior))
    point = root @ ((slope + weights * (eta - rows.offset)) @ rows.matrix @ root)
    return Ascent(point, rows.offset + rows.matrix @ point, root)


def maximise(
    likelihood: Likelihood, rows: Rows, start: Ascent, prior_precision: float, max_steps: int
) -> Ascent:
    """Climb the log likelihood less ``prior_precision * |point|² / 2``."""

    def height(point: Array, eta: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):  # a step too long is only halved
            return float(likelihood.total(eta, rows) - prior_precision * point @ point / 2)

    point, eta, root, _ = start
    last_change = np.inf
    for _ in range(max_steps):
        gradient, curvature = whitened_sums(likelihood.weighted_derivatives, rows, eta, root)
        gradient -= prior_precision * point @ root
        values, axes = np.linalg.eigh(curvature + prior_precision * root.T @ root)
        scales = np.maximum(values, 1e-12 * values[-1] + 1e-100) ** -0.5
        root = root @ axes * scales
        step = root @ (gradient @ axes * scales)
        move = rows.matrix @ step
        # Under separation this stays large while the gradient vanishes.
        change = np.max(np.abs(move) / (1 + np.abs(eta)))
        # Halve the step until it gains. One that moves no eta by more than 1 is sure to.
        reach = np.abs(move).max()
        level = height(point, eta) if reach > 1 else 0.0
        while reach > 1 and not height(point + step, eta + move) >= level:
            step, move, reach = step / 2, move / 2, reach / 2
        point, eta = point + step, eta + move
        if change < _SETTLED or last_change / 2 < change < _ROUNDING_MAY_SHOW:
            return Ascent(point, eta, root, converged=True)
        last_change = change
    return Ascent(point, eta, root)


def whitened_sums(each_row: Callable, rows: Rows, eta: Array, root: Array) -> tuple[Array, Array]:
    """Sum the slopes and curvatures in eta from `each_row` into those along `root`'s columns."""
    gradient, curvature = np.zeros(len(root)), np.zeros(root.shape)
    for chunk in chunks(len(eta)):
        slope, weights = each_row(eta[chunk], rows.pick(chunk))
        whitened = root.T @ rows.matrix[chunk].T
        gradient += whitened @ slope
        whitened *= np.sqrt(weights)
        curvature += whitened @ whitened.T
    return gradient, curvature
