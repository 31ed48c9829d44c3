"""Sum over every subset by walking the binary tree of decisions, many nodes at a time.

A node holds the triangular QR factor of the undecided columns and the response, with the included
columns projected out. Including the next column drops the first row and column; excluding it
rotates the first row into the others. A subset is thus a few orthogonal steps from the data, and
not the end of a long chain of updates, so rounding cannot drift.

On the way back, back-substitution is linear in the later coefficients. It therefore carries the
mean and covariance of a whole subtree one level up, and model averages cost no more than the walk.
Both passes take a constant time per subset. The last axis of every array counts nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array

_BLOCK = 2**16  # numbers in one batch of triangles: it bounds memory, and stays in the cache


class Nodes(NamedTuple):
    """A batch of partial decisions."""

    # (n_factors, k + 1, k + 1, m): the factor of the data, then that of a normal slab if any
    triangles: Array
    subset: NDArray[np.int64]  # (m,), bit j is set where term j is in
    rank: Array  # (m,), of the included columns
    log_det: Array  # (m,), of the included part of the first factor over that of the second

    @property
    def residual(self) -> Array:
        """The sum of squares that the included columns leave, less the slab's own, (m,)."""
        squares = self.triangles[:, -1, -1] ** 2
        return squares[0] if len(squares) == 1 else np.maximum(squares[0] - squares[1], 0)


class Totals(NamedTuple):
    """The posterior within each node's subtree.

    The vector described is the undecided coefficients followed by the shrinkage factor, which
    takes the place of the response in back-substitution.
    """

    log_weight: Array  # (m,)
    mean: Array  # (k + 1, m)
    covariance: Array  # (k + 1, k + 1, m)
    # (n_averages, m): the variance of a coefficient of an orthonormal column; any others that the
    # leaves supply; then the inclusion probability of each undecided term, the last term first
    averages: Array


class Walk(NamedTuple):
    """What stays the same throughout one enumeration."""

    widths: Sequence[int]  # columns of each undecided term
    needs: Sequence[int]  # for each, the bits of the earlier terms without which it stays out
    tolerance: float  # a column whose pivot is no larger adds nothing to those before it
    at_leaves: Callable[[Nodes], Totals]


def root(triangles: Array, columns: NDArray[np.intp]) -> Nodes:
    """Start a walk over these columns of (n_factors, p + 1, p + 1) factors, in the given order."""
    reordered = np.linalg.qr(triangles[:, :, np.r_[columns, -1]], mode="r")
    return Nodes(reordered[..., None], np.zeros(1, np.int64), np.zeros(1), np.zeros(1))


def sum_subsets(start: Nodes, n_forced: int, walk: Walk) -> Totals:
    """Total every subset that has the first `n_forced` columns."""
    nodes, rows = include(start, n_forced, walk.tolerance)
    return _substitute(_descend(nodes, 0, walk), rows)


def work(widths: Sequence[int]) -> float:
    """Count the matrix entries that a walk updates, in subsets of one-column terms."""
    remaining = np.cumsum(widths[::-1])[::-1] + 1.0
    # With one column a term, the sum is 2^p times that of (k + 1)² / 2^k over k >= 1, which is 11.
    return float(np.sum(2.0 ** np.arange(len(widths)) * widths * remaining**2) / 11)


def include(nodes: Nodes, width: int, tolerance: float) -> tuple[Nodes, list[Array]]:
    """Take in the next `width` columns; also return their rows, for back-substitution."""
    triangles, subset, rank, log_det = nodes
    rows = []
    for _ in range(width):
        pivots = np.abs(triangles[:, 0, 0])
        row, rest = triangles[0, 0].copy(), triangles[:, 1:, 1:]
        aliased = pivots[0] <= tolerance
        if aliased.any():
            rest = np.where(aliased, _exclude(triangles, 1), rest)
            row[0, aliased], pivots[:, aliased] = np.inf, 1.0
        if len(pivots) > 1:
            log_det = log_det + np.log(pivots[0] / pivots[1])
        triangles, rank = rest, rank + ~aliased
        rows.append(row)
    return Nodes(triangles, subset, rank, log_det), rows


