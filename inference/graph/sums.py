"""Rewrite the sum of a log density over its observations so that less is done per observation.

Factors that are the same for every observation move out of the sum. A sum of squares that is
linear in the parameters, |M c|², becomes |R c|² with R from the QR factorisation of the data M,
so that a normal regression written in plain PyMC costs nothing per row.
"""

from collections.abc import Collection

import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot

from exactbayes.inference.graph.search import dependents, is_square

type Linear = list[tuple[Variable, Variable]]  # fixed (n or 1, k) columns, and (k,) coefficients


def summed(term: Variable, parameters: Collection[Variable]) -> Variable:
    """Return a graph equal to ``term.sum()`` that is cheaper to evaluate for new `parameters`."""
    return _total(term, {*parameters, *dependents([term], parameters)}) if term.ndim else term


def _is_scalar(x: Variable) -> bool:
    return all(x.type.broadcastable)


def _operation(x: Variable) -> tuple[ps.ScalarOp | None, list[Variable]]:
    if x.owner is None or not isinstance(x.owner.op, Elemwise) or not x.dtype.startswith("float"):
        return None, []
    return x.owner.op.scalar_op, x.owner.inputs


def _split_factor(x: Variable) -> tuple[Variable, Variable] | None:
    """Write x as a scalar times something of x's shape, where it is such a product."""
    op, operands = _operation(x)
    if isinstance(op, ps.Neg):
        return pt.constant(-1.0), operands[0]
    if isinstance(op, ps.TrueDiv) and _is_scalar(operands[1]):
        return 1.0 / operands[1].squeeze().astype("float64"), operands[0]
    scalars = [each.squeeze() for each in operands if _is_scalar(each)]
    arrays = [each for each in operands if not _is_scalar(each)]
    if isinstance(op, ps.Mul) and scalars and arrays:
        return pt.mul(*scalars), arrays[0] if len(arrays) == 1 else pt.mul(*arrays)
    return None


def _signed_terms(x: Variable) -> list[tuple[float, Variable]]:
    op, operands = _operation(x)
    if isinstance(op, ps.Sub):
        return list(zip((1.0, -1.0), operands, strict=True))
    return [(1.0, each) for each in operands] if isinstance(op, ps.Add) else []


def _total(x: Variable, varying: set[Variable]) -> Variable:
    def as_part(part: Variable) -> Variable:
        same = part.type.broadcastable == x.type.broadcastable
        return _total(part, varying) * (1 if same else x.size / part.size)

    if _is_scalar(x):
        return x.squeeze()
    op, operands = _operation(x)
    if terms := _signed_terms(x):
        return pt.add(*(sign * as_part(part) for sign, part in terms))
    if product := _split_factor(x):
        return product[0] * _total(product[1], varying)
    if isinstance(op, ps.Switch) and _is_scalar(operands[0]):
        return pt.switch(operands[0].squeeze(), *map(as_part, operands[1:]))
    if x in varying and op and is_square(x.owner):
        return _sum_of_squares(operands[0], varying)
    return x.sum()


def _sum_of_squares(x: Variable, varying: set[Variable]) -> Variable:
    if product := _split_factor(x):
        return pt.sqr(product[0]) * _sum_of_squares(product[1], varying)
    linear = _as_linear(x, varying) if x.ndim == 1 else None
    if linear is None or len(linear) < 2:
        return pt.sqr(x).sum()
    columns = [pt.broadcast_to(each, (x.shape[0], each.shape[1])) for each, _ in linear]
    data = pt.concatenate(columns, axis=1).astype("float64")
    padded = pt.concatenate([data, pt.zeros((1, data.shape[1]))])  # LAPACK needs at least one row
    triangle = pt.linalg.qr(padded, mode="r")
    coefficients = pt.concatenate([each for _, each in linear])
    return pt.sqr(triangle[: coefficients.shape[0]] @ coefficients[:, None]).sum()


def _as_linear(x: Variable, varying: set[Variable]) -> Linear | None:
    """Write a vector as fixed columns times coefficients, or return None if it is not linear."""
    if x not in varying:
        return [(x[:, None], pt.ones(1))]
    if _is_scalar(x):
        return [(pt.ones((1, 1)), x)]
    if terms := _signed_terms(x):
        parts = [_scaled(sign, _as_linear(part, varying)) for sign, part in terms]
        return None if None in parts else [pair for part in parts for pair in part or ()]
    if product := _split_factor(x):
        return _scaled(product[0], _as_linear(product[1], varying))
    if x.owner and isinstance(x.owner.op, DimShuffle) and x.owner.op.new_order == (0,):
        source = x.owner.inputs[0].owner
        if source and isinstance(source.op, Dot) and source.inputs[0] not in varying:
            return [(source.inputs[0], source.inputs[1][:, 0])]
    return None


def _scaled(factor: Variable | float, linear: Linear | None) -> Linear | None:
    return linear and [(columns, factor * coefficients) for columns, coefficients in linear]
