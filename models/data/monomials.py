"""Read each term of a formula as a product of powers of variables.

Units and origins are ignored, so ``I((x - 3)^2 / 10)`` is x². Any other function of the data, such
as ``log(x)`` or ``I(x / z)``, is a variable of its own.
"""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from exactbayes.models.data.formula.encoder import Block, FormulaEncoder

type Monomial = Counter[str]  # powers by variable

# These change only a variable's units, origin or coding.
_RECODINGS = {"I", "C", "factor", "center", "scale", "standardize"}
_SPLINES = {"bs", "ns", "cr"}  # each spans the straight line, and more
# These give one number, and so act as constants.
_SUMMARIES = {"mean", "median", "min", "max", "sum", "sd", "std", "var", "len"}


class TermShape(NamedTuple):
    """A term's highest product, and every product whose effect its own columns supply.

    ``x:g`` supplies x where the formula has no term for it, and ``poly(x, 2)`` always does.
    """

    highest: Monomial
    supplies: list[Monomial]
    reads: set[str]  # the data's columns, under the names that they have as variables


def read_terms(encoder: FormulaEncoder) -> dict[str, TermShape]:
    """Return the shape of each term; that of the intercept is empty."""
    shapes = {}
    for term, blocks in encoder.terms.items():
        products = [product for block in blocks for product in _products(encoder, block) if product]
        reads = {
            c for block in blocks for f, _ in block for c in encoder.factors[f].expression.columns
        }
        shapes[term] = TermShape(
            max(products, key=Counter.total, default=Counter()), products, reads
        )
    return shapes


def _products(encoder: FormulaEncoder, block: Block) -> Iterator[Monomial]:
    choices = []
    for source, reduced in block:
        factor = encoder.factors[source]
        node = ast.parse(factor.expression.source, mode="eval").body
        spanned = _spanned(node, factor.expression.columns, len(factor.names(False)))
        choices.append(spanned + [Counter()] * (factor.spans_intercept and not reduced))
    return (sum(parts, Counter()) for parts in itertools.product(*choices))


def _spanned(node: ast.expr, columns: Collection[str], width: int) -> list[Monomial]:
    """Return the lowest and the highest power among a factor's `width` columns."""
    if isinstance(node, ast.Call) and node.args and _name(node) in {"poly", *_SPLINES}:
        base = _monomial(node.args[0], columns)
        curve = _raised(base, width) if _name(node) == "poly" else base + _variable(node)
        return [base, curve]
    return [_monomial(node, columns) or _variable(node)]


def _monomial(node: ast.expr, columns: Collection[str]) -> Monomial:
    """Return the powers of the variables in an expression; none for a constant."""
    if not any(isinstance(each, ast.Name) and each.id in columns for each in ast.walk(node)):
        return Counter()
    match node:
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=inner):
            return _monomial(inner, columns)
        case ast.Call(args=[inner, *_]) if _name(node) in _RECODINGS:
            return _monomial(inner, columns)
        case ast.Call(args=[] | [_]) if _name(node) in _SUMMARIES:
            return Counter()
        case ast.Call(args=[inner]) if _name(node) == "square":
            return _raised(_monomial(inner, columns), 2)
        case ast.BinOp():
            return _arithmetic(node, _monomial(node.left, columns), _monomial(node.right, columns))
    return _variable(node)


def _arithmetic(node: ast.BinOp, left: Monomial, right: Monomial) -> Monomial:
    match node.op, node.right:
        case ast.Pow(), ast.Constant(value=int() | float() as power) if (
            power >= 1 and power.is_integer()
        ):
            return _raised(left, int(power))
        case ast.Mult(), _:
            return left + right
        case ast.Add() | ast.Sub(), _ if not (left and right):
            return left + right
        case ast.Div(), _ if not right:
            return left
    return _variable(node)


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _variable(node: ast.expr) -> Monomial:
    return Counter([ast.unparse(node)])


def _raised(base: Monomial, power: int) -> Monomial:
    return Counter({variable: degree * power for variable, degree in base.items()})
