"""Rules for operations that only move entries about, on arrays with the points last."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.basic import Apply
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape
from scipy import sparse

from exactbayes.inference.graph.tape import Slot, Tape, Value, working_dtype


def _varies(values: list[Any]) -> bool:
    return any(isinstance(value, Slot) for value in values)


def _spread(x: NDArray, size: int) -> NDArray:
    return x if x.shape[-1] == size else np.broadcast_to(x, (*x.shape[:-1], size))


def _index_of(node: Apply, values: list[Any]) -> tuple[Any, ...]:
    plain = [x.item() if x.ndim == 0 else x for x in values]
    return subtensor.indices_from_subtensor(plain, node.op.idx_list)


def _shuffle(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    (value,), order = values, node.op.new_order
    axes = (*node.op.shuffle, *node.op.drop, value.ndim)
    new_shape = tuple(1 if axis == "x" else value.shape[axis] for axis in order)
    return [tape.call(lambda x: x.transpose(axes).reshape(*new_shape, x.shape[-1]), value)]


def _take(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    source, *indices = values
    if not _varies(indices):
        return [tape.call(operator.itemgetter(_index_of(node, indices)), source)]
    if any(isinstance(entry, slice) for entry in node.op.idx_list):
        return None
    if any(index.dtype == bool for index in indices):  # a mask selects a number that varies
        return None
    n_indexed, index_ndim = len(indices), max(index.ndim for index in indices)

    def take(x: NDArray, *places: NDArray) -> NDArray:
        points_next = np.moveaxis(x, -1, n_indexed)
        return np.moveaxis(points_next[*places, np.arange(x.shape[-1])], index_ndim, -1)

    return [tape.call(take, *values)]


def _put(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    target, entries, *indices = values
    if _varies(indices):
        return None
    target = tape.cast(target, working_dtype(node.outputs[0]))
    entries = tape.cast(entries, np.promote_types(entries.dtype, target.dtype))
    index, replaces = _index_of(node, indices), node.op.set_instead_of_inc
    places = np.arange(target.size).reshape(target.shape)[index]
    ignores_repeats = getattr(node.op, "ignore_duplicates", False)
    if not replaces and not ignores_repeats and np.unique(places).size < np.size(places):
        return [tape.call(np.add, target, tape.call(_scatterer(places, target.shape), entries))]

    def put(x: NDArray, y: NDArray) -> NDArray:
        result = _spread(x, max(x.shape[-1], y.shape[-1])).copy()
        result[index] = y if replaces else result[index] + y
        return result

    return [tape.call(put, target, entries)]


def _scatterer(places: NDArray, shape: tuple[int, ...]) -> Any:
    """Sum entries into their places by a sparse product, which is far quicker than ``add.at``."""
    ends = places.ravel(), np.arange(places.size)
    sums = sparse.csr_array((np.ones(places.size, bool), ends), (math.prod(shape), places.size))

    def scatter(y: NDArray) -> NDArray:
        spread = np.broadcast_to(y, (*places.shape, y.shape[-1]))
        return (sums @ spread.reshape(places.size, y.shape[-1])).reshape(*shape, y.shape[-1])

    return scatter


def _rearrange(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    """Learn where each entry goes by running the operation on the entries' own positions."""
    n_sources = len(values) if isinstance(node.op, basic.Join | basic.MakeVector) else 1
    sources, settings = values[:n_sources], values[n_sources:]
    if _varies(settings):
        return None
    ends = np.cumsum([source.size for source in sources])
    labels = [
        np.arange(end - source.size, end).reshape(source.shape)
        for source, end in zip(sources, ends, strict=True)
    ]
    flat = tape.call(_flatten_and_join, *sources)
    return [tape.call(_gatherer(each, ends[-1]), flat) for each in _layouts(node, labels, settings)]


def _layouts(node: Apply, labels: list[NDArray], settings: list[Any]) -> list[NDArray]:
    # These two would convert the positions to the type of the entries, which may be too narrow.
    if isinstance(node.op, basic.Join):
        return [np.concatenate(labels, axis=node.op.axis)]
    if isinstance(node.op, basic.MakeVector):
        return [np.array(labels)]
    layouts: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, labels + settings, layouts)
    return [np.asarray(layout, dtype=int) for (layout,) in layouts]


def _flatten_and_join(*arrays: NDArray) -> NDArray:
    size = max(x.shape[-1] for x in arrays)
    rows = [_spread(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), size) for x in arrays]
    return np.concatenate(rows) if len(rows) > 1 else rows[0]


def _gatherer(layout: NDArray, n_entries: int) -> Any:
    if np.array_equal(layout.ravel(), np.arange(n_entries)):
        new_shape = layout.shape
        return lambda x: x.reshape(*new_shape, x.shape[-1])
    return operator.itemgetter(layout)


def _diagonal(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    where = node.op.offset, node.op.axis1, node.op.axis2
    return [tape.call(lambda x: x.diagonal(*where).swapaxes(-1, -2), *values)]


def _fill(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    if _varies(values[1:]):
        return None
    new_shape = tuple(map(int, values[1:]))
    return [tape.call(lambda x: np.broadcast_to(x, (*new_shape, x.shape[-1])), values[0])]


# `quadratic` takes every operation here for linear.
RULES = [
    (DimShuffle, _shuffle),
    ((subtensor.Subtensor, subtensor.AdvancedSubtensor), _take),
    ((subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor), _put),
    ((basic.Join, basic.MakeVector, basic.Split, extra_ops.Repeat), _rearrange),
    ((JoinDims, SplitDims, Reshape), _rearrange),
    (basic.ExtractDiag, _diagonal),
    (basic.Alloc, _fill),
]
