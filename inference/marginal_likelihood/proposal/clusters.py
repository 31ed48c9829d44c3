"""Divide weighted points into groups, splitting in two while two normals fit clearly better.

As in X-means (Pelleg and Moore 2000), an information criterion decides each split. The cuts that
are tried come from projection pursuit, and are improved by a few steps of EM.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from exactbayes.inference.marginal_likelihood.weights import kish_size
from exactbayes.models.core.types import Array

_MAX_CLUSTERS = 48  # twice the 24 labellings of a mixture of four components
_EM_STEPS = 3  # a real gap shows at once
_MAX_POINTS = 3000  # enough to choose where to cut


class _Cluster(NamedTuple):
    mean: Array
    whitening: Array

    def log_density(self, points: Array) -> Array:
        """Up to a constant that depends on the dimension alone."""
        z = self.whitening.T @ (points - self.mean).T
        return np.log(self.whitening.diagonal()).sum() - np.einsum("ij,ij->j", z, z) / 2


def fewest_points(dim: int) -> float:
    """Return the effective number of points below which a group has no shape to fit."""
    return 1.5 * dim + 4


def find_clusters(points: Array, weights: Array) -> list[Array]:
    """Return, for each cluster, the share (m,) of every point that belongs to it."""
    points = points - weights @ points / weights.sum()
    waiting: list[Array] = [np.ones(len(points))]
    done: list[Array] = []
    while waiting:
        share = waiting.pop(0)
        members = np.flatnonzero(share > 0.02)
        room = len(waiting) + len(done) + 2 <= _MAX_CLUSTERS
        first = _split(points[members], (weights * share)[members]) if room else None
        if first is None:
            done.append(share)
            continue
        for part in (first, 1 - first):
            waiting.append(np.zeros(len(points)))
            waiting[-1][members] = share[members] * part
    return done


def _fit_normal(points: Array, weights: Array) -> _Cluster:
    weights = weights / weights.sum()
    mean = weights @ points
    scaled = (points - mean) * np.sqrt(weights)[:, None]
    covariance = scaled.T @ scaled
    covariance.flat[:: len(mean) + 1] *= 1 + 1e-12
    return _Cluster(mean, lapack.dtrtri(np.linalg.cholesky(covariance).T)[0])


def _split(points: Array, weights: Array) -> Array | None:
    """Return each point's share in the first of two parts, or None if one normal is as good."""
    dim, size = points.shape[1], kish_size(weights)
    if size < 2 * fewest_points(dim):
        return None
    # NumPy is several times faster along a long axis than along a few coordinates.
    points, weights = np.asfortranarray(points), weights / weights.sum()
    try:
        whole = _fit_normal(points, weights)
        # Twice Akaike's penalty, because the points are not independent and the cut was sought.
        best, needed = None, weights @ whole.log_density(points) + (dim + 2) * (dim + 4) / size
        for share in _cuts(points, weights, whole):
            fit = _two_normals(points, weights, share)
            if fit is not None and fit[1] > needed:
                best, needed = fit
    except np.linalg.LinAlgError:
        return None
    return best


def _two_normals(points: Array, weights: Array, share: Array) -> tuple[Array, float] | None:
    """Improve a division by a few steps of EM; return it with its mean log density."""
    for _ in range(_EM_STEPS):
        parts = weights * share, weights * (1 - share)
        if not all(p.any() and kish_size(p) > fewest_points(points.shape[1]) for p in parts):
            return None
        first, second = (
            np.log(part.sum()) + _fit_normal(points, part).log_density(points) for part in parts
        )
        share = expit(first - second)
    return share, float(weights @ np.logaddexp(first, second))


def _cuts(points: Array, weights: Array, whole: _Cluster) -> list[Array]:
    """Propose divisions: across the direction with the cleanest gap, and core against halo."""
    centred = points - whole.mean
    z = centred @ whole.whitening
    radii = np.einsum("ij,ij->i", z, z)
    standard = centred / np.sqrt(weights @ centred**2)
    principal = np.linalg.eigh((standard.T * weights) @ standard)[1][:, -2:]
    kurtosis = np.linalg.eigh((z.T * (weights * radii)) @ z)[1][:, [0, -1]]
    skewness = (weights * radii) @ z
    views = np.column_stack([standard, standard @ principal, z @ kurtosis, z @ skewness])
    gap = _cleanest_gap(views[:_MAX_POINTS], weights[:_MAX_POINTS])
    return [(views[:, gap[0]] > gap[1]) * 1.0, (radii > np.median(radii)) * 1.0]


def _cleanest_gap(views: Array, weights: Array) -> tuple[int, float]:
    """Return the column and threshold at which two normals in one dimension gain most on one."""
    weights = weights / weights.sum()
    order = views.argsort(axis=0)
    x, w = np.take_along_axis(views, order, axis=0), weights[order]
    sums = np.cumsum([w, w * x, w * x * x], axis=1)
    margin = min(5, len(x) // 2)
    places = np.arange(margin - 1, len(x) - margin, 1 + len(x) // 200)

    def log_likelihood(mass: Array, first: Array, second: Array) -> Array:
        return mass * (np.log(mass) - np.log(second / mass - (first / mass) ** 2) / 2)

    below, total = sums[:, places], sums[:, -1:]
    gain = log_likelihood(*below) + log_likelihood(*(total - below)) - log_likelihood(*total)
    row, column = np.unravel_index(np.where(np.isfinite(gain), gain, -np.inf).argmax(), gain.shape)
    return int(column), float(x[places[row], column])
