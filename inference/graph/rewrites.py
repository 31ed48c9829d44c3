"""PyTensor's rewrites of a log density, made safe for booleans and small integers."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import NodeRewriter, PatternNodeRewriter, in2out, node_rewriter
from pytensor.tensor.elemwise import Elemwise

from exactbayes.inference.graph import internals
from exactbayes.inference.graph.search import operation

# PyTensor's own rewrite misses this form, which gives a Beta prior no density within 1e-16 of 1.
_LOG_COMPLEMENT = PatternNodeRewriter(
    (pt.log1p, (pt.neg, (pt.sigmoid, "x"))),
    (pt.neg, (pt.softplus, "x")),
    allow_multiple_clients=True,
)
# Two thirds of the work of a logistic likelihood: a check that cannot fail, and the outcome that
# was not observed.
_LOGISTIC = [
    PatternNodeRewriter(old, new, allow_multiple_clients=True)
    for old, new in [
        ((pt.le, (pt.sigmoid, "x"), 1), (pt.eq, "x", "x")),
        (
            (pt.switch, "y", (pt.neg, (pt.softplus, (pt.neg, "x"))), (pt.neg, (pt.softplus, "x"))),
            (pt.neg, (pt.softplus, (pt.mul, "x", (pt.switch, "y", -1, 1)))),
        ),
    ]
]
# PyTensor regroups these operations, and in these types a regrouped sum can overflow.
_ARITHMETIC = ps.Add, ps.Sub, ps.Neg, ps.Mul, ps.TrueDiv, ps.Cast
_NARROW = "bool", "int8", "uint8", "int16", "uint16"


def widened(graphs: Sequence[Variable]) -> list[Variable]:
    """Do arithmetic on booleans and small integers in the type of its result.

    PyTensor turns ``0 + a + b`` into ``a + b`` and ``x - a - b`` into ``x - (a + b)``, already
    while PyMC derives a log density. For booleans that sum is declared a logical OR, and compiled
    code counts only because it fuses the sum with what follows. Here the count is made explicit.
    """
    return _rewritten(graphs, _widen_operands).outputs


def stabilised(graphs: Sequence[Variable]) -> list[Variable]:
    """Apply PyTensor's stabilising rewrites, and make invalid parameters give -inf."""
    first = internals.local_check_parameter_to_ninf_switch, _LOG_COMPLEMENT, _widen_operands
    stable = internals.rewrite_pregrad(_rewritten(graphs, *first)).outputs
    return _rewritten(stable, _widen_operands, *_LOGISTIC).outputs


def _rewritten(graphs: Sequence[Variable], *rewriters: NodeRewriter) -> FunctionGraph:
    graph = FunctionGraph(outputs=clone_replace(list(graphs)), clone=False)
    in2out(*rewriters).rewrite(graph)
    return graph


@node_rewriter([Elemwise])
def _widen_operands(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    narrow = [x for x in node.inputs if x.dtype in _NARROW and x.dtype != dtype]
    if not narrow or dtype == "bool" or not isinstance(op, _ARITHMETIC):
        return None
    if isinstance(op, ps.Cast):
        return [_as_number(narrow[0], dtype)] if _is_boolean_sum(narrow[0]) else None
    result = node.op(*(_as_number(x, dtype) if x in narrow else x for x in node.inputs))
    return [result] if result.dtype == dtype else None


def _as_number(x: Variable, dtype: str) -> Variable:
    if _is_boolean_sum(x):
        return pt.add(*(_as_number(each, dtype) for each in x.owner.inputs))
    return x.astype(dtype)


def _is_boolean_sum(x: Variable) -> bool:
    return x.dtype == "bool" and isinstance(operation(x), ps.Add)
