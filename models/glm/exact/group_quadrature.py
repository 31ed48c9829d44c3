"""Integrate out each group's effects by adaptive Gauss-Hermite quadrature (Liu and Pierce 1994).

A group's k effects are ``root @ z`` for standard normal z. Given the other parameters the density
of z is log-concave, and the nodes are laid about its mode. Every array ends in (groups, points) or
(rows, points), so one pass serves many values of the parameters.
"""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.integral import log_sum

MAX_EFFECTS = 2  # of a group: the nodes multiply with each
_ORDERS = 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200  # each errs far less than the one before
_MAX_PRODUCT_ORDER = 60  # for two effects, where it makes 3,600 nodes
_SETTLED = 0.25  # sds: the last step is taken too, and the nodes need only lie near the mode
_BLOCK_ROWS, _BLOCK = 256, 2**15  # rows, and rows times points, that stay in the cache
_MAX_STEPS = 60  # of Newton's method; only a point of no weight needs more
_FIRST_REACH = 3.0  # in eta: a longer step may leave the range where a parabola fits


class Parameters(NamedTuple):
    """Coefficients (m, p), the effects' roots (m, k, k), and any `rate_cv` (m, 0 or 1)."""

    beta: Array
    roots: Array
    rate_cv: Array

    def pick(self, points: slice | np.ndarray) -> Self:
        """Return some of the values."""
        return type(self)(*(each[points] for each in self))


