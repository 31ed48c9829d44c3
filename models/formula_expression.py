"""Evaluate one expression of a formula, on the training rows and then alike on new ones."""

import ast
import copy
import inspect
import warnings
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.checks import check_known
from exactbayes.models.formula_functions import FUNCTIONS
from exactbayes.models.formula_syntax import ParsedFormula


def caller_scope() -> dict[str, Any]:
    """Return the names visible where the user called into this package."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("exactbayes."):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


class Expression:
    """An expression with what it learnt from the training rows.

    A spline remembers its knots, and a call that returned one number, such as ``x.mean()``,
    returns that number ever after.
    """

    def __init__(self, source: str, formula: ParsedFormula, scope: Mapping[str, Any]) -> None:
        self.source = source
        self.label = formula.label(source)
        self.columns = formula.aliases(source)
        self.names = self._resolve_names(formula, scope)
        self.states: dict[int, dict] = {}
        self.summaries: dict[int, Any] = {}

    def _resolve_names(self, formula: ParsedFormula, scope: Mapping[str, Any]) -> dict[str, Any]:
        """Return the caller's functions and constants that the expression uses."""
        try:
            nodes = list(ast.walk(ast.parse(self.source, mode="eval")))
        except SyntaxError:
            check_known("column", self.label, formula.columns)
            raise
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        found: dict[str, Any] = {}
        for name in sorted({node.id for node in names} - local - set(self.columns)):
            if name in called:
                found[name] = _find_function(name, scope)
            elif name in scope and self.columns:
                value = scope[name]
                found[name] = copy.copy(value) if isinstance(value, list | np.ndarray) else value
            elif name not in FUNCTIONS or name == self.source:
                dotted = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
                whole = next((each for each in dotted if each.startswith(f"{name}.")), name)
                check_known("column", whole, formula.columns)
        if not self.columns:
            raise ValueError(f"{self.label} in the formula uses no column of the data")
        return {n: v for n, v in found.items() if n not in FUNCTIONS or v is not FUNCTIONS[n]}

    def evaluate(self, frame: pd.DataFrame, *, learn: bool = False) -> Any:
        """Evaluate on the plain columns of `frame`.

        Raises
        ------
        NotFinite
            If a function that learns from all rows is handed missing or infinite values.
        """
        values = {alias: frame[column] for alias, column in self.columns.items()}
        if self.source in values:
            return values[self.source]
        if learn:
            self.states, self.summaries = {}, {}
        tree = _RouteCalls().visit(ast.parse(self.source, mode="eval"))
        code = compile(ast.fix_missing_locations(tree), "<formula>", "eval")
        hooks = {"__builtins__": {}, "_call": self._call, "_learn": learn, "_counted": _counted}
        try:
            # Values that are not finite are reported afterwards, with their rows.
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return eval(code, FUNCTIONS | self.names | values | hooks)
        except NotFinite:
            raise
        except Exception as error:
            raise ValueError(f"cannot evaluate {self.label}: {error}") from error

    def _call(self, learn: bool, key: int, function: Callable, /, *args: Any, **kwargs: Any) -> Any:
        if key in self.summaries:
            return self.summaries[key]
        if getattr(function, "__is_stateful_transform__", False):
            if args and isinstance(args[0], pd.Series) and args[0].dtype.kind == "f":
                NotFinite.check(args[0].to_numpy())
            kwargs["_state"] = self.states.setdefault(key, {})
        result = function(*args, **kwargs)
        if learn and isinstance(result, Real):
            self.summaries[key] = result
        return result


class NotFinite(Exception):
    """An expression has no finite value in the rows that the (n,) mask `rows` marks."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    @classmethod
    def check(cls, values: np.ndarray) -> None:
        """Raise if any row of an (n,) or (n, k) array is not finite."""
        finite = np.isfinite(values)
        if not finite.all():
            raise cls(~finite.reshape(len(values), -1).all(axis=1))


def _find_function(name: str, scope: Mapping[str, Any]) -> Callable:
    """Prefer the caller's function, except to ours of the same name imported from a library."""
    own = scope.get(name)
    written_by_caller = getattr(own, "__module__", None) == scope.get("__name__")
    if callable(own) and (name not in FUNCTIONS or written_by_caller):
        return own
    check_known("function", name, FUNCTIONS)
    return FUNCTIONS[name]


def _counted(value: Any) -> Any:
    """Make truth values add up as numbers; NumPy would take ``+`` for "or"."""
    return value.astype(float) if getattr(value, "dtype", None) == np.dtype(bool) else value


class _RouteCalls(ast.NodeTransformer):
    """Rewrite ``f(x)`` as ``_call(_learn, position, f, x)``, and ``a + b`` to count truths."""

    def __init__(self) -> None:
        self.calls = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):
            return node  # a call in there runs once a row, and summarises nothing
        node = self.generic_visit(node)
        if isinstance(node, ast.Call):
            self.calls += 1
            route = [ast.Name("_learn", ast.Load()), ast.Constant(self.calls), node.func]
            return ast.Call(ast.Name("_call", ast.Load()), [*route, *node.args], node.keywords)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.Call(ast.Name("_counted", ast.Load()), [node.left], [])
        return node
