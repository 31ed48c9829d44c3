"""Find tied observations in a likelihood, and points at which the model fits them exactly."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.search import dependents, operands_through, operation
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.types import Array

# A location-scale density applies one of the first to a residual, after some of the second.
_KERNELS = ps.Sqr, ps.Pow, ps.Abs, ps.Exp, ps.Softplus
_SCALING = ps.Mul, ps.TrueDiv, ps.Neg, DimShuffle, Reshape, Blockwise
_MOST_LOCATIONS = 24  # entries of a scan's input that may be the means of its states
_NEWTON_STEPS = 8  # one is enough for a linear mean, and these take a curved one to rounding
_DIFFERENCE = 1e-6  # in coordinates that are logs, or else enter linearly


def exact_fits(
    target: Target, graphs: Sequence[Variable], point: Array, most: int
) -> tuple[Array, NDArray[np.intp]]:
    """Move `point` (dim,) so that a set of tied residuals is zero, for the `most` largest sets.

    Returns the moved points (n, dim), and the one coordinate that was changed in each.
    """
    batched, nothing = target.batched, (np.empty((0, target.dim)), np.empty(0, np.intp))
    if not (residuals := _residuals(graphs, batched.values_of(target.kept))):
        return nothing
    joined = pt.concatenate([each.ravel() for each in residuals])

    def evaluate(function: BatchedFunction, points: Array) -> Array:
        return function(len(points), *target.values_at(points))[0]

    values = evaluate(batched.function([joined]), point[None])[0]
    # Single precision would join strangers; this joins values that differ only by rounding.
    mantissa, exponent = np.frexp(values)
    rounded = np.ldexp(mantissa.round(13), exponent)
    _, first, counts = np.unique(rounded, return_index=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:most]
    if not (tied := first[largest[counts[largest] > 1]]).size:
        return nothing
    function, rows = batched.function([joined[tied]]), np.arange(len(tied))
    changes = evaluate(function, point + _DIFFERENCE * np.eye(target.dim)) - values[tied]
    moved = np.nan_to_num(np.abs(changes)).argmax(axis=0)
    points, steps = np.tile(point, (len(tied), 1)), _DIFFERENCE * np.eye(target.dim)[moved]
    for _ in range(_NEWTON_STEPS):
        here = evaluate(function, points)[rows, rows]
        if np.all(np.abs(here) <= 1e-15 * np.abs(values[tied])):
            break
        slopes = (evaluate(function, points + steps)[rows, rows] - here) / _DIFFERENCE
        points[rows, moved] -= here / slopes
    # Many a sum cannot reach zero, such as a squared distance in a covariance function.
    found = np.abs(evaluate(function, points)[rows, rows]) < 1e-9 * np.abs(values[tied])
    return points[found], moved[found]


def _residuals(graphs: Sequence[Variable], values: Sequence[Variable]) -> list[Variable]:
    found = dependents(graphs, values)
    nodes, varying = dict.fromkeys(found.values()), {*found, *values}
    scaled = operands_through([node.inputs[0] for node in nodes if _is_kernel(node)], _SCALING)
    sums = [x for x in scaled if isinstance(operation(x), ps.Add | ps.Sub)]
    scans = [node for node in nodes if isinstance(node.op, Scan)]
    return [x for x in sums if x in varying] + [x for n in scans for x in _in_scan(n, varying)]


def _is_kernel(node: Apply) -> bool:
    op = operation(node.outputs[0])
    is_square = isinstance(op, ps.Mul) and len(set(node.inputs)) < len(node.inputs)
    return is_square or isinstance(op, _KERNELS)


def _in_scan(node: Apply, varying: set[Variable]) -> list[Variable]:
    """A step's own residuals cannot be read from outside, so try each parameter as the mean."""
    fixed, sequences = node.op.outer_non_seqs(node.inputs), node.op.outer_seqs(node.inputs)
    tensors = [x for x in [*sequences, *fixed] if isinstance(x.type, pt.TensorType)]
    data = [x.ravel() for x in tensors if x not in varying and x.ndim]
    means = [x.ravel()[:_MOST_LOCATIONS] for x in tensors if x in varying and x in fixed]
    return [y[:, None] - mean for y in data for mean in means]