def _exclude(triangles: Array, width: int) -> Array:
    """Delete the first `width` columns, and restore the triangles by Givens rotations."""
    rest = triangles[:, width:, width:].copy()
    for loose in triangles[:, :width, width:].swapaxes(0, 1):
        for k in range(rest.shape[1] - 1):
            a, b, kept = rest[:, k, k], loose[:, 0], rest[:, k, k + 1 :]
            length = np.sqrt(a * a + b * b)
            empty = length == 0
            cos, sin = ((side / (length + empty))[:, None] for side in (a + empty, b))
            kept[:], loose = cos * kept + sin * loose[:, 1:], cos * loose[:, 1:] - sin * kept
            a[:] = length
        rest[:, -1, -1] = np.sqrt(rest[:, -1, -1] ** 2 + loose[:, 0] ** 2)
    return rest


def _descend(nodes: Nodes, term: int, walk: Walk) -> Totals:
    if term == len(walk.widths):
        return walk.at_leaves(nodes)
    count = len(nodes.subset)
    if count > 1 and nodes.triangles.size > _BLOCK:
        return _join(*(_descend(half, term, walk) for half in _split(nodes, count // 2)))
    width = walk.widths[term]
    without = nodes._replace(triangles=_exclude(nodes.triangles, width))
    if needs := walk.needs[term]:
        may_enter = nodes.subset & needs == needs
        nodes = type(nodes)._make(np.asarray(x)[..., may_enter] for x in nodes)
    within, rows = include(nodes._replace(subset=nodes.subset | 1 << term), width, walk.tolerance)
    excluded, included = _split(_descend(_join(without, within), term + 1, walk), count)
    included = _substitute(included, rows)
    return _merge(excluded, _spread(included, may_enter) if needs else included)


def _split(batch: Any, place: int) -> list[Any]:
    """Split `Nodes` or `Totals` in two."""
    return [batch._make(x[..., part] for x in batch) for part in np.s_[:place, place:]]


def _spread(totals: Totals, present: NDArray[np.bool_]) -> Totals:
    """Put the totals in the places marked `present`, and subtrees of no weight in the others."""
    spread = Totals(*(np.zeros(x.shape[:-1] + present.shape) for x in totals))
    spread.log_weight[:] = -np.inf
    for target, values in zip(spread, totals, strict=True):
        target[..., present] = values
    return spread


def _join(first: Any, second: Any) -> Any:
    """Join two batches of `Nodes` or of `Totals`."""
    return first._make(np.concatenate(pair, axis=-1) for pair in zip(first, second, strict=True))


def _substitute(totals: Totals, rows: Sequence[Array]) -> Totals:
    """Extend the moments to the coefficients whose rows of the triangle are given."""
    width, (size, count) = len(rows), totals.mean.shape
    mean, covariance = np.empty((width + size, count)), np.empty((width + size,) * 2 + (count,))
    mean[width:], covariance[width:, width:] = totals.mean, totals.covariance
    for k in reversed(range(width)):
        pivot, later = rows[k][0], slice(k + 1, None)
        slopes = rows[k][1:] / -pivot
        slopes[-1] *= -1
        cross = np.einsum("ijm,jm->im", covariance[later, later], slopes)
        mean[k] = np.einsum("im,im->m", mean[later], slopes)
        covariance[k, later] = covariance[later, k] = cross
        covariance[k, k] = np.einsum("im,im->m", cross, slopes) + totals.averages[0] / pivot**2
    return totals._replace(mean=mean, covariance=covariance)


def _merge(excluded: Totals, included: Totals) -> Totals:
    """Pool the two branches of one term. Moments stay centred, so that nothing cancels."""
    peak = np.maximum(included.log_weight, excluded.log_weight)
    share, other = np.exp(included.log_weight - peak), np.exp(excluded.log_weight - peak)
    total = share + other
    share /= total
    other /= total
    later = slice(len(included.mean) - len(excluded.mean), None)

    gap, covariance = included.mean, included.covariance  # fresh from _substitute, so reusable
    mean = share * gap
    mean[later] += other * excluded.mean
    gap[later] -= excluded.mean
    covariance += (other * gap)[:, None] * gap
    covariance *= share
    covariance[later, later] += other * excluded.covariance
    averages = np.empty((len(included.averages) + 1, len(share)))
    np.multiply(share, included.averages, out=averages[:-1])
    averages[:-1] += other * excluded.averages
    averages[-1] = share
    return Totals(peak + np.log(total), mean, covariance, averages)
