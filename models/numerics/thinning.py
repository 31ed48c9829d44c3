"""Replace many weighted nodes by a few with the same moments.

Every marginal and every prediction is a mixture over nodes, so their number sets its cost.
"""

import itertools
from collections.abc import Callable, Iterator
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.polynomials import monomials

_SIZES = (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 170)  # about half as many again each time
_CANDIDATES = 3000  # enough to surround the moments, and few enough to choose among quickly
_UNMATCHED = 1000  # nodes, where only the mean and the covariance can be kept
_MAX_DEGREE = 14  # beyond it, monomials are dependent to rounding
_CHUNK = 10_000  # points whose monomials are held at once
_LOG_SCALE_STEP = 0.5  # height of a cell of components; its width is their scale
# Of a square: four points with the mean and the covariance of a standard normal.
_CORNERS = np.array([[-1.0, -1.0, 1.0, 1.0], [-1.0, 1.0, -1.0, 1.0]])[..., None]


class Rule(NamedTuple):
    """Points, (k,) or (k, d), and (k,) weights that sum to one."""

    points: Array
    weights: Array


def thin(points: Array, weights: Array, size: int = _SIZES[-1]) -> Rule:
    """Return at most `size` nodes that keep the moments up to the highest possible degree.

    On a line, for (m,) points, that is Gauss's rule. For (m, d) points it is Tchakaloff's, unless
    polynomials swing wildly between separate modes: a larger resample then takes its place.
    """
    if len(weights) <= size:
        return Rule(points, weights)
    return (_gauss if points.ndim == 1 else _tchakaloff)(points, weights, size)


def thinner_rules(
    points: Array,
    weights: Array,
    log_integrals: Callable[[Array, Array], Array],
    tolerance: float = 1e-9,
) -> Iterator[Rule]:
    """Yield ever longer rules whose `log_integrals` are the full rule's, and last that one."""
    expected = log_integrals(points, weights)
    for size in itertools.takewhile(lambda size: 2 * size <= len(weights), _SIZES):
        rule = thin(points, weights, size)
        if np.abs(log_integrals(*rule) - expected).max() < tolerance:
            yield rule
    yield Rule(points, weights)


def resample(points: Array, weights: Array, size: int) -> Rule:
    """Pick at most `size` of the (m, d) points, for an integrand that no polynomial follows.

    The mean and the covariance are kept wherever there are points enough to fit them.
    """
    if size >= len(weights):
        return Rule(points, weights)
    # Picking by the root of the weight keeps more of the tails than plain resampling.
    appeal = np.sqrt(weights) if size < kish_size(weights) * 4 else weights
    ladder = (np.arange(size) + 0.5) / size * appeal.sum()
    order = np.random.default_rng(0).permutation(len(appeal))
    picks = order[np.searchsorted(appeal[order].cumsum(), ladder)]
    kept, counts = np.unique(picks, return_counts=True)
    shares = counts * weights[kept] / appeal[kept]
    whitened = _whitener(points, weights)(points[kept])
    return Rule(points[kept], _tilt(whitened, shares / shares.sum()))


def thin_mixture(loc: Array, scale: Array, weights: Array, size: int) -> tuple[Array, Array, Array]:
    """Return about `size` components with nearly the mixture of (m,) of them; `scale` is positive.

    Components can lie many scales apart, so moments are kept within cells of the (location, scale)
    plane, finer where there is more weight. The mixture keeps its mean and variance, and its
    distribution function errs only in the third order of the cell size.
    """
    if len(loc) <= size:
        return loc, scale, weights
    heaviest = weights.argmax()
    height = np.log(scale / scale[heaviest]) / _LOG_SCALE_STEP
    row = np.floor(height)
    offset = loc - loc[heaviest]
    width = offset / (scale[heaviest] * np.exp(_LOG_SCALE_STEP * row))
    column = np.floor(width)
    coarse = np.unique_inverse(column * (np.ptp(row) + 1) + row).inverse_indices
    # The error is a sum of weight / cuts³ and the cost a sum of cuts², hence the power 2/5.
    claims = np.bincount(coarse, weights) ** 0.4
    cuts = np.ceil(np.sqrt(size / 4 * claims / claims.sum()))[coarse]
    inside = np.floor((height - row) * cuts) * cuts + np.floor((width - column) * cuts)
    cell = np.unique_inverse(coarse * (cuts.max() + 1) ** 2 + inside).inverse_indices
    offset, scale, weights = _four_points(cell, offset, scale, weights)
    return loc[heaviest] + offset, scale, weights


