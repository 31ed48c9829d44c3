"""Evaluate one expression of a formula, on the training rows and then alike on new ones."""

import ast
import contextlib
import copy
import inspect
import site
import sysconfig
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known, name_rows
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.formula.calls import Calls, check_rows, spread
from exactbayes.models.data.formula.functions import FUNCTIONS, Labels
from exactbayes.models.data.formula.operators import check_unambiguous
from exactbayes.models.data.formula.syntax import ParsedFormula
from exactbayes.models.data.frames import as_plain, check_not_numbers, holds_labels, is_absent
from exactbayes.models.data.row_wise import is_row_wise, refusal

# The caller's constants of these types are copied, so that a later change moves no prediction.
_MUTABLE = (list, dict, np.ndarray, pd.Series)
# A function from here is a library's, such as math.log, and not meant to replace the formula's own.
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
# Above this, two whole numbers can share one float.
_LARGEST_EXACT = 2**53

# One column of numbers or labels, or several of numbers, with the index of the data.
type Value = pd.Series | pd.DataFrame


def caller_scope() -> dict[str, Any]:
    """Return the names visible where the user called into this package."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("exactbayes."):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


class Expression:
    """An expression with what it learnt from the training rows.

    Attributes
    ----------
    source, label
        The expression over aliases, and over the columns' own names.
    columns
        The columns that it reads, by alias.
    declared
        The coding and levels that ``C(...)`` asks for, or None.
    row_wise
        Whether each row's value depends on that row alone, so that new rows can be evaluated.
    """

    def __init__(self, source: str, formula: ParsedFormula, scope: Mapping[str, Any]) -> None:
        self.source = source
        self.label = formula.label(source)
        self.columns = formula.aliases(source)
        self.declared: Labels | None = None
        self.row_wise = True
        self.kinds: dict[str, ColumnKind] = {}
        tree = ast.parse(source, mode="eval").body
        nodes = list(ast.walk(tree))
        self.names = self._resolve_names(nodes, formula, scope)
        try:
            check_unambiguous(tree, self.columns)
        except ValueError as error:
            raise ValueError(f"{self.label} is ambiguous: {error}") from None
        match tree:
            case ast.Call(ast.Name("C" | "factor" as name), [ast.Name(), *_]):
                self._only_labels = name not in self.names
            case _:
                self._only_labels = False
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        calls_out = any(callable(each) or inspect.ismodule(each) for each in self.names.values())
        self._reads_text = calls_out or bool(attributes & {"str", "dt"})
        # The formula's own functions and operators are row-wise; anything else has to show it.
        self._may_mix_rows = not self._only_labels and (
            any(not isinstance(each, Real | str) for each in self.names.values())
            or any(isinstance(n, ast.Attribute | ast.Subscript | ast.comprehension) for n in nodes)
        )

    def _resolve_names(
        self, nodes: list[ast.AST], formula: ParsedFormula, scope: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the caller's functions and constants that the expression uses."""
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
                found[name] = copy.copy(value) if isinstance(value, _MUTABLE) else value
            elif name not in FUNCTIONS or name == self.source:
                dotted = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
                whole = next((each for each in dotted if each.startswith(f"{name}.")), name)
                check_known("column", whole, formula.columns)
        if not self.columns:
            raise ValueError(f"{self.label} in the formula uses no column of the data")
        return {n: v for n, v in found.items() if n not in FUNCTIONS or v is not FUNCTIONS[n]}

    def learn(self, data: pd.DataFrame, drop: bool) -> Value:
        """Evaluate on all the training rows. Rows without a value are an error unless `drop`."""
        self.kinds = {column: self._kind(data[column]) for column in self.columns.values()}
        times = set(ColumnKind) - {ColumnKind.NUMBERS, ColumnKind.LABELS}
        self._calls = Calls({name: kind for name, kind in self.kinds.items() if kind in times})
        advice = None if drop else '; missing="drop" leaves such rows out'
        columns = self._read(data, "", advice)
        if self.source in columns:
            return columns[self.source]
        try:
            value = self._learn(pd.DataFrame(columns, copy=False))
        except ValueError:
            for column in self.columns.values():  # a stray word is the likelier cause
                check_not_numbers(column, as_plain(data[column]))
            raise
        if not self._only_labels and (self.declared or _gives_labels(value)):
            self._check_not_rounded(data)
        return value if advice is None else check_finite(self.label, value, advice)

    def evaluate(self, new: pd.DataFrame) -> Value:
        """Evaluate on new rows, with what the training rows taught."""
        if not self.row_wise:
            raise refusal(self.label)
        columns = self._read(new, " of new", "")
        if self.source in columns:
            return columns[self.source]
        return check_finite(self.label, self._run(pd.DataFrame(columns, copy=False)))

    def _kind(self, column: pd.Series) -> ColumnKind:
        """Leave labels, and text that the caller's code is to read, exactly as they are."""
        if (self._only_labels or self._reads_text) and holds_labels(as_plain(column)):
            return ColumnKind.LABELS
        kind = ColumnKind.of(column)
        return ColumnKind.LABELS if self._only_labels and kind is ColumnKind.NUMBERS else kind

    def _read(self, data: pd.DataFrame, whose: str, advice: str | None) -> dict[str, pd.Series]:
        """Return the columns by alias, refusing gaps unless `advice` is None."""
        columns = {}
        for alias, column in self.columns.items():
            kind, name = self.kinds[column], f"column {column!r}{whose}"
            values = data[column] if kind is ColumnKind.LABELS else kind.read(name, data[column])
            columns[alias] = values if advice is None else check_finite(name, values, advice)
        return columns

    def _learn(self, frame: pd.DataFrame) -> Value:
        complete = ~np.any([is_missing(column) for _, column in frame.items()], axis=0)
        if self._only_labels or complete.all():
            value = self._run(frame, learn=True)
            self.row_wise = self._is_row_wise(frame, value)
            return value
        # A row-wise function is spared the gaps, which many cannot take. A lag needs them in place.
        with contextlib.suppress(ValueError):
            value = self._run(frame[complete], learn=True)
            if self._is_row_wise(frame[complete], value):
                return spread(value, complete, frame.index)
        self.row_wise = False
        frame = frame.replace([np.inf, -np.inf], np.nan)
        value = self._run(frame, learn=True)
        usable = complete | self._ignores_own_gaps(frame, value)
        return spread(value[usable], usable, frame.index)

    def _ignores_own_gaps(self, frame: pd.DataFrame, value: Value) -> NDArray[np.bool_]:
        """Mark the rows whose value stays whatever fills the gaps, as that of a lag does."""
        known = np.ones(len(frame), dtype=bool)
        for end in (0, -1):
            seen = {alias: np.sort(column.dropna().to_numpy()) for alias, column in frame.items()}
            fill = {alias: values[end] for alias, values in seen.items() if values.size}
            filled = self._run(frame.fillna(fill)).to_numpy(na_value=np.nan)
            known &= (filled == value.to_numpy(na_value=np.nan)).reshape(len(frame), -1).all(axis=1)
        return known

    def _is_row_wise(self, frame: pd.DataFrame, value: Value) -> bool:
        if not self._may_mix_rows or not (usable := ~is_missing(value)).any():
            return not self._may_mix_rows
        levels = pd.Index(value[usable].unique()) if self.declared or _is_text(value) else None

        def as_matrix(value: Value) -> NDArray:
            numbers = value.to_numpy(float) if levels is None else levels.get_indexer(value)
            return numbers.reshape(len(value), -1)

        matrix = as_matrix(value[usable])
        return is_row_wise(lambda rows: as_matrix(self._run(rows)), frame[usable], matrix)

    def _run(self, frame: pd.DataFrame, *, learn: bool = False) -> Value:
        columns = {alias: frame[alias].rename(name) for alias, name in self.columns.items()}
        try:
            result = self._calls.run(self.source, self.names | columns, frame.index, learn)
            if not isinstance(result, Labels):
                value = _as_value(result, frame.index)
                return as_plain(value) if isinstance(value, pd.Series) else value.astype(float)
            if isinstance(inner := result.values, Labels):  # C(factor(x), contr.sum)
                levels = inner.levels if result.levels is None else result.levels
                result = Labels(inner.values, result.contrasts, levels)
            if learn:
                self.declared = result._replace(values=None)
            return _as_column(result.values, frame.index)
        except Exception as error:
            raise ValueError(f"cannot evaluate {self.label}: {error}") from error

    def _check_not_rounded(self, data: pd.DataFrame) -> None:
        for column in self.columns.values():
            values = data[column].dropna().infer_objects()
            if values.dtype.kind in "iu" and (values.abs() > _LARGEST_EXACT).any():
                raise ValueError(
                    f"{self.label} would round the long whole numbers in {column!r} and so merge "
                    f"them: write C({column}), or compute it as a column of the data"
                )


