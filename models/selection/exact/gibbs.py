"""Gibbs sweeps over the terms' indicators, with the coefficients integrated out.

The state is the cross-product matrix of the columns and the response, swept (Goodnight 1979) on the
included columns. A move is judged on a copy of the few rows that it touches, so only a move that is
taken costs a pass over the matrix. Each term is drawn given the others, and then offered a switch
together with related terms, which exchanges correlated predictors or lets them in at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from exactbayes.models.core.types import Array

_JOINT_MOVES = 2  # for each term in a sweep: they cost little unless they are taken
_MOST_PARTNERS = 4  # mostly one joins a move, but a column may be nearly a sum of several
_MOVE_WORK = 800  # matrix entries whose update costs as much as judging a move

type Flags = NDArray[np.bool_]
type Fit = tuple[float, float, float]  # a subset's rank, residual and log determinant

_helper = register_jitable(error_model="numpy", fastmath={"contract"})


class Target(NamedTuple):
    """The posterior of k free terms, in arrays that numba takes."""

    products: Array  # (n_factors, p + 1, p + 1), those of `Coordinates.triangles`
    term_of: NDArray[np.intp]  # (p + 1,); k for a column that is always in, and k + 1 for never
    starts: NDArray[np.intp]  # (k + 1,): term j has the columns from starts[j] up to starts[j + 1]
    needs: Flags  # (k, k), as in `SubsetPrior`
    linked: Flags  # (k,): whether a term needs another, or another needs it
    partners: Array  # (k, k): each row has the cumulative chances of the term that joins a move
    log_odds: Array  # (k,)
    by_size: Array  # (k + 1,)
    nodes: Array  # (n_nodes, 6), from `Slab.formula`
    full_rank: int
    tolerance: float  # a column whose pivot is no larger adds nothing to the others


@njit(cache=True, error_model="numpy")
def advance(
    target: Target, included: Flags, sweeps: int, power: float, rng: np.random.Generator
) -> tuple[Array, Fit, int]:
    """Move the (k + 2,) indicators `included`, under the posterior to this `power`.

    Returns each term's mean conditional probability, the last subset's fit, and the work in
    matrix entries.
    """
    _, term_of, starts, needs, linked, partners, log_odds, by_size, nodes = target[:9]
    k, size, work = len(needs), len(term_of), 0
    # The matrix is built afresh on each call, so rounding does not build up along a chain.
    products, swept = target.products.copy(), np.zeros(size, np.bool_)
    trial, trial_swept = np.empty_like(products), swept.copy()
    every, rows, move = np.arange(size), np.arange(size), np.arange(k + 1)
    aliased, odds, chances = np.arange(size), np.empty(len(nodes)), np.zeros(k)
    shared = term_of, included, target.full_rank, target.tolerance, np.empty(size)
    fit = _settle(products, swept, size, every, (0.0, 0.0, 0.0), shared)
    count, n_aliased = _tally(swept, term_of, included, aliased)
    for _ in range(sweeps):
        node = _draw_node(nodes, fit, power, odds, rng.random())
        height = _log_likelihood(nodes, node, fit)
        for step in range(k * (1 + _JOINT_MOVES)):
            term, alone = step // (1 + _JOINT_MOVES), step % (1 + _JOINT_MOVES) == 0
            length = _propose(term, alone, linked, needs, partners, move, rng)
            gain, change = _switch(included, move, length, log_odds)
            used = _touched(move, length, starts, included, swept, aliased, n_aliased, rows)
            _gather(products, swept, rows, used, trial, trial_swept)
            new = _settle(trial, trial_swept, used, rows, fit, shared)
            new_height = _log_likelihood(nodes, node, new)
            gain += new_height - height + by_size[count + change] - by_size[count]
            for i in range(length):
                if linked[move[i]] and _breaks_marginality(needs, included, move[i]):
                    gain = -np.inf
            chance = 1 / (1 + np.exp(min(-power * gain, 700.0)))
            chances[term] += alone * (chance if included[term] else 1 - chance) / sweeps
            work += _MOVE_WORK + 4 * used**2
            if rng.random() < chance:
                fit = _settle(products, swept, size, every, fit, shared)
                count, n_aliased = _tally(swept, term_of, included, aliased)
                height, work = new_height, work + length * products.size // 2
            else:
                _switch(included, move, length, log_odds)
    return chances, fit, work + sweeps * len(nodes) * _MOVE_WORK // 8


@_helper
def _propose(
    term: int, alone: bool, linked: Flags, needs: Flags, partners: Array, move: NDArray, rng: Any
) -> int:
    """List in `move`, and count, the terms to switch. The choice never looks at the state."""
    move[0], length = term, 1
    if not alone and linked[term] and rng.random() < 0.5:
        for lower in range(len(needs)):  # an interaction may enter or leave with its lower terms
            if needs[term, lower] and rng.random() < 0.5:
                move[length], length = lower, length + 1
    elif not alone:
        for _ in range(1 + int(_MOST_PARTNERS * rng.random() ** 2)):
            move[length] = _search(partners, term, rng.random())
            first = 0
            while move[first] != move[length]:
                first += 1
            length += first == length
    return length


@_helper
def _switch(included: Flags, move: NDArray, length: int, log_odds: Array) -> tuple[float, int]:
    """Switch the terms; return the change in their prior log odds, and in their number."""
    gain, change = 0.0, 0
    for i in range(length):
        included[move[i]] = not included[move[i]]
        sign = 1 if included[move[i]] else -1
        gain, change = gain + sign * log_odds[move[i]], change + sign
    return gain, change


@_helper
def _touched(
    move: NDArray,
    length: int,
    starts: NDArray,
    included: Flags,
    swept: Flags,
    aliased: NDArray,
    n_aliased: int,
    rows: NDArray,
) -> int:
    """List in `rows`, and count, the columns that decide a move, with the response last."""
    used = 0
    for i in range(length):
        for column in range(starts[move[i]], starts[move[i] + 1]):
            if included[move[i]] or swept[column]:
                rows[used], used = column, used + 1
    for i in range(n_aliased):  # one of them may take the place of a column that leaves
        rows[used], used = aliased[i], used + 1
    rows[used] = len(swept) - 1
    return used + 1


@_helper
def _settle(
    products: Array, swept: Flags, size: int, columns: NDArray, fit: Fit, shared: tuple
) -> Fit:
    """Sweep out the excluded `columns`, then sweep in the included ones that add to the rank."""
    (rank, _, log_det), (term_of, included, full_rank, tolerance, row) = fit, shared
    for entering in (False, True):
        for c in range(size - 1):
            if swept[c] == entering or included[term_of[columns[c]]] != entering:
                continue
            if entering and (rank >= full_rank or products[0, c, c] <= tolerance):
                continue
            if len(products) > 1:
                log_det += np.log(products[0, c, c] / products[1, c, c]) / 2
            for factor in range(len(products)):
                _sweep(products, factor, size, c, row)
            swept[c], rank = entering, rank + 2 * entering - 1
    residual = products[0, size - 1, size - 1]
    if len(products) > 1:
        residual -= products[1, size - 1, size - 1]
    return rank, max(residual, 0.0), log_det


@_helper
def _sweep(products: Array, factor: int, size: int, c: int, row: Array) -> None:
    """Sweep the lower triangle of a matrix's first `size` rows on column `c`, or undo that."""
    pivot = products[factor, c, c]
    for i in range(size):
        row[i] = products[factor, max(i, c), min(i, c)]
    for i in range(size):
        multiple = row[i] / pivot
        for j in range(i + 1):
            products[factor, i, j] -= multiple * row[j]
    for i in range(size):
        products[factor, max(i, c), min(i, c)] = row[i] / abs(pivot)
    products[factor, c, c] = -1 / pivot


