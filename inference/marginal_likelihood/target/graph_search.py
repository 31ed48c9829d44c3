"""Two questions that the checks ask of a PyTensor graph."""

from collections.abc import Sequence

from pytensor.graph import Apply, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise


def operation(x: Variable) -> Op | None:
    """Return the operation that gives `x`: the scalar one if it is elementwise."""
    op = x.owner and x.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else op


def dependent_nodes(graphs: Sequence[Variable], sources: Sequence[Variable]) -> list[Apply]:
    """Return the nodes of `graphs` that depend on any of `sources`, inputs first."""
    varying, nodes = set(sources), []
    for node in toposort(graphs):
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    return nodes