def is_missing(value: Value) -> NDArray[np.bool_]:
    """Mark the rows that have a missing or infinite entry."""
    if isinstance(value, pd.Series):
        return is_absent(as_plain(value))
    return ~np.isfinite(value.to_numpy()).all(axis=1)


def check_finite[V: Value](name: str, value: V, advice: str = "") -> V:
    """Return `value`, or name its rows that have a missing or infinite entry."""
    if (missing := is_missing(value)).any():
        where = name_rows(missing, value)
        raise ValueError(f"{name} has missing or infinite values in {where}{advice}")
    return value


def _is_text(value: Value) -> bool:
    return isinstance(value, pd.Series) and holds_labels(as_plain(value))


def _gives_labels(value: Value) -> bool:
    return _is_text(value) or (isinstance(value, pd.Series) and value.dtype == bool)


def _as_value(result: Any, rows: pd.Index) -> Value:
    """Label a result, which may be an array, a pandas object or a dict of columns, by `rows`."""
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, Mapping | pd.DataFrame):
        parts = {key: as_plain(_as_column(result[key], rows)) for key in result}
    elif np.ndim(result) == 2:
        parts = {key: _as_column(part, rows) for key, part in enumerate(np.transpose(result))}
    else:
        return _as_column(result, rows)
    if any(map(_is_text, parts.values())):
        raise ValueError("several columns must all be numbers")
    return pd.DataFrame({key: part.array for key, part in parts.items()}, rows)


def _as_column(result: Any, rows: pd.Index) -> pd.Series:
    if np.shape(result) != (len(rows),):
        raise ValueError(f"it must give a value per row, not shape {np.shape(result)}")
    check_rows(result, rows)
    return result if isinstance(result, pd.Series) else pd.Series(result, rows)


def _find_function(name: str, scope: Mapping[str, Any]) -> Callable:
    """Prefer the caller's function, except to ours of the same name imported from a library."""
    own = scope.get(name)
    file = getattr(inspect.getmodule(own), "__file__", None) if callable(own) else None
    written_by_caller = getattr(own, "__module__", None) == scope.get("__name__") or (
        file is not None and not file.startswith(_LIBRARY_FOLDERS)
    )
    if callable(own) and (name not in FUNCTIONS or written_by_caller):
        return own
    check_known("function", name, FUNCTIONS)
    return FUNCTIONS[name]
