"""An invertible map, fitted to weighted points, that makes one mode nearly standard normal.

It is an affine autoregressive flow (Papamakarios, Pavlakou and Murray 2017), with regressions in
place of networks. Given the earlier coordinates, a block is normal with a mean that is linear in
them and curved in a few (its *parents*, such as scales), and with a log scale that depends on the
parents. That is exact for a conjugate regression, Neal's funnel and a parabolic ridge. All of it is
least squares on standardised values, so no constant has units.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from exactbayes.inference.marginal_likelihood.proposal import sinh_arcsinh
from exactbayes.inference.marginal_likelihood.proposal.hierarchy import PartialPooling, fit_pooling
from exactbayes.inference.marginal_likelihood.proposal.layout import Block, FlowLayout
from exactbayes.inference.marginal_likelihood.weights import kish_size
from exactbayes.models.core.types import Array

_MAX_CROSSED = 4  # with more parents than this, their products are too many to fit
_CLEAR = 4.0  # a coefficient this many standard errors from zero is taken at face value
_POINTS_PER_TERM = 8  # with fewer, curves would fit the noise
_REFITS = 4  # alternations between the mean and the scale, which mostly settle in two


class _LogScale(NamedTuple):
    """A fitted log scale, kept above the error with which the mean is known.

    Without that floor the neck of a funnel becomes a thin tube in slightly the wrong place. No
    draw then ever lands in the true neck, and nothing shows that its mass is missing.
    """

    coefficients: Array
    floor: float

    def at(self, parents: Array) -> Array:
        return np.logaddexp(2 * _scale_terms(parents) @ self.coefficients, 2 * self.floor) / 2


class _AffineBlock(NamedTuple):
    """latent = (own @ whitening + earlier @ linear + curves @ curved + offset) / scale."""

    place: slice
    parents: list[int]
    limits: Array  # (2, n_parents): beyond them the nonlinear terms stay constant
    whitening: Array
    colouring: Array  # the inverse of whitening
    linear: Array
    curved: Array | None
    offset: Array
    log_scale: _LogScale | None

    def clipped_parents(self, u: Array) -> Array:
        return np.minimum(np.maximum(u[:, self.parents], self.limits[0]), self.limits[1])

    def shift(self, u: Array, parents: Array) -> Array:
        shift = u[:, : self.place.start] @ self.linear + self.offset
        return shift if self.curved is None else shift + _curves(parents) @ self.curved


class Flow(NamedTuple):
    """Maps points (m, dim) to latent values (m, dim) and back."""

    layout: FlowLayout
    pooling: PartialPooling | None
    centre: Array
    spread: Array
    blocks: list[_AffineBlock]
    tails: sinh_arcsinh.SinhArcsinh | None
    log_determinant: float  # of the linear part

    def to_latent(self, points: Array) -> tuple[Array, Array]:
        """Return the latent values and the log determinant of the map's Jacobian."""
        points, log_jacobian = _standardise(self.pooling, points)
        log_jacobian += self.log_determinant
        u = (points[:, self.layout.order] - self.centre) / self.spread
        latent = u.copy()
        for block in self.blocks:
            parents = block.clipped_parents(u)
            residual = u[:, block.place] @ block.whitening + block.shift(u, parents)
            if block.log_scale is not None:
                log_scale = block.log_scale.at(parents)
                residual *= np.exp(-log_scale)[:, None]
                log_jacobian -= residual.shape[1] * log_scale
            latent[:, block.place] = residual
        if self.tails is not None:
            log_jacobian += self.tails.to_normal(latent)
        return latent, log_jacobian

    def to_points(self, latent: Array) -> Array:
        """Invert `to_latent`."""
        u = latent.copy() if self.tails is None else self.tails.from_normal(latent)
        for block in self.blocks:
            parents, residual = block.clipped_parents(u), u[:, block.place]
            if block.log_scale is not None:
                residual = residual * np.exp(block.log_scale.at(parents))[:, None]
            u[:, block.place] = (residual - block.shift(u, parents)) @ block.colouring
        points = (u * self.spread + self.centre)[:, np.argsort(self.layout.order)]
        return points if self.pooling is None else self.pooling.invert(points)


def fit_flow(points: Array, weights: Array, layout: FlowLayout) -> Flow:
    """Fit to distinct points (m, dim) with positive weights (m,)."""
    weights = weights / weights.sum()
    hierarchy = layout.hierarchy if layout.pooled else None
    pooling = fit_pooling(hierarchy, points, weights) if hierarchy else None
    ordered = _standardise(pooling, points)[0][:, layout.order]
    centre = weights @ ordered
    deviations = ordered - centre
    resolution = np.spacing(np.abs(centre)) + np.finfo(float).tiny
    spread = np.maximum(np.sqrt(weights @ deviations**2), resolution)
    u = deviations / spread
    blocks = [_fit_block(u, weights, block) for block in layout.blocks]
    log_diagonals = sum(np.log(np.abs(block.whitening.diagonal())).sum() for block in blocks)
    log_diagonals -= np.log(spread).sum()
    flow = Flow(layout, pooling, centre, spread, blocks, None, log_diagonals)
    return flow._replace(tails=sinh_arcsinh.fit(flow.to_latent(points)[0], weights))


def _standardise(pooling: PartialPooling | None, points: Array) -> tuple[Array, Array]:
    return (points, np.zeros(len(points))) if pooling is None else pooling.standardise(points)


