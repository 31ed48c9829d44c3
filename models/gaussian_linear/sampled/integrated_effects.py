"""The likelihood of a normal mixed model's scales, with coefficients and effects integrated out.

No way of centring the effects suits both a group sd near zero and one far above the noise, so the
samplers move the scales alone. With every effect written as root @ z for standard normal z, the
factor with the most effects is eliminated level by level: if a level's columns are Q R, then its
rows enter only through Q'W, for W = [X, the other factors' columns, y], which has the covariance
I + R root root' R'. One Cholesky factor then eliminates all the rest. `Elimination` does this for
the density, and NumPy to draw z afterwards.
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
from exactbayes.models.gaussian_linear.sampled.elimination_op import Elimination
from exactbayes.models.gaussian_linear.sampled.rotation import log_standard_normal

MAX_DENSE = 300  # the cost of a gradient grows as its cube, and NUTS needs some 50,000
_ONE, _OF_Y = -2, -1  # the last of the entries: 0, the scales, 1, and the factor on y
_CHUNK = 2e6  # numbers in an array while drawing: 16 MB


class Statistics(NamedTuple):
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

    def levels_last(self) -> "Statistics":
        """Return them as `Elimination` takes them."""
        return self._replace(
            triangles=self.triangles.T.copy(), projections=self.projections.T.copy()
        )


class IntegratedEffects(NamedTuple):
    """y = sigma (X (sd * z) + each grouping's columns times root @ z[level] + noise).

    Each sd and each entry of a root is one of the `scales`, which are thus in units of sigma. They
    are given by place, from 1, with 0 for a zero, so that one compiled graph serves all designs.
    Where `sigma` is None it is integrated out as well, under p(σ²) = 1/σ².
    """

    by_level: Statistics
    compressed: Statistics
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
        mean: Array | None = None,
    ) -> Self:
        """Reduce the rows, whose noise has the (n,) sds `noise_sd`, or ones.

        Where `sd_places` is shorter than a row of `X`, the first columns have flat coefficients,
        ``sigma * z``. Each grouping has (k, k) `root_places`. `mean` is the (p,) prior mean of the
        z of `X`, if it is not zero; sigma must then be given.
        """
        shapes = tuple((each.n_levels, each.columns.shape[1]) for each in groupings)
        largest = max(range(len(shapes)), key=lambda f: np.prod(shapes[f]), default=0)
        rest = [f for f in range(len(shapes)) if f != largest]
        _check_size(X.shape[1] + sum(np.prod(shapes[f]) for f in rest))
        n, n_flat = len(y), X.shape[1] - len(sd_places)
        blocks = [np.kron(np.eye(shapes[f][0], dtype=int), root_places[f]) for f in rest]
        outer = linalg.block_diag(np.diag(np.r_[np.full(n_flat, _ONE), sd_places]), *blocks, _OF_Y)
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
        if mean is not None:
            prior[-1, : len(mean)] = prior[: len(mean), -1] = mean
            prior[-1, -1] += mean @ mean
        full = Statistics(triangles, counts, projections, patterns, within, inner, outer, prior)
        constant = (n_flat - n) / 2 * np.log(2 * np.pi * unit**2) - np.log(sd).sum()
        return cls(full, _compress(full), shapes, largest, unit, float(n - n_flat), constant)

    def log_likelihood(self, sigma: Any, scales: Any) -> Any:
        """Return it in PyTensor, adding its data to the open model."""
        data = list(map(pm.Data, Statistics._fields, self.compressed.levels_last()))
        constant, df = pm.Data("constant", self.constant), pm.Data("df", self.df)
        if sigma is None:
            entries = pt.concatenate([[0.0], scales, [1.0, 1.0]])
            return constant + pt.gammaln(df / 2) + Elimination()(entries, df, *data)
        of_y = pm.Data("unit", self.unit) / sigma
        entries = pt.concatenate([[0.0], scales, [1.0], of_y[None]])
        return constant + df * pt.log(of_y) + Elimination()(entries, pm.Data("no_df", 0.0), *data)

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
        entries = np.c_[np.zeros(len(scales)), scales, np.ones((len(scales), 2))]
        data = self.by_level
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
        if sigma is not None:
            entries[:, _OF_Y] = self.unit / sigma
        large = _large_factor(self.compressed, entries)
        if sigma is None:
            squares = large[:, -1, -1] ** 2 - 1
            variance = stats.invgamma(self.df / 2, scale=squares * self.unit**2 / 2)
            sigma = np.sqrt(variance.rvs(len(squares), random_state=rng))
            log_noise = variance.logpdf(sigma**2)
        of_y = (self.unit / sigma / entries[:, _OF_Y])[:, None]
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


def _large_factor(data: Statistics, entries: Array) -> Array:
    """Return the (K, m, m) Cholesky factors of what is left once the largest factor is gone."""
    gain, root = data.triangles @ entries[:, None, data.inner], entries[:, data.outer]
    small = np.linalg.cholesky(np.eye(len(data.inner)) + gain @ gain.mT)
    whitened = np.linalg.inv(small)[:, data.patterns] @ data.projections
    stacked = whitened.reshape(len(entries), -1, len(data.within))
    return np.linalg.cholesky(root.mT @ (data.within + stacked.mT @ stacked) @ root + data.prior)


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


def _compress(data: Statistics) -> Statistics:
    """Replace the levels that share an R by at most k m others with the same cross-products."""
    (_, k, m), order = data.projections.shape, np.argsort(data.patterns)
    rows = np.split(data.projections[order].reshape(-1, k * m), data.counts.cumsum()[:-1])
    rows = [np.linalg.qr(each, "r") if len(each) > k * m else each for each in rows]
    patterns = np.arange(len(rows)).repeat([len(each) for each in rows])
    return data._replace(projections=np.concatenate(rows).reshape(-1, k, m), patterns=patterns)