class GroupBlock:
    """Some whole groups, whose `rows` have the (n, k) `columns` and sorted `codes` from zero."""

    def __init__(
        self, likelihood: Likelihood, rows: Rows, columns: Array, codes: np.ndarray
    ) -> None:
        self.likelihood, self.rows, self.columns, self.codes = likelihood, rows, columns, codes
        self.size = int(codes[-1]) + 1
        # Newton starts from the likelihood's parabola about this eta.
        self.start = likelihood.start(rows)
        self._sum = sparse.csr_array((rows.weights, (codes, np.arange(len(codes)))))
        self._slope_sum = sparse.vstack([self._sum * z for z in columns.T], "csr")
        pairs = itertools.product(columns.T, repeat=2)
        self._curvature_sum = sparse.vstack([self._sum * (a * b) for a, b in pairs], "csr")
        self._column_sizes = np.maximum.reduceat(np.abs(columns), self._sum.indptr[:-1]).T

    def batches(self, count: int, nodes: int) -> Iterator[slice]:
        """Divide `count` points, which have `nodes` in each group, into runs that fit the cache."""
        step = max(_BLOCK // max(len(self.codes), self.size * nodes // 8), 8)
        return (slice(start, start + step) for start in range(0, count, step))

    def at_nodes(
        self, at: Parameters, nodes: Array, settled: float = _SETTLED
    ) -> tuple[Array, Array]:
        """Place standard nodes about each group's mode, which is found to `settled` sds.

        `nodes` broadcast to (j, k, groups, m). Returns the effects there, of that shape, and the
        (j, groups, m) logs of the likelihood's kernel times the prior density of the nodes.
        """
        fixed = self.rows.offset[:, None] + self.rows.matrix @ at.beta.T
        mode, spread = self._modes(at, fixed, settled)
        z = mode + np.einsum("abgm,jbgm->jagm", spread, nodes)
        effects = np.einsum("mab,jbgm->jagm", at.roots, z, order="C")
        logs = np.log(np.diagonal(spread) / np.sqrt(2 * np.pi)).sum(axis=-1)
        logs = logs - np.einsum("jagm,jagm->jgm", z, z) / 2
        likelihood, rows = self.likelihood.with_rate_cv(at.rate_cv), self.rows
        for log, each in zip(logs, effects, strict=True):
            log += self._sum @ likelihood.kernel(self._eta(fixed, each).T, rows.y, rows.trials).T
        return effects, logs

    def at_modes(self, at: Parameters, settled: float = _SETTLED) -> tuple[Array, Array, float]:
        """Return for one point the modal effects (k, groups), eta, and their degrees of freedom."""
        fixed = self.rows.offset[:, None] + self.rows.matrix @ at.beta.T
        mode, spread = self._modes(at, fixed, settled)
        effects = np.einsum("mab,bgm->agm", at.roots, mode)
        used = float(mode.size - (spread**2).sum())
        return effects[..., 0], self._eta(fixed, effects)[:, 0], used

    def _eta(self, fixed: Array, effects: Array) -> Array:
        for column, each in zip(self.columns.T, effects, strict=True):
            part = each.take(self.codes, axis=0)
            if (column != 1).any():
                part *= column[:, None]
            fixed = np.add(part, fixed, out=part)
        return fixed

    def _modes(self, at: Parameters, fixed: Array, settled: float) -> tuple[Array, Array]:
        """Return the modes of z, (k, groups, m), and roots of the inverse curvatures there."""
        y, trials, own = self.rows.y, self.rows.trials, self.start
        likelihood = self.likelihood.with_rate_cv(at.rate_cv)
        slope, curvature = (each.T for each in likelihood.derivatives(own[None], y, trials))
        roots = np.ascontiguousarray(np.moveaxis(at.roots, 0, -1))
        z, spread, _ = self._newton(slope + curvature * (own[:, None] - fixed), curvature, roots, 0)
        active: np.ndarray = np.arange(len(at.beta))
        reach: Array = np.full(z.shape[1:], _FIRST_REACH)
        last: Array = np.zeros(z.shape)
        for _ in range(_MAX_STEPS):
            here = z.take(active, axis=-1)
            eta = self._eta(fixed, np.einsum("abm,bgm->agm", roots, here))
            likelihood = self.likelihood.with_rate_cv(at.rate_cv[active])
            slope, curvature = likelihood.derivatives(eta.T, y, trials)
            step, spread[..., active], sds = self._newton(slope.T, curvature.T, roots, here)
            moving = (sds > settled).any(axis=0)
            # Newton's method can swing across the mode for ever, so each turn halves its reach.
            moves = np.abs(np.einsum("abm,bgm->agm", roots, step))
            move = np.einsum("agm,ag->gm", moves, self._column_sizes)
            reach = reach * np.where((step * last).sum(axis=0) < 0, 0.5, 1.2)
            step *= reach / np.maximum(move, reach)
            z[..., active] = here + step
            if not moving.any():
                break
            kept = active, fixed, roots, reach, step
            active, fixed, roots, reach, last = (each.compress(moving, axis=-1) for each in kept)
        return z, spread

    def _newton(
        self, slope: Array, curvature: Array, roots: Array, z: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return Newton's step, a root of the inverse curvature, and the step's length in sds."""
        k = len(roots)
        gradient = (self._slope_sum @ slope).reshape(k, self.size, -1)
        information = (self._curvature_sum @ curvature).reshape(k, k, self.size, -1)
        precision = np.einsum("bam,bcgm->acgm", roots, information)
        precision = np.einsum("acgm,cdm->adgm", precision, roots) + np.eye(k)[..., None, None]
        spread = _inverse_root(precision)
        scores = np.einsum("bagm,bgm->agm", spread, np.einsum("bam,bgm->agm", roots, gradient) - z)
        return np.einsum("abgm,bgm->agm", spread, scores), spread, np.abs(scores).sum(axis=0)


class Groups:
    """All the rows, sorted by group and with the equal ones pooled."""

    def __init__(
        self, likelihood: Likelihood, rows: Rows, columns: Array, codes: np.ndarray
    ) -> None:
        table = np.column_stack([codes, columns, rows.matrix, rows.y, rows.trials, rows.offset])
        _, first, pooled = np.unique(table, axis=0, return_index=True, return_inverse=True)
        self.rows = rows.pick(first)._replace(weights=np.bincount(pooled, rows.weights))
        self.likelihood, self.columns, self._codes = likelihood, columns[first], codes[first]
        self.size = int(codes.max()) + 1
        edges = np.unique([*self._codes[::_BLOCK_ROWS], self.size])
        self.blocks = list(itertools.starmap(self.block, itertools.pairwise(edges)))

    def block(self, start: int, stop: int) -> GroupBlock:
        """Return the groups whose codes are in this range."""
        own = slice(*np.searchsorted(self._codes, [start, stop]))
        codes = self._codes[own] - start
        return GroupBlock(self.likelihood, self.rows.pick(own), self.columns[own], codes)

    def log_likelihood(self, at: Parameters, order: int, settled: float = _SETTLED) -> Array:
        """Return the (m,) log likelihoods, with constants, by `order` nodes for each effect."""
        nodes, log_weights = gauss_hermite(order, self.columns.shape[1])
        total = np.zeros(len(at.beta))
        for block in self.blocks:
            for batch in block.batches(len(total), len(nodes)):
                logs = block.at_nodes(some := at.pick(batch), nodes[..., None, None], settled)[1]
                total[batch] += log_sum(logs + log_weights[:, None, None]).sum(axis=0)
                law, rows = self.likelihood.with_rate_cv(some.rate_cv), block.rows
                total[batch] += law.constant(rows.y, rows.trials) @ rows.weights
        return total

    def start_near(self, at: Parameters) -> None:
        """Start every later search for the modes from those at one point, which saves steps."""
        for block in self.blocks:
            block.start = block.at_modes(at)[1]

    def sampling_covariance(self) -> Array:
        """Return the (k, k) inverse of an average group's information about its effects."""
        rows, eta = self.rows, np.concatenate([block.start for block in self.blocks])
        weights = self.likelihood.weighted_derivatives(eta, rows)[1]
        return np.linalg.pinv(self.columns.T * weights @ self.columns / self.size)

    def orders(self, least: int = 0) -> list[int]:
        """Return ever more nodes for each effect, from `least` to the most that is affordable."""
        most = _ORDERS[-1] if self.columns.shape[1] == 1 else _MAX_PRODUCT_ORDER
        return [order for order in _ORDERS if least <= order <= most]


@cache
def gauss_hermite(order: int, k: int) -> tuple[Array, Array]:
    """Return the product rule's (j, k) nodes, and (j,) log weights for Lebesgue measure."""
    nodes, weights = special.roots_hermitenorm(order)
    grid = np.indices([order] * k).reshape(k, -1).T
    return nodes[grid], (np.log(weights) + nodes**2 / 2)[grid].sum(axis=1)


def _inverse_root(precision: Array) -> Array:
    """Return upper triangular R with R R' the inverse of (k, k, ...), for k of 1 or 2.

    LAPACK, called on each small matrix, would cost more than the likelihood does.
    """
    root = np.zeros(precision.shape)
    root[0, 0] = 1 / np.sqrt(precision[0, 0])
    if len(root) == 2:
        ratio = precision[0, 1] / precision[0, 0]
        root[1, 1] = 1 / np.sqrt(precision[1, 1] - ratio * precision[0, 1])
        root[0, 1] = -ratio * root[1, 1]
    return root