def _curves(parents: Array) -> Array:
    squares = parents * parents
    smooth_size = np.sqrt(1 + squares)
    terms = [squares, parents / smooth_size, smooth_size]
    if parents.shape[1] <= _MAX_CROSSED:
        terms += [parents[:, :k] * parents[:, k, None] for k in range(1, parents.shape[1])]
    return np.hstack(terms)


def _scale_terms(parents: Array) -> Array:
    return np.hstack([np.ones((len(parents), 1)), parents, np.sqrt(1 + parents * parents)])


def _fit_block(u: Array, weights: Array, block: Block) -> _AffineBlock:
    """Alternate between the mean, by weighted least squares, and the scale of what it leaves."""
    place, parents = block.place, u[:, list(block.parents)]
    size, start = kish_size(weights), place.start
    curves = _curves(parents)
    if size < _POINTS_PER_TERM * curves.shape[1] + 2 * place.stop:
        curves = curves[:, :0]
    design = np.hstack([np.ones((len(u), 1)), u[:, :start], curves, u[:, place]])
    n_given = 1 + start + curves.shape[1]
    # The curves overlap, so they need a real ridge; the rest only with too few points to span it.
    ridge = np.full(design.shape[1], max(1e-13, 1 - size / (2 * place.stop)))
    ridge[1 + start : n_given] = 1e-4
    weighted = design * np.sqrt(weights)[:, None]
    solution, clear = _whiten(weighted, ridge, n_given, size)
    log_scale = None
    fitted: Array = np.zeros(len(u))
    for _ in range(_REFITS if curves.size else 0):
        terms = _scale_terms(parents)
        if (coefficients := _fit_log_scale(design @ solution, terms, weights, size)) is None:
            break
        information = size * weights @ np.exp(-2 * terms @ coefficients)
        margin = 1 + 4 / solution.shape[1]  # too wide costs little in one dimension, much in many
        candidate = _LogScale(coefficients, np.log(margin * np.sqrt(n_given / information)))
        if np.std(candidate.at(parents) - fitted) < 0.05:
            break
        log_scale, fitted = candidate, candidate.at(parents)
        solution, clear = _whiten(weighted * np.exp(-fitted)[:, None], ridge, n_given, size)
    if curves.size and not clear[1 + start : n_given].any() and log_scale is None:
        straight = np.r_[: 1 + start, n_given : design.shape[1]]
        solution, _ = _whiten(weighted[:, straight], ridge[straight], 1 + start, size)
    offset, linear, curved, whitening = np.split(solution, [1, 1 + start, -solution.shape[1]])
    limits = 1.5 * np.array([parents.min(axis=0), parents.max(axis=0)])
    maps = whitening, _inverse(whitening), linear, curved if curved.size else None, offset
    return _AffineBlock(place, list(block.parents), limits, *maps, log_scale)


def _triangle(weighted: Array, ridge: Array) -> Array:
    """Return R of the QR factorisation, with a ridge relative to each column's length."""
    lengths = np.sqrt(np.einsum("ij,ij->j", weighted, weighted))
    stacked = np.vstack([weighted, np.diag(ridge * np.where(lengths > 0, lengths, 1))])
    return np.triu(lapack.dgeqrf(stacked)[0][: len(ridge)])


def _inverse(upper: Array) -> Array:
    return lapack.dtrtri(upper)[0]


def _whiten(weighted: Array, ridge: Array, n_given: int, size: float) -> tuple[Array, NDArray]:
    """Regress each column after the first `n_given` on all those before it.

    Return the matrix that turns a row into residuals of unit variance, and for each column
    whether any regression clearly needs it. Coefficients that are not clear are shrunk together
    (James and Stein), which matters when there are thousands. They are coefficients of
    orthogonalised columns, so dropping one cannot break a tight ridge.
    """
    triangle = _triangle(weighted, ridge)
    ratios = np.triu(triangle / triangle.diagonal(), 1)[:, n_given:]
    ratios[0] = 0
    clear = np.abs(ratios) * np.sqrt(size) > _CLEAR
    doubtful = np.where(clear, 0, ratios)
    dropped = doubtful * np.minimum(*(_noise_share(doubtful, size, axis) for axis in (0, 1)))
    dropped[n_given:] += np.eye(dropped.shape[1])
    solution = _inverse(triangle) @ (dropped / np.linalg.norm(dropped, axis=0))
    return solution, clear.any(axis=1)


def _noise_share(ratios: Array, size: float, axis: int) -> Array:
    """Return how much of the coefficients' sum of squares is noise, by regression or by term."""
    noise = (np.count_nonzero(ratios, axis=axis, keepdims=True) + 1) / size
    return noise / np.maximum((ratios**2).sum(axis=axis, keepdims=True), noise)


def _fit_log_scale(residuals: Array, terms: Array, weights: Array, size: float) -> Array | None:
    """Regress the log size of the residuals on `terms`; None where it clearly depends on none."""
    log_size = 0.5 * np.log(np.einsum("ij,ij->i", residuals, residuals) + 1e-300)
    weighted = np.column_stack([terms, log_size]) * np.sqrt(weights)[:, None]
    triangle = _triangle(weighted, np.full(weighted.shape[1], 1e-4))
    effects = triangle[:-1, -1]
    clear = np.abs(effects) * np.sqrt(size) > _CLEAR * abs(triangle[-1, -1])
    clear[0] = False
    return _inverse(triangle[:-1, :-1]) @ (effects * clear) if clear.any() else None
