"""Run an expression so that its calls learn from the training rows and repeat on new ones."""

import ast
import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from numbers import Real
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.formula.functions import FUNCTIONS, ifelse
from exactbayes.models.data.formula.operators import COMPARISONS, OPERATORS, as_floats, operate


@dataclass
class Calls:
    """What the calls of one expression have learnt, by their position in it.

    A spline remembers its knots, and a call that returned one number, such as ``x.mean()``,
    returns that number ever after.
    """

    times: Mapping[Any, ColumnKind]  # the columns that count days, by name
    states: dict[int, dict] = field(default_factory=dict)
    summaries: dict[int, Any] = field(default_factory=dict)

    def run(self, source: str, names: Mapping[str, Any], rows: pd.Index, learn: bool) -> Any:
        """Evaluate `source`, whose columns are among `names` and have the index `rows`."""
        if learn:
            self.states, self.summaries = {}, {}
        hooks = {"_call": partial(self._call, rows, learn), "_operate": self._operate}
        # Values that are not finite are reported afterwards, with their rows.
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return eval(_compile(source), {**FUNCTIONS, **names, **hooks, "__builtins__": {}})

    def _operate(self, name: str, *operands: Any) -> Any:
        if name in COMPARISONS:
            operands = self._as_days(*operands), self._as_days(*operands[::-1])
        return operate(name, *operands)

    def _as_days(self, value: Any, compared_with: Any) -> Any:
        kind = self.times.get(getattr(compared_with, "name", None))
        if kind is None or np.ndim(value) or isinstance(value, Real):
            return value
        return kind.read("the comparison", pd.Series([value])).iloc[0]

    def _call(
        self, rows: pd.Index, learn: bool, key: int, function: Callable, /, *args: Any, **named: Any
    ) -> Any:
        if key in self.summaries:
            return self.summaries[key]
        # The argument of these two methods is a table to look values up in, and has no rows.
        if learn and getattr(function, "__name__", "") not in ("map", "isin"):
            for each in (*args, *named.values()):
                check_rows(each, rows)
        if isinstance(function, np.ufunc):
            args = _ufunc_arguments(function, args)
        elif function is np.where and len(args) == 3:
            function = ifelse
        elif getattr(function, "__is_stateful_transform__", False):
            function = partial(_on_finite_rows, function, rows, self.states.setdefault(key, {}))
        result = function(*args, **named)
        if learn and isinstance(result, Real):
            self.summaries[key] = result
        return result if inspect.ismethod(function) else _relabel_if_new(result, rows)


def check_rows(value: Any, rows: pd.Index) -> None:
    """Refuse a pandas object that has an entry for each row, under other labels."""
    if _has_other_labels(value, rows):
        raise ValueError(
            "it pairs the data with values that have different row labels, or the same in "
            "another order: align them with .loc, or use an array to pair the rows by position"
        )


def spread(values: Any, selected: np.ndarray, rows: pd.Index) -> Any:
    """Put the pandas `values` in the `rows` that an (n,) mask selects, and gaps in the rest."""
    return values.set_axis(np.flatnonzero(selected)).reindex(range(len(rows))).set_axis(rows)


def _has_other_labels(value: Any, rows: pd.Index) -> bool:
    is_labelled = isinstance(value, pd.Series | pd.DataFrame)
    return is_labelled and len(value) == len(rows) and not value.index.equals(rows)


def _relabel_if_new(result: Any, rows: pd.Index) -> Any:
    """Label a Series that a function built from an array, unless it may be the rows reordered."""
    if _has_other_labels(result, rows) and result.index.equals(pd.RangeIndex(len(rows))):
        return result if result.index.isin(rows).all() else result.set_axis(rows)
    return result


def _ufunc_arguments(function: np.ufunc, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(args) != function.nin:  # NumPy would write the result into a further one
        raise ValueError(f"{function.__name__} takes {function.nin} argument(s), not {len(args)}")
    gives_floats = any(signature.endswith("->d") for signature in function.types)
    return tuple(map(as_floats, args)) if gives_floats else args


def _on_finite_rows(
    transform: Callable, rows: pd.Index, state: dict, x: Any, *args: Any, **named: Any
) -> Any:
    """Apply a transform that learns, such as a spline, to the rows where `x` has a value."""
    values = np.asarray(as_floats(x), dtype=float)
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.any():
        return values
    result = transform(values[finite], *args, _state=state, **named)
    result = getattr(result, "__wrapped__", result)
    if finite.all():
        return result
    return spread(pd.Series(result) if np.ndim(result) == 1 else pd.DataFrame(result), finite, rows)


@lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    tree = _Route().visit(ast.parse(source, mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


class _Route(ast.NodeTransformer):
    """Rewrite ``f(x)`` as ``_call(position, f, x)``, and ``a + b`` as ``_operate("Add", a, b)``."""

    def __init__(self) -> None:
        self.calls = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):
            return node  # a call in there runs once a row, and summarises nothing
        match node := self.generic_visit(node):
            case ast.Call(func=function, args=args, keywords=keywords):
                self.calls += 1
                routed = [ast.Constant(self.calls), function, *args]
                return ast.Call(ast.Name("_call", ast.Load()), routed, keywords)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                operands = [left, right]
            case ast.UnaryOp(op, operand):
                operands = [operand]
            case _:
                return node
        if (name := type(op).__name__) not in OPERATORS:
            return node
        return ast.Call(ast.Name("_operate", ast.Load()), [ast.Constant(name), *operands], [])
