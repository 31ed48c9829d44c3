"""An invertible map, fitted to weighted points, that makes one mode nearly standard normal.

The coordinates are taken in blocks. Given the earlier ones, a block is normal with a mean that
is linear in them and curved in a few (its *leaders*, such as scales and other scalars), and with
a log scale that depends on the leaders. That is exact for a conjugate regression, Neal's funnel
and a parabolic ridge. Last, coordinates that are still skewed or heavy-tailed are straightened.
All of it is least squares on standardised values, so no constant has units.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from exactbayes.inference.marginal_likelihood.proposal.layout import Block, Layout
from exactbayes.inference.marginal_likelihood.proposal.partial_pooling import Pooling, fit_pooling
from exactbayes.inference.marginal_likelihood.proposal.tails import Tails, fit_tails
from exactbayes.inference.marginal_likelihood.smc.weights import effective_size
from exactbayes.models.core.protocol import Array

_MAX_CROSSED = 4  # with more leaders than this, their products are too many to fit
_CLEAR = 4.0  # a coefficient this many standard errors from zero is taken at face value
_POINTS_PER_TERM = 8
_REFITS = 4


class _LogScale(NamedTuple):
    """A fitted log scale, kept above the error with which the mean is known.

    Without that floor the neck of a funnel becomes a thin tube in slightly the wrong place. No
    draw then ever lands in the true neck, and nothing shows that its mass is missing.
    """

    coefficients: Array
    floor: float

    def at(self, leaders: Array) -> Array:
        return np.logaddexp(2 * _scale_terms(leaders) @ self.coefficients, 2 * self.floor) / 2


class _Block(NamedTuple):
    """latent = (own @ whitening + earlier @ linear + curves @ curved + offset) / scale."""

    place: slice
    leaders: list[int]
    limits: Array  # (2, n_leaders): beyond them the nonlinear terms stay constant
    whitening: Array
    colouring: Array  # the inverse of whitening
    linear: Array
    curved: Array | None
    offset: Array
    log_scale: _LogScale | None

    def leading(self, u: Array) -> Array:
        return np.minimum(np.maximum(u[:, self.leaders], self.limits[0]), self.limits[1])

    def shift(self, u: Array, leaders: Array) -> Array:
        shift = u[:, : self.place.start] @ self.linear + self.offset
        return shift if self.curved is None else shift + _curves(leaders) @ self.curved


class Flow(NamedTuple):
    """Maps points (m, dim) to latent values (m, dim) and back."""

    layout: Layout
    pooling: Pooling | None
    centre: Array
    spread: Array
    blocks: list[_Block]
    tails: Tails | None
    log_determinant: float  # of the linear part

    def to_latent(self, points: Array) -> tuple[Array, Array]:
        """Return the latent values and the log determinant of the map's Jacobian."""
        points, log_jacobian = _standardise(self.pooling, points)
        log_jacobian += self.log_determinant
        u = (self.layout.arrange(points) - self.centre) / self.spread
        latent = np.empty_like(u)
        for block in self.blocks:
            leaders = block.leading(u)
            residual = u[:, block.place] @ block.whitening + block.shift(u, leaders)
            if block.log_scale is not None:
                log_scale = block.log_scale.at(leaders)
                residual *= np.exp(-log_scale)[:, None]
                log_jacobian -= residual.shape[1] * log_scale
            latent[:, block.place] = residual
        if self.tails is not None:
            log_jacobian += self.tails.straighten(latent)
        return latent, log_jacobian

    def to_points(self, latent: Array) -> Array:
        """Invert `to_latent`."""
        u = latent.copy() if self.tails is None else self.tails.bend(latent)
        for block in self.blocks:
            leaders, residual = block.leading(u), u[:, block.place]
            if block.log_scale is not None:
                residual = residual * np.exp(block.log_scale.at(leaders))[:, None]
            u[:, block.place] = (residual - block.shift(u, leaders)) @ block.colouring
        points = self.layout.restore(u * self.spread + self.centre)
        return points if self.pooling is None else self.pooling.restore(points)


def fit_flow(points: Array, weights: Array, layout: Layout) -> Flow:
    """Fit to distinct points (m, dim) with positive weights (m,)."""
    weights = weights / weights.sum()
    hierarchy = layout.hierarchy if layout.pooled else None
    pooling = fit_pooling(hierarchy, points, weights) if hierarchy else None
    ordered = layout.arrange(_standardise(pooling, points)[0])
    centre = weights @ ordered
    deviations = ordered - centre
    resolution = np.spacing(np.abs(centre)) + np.finfo(float).tiny
    spread = np.maximum(np.sqrt(weights @ deviations**2), resolution)
    u = deviations / spread
    blocks = [_fit_block(u, weights, block) for block in layout.blocks]
    log_diagonals = sum(np.log(np.abs(block.whitening.diagonal())).sum() for block in blocks)
    log_diagonals += 0 if layout.turn is None else np.linalg.slogdet(layout.turn).logabsdet
    log_diagonals -= np.log(spread).sum()
    flow = Flow(layout, pooling, centre, spread, blocks, None, log_diagonals)
    return flow._replace(tails=fit_tails(flow.to_latent(points)[0], weights))


def _standardise(pooling: Pooling | None, points: Array) -> tuple[Array, Array]:
    return (points, np.zeros(len(points))) if pooling is None else pooling.standardise(points)


def _curves(leaders: Array) -> Array:
    squares = leaders * leaders
    smooth_size = np.sqrt(1 + squares)
    terms = [squares, leaders / smooth_size, smooth_size]
    if leaders.shape[1] <= _MAX_CROSSED:
        terms += [leaders[:, :k] * leaders[:, k, None] for k in range(1, leaders.shape[1])]
    return np.hstack(terms)


def _scale_terms(leaders: Array) -> Array:
    return np.hstack([np.ones((len(leaders), 1)), leaders, np.sqrt(1 + leaders * leaders)])


def _fit_block(u: Array, weights: Array, block: Block) -> _Block:
    """Alternate between the mean, by weighted least squares, and the scale of what it leaves."""
    place, leaders = block.place, u[:, list(block.leaders)]
    size, start = effective_size(weights), place.start
    curves = _curves(leaders)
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
        terms = _scale_terms(leaders)
        if (coefficients := _fit_log_scale(design @ solution, terms, weights, size)) is None:
            break
        information = size * weights @ np.exp(-2 * terms @ coefficients)
        margin = 1 + 4 / solution.shape[1]  # too wide costs little in one dimension, much in many
        candidate = _LogScale(coefficients, np.log(margin * np.sqrt(n_given / information)))
        if np.std(candidate.at(leaders) - fitted) < 0.05:
            break
        log_scale, fitted = candidate, candidate.at(leaders)
        solution, clear = _whiten(weighted * np.exp(-fitted)[:, None], ridge, n_given, size)
    if curves.size and not clear[1 + start : n_given].any() and log_scale is None:
        straight = np.r_[: 1 + start, n_given : design.shape[1]]
        solution, _ = _whiten(weighted[:, straight], ridge[straight], 1 + start, size)
    offset, linear, curved, whitening = np.split(solution, [1, 1 + start, -solution.shape[1]])
    limits = 1.5 * np.array([leaders.min(axis=0), leaders.max(axis=0)])
    mean = linear, curved if curved.size else None, offset
    return _Block(
        place, list(block.leaders), limits, whitening, _inverse(whitening), *mean, log_scale
    )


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
