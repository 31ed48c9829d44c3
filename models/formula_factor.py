"""Turn the value of one expression into columns: numbers as they are, labels by contrasts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from numpy.typing import NDArray

from exactbayes.models.checks import check_known
from exactbayes.models.formula_expression import Expression, NotFinite
from exactbayes.models.formula_functions import Labels
from exactbayes.models.frames import as_plain, check_not_numbers, holds_labels, is_absent
from exactbayes.models.protocol import Array

MAX_LEVELS = 1000


class Numbers(NamedTuple):
    """A factor of numeric columns, whose values are an (n, k) array."""

    expression: Expression
    suffixes: tuple[str, ...]
    spans_intercept: bool  # the columns add up to one, as a full spline basis does

    def names(self, reduced: bool) -> list[str]:
        return [self.expression.label + suffix for suffix in self.suffixes[reduced:]]

    def values(self, frame: pd.DataFrame) -> Array:
        return _as_numbers(self.expression, self.expression.evaluate(frame), len(frame))[0]

    def columns(self, values: Array, reduced: bool) -> Array:
        return values[:, int(reduced) :]


class Categories(NamedTuple):
    """A factor of labels, whose values are (n,) positions in `levels`."""

    expression: Expression
    levels: list[Any]
    contrasts: Contrasts
    spans_intercept: bool = True

    def names(self, reduced: bool) -> list[str]:
        form = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        fields = self.contrasts.get_coding_column_names(self.levels, reduced_rank=reduced)
        return [form.format(name=self.expression.label, field=field) for field in fields]

    def values(self, frame: pd.DataFrame) -> NDArray[np.intp]:
        value = self.expression.evaluate(frame)
        return self.codes(_as_labels(value.values if isinstance(value, Labels) else value))

    def codes(self, labels: pd.Series) -> NDArray[np.intp]:
        codes, seen = pd.factorize(labels)
        positions = {str(level): position for position, level in enumerate(self.levels)}
        names = [str(_tidy(label)) for label in seen]
        for name in names:
            if name not in positions:
                check_known(f"{self.expression.label} level", name, positions)
        return np.array([positions[name] for name in names])[codes]

    def columns(self, values: NDArray[np.intp], reduced: bool) -> Array:
        coding = self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)
        return np.asarray(coding, dtype=float)[values]


type Factor = Numbers | Categories


def learn_factor(
    expression: Expression, frame: pd.DataFrame, rows: NDArray[np.intp]
) -> tuple[Factor, NDArray]:
    """Return a factor fitted to the training rows, and its values there."""
    value = learn_value(expression, frame, rows)
    if not isinstance(value, Labels | Mapping) and np.shape(value) == (len(frame),):
        value = as_plain(pd.Series(getattr(value, "__wrapped__", value)))
        if holds_labels(value):
            check_not_numbers(expression.label, value, rows)
            value = Labels(value)
    if not isinstance(value, Labels):
        numbers, suffixes = _as_numbers(expression, value, len(frame))
        adds_to_one = len(suffixes) > 1 and np.allclose(numbers.sum(axis=1), 1, rtol=1e-12, atol=0)
        return Numbers(expression, suffixes, adds_to_one), numbers
    labels = _as_labels(value.values)
    levels = _levels(expression.label, labels, value.levels)
    factor = Categories(
        expression, levels, _as_contrasts(expression.label, value.contrasts, levels)
    )
    return factor, factor.codes(labels)


def learn_value(expression: Expression, frame: pd.DataFrame, rows: NDArray[np.intp]) -> Any:
    """Evaluate on the training rows, blaming a failure on a stray word where there is one."""
    try:
        return expression.evaluate(frame, learn=True)
    except ValueError:
        for column in expression.columns.values():
            check_not_numbers(column, frame[column], rows)
        raise


def _as_numbers(expression: Expression, value: Any, n_rows: int) -> tuple[Array, tuple[str, ...]]:
    """Return (n, k) finite numbers, and what each column adds to the expression's label."""
    keys = list(value.keys()) if isinstance(value, Mapping | pd.DataFrame) else None
    try:
        stacked = np.column_stack([value[key] for key in keys]) if keys else value
        numbers = np.asarray(stacked).astype(float, copy=False, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expression.label} must give real numbers") from error
    if numbers.ndim not in (1, 2) or len(numbers) != n_rows:
        raise ValueError(f"{expression.label} must give a value per row, not shape {numbers.shape}")
    NotFinite.check(numbers)
    if numbers.ndim == 1:
        return numbers[:, None], ("",)
    return numbers, tuple(f"[{key}]" for key in keys or range(numbers.shape[1]))


def _as_labels(value: Any) -> pd.Series:
    labels = as_plain(pd.Series(value))
    if (absent := is_absent(labels)).any():
        raise NotFinite(absent)
    return labels


def _levels(name: str, labels: pd.Series, stated: Any) -> list[Any]:
    """List the levels in use: in the stated order, else the categories' order, else sorted."""
    seen = labels.drop_duplicates()
    if len(seen) > MAX_LEVELS:
        raise ValueError(
            f"{name} has {len(seen)} distinct labels, and a factor may have {MAX_LEVELS}: "
            "leave out a column that only identifies rows, or merge rare labels"
        )
    if len(seen) < 2:
        raise ValueError(f"{name} has the one level {_tidy(seen.iloc[0])!r}; a factor needs two")
    ordered = seen.sort_values(key=lambda s: s.astype(str) if s.dtype == object else s)
    levels = [_tidy(level) for level in ordered]
    return levels if stated is None else [_tidy(level) for level in stated if level in levels]


def _tidy(label: Any) -> Any:
    """Show a whole number without its ".0"."""
    label = label.item() if isinstance(label, np.generic) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _as_contrasts(name: str, coding: Any, levels: list[Any]) -> Contrasts:
    coding = coding() if isinstance(coding, type) else coding
    if coding is None:
        return TreatmentContrasts()
    if isinstance(coding, Contrasts):
        return coding
    if not isinstance(coding, Mapping) and (np.ndim(coding) != 2 or len(coding) != len(levels)):
        raise ValueError(
            f"{name}: the coding must be like contr.sum or Treatment({levels[0]!r}), "
            f"or a matrix with a row for each of the {len(levels)} levels"
        )
    return CustomContrasts(coding)
