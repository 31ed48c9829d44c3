"""One pass over every subset of a model, in bounded memory."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array
from exactbayes.models.selection.exact import tree
from exactbayes.models.selection.exact.interpolation import AveragesTable
from exactbayes.models.selection.exact.reservoir import Heaviest, Reservoir
from exactbayes.models.selection.exact.space import BEST_KEPT, SUBSET, Moments, SubsetSpace, Survey
from exactbayes.models.selection.exact.subsets import count_by_size, log_prior_parts
from exactbayes.models.selection.subset_prior import SubsetPrior

type Keeper = Callable[[NDArray], None]

MAX_TERMS = 28  # a pass then takes about a minute
_WORTH_A_TABLE = 2**13  # subsets: about as many integrals as a table takes
_LOW_BITS = MAX_TERMS // 2  # the log prior is looked up in two small tables, not one huge one
_RULE_ERROR = 1e-12  # of the trapezoid rule, at the slab's step


class Enumeration(SubsetSpace):
    """Every subset. Bit j of a subset's number stands for the term ``order[j]``."""

    capacity = 2**15  # a predicted row then takes milliseconds

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """The free terms, in the order in which they are decided."""
        return _order(self.subsets)

    @cached_property
    def count(self) -> float:
        """The number of subsets."""
        return float(count_by_size(self.subsets).sum())

    def survey(self) -> Survey:
        best, reservoir = Heaviest(BEST_KEPT, SUBSET), Reservoir(self.capacity)
        log_evidence, inclusion, moments = self.run([best.add, reservoir.add])
        method, error = "closed form", 0.0
        if self.slab.has_nodes:
            method, error = "quadrature", _RULE_ERROR + (self.table.error if self.table else 0.0)
            error += np.spacing(abs(log_evidence) + self.scales.n)
        found = inclusion, 0 * inclusion, best.records, *reservoir.finish(), moments
        return Survey(method, log_evidence, error, *found)

    def run(self, keepers: Sequence[Keeper]) -> tuple[float, Array, Moments]:
        """Visit every subset, handing them to each keeper in batches of `SUBSET` records.

        Returns the log evidence, the (n_terms,) inclusion probabilities and the moments.
        """
        forced = np.flatnonzero(self.subsets.columns_of(self.subsets.inclusion == 1))
        columns = np.concatenate([forced, np.nonzero(self.subsets.members[self.order])[1]])
        needs = self.subsets.needs[np.ix_(self.order, self.order)] @ 2 ** np.arange(len(self.order))
        widths, visited = self.subsets.members[self.order].sum(axis=1).tolist(), 0

        def show(records: NDArray) -> None:
            nonlocal visited
            advance((visited := visited + len(records)) / self.count)

        score = partial(self._score, [*keepers, show])
        walk = tree.Walk(widths, needs.tolist(), self.coordinates.tolerance, score)
        with progress("Summing over subsets") as advance:
            start = tree.root(self.coordinates.triangles, columns)
            totals = tree.sum_subsets(start, len(forced), walk)
        log_weight, mean, covariance, averages = (part[..., 0] for part in totals)
        inclusion = self.subsets.inclusion.copy()
        inclusion[self.order] = np.minimum(averages[:2:-1], 1)
        place = np.eye(len(self.coordinates.shift))[:, columns]
        mean, covariance = place @ mean[:-1], place @ covariance[:-1, :-1] @ place.T
        if self.scales.n_flat:
            covariance[self.candidates.intercept, self.candidates.intercept] = averages[1]
        return float(log_weight), inclusion, Moments(mean, covariance, *averages[1:3])

    def indicators(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        included = np.tile(self.subsets.inclusion == 1, (len(numbers), 1))
        included[:, self.order] = _unpack(numbers, len(self.order))
        return included

    @cached_property
    def table(self) -> AveragesTable | None:
        """The interpolation of the slab's integrals, where there are enough of them."""
        if not self.slab.has_nodes or self.count < _WORTH_A_TABLE:
            return None
        ranks = range(int(self.candidates.intercept is not None), self.reduction.rank + 1)
        return AveragesTable(self.slab, ranks, self.least_residual)

    @cached_property
    def _log_prior_tables(self) -> tuple[Array, Array, Array]:
        """Tables that add up to the log prior: by the low bits, the high bits and the size."""
        log_odds, by_size = log_prior_parts(self.subsets)
        halves = np.split(log_odds[self.order], [_LOW_BITS])
        low, high = (_unpack(np.arange(2 ** len(half)), len(half)) @ half for half in halves)
        return low, high, by_size

    def _score(self, keepers: Sequence[Keeper], leaves: tree.Nodes) -> tree.Totals:
        bits, fit = leaves.subset, self._fit(leaves)
        log_evidence, shrink, spread, *noise = (self.table or self.slab).averages(fit)
        low, high, by_size = self._log_prior_tables
        log_prior = low[bits & 2**_LOW_BITS - 1] + high[bits >> _LOW_BITS]
        log_weight = log_evidence + log_prior + by_size[np.bitwise_count(bits)]
        records = np.rec.fromarrays([bits, log_weight, log_evidence, *fit.values()], SUBSET)
        for keep in keepers:
            keep(records.view(SUBSET, np.ndarray))
        averages = np.array(noise) * _moment_ratios(self.scales.df)
        return tree.Totals(log_weight, shrink[None], spread[None, None], averages)


def can_enumerate(subsets: SubsetPrior) -> bool:
    """Say whether a pass is no more work than one over `MAX_TERMS` terms of one column."""
    widths = subsets.members[_order(subsets)].sum(axis=1).tolist()
    if len(widths) > MAX_TERMS:
        return False
    return tree.work(widths) * count_by_size(subsets).sum() / 2 ** len(widths) <= 2**MAX_TERMS


def _order(subsets: SubsetPrior) -> NDArray[np.intp]:
    # A term is decided after its lower terms. Apart from that, most nodes are near the leaves,
    # so the wide terms are cheapest near the root.
    keys = np.array([-subsets.members.sum(axis=1), subsets.needs.sum(axis=1)])
    return np.flatnonzero(subsets.free)[np.lexsort(keys[:, subsets.free])]


def _moment_ratios(df: float) -> Array:
    """Turn means of a t's squared scale (twice) and scale into means of σ² and σ, as (3, 1).

    With two or fewer degrees of freedom there is no variance, and the moments go unused.
    """
    if not 2 < df < np.inf:
        return np.ones((3, 1))
    return np.c_[[df / (df - 2), df / (df - 2), np.sqrt(df / 2) / special.poch((df - 1) / 2, 0.5)]]


def _unpack(bits: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    return bits[:, None] >> np.arange(count) & 1
