"""A PyTensor operation for a log density whose value and gradient are written for numba."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.tensor.rewriting.basic import register_specialize


class DensityOp(Op):
    """A scalar function of the vector in its first input. The other inputs are data.

    `with_gradient` adds a second output, the gradient by that vector. SMC seldom needs it.
    """

    __props__: tuple[str, ...] = ("with_gradient",)
    with_gradient = False

    def function(self) -> Callable:
        """Return the function from the inputs to the value, or to the value and the gradient."""
        raise NotImplementedError

    def batched(self) -> Callable | None:
        """Return the function from (m, d) vectors and the data to (m,) values, if there is one."""
        return None

    def differentiated(self) -> "DensityOp":
        """Return the operation that gives the gradient too."""
        twin = copy.copy(self)
        twin.with_gradient = True
        return twin

    def make_node(self, *inputs: Any) -> Apply:
        outputs = [pt.dscalar(), pt.dvector()] if self.with_gradient else [pt.dscalar()]
        return Apply(self, [pt.as_tensor(each) for each in inputs], outputs)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[0]][: len(node.outputs)]

    def perform(self, node: Apply, inputs: Sequence[NDArray], outputs: list[list[Any]]) -> None:
        # numba would compile again for each layout in memory.
        found = self.function()(*[np.asarray(each, order="C") for each in inputs])
        for output, result in zip(outputs, found if self.with_gradient else [found], strict=True):
            output[0] = result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k == 0] * len(node.outputs) for k in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        by_data = [disconnected_type() for _ in inputs[1:]]
        if self.with_gradient:
            return [grad_not_implemented(self, 0, inputs[0]), *by_data]
        return [cotangents[0] * self.differentiated()(*inputs)[1], *by_data]


@register_specialize
@node_rewriter([DensityOp])
def share_with_the_gradient(graph: Any, node: Apply) -> list[Any] | None:
    """Where the gradient is computed anyway, take the value from the same call."""
    twins = (client for client, _ in graph.clients[node.inputs[0]] if client.inputs == node.inputs)
    twin = next((client for client in twins if client.op == node.op.differentiated()), None)
    return None if node.op.with_gradient or twin is None else twin.outputs[:1]
