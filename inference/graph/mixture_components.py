"""Find the components of any small mixture in a log density, so that each can be climbed alone.

In twenty dimensions no draw from the prior lands in the basin of a narrow component, but the
graph still shows that it is there. A wrong guess costs a climb and does no other harm.
"""

import math
from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Max, Prod, Sum
from pytensor.tensor.special import LogAddExp, LogSumExp

from exactbayes.inference.graph.model import BatchedModel, OfPoints
from exactbayes.inference.graph.search import operands_through, operation

MAX_COMPONENTS = 24  # each costs a climb; more are usually one for each observation
_FEWEST_COORDINATES = 4  # in fewer, blind climbs find a narrow component
# A hand-written mixture adds its components by the first, and weights them by the second.
_ADDING = ps.Add, Sum, Dot
_WEIGHTING = ps.Mul, ps.TrueDiv, DimShuffle, MakeVector, Join


def component_shares(
    batched: BatchedModel, terms: Sequence[Variable], free: Sequence[Variable]
) -> OfPoints | None:
    """Return each component's log share of its mixture, as a function of the variables `free`.

    Adding one of them to the log density leaves that component alone in its mixture.
    """
    shares, guesses = [], []
    for node in toposort(terms):
        whole = node.outputs[0]
        if isinstance(node.op, LogSumExp):
            shares.append(node.inputs[0] - pt.expand_dims(whole, node.op.axis))
        elif isinstance(node.op, LogAddExp):
            shares += [each - whole for each in node.inputs]
        elif (parts := _hand_written_parts(whole)) and _is_worth_climbing(whole, batched, free):
            guesses += [part - whole for part in parts]
    if not (shares := shares + guesses):
        return None
    sizes = map(math.prod, batched.function(shares, free).shapes)
    small = [share for share, size in zip(shares, sizes, strict=True) if size <= MAX_COMPONENTS]
    return batched.of_points(small[:MAX_COMPONENTS], free) if small else None


def _is_worth_climbing(whole: Variable, batched: BatchedModel, free: Sequence[Variable]) -> bool:
    """Say whether a graph depends on several coordinates, and on no variable but `free`."""
    sources = set(ancestors([whole]))
    used = [rv for rv in batched.examples if batched.values[rv] in sources]
    n_coordinates = batched.size(used)
    return n_coordinates >= _FEWEST_COORDINATES and set(used) <= set(free)


def _hand_written_parts(whole: Variable) -> list[Variable]:
    """Return the log components of a single number that looks like a mixture's log density."""
    op, inputs = operation(whole), whole.owner.inputs
    is_real = isinstance(whole.type, pt.TensorType) and whole.type.dtype.startswith("float")
    if not (is_real and all(whole.type.broadcastable)):
        return []
    if isinstance(op, ps.Log):
        return _exponents(inputs[0])
    if isinstance(op, ps.Softplus):
        return [pt.zeros_like(whole), *inputs]
    if not isinstance(op, ps.Maximum | Max | ps.Switch):
        return []
    parts = inputs if isinstance(op, ps.Maximum | Max) else inputs[1:]
    return [] if any(isinstance(each, Constant) for each in parts) else parts  # a floor or a bound


def _exponents(total: Variable) -> list[Variable]:
    """Return the logs of the exponentials and products of which `total` is a weighted sum."""
    parts = operands_through([total], _ADDING + _WEIGHTING)
    met = [(operation(x), x.owner.inputs) for x in parts if x.owner]
    if not any(isinstance(op, _ADDING) for op, _ in met):
        return []
    products = [pt.log(inputs[0]).sum(op.axis) for op, inputs in met if isinstance(op, Prod)]
    # The exponential of a bare value is just a positive parameter.
    return products + [
        inputs[0] for op, inputs in met if isinstance(op, ps.Exp) and inputs[0].owner
    ]
