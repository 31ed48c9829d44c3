"""Find the components of any small mixture in a log density, so that each can be climbed alone.

In twenty dimensions no draw from the prior lands in the basin of a narrow component, but the
graph still shows that it is there.
"""

import math
from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.special import LogAddExp, LogSumExp

from exactbayes.inference.batched_model import BatchedModel, OfPoints

MAX_BRANCHES = 24


def find_branches(
    batched: BatchedModel, terms: Sequence[Variable], free: Sequence[Variable]
) -> OfPoints | None:
    """Return each component's log share of its mixture, as a function of the variables `free`.

    Adding one of them to the log density leaves that component alone in its mixture.
    """
    shares = []
    for node in toposort(terms):
        if isinstance(node.op, LogSumExp):
            shares.append(node.inputs[0] - pt.expand_dims(node.outputs[0], node.op.axis))
        elif isinstance(node.op, LogAddExp):
            shares += [each - node.outputs[0] for each in node.inputs]
    if not shares:
        return None
    sizes = map(math.prod, batched.function(shares, free).shapes)
    small = [share for share, size in zip(shares, sizes, strict=True) if size <= MAX_BRANCHES]
    return batched.of_points(small[:MAX_BRANCHES], free) if small else None