@_helper
def _gather(
    products: Array, swept: Flags, rows: NDArray, used: int, trial: Array, trial_swept: Flags
) -> None:
    for i in range(used):
        trial_swept[i] = swept[rows[i]]
        for factor in range(len(products)):
            for j in range(i + 1):
                trial[factor, i, j] = products[factor, max(rows[i], rows[j]), min(rows[i], rows[j])]


@_helper
def _tally(swept: Flags, term_of: NDArray, included: Flags, aliased: NDArray) -> tuple[int, int]:
    """Count the free terms that are in; list and count the included columns that add no rank."""
    n_aliased = 0
    for column in range(len(swept)):
        if included[term_of[column]] and not swept[column]:
            aliased[n_aliased], n_aliased = column, n_aliased + 1
    return int(included.sum()) - 1, n_aliased


@_helper
def _breaks_marginality(needs: Flags, included: Flags, term: int) -> bool:
    for other in range(len(needs)):
        higher, lower = (term, other) if included[term] else (other, term)
        if needs[higher, lower] and included[higher] and not included[lower]:
            return True
    return False


@_helper
def _log_likelihood(nodes: Array, j: int, fit: Fit) -> float:
    """Evaluate `Slab.formula` at node j."""
    rank, residual, log_det = fit
    squares = nodes[j, 2] + nodes[j, 3] * residual
    noise = nodes[j, 4] * np.log(squares) if nodes[j, 4] else nodes[j, 5] * squares
    return nodes[j, 0] - nodes[j, 1] * rank - log_det - noise


@_helper
def _draw_node(nodes: Array, fit: Fit, power: float, odds: Array, uniform: float) -> int:
    """Draw the slab's scale given the subset."""
    top, total = -np.inf, 0.0
    for node in range(len(nodes)):
        odds[node] = power * _log_likelihood(nodes, node, fit)
        top = max(top, odds[node])
    for node in range(len(nodes)):
        odds[node] = total = total + np.exp(odds[node] - top)
    return _search(odds.reshape(1, -1), 0, uniform * total)


@_helper
def _search(cumulative: Array, row: int, level: float) -> int:
    """Return the first place in a row that passes `level`."""
    low, high = 0, cumulative.shape[1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cumulative[row, middle] <= level else (low, middle)
    return low
