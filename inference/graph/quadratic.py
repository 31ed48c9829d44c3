"""Find the variables in which a model's log density is a polynomial of the second degree.

Given the other variables these are jointly normal. The degree is read from the graph, because no
number of trial points could tell a normal from a mixture whose other components are far away.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Shape, Shape_i

from exactbayes.inference.graph.indexing import RULES
from exactbayes.inference.graph.rules import UNCHANGED
from exactbayes.inference.graph.search import is_square, operation

# Their other inputs are integers or conditions, which no polynomial of degree above zero is.
_LINEAR = (
    (ps.Add, ps.Sub, ps.Neg, ps.Identity, ps.Cast, ps.Switch, Sum, CheckAndRaise, UNCHANGED),
    tuple(op_types for op_types, _ in RULES),  # those that only move entries about
)


def degrees(outputs: Sequence[Variable], given: Mapping[Variable, float]) -> list[float]:
    """Bound the degree of each output from the `given` ones; infinite if it is no polynomial."""
    known = dict(given)
    for node in toposort(outputs, blockers=given):
        if not any(inputs := [known.get(each, 0) for each in node.inputs]):
            continue
        if isinstance(op := node.op, OpFromGraph):
            inner = degrees(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
            known.update(zip(node.outputs, inner, strict=True))
        else:
            known |= dict.fromkeys(node.outputs, _degree(node, inputs))
    return [known.get(output, 0) for output in outputs]


def is_quadratic(terms: Sequence[Variable], values: Collection[Variable]) -> bool:
    """Say whether every term has degree two or less in `values` jointly."""
    return max(degrees(terms, dict.fromkeys(values, 1))) <= 2


def _degree(node: Apply, inputs: list[float]) -> float:
    op = operation(node.outputs[0])
    op = getattr(op, "core_op", op)
    if isinstance(op, Shape | Shape_i):
        return 0
    if not getattr(node.outputs[0], "dtype", "").startswith("float"):
        return math.inf
    if isinstance(op, ps.Switch) and inputs[0]:
        return math.inf
    if isinstance(op, _LINEAR) or (isinstance(op, CumOp) and op.mode == "add"):
        return max(inputs)
    if isinstance(op, ps.Mul | Dot):
        return sum(inputs)
    if isinstance(op, ps.Second) or (isinstance(op, SolveBase) and not inputs[0]):
        return inputs[1]
    if isinstance(op, ps.TrueDiv) and not inputs[1]:
        return inputs[0]
    return 2 * inputs[0] if is_square(node) else math.inf
