"""The likelihood of a normal mixed model's scales, with coefficients and effects integrated out.

No way of centring the effects suits both a group sd near zero and one far above the noise, so the
samplers move the scales alone. With every effect written as root @ z for standard normal z, the
factor with the most effects is eliminated level by level: if a level's columns are Q R, then its
rows enter only through Q'W, for W = [X, the other factors' columns, y], which has the covariance
I + R root root' R'. One Cholesky factor then eliminates all the rest. The same lines run in
PyTensor for the density, and in NumPy to draw z afterwards.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy import linalg, sparse, stats

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.gaussian_linear.sampled.rotation import log_standard_normal

MAX_DENSE = 300  # the cost grows as its cube, and at this size NUTS takes a quarter of an hour
_ONE = -1  # the place of a one, which `_entries` puts after the scales
_CHUNK = 2e6  # numbers in an array while drawing: 16 MB


class _Statistics(NamedTuple):
    """What the density reads, for a largest factor of k columns and a W of m.

    Attributes
    ----------
    triangles, counts
        The (P, k, k) distinct R, and how many levels have each.
    projections, patterns
        (J, k, m) values of Q'W, and which R each belongs to.
    within
        (m, m) cross-products of the part of W that the factor does not span.
    inner, outer
        The places of the (k, k) root of that factor, and of the (m, m) root for all of W.
    prior
        The (m, m) precision of z. A one for y keeps the factor of an exact fit from failing.
    """

    triangles: Any
    counts: Any
    projections: Any
    patterns: Any
    within: Any
    inner: Any
    outer: Any
    prior: Any


class IntegratedEffects(NamedTuple):
    """y = sigma (X (sd * z) + each grouping's columns times root @ z[level] + noise).

    Each sd and each entry of a root is one of the `scales`, which are thus in units of sigma. They
    are given by place, from 1, with 0 for a zero, so that one compiled graph serves all designs.
    Where `sigma` is None it is integrated out as well, under p(σ²) = 1/σ².
    """

    by_level: _Statistics
    compressed: _Statistics
    shapes: tuple[tuple[int, int], ...]  # of each grouping's effects
    largest: int
    unit: float  # of y in the statistics
    df: float
    constant: float

    @classmethod
    def of(
        cls,
        X: Array,
        y: Array,
        groupings: Sequence[Grouping],
        sd_places: NDArray[np.intp],
        root_places: Sequence[NDArray[np.intp]],
        noise_sd: Array | None = None,
    ) -> Self:
        """Reduce the rows, whose noise has the (n,) sds `noise_sd`, or ones.

        Where `sd_places` is shorter than a row of `X`, the first columns have flat coefficients,
        ``sigma * z``. Each grouping has (k, k) `root_places`.
        """
        shapes = tuple((each.n_levels, each.columns.shape[1]) for each in groupings)
        largest = max(range(len(shapes)), key=lambda f: np.prod(shapes[f]), default=0)
        rest = [f for f in range(len(shapes)) if f != largest]
        _check_size(X.shape[1] + sum(np.prod(shapes[f]) for f in rest))
        n, n_flat = len(y), X.shape[1] - len(sd_places)
        blocks = [np.kron(np.eye(shapes[f][0], dtype=int), root_places[f]) for f in rest]
        outer = linalg.block_diag(np.diag(np.r_[np.full(n_flat, _ONE), sd_places]), *blocks, _ONE)
        inner = root_places[largest] if groupings else np.zeros((1, 1), int)
        sd = np.ones((n, 1)) if noise_sd is None else noise_sd[:, None]
        unit = float(np.sqrt(np.mean((y[:, None] / sd) ** 2))) or 1.0
        others = [_sparse_columns(groupings[f]) for f in rest]
        W = sparse.hstack([sparse.csr_array(X), *others, y[:, None] / unit]) / sd
        first = groupings[largest] if groupings else Grouping(np.zeros(n, int), 0 * sd, 1)
        Q, R = _qr_by_level(first._replace(columns=first.columns / sd))
        triangles, patterns, counts = np.unique(R, axis=0, return_inverse=True, return_counts=True)
        stacked = (_sparse_columns(first._replace(columns=Q)).T @ W).toarray()
        within, m = (W.T @ W).toarray() - stacked.T @ stacked, len(outer)
        projections, prior = stacked.reshape(len(R), -1, m), np.diag(1.0 * (np.arange(m) >= n_flat))
        full = _Statistics(triangles, counts, projections, patterns, within, inner, outer, prior)
        constant = (n_flat - n) / 2 * np.log(2 * np.pi * unit**2) - np.log(sd).sum()
        return cls(full, _compress(full), shapes, largest, unit, float(n - n_flat), constant)

    def log_likelihood(self, sigma: Any, scales: Any) -> Any:
        """Return it in PyTensor, adding its data to the open model."""
        data = _Statistics(*map(pm.Data, _Statistics._fields, self.compressed))
        log_det, squares, _ = _eliminate(pt, data, _entries(pt, scales))
        rest, df = pm.Data("constant", self.constant) - log_det, pm.Data("df", self.df)
        if sigma is None:
            return rest + pt.gammaln(df / 2) - df / 2 * pt.log(squares / 2)
        noise = sigma / pm.Data("unit", self.unit)
        return rest - df * pt.log(noise) - squares / (2 * noise**2)

    def draw(
        self, sigma: Array | None, scales: Array, rng: np.random.Generator
    ) -> tuple[Array, list[Array], Array]:
        """Draw what was integrated out, given K rows of `scales`.

        Returns
        -------
        sigma, z, log_density
            (K,); the (K, p) z of X, then each grouping's (K, L, k); and the (K,) log density of
            those z, and of σ² if it was drawn.
        """
        entries, data = _entries(np, scales), self.by_level
        size = data.outer.size + self.compressed.projections.size
        step = 1 + int(_CHUNK / (size + data.patterns.size * data.inner.size))
        chunks = (slice(start, start + step) for start in range(0, len(entries), step))
        parts = [self._draw(None if sigma is None else sigma[c], entries[c], rng) for c in chunks]
        noise, outer, inner, log_density = map(np.concatenate, zip(*parts, strict=True))
        sizes = [np.prod(shape) * (f != self.largest) for f, shape in enumerate(self.shapes)]
        z = np.hsplit(outer, outer.shape[1] - np.cumsum(sizes[::-1], dtype=int)[::-1])
        for f, shape in enumerate(self.shapes):
            z[f + 1] = inner if f == self.largest else z[f + 1].reshape(-1, *shape)
        return noise, z, log_density

    def _draw(self, sigma: Array | None, entries: Array, rng: np.random.Generator) -> tuple:
        data, log_noise = self.by_level, 0.0
        _, squares, large = _eliminate(np, self.compressed, entries)
        if sigma is None:
            variance = stats.invgamma(self.df / 2, scale=squares * self.unit**2 / 2)
            sigma = np.sqrt(variance.rvs(len(squares), random_state=rng))
            log_noise = variance.logpdf(sigma**2)
        of_y = (self.unit / sigma)[:, None]
        outer, log_outer = _draw_normal(large[:, :-1, :-1], large[:, -1, :-1] * of_y, rng)
        combination = np.matvec(entries[:, data.outer], np.c_[-outer, of_y])
        residuals = np.tensordot(combination, data.projections, (1, 2))
        gain = data.triangles @ entries[:, None, data.inner]
        small = np.linalg.cholesky(np.eye(len(data.inner)) + gain.mT @ gain)
        shift = np.matvec(np.linalg.solve(small, gain.mT)[:, data.patterns], residuals)
        inner, log_inner = _draw_normal(small[:, data.patterns], shift, rng)
        return sigma, outer, inner, log_noise + log_outer + log_inner * bool(self.shapes)


def _check_size(size: int) -> None:
    if size > MAX_DENSE:
        raise ValueError(
            f"the samplers take up to {MAX_DENSE} coefficients and effects outside the largest "
            f"factor, and here are {size}; pm.sample can still run on to_pymc()"
        )


def _entries(xp: Any, scales: Any) -> Any:
    one = xp.ones_like(scales[..., :1])
    return xp.concatenate([0 * one, scales, one], axis=-1)


def _eliminate(xp: Any, data: _Statistics, entries: Any) -> tuple[Any, Any, Any]:
    """Return half the log determinant, the penalised sum of squares and the large factor."""
    gain = data.triangles @ entries[..., None, data.inner]
    small = xp.linalg.cholesky(xp.eye(data.inner.shape[0]) + gain @ gain.mT)
    whitened = xp.linalg.inv(small)[..., data.patterns, :, :] @ data.projections
    stacked = whitened.reshape((*whitened.shape[:-3], -1, data.within.shape[0]))
    products, root = data.within + stacked.mT @ stacked, entries[..., data.outer]
    large = xp.linalg.cholesky(root.mT @ products @ root + data.prior)
    pivots, by_level = large.diagonal(0, -2, -1), xp.log(small.diagonal(0, -2, -1)).sum(-1)
    log_det = xp.log(pivots[..., :-1]).sum(-1) + (by_level * data.counts).sum(-1)
    return log_det, pivots[..., -1] ** 2 - 1, large


def _draw_normal(factor: Array, shift: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw z with ``factor' z ~ N(shift, I)``, and return its (K,) log density too."""
    noise = rng.standard_normal(shift.shape)
    log_pivots = np.log(factor.diagonal(0, -2, -1)).reshape(len(noise), -1).sum(1)
    z = np.linalg.solve(factor.mT, (shift + noise)[..., None])[..., 0]
    return z, log_standard_normal(noise.reshape(len(noise), -1)) + log_pivots


def _sparse_columns(grouping: Grouping) -> sparse.csr_array:
    (n, k), levels = grouping.columns.shape, grouping.levels
    places = np.arange(n).repeat(k), (levels[:, None] * k + np.arange(k)).ravel()
    return sparse.csr_array((grouping.columns.ravel(), places), (n, grouping.n_levels * k))


def _qr_by_level(grouping: Grouping) -> tuple[Array, Array]:
    """Return the (n, k) rows of each level's Q, and its R, (L, k, k), both padded with zeros."""
    levels, columns, n_levels = grouping
    order = np.lexsort([*columns.T, levels])  # levels with the same rows then get the very same R
    sizes, k = np.bincount(levels, minlength=n_levels), columns.shape[1]
    Q, R, starts = np.zeros(columns.shape), np.zeros((n_levels, k, k)), sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        Q[rows, :size], R[sizes == size, :size] = np.linalg.qr(columns[rows])
    return Q, R


def _compress(data: _Statistics) -> _Statistics:
    """Replace the levels that share an R by at most k m others with the same cross-products."""
    (_, k, m), order = data.projections.shape, np.argsort(data.patterns)
    rows = np.split(data.projections[order].reshape(-1, k * m), data.counts.cumsum()[:-1])
    rows = [np.linalg.qr(each, "r") if len(each) > k * m else each for each in rows]
    patterns = np.arange(len(rows)).repeat([len(each) for each in rows])
    return data._replace(projections=np.concatenate(rows).reshape(-1, k, m), patterns=patterns)
