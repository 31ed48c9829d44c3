"""Small questions about a PyTensor graph."""

from collections.abc import Iterable, Sequence

from pymc.ode import DifferentialEquation
from pytensor import scalar as ps
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.elemwise import Elemwise


def operation(x: Variable) -> Op | None:
    """Return the operation that gives `x`: the scalar one if it is elementwise."""
    op = x.owner and x.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else op


def is_black_box(op: Op) -> bool:
    """Say whether an operation runs a user's own code, as ``pm.ode`` and a custom ``Op`` do."""
    op = getattr(op, "core_op", op)
    is_foreign = type(op).__module__.partition(".")[0] not in ("pytensor", "pymc", "exactbayes")
    return is_foreign or isinstance(op, FromFunctionOp | DifferentialEquation)


def is_square(node: Apply) -> bool:
    """Say whether a node squares each entry of its first input."""
    op, power = operation(node.outputs[0]), node.inputs[-1]
    is_two = isinstance(power, Constant) and bool((power.data == 2).all())
    return isinstance(op, ps.Sqr) or (isinstance(op, ps.Pow) and is_two)


def dependents(graphs: Sequence[Variable], sources: Iterable[Variable]) -> dict[Variable, Apply]:
    """Return the variables in `graphs` that depend on `sources`, inputs first, with their nodes."""
    sources, found = set(sources), dict[Variable, Apply]()
    for node in toposort(graphs):
        if any(x in sources or x in found for x in node.inputs):
            found |= dict.fromkeys(node.outputs, node)
    return found


def operands_through(graphs: Sequence[Variable], operations: tuple[type, ...]) -> list[Variable]:
    """Return `graphs` and all that leads to them through the given `operations` alone."""
    return list(walk(graphs, lambda x: isinstance(operation(x), operations) and x.owner.inputs))
