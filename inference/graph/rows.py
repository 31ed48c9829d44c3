"""Merge the observations that have the same data, so that each distinct row is computed once.

A term of the log density is followed back to its data through operations that treat every row on
its own. Rows that agree in all those data have the same density at any value of the parameters.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Op, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from exactbayes.inference.graph.rules import trace
from exactbayes.inference.graph.search import operation
from exactbayes.inference.graph.tape import Slot, Tape

_FEWEST_ROWS = 200  # with fewer, the search costs more than it can save
_MOST_DISTINCT = 0.7  # share of the rows, beyond which the counts' own cost undoes the gain


def merged_sum(term: Variable, examples: Mapping[Variable, NDArray]) -> Variable | None:
    """Return ``term.sum()`` as a sum over the distinct rows; None unless many rows repeat.

    `examples` holds a value of each parameter.
    """
    roots = [x for x in graph_inputs([term]) if isinstance(x, Constant | SharedVariable)]
    data = [x.data if isinstance(x, Constant) else x.get_value(borrow=True) for x in roots]
    if max(map(np.size, data), default=0) < _FEWEST_ROWS:
        return None
    tape, variables = Tape(), list(ancestors([whole := term.sum()]))
    given = {x: tape.new_slot(example[..., None]) for x, example in examples.items()}
    try:
        known = dict(zip(variables, trace(tape, variables, given), strict=True))
        summands = [x.owner.inputs[0] for x in variables if isinstance(operation(x), Sum)]
        n_rows = max(known[x].shape[0] for x in summands if x.ndim and known[x].size)
        (trial := _Selection(known, n_rows, np.arange(2), np.ones(2))).take(whole)
    except Exception:  # the rows meet, or the graph is one that only compiled code can run
        return None
    labels = np.zeros(n_rows, int)
    for column in (column for array in trial.data for column in array.reshape(n_rows, -1).T):
        labels = pd.factorize(labels * n_rows + pd.factorize(column, use_na_sentinel=False)[0])[0]
        if labels.max() >= _MOST_DISTINCT * n_rows:
            return None
    _, first, counts = np.unique(labels, return_index=True, return_counts=True)
    return _Selection(known, n_rows, first, counts).take(whole)


class _Selection:
    """Rebuilds graphs for some `rows` alone, each standing for `counts` of all `n_rows`.

    `known` holds each variable's value, or a slot of its shape. `data` collects the arrays that
    were cut, with the rows first.
    """

    def __init__(self, known: Mapping[Variable, Any], n_rows: int, rows: NDArray, counts: NDArray):
        self._known, self._n_rows, self._rows, self._counts = known, n_rows, rows, counts
        self.data: list[NDArray] = []
        self.take = cache(self._take)

    def _take(self, x: Variable, axis: int = -1) -> Variable:
        """Select along the `axis` of x that runs over the rows; it is negative if there is none."""
        value = self._known[x]
        if axis < 0 or value.shape[axis] == 1:
            return self._over_rows(x) if isinstance(value, Slot) and x.owner else x
        if isinstance(value, Slot):
            return self._by_row(x, axis)
        self.data.append(np.moveaxis(value, axis, 0))
        return pt.constant(value.take(self._rows, axis))

    def _over_rows(self, x: Variable) -> Variable:
        """A sum over the rows needs their counts, and a check on all of them does not."""
        op, inputs = x.owner.op, x.owner.inputs
        is_total = isinstance(op, All | Sum) and not x.ndim
        if is_total and self._known[inputs[0]].shape[:1] == (self._n_rows,):
            kept = self.take(inputs[0], 0)
            return kept.all() if isinstance(op, All) else (kept.T * self._counts).sum()
        if not isinstance(op, Elemwise | DimShuffle | All | Sum | MakeVector):
            return x
        return x if (new := list(map(self.take, inputs))) == inputs else op(*new)

    def _by_row(self, x: Variable, axis: int) -> Variable:
        op, (first, *rest), take = x.owner.op, x.owner.inputs, self.take
        if isinstance(op, LogSumExp | Softmax | LogSoftmax):
            op = type(op)(axis=op.axis)  # the old one is tied to the old shape
        if _keeps_rows_apart(op, axis):
            return op(*(take(each, axis) for each in x.owner.inputs))
        match op:
            case DimShuffle():
                return op(take(first, op.new_order[axis]))
            case CAReduce() | LogSumExp():
                return op(take(first, [k for k in range(first.ndim) if k not in op.axis][axis]))
            case Dot():
                return op(first, take(rest[0], 1)) if axis else op(take(first, 0), rest[0])
            case Subtensor() if not axis and op.idx_list[0] == slice(None):
                return op(take(first, 0), *rest)
            case Alloc():
                rest[axis] = len(self._rows)
                return pt.alloc(take(first, axis + first.ndim - x.ndim), *rest)
            case AdvancedSubtensor() if all(isinstance(each, int) for each in op.idx_list):
                return self._indexed(first, rest, axis)
        raise NotImplementedError

    def _indexed(self, source: Variable, indices: list[Variable], axis: int) -> Variable:
        ndim = max(each.ndim for each in indices)
        if axis >= ndim or any(each.dtype == "bool" for each in indices):
            raise NotImplementedError
        axes = [axis + each.ndim - ndim for each in indices]
        in_turn = np.arange(self._known[source].shape[0]).reshape(-1, *[1] * (ndim - 1))
        if axis or not np.array_equal(self._known[indices[0]], in_turn):
            return source[*map(self.take, indices, axes)]
        # Each row picks from its own row of the source, as in a categorical density.
        own = in_turn[: len(self._rows)]
        return self.take(source, 0)[own, *map(self.take, indices[1:], axes[1:])]


def _keeps_rows_apart(op: Op, axis: int) -> bool:
    if isinstance(op, Softmax | LogSoftmax | Join):
        return axis not in np.atleast_1d(op.axis)
    return isinstance(op, Elemwise)
