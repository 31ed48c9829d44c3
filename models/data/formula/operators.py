"""The operators of a formula's expressions, with R's values where R and NumPy differ.

Truth values and integers count as floats, an unknown operand gives an unknown result, and text is
never taken for a number.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import check_same_rows

_ARITHMETIC: dict[str, Callable] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "MatMult": operator.matmul,
    "USub": operator.neg,
    "UAdd": operator.pos,
}
_LOGIC = {"BitAnd": operator.and_, "BitOr": operator.or_}
COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}
OPERATORS = _ARITHMETIC | _LOGIC | COMPARISONS


def check_unambiguous(tree: ast.AST, columns: dict[str, str]) -> None:
    """Refuse what R and Python would both evaluate, to different values."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, comparators=others) if any(
                isinstance(side, ast.BinOp) and type(side.op).__name__ in _LOGIC
                for side in (left, *others)
            ):
                raise ValueError("put each comparison in parentheses, as in (x > 3) & (z < 5)")
            case ast.Subscript(
                value=ast.Name(id=name),
                slice=ast.Constant(value=int()) | ast.UnaryOp() | ast.Slice(),
            ) if name in columns:
                raise ValueError("R counts rows from 1 and Python from 0: the first is x.iloc[0]")


def operate(name: str, *operands: Any) -> Any:
    """Apply the operator whose node in Python's syntax tree has this name."""
    if len(operands) == 2 and all(isinstance(each, pd.Series) for each in operands):
        check_same_rows(**dict(zip(("the left operand", "the right one"), operands, strict=True)))
    if name in COMPARISONS:
        return _compare(name, *operands)
    if name in _LOGIC:
        return _LOGIC[name](*map(_as_truths, operands))
    if name == "Add" and all(_content(each) == "string" for each in operands):
        return operator.add(*operands)
    return _ARITHMETIC[name](*map(as_floats, operands))


def as_floats(value: Any) -> Any:
    """Count truth values and integers as floats, which neither saturate nor overflow."""
    content = _content(value)
    if content == "string" or isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        raise ValueError("labels are not numbers")
    is_whole = content in ("boolean", "integer") and np.ndim(value) > 0
    return value.astype(float) if is_whole else value


def _content(value: Any) -> str:
    """Return pandas' name for what a column or a constant holds."""
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        value = value.dtype.categories
    return pd.api.types.infer_dtype(value if hasattr(value, "dtype") else [value])


def _compare(name: str, left: Any, right: Any) -> Any:
    contents = {_content(left), _content(right)}
    if "string" in contents and contents & {"floating", "integer", "boolean"}:
        raise ValueError("it compares text with a number")
    result = COMPARISONS[name](left, right)
    unknown = pd.isna(left) | pd.isna(right)
    if np.ndim(result) != 1 or not np.any(unknown):
        return result
    truths = pd.array(np.where(unknown, None, result), dtype="boolean")
    return pd.Series(truths, result.index) if isinstance(result, pd.Series) else truths


def _as_truths(value: Any) -> Any:
    if _content(value) == "boolean" and getattr(value, "dtype", bool) != np.dtype(object):
        return value
    try:
        return pd.array(value, "boolean") if type(value) is np.ndarray else value.astype("boolean")
    except (AttributeError, TypeError) as error:
        raise ValueError("& and | take truth values, such as (x != 0)") from error