def kish_size(weights: Array) -> float:
    """Return the number of equal weights that are as spread out as these."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _gauss(points: Array, weights: Array, size: int) -> Rule:
    """Find the Gauss rule of a discrete distribution by Lanczos's method (Golub and Welsch)."""
    centre = points @ weights
    offsets = points - centre
    polynomials, lengths = np.empty((size, len(points))), np.empty(size)
    following = np.sqrt(weights)
    for k in range(size):
        for _ in range(2):  # a second pass restores the orthogonality that rounding loses
            following -= (polynomials[:k] @ following) @ polynomials[:k]
        lengths[k] = np.linalg.norm(following)
        polynomials[k] = following / lengths[k]
        following = offsets * polynomials[k]
    nodes, vectors = linalg.eigh_tridiagonal(polynomials**2 @ offsets, lengths[1:])
    return Rule(np.clip(nodes + centre, points.min(), points.max()), vectors[0] ** 2)


def _tchakaloff(points: Array, weights: Array, size: int) -> Rule:
    """Keep k moments with k of the points, by non-negative least squares (Sommariva, Vianello)."""
    from scipy.optimize import nnls

    d, whiten = points.shape[1], _whitener(points, weights)
    degree = max(k for k in range(_MAX_DEGREE + 1) if k <= 2 or comb(d + k, k) <= size)

    def powers(rows: Array) -> Array:
        # Drawing in the tails keeps the high powers from being about the tails alone.
        return monomials(np.arcsinh(whiten(rows) / 2), degree)

    chunks = (slice(start, start + _CHUNK) for start in range(0, len(points), _CHUNK))
    moments = sum(powers(points[chunk]) @ weights[chunk] for chunk in chunks)
    candidates, shares = resample(points, weights, _CANDIDATES)
    left, spectrum, basis = np.linalg.svd(powers(candidates) * np.sqrt(shares), False)
    kept = spectrum > 1e-10 * spectrum[0]
    target = (moments @ left)[kept] / spectrum[kept]
    fitted, mismatch = nnls(basis[kept], target, maxiter=100 * len(shares))
    if mismatch > 1e-6:
        return resample(points, weights, _UNMATCHED)
    fitted *= np.sqrt(shares)
    return Rule(candidates[fitted > 0], fitted[fitted > 0] / fitted.sum())


def _whitener(points: Array, weights: Array) -> Callable[[Array], Array]:
    centre = weights @ points
    root = np.linalg.cholesky((points - centre).T * weights @ (points - centre))
    return lambda rows: np.linalg.solve(root, (rows - centre).T).T


def _tilt(points: Array, weights: Array) -> Array:
    """Tilt the weights exponentially towards mean zero and identity covariance."""
    rows, columns = np.triu_indices(points.shape[1])
    if len(weights) < 10 * len(rows):
        return weights
    excess = np.hstack([points, points[:, rows] * points[:, columns] - (rows == columns)])
    tilted = weights
    for _ in range(30):
        gap = tilted @ excess
        if np.abs(gap).max() < 1e-10:
            return tilted
        step = excess @ np.linalg.lstsq(excess.T * tilted @ excess - np.outer(gap, gap), gap)[0]
        tilted = tilted * np.exp(-step / max(1.0, np.abs(step).max() / 5))
        tilted /= tilted.sum()
    return weights


def _four_points(
    cell: NDArray[np.intp], x: Array, y: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return four points for each cell of the plane, with its weight, mean and covariance."""
    mass = np.bincount(cell, weights)

    def average(values: Array) -> Array:
        return np.bincount(cell, weights * values) / mass

    mean_x, mean_y = average(x), average(y)
    x, y = x - mean_x[cell], y - mean_y[cell]
    sd_x = np.sqrt(average(x**2))
    along = average(x * y) / np.where(sd_x > 0, sd_x, np.inf)
    across = np.sqrt(np.maximum(average(y**2) - along**2, 0))
    x, y = mean_x + _CORNERS[0] * sd_x, mean_y + _CORNERS[0] * along + _CORNERS[1] * across
    return x.ravel(), y.ravel(), np.tile(mass / 4, 4)
