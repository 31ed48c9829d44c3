"""Turn the value of one expression into columns: numbers as they are, labels by contrasts."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.formula.expression import Expression, Value
from exactbayes.models.data.frames import as_plain, check_not_numbers, holds_labels
from exactbayes.models.data.labelled import by_name

# More levels than this are identifiers, and would fill memory with a column each.
MAX_LEVELS = 1000


class Numbers(NamedTuple):
    """A factor of numeric columns, whose values are an (n, k) array."""

    expression: Expression
    suffixes: tuple[str, ...]
    spans_intercept: bool  # the columns add up to one, as a full spline basis does

    def names(self, reduced: bool) -> list[str]:
        return [self.expression.label + suffix for suffix in self.suffixes[reduced:]]

    def values(self, frame: pd.DataFrame) -> Array:
        return _as_numbers(self.expression.evaluate(frame))

    def columns(self, values: Array, reduced: bool) -> Array:
        return values[:, int(reduced) :]


class Categories(NamedTuple):
    """A factor of labels, whose values are (n,) positions in `levels`."""

    expression: Expression
    levels: list[Any]
    contrasts: Contrasts
    spans_intercept: bool = True

    def names(self, reduced: bool) -> list[str]:
        coding = self._coding(reduced)
        form = coding.get_factor_format(self.levels, reduced_rank=reduced)
        fields = coding.get_coding_column_names(self.levels, reduced_rank=reduced)
        return [form.format(name=self.expression.label, field=field) for field in fields]

    def values(self, frame: pd.DataFrame) -> NDArray[np.intp]:
        return self.codes(self.expression.evaluate(frame))

    def codes(self, labels: pd.Series) -> NDArray[np.intp]:
        codes, seen = _factorize(self.expression.label, labels)
        positions = {str(level): position for position, level in enumerate(self.levels)}
        for label in seen:
            if str(label) not in positions:
                check_known(f"{self.expression.label} level", str(label), positions)
            if not isinstance(label, str) and isinstance(self.levels[positions[str(label)]], str):
                self._check_one_spelling(label)
        return np.array([positions[str(label)] for label in seen])[codes]

    def _check_one_spelling(self, number: Any) -> None:
        """Refuse the number 1.1 where it could stand for either of "1.1" and "1.10"."""
        levels = pd.Series(self.levels)
        same = levels[pd.to_numeric(levels, errors="coerce") == number].tolist()
        if len(same) > 1:
            raise ValueError(
                f"{self.expression.label} has the levels {same}: give {number} as text"
            )

    def _coding(self, reduced: bool) -> Contrasts:
        """A factor that keeps all its levels has a column for each, whatever its contrasts."""
        return self.contrasts if reduced else TreatmentContrasts()

    def columns(self, values: NDArray[np.intp], reduced: bool) -> Array:
        coding = self._coding(reduced).get_coding_matrix(self.levels, reduced_rank=reduced)
        return np.asarray(coding, dtype=float)[values]


type Factor = Numbers | Categories


def learn_factor(expression: Expression, value: Value) -> tuple[Factor, NDArray]:
    """Return the factor that has `value` in the rows that are fitted, and its values there."""
    name, declared = expression.label, expression.declared
    if not declared and (isinstance(value, pd.DataFrame) or not holds_labels(as_plain(value))):
        numbers = _as_numbers(value)
        suffixes = tuple(f"[{key}]" for key in value) if value.ndim == 2 else ("",)
        adds_to_one = len(suffixes) > 1 and np.allclose(numbers.sum(axis=1), 1, rtol=1e-12, atol=0)
        return Numbers(expression, suffixes, adds_to_one), numbers
    if not declared:
        check_not_numbers(name, value)
    levels = _levels(name, value, declared and declared.levels)
    contrasts = _as_contrasts(name, declared and declared.contrasts, levels)
    factor = Categories(expression, levels, contrasts)
    return factor, factor.codes(value)


def _as_numbers(value: Value) -> Array:
    return value.to_numpy(float).reshape(len(value), -1)


def _factorize(name: str, labels: pd.Series) -> tuple[NDArray[np.intp], list[Any]]:
    """Return each row's position among the distinct labels, and those labels."""
    codes, distinct = pd.factorize(labels)
    if len(distinct) > MAX_LEVELS:
        raise ValueError(
            f"{name} has {len(distinct)} distinct labels, and a factor may have {MAX_LEVELS}: "
            "leave out a column that only identifies rows, or merge rare labels"
        )
    seen = [tidy_label(label) for label in distinct]
    # Python takes True for 1, and the names of the columns would take 1 for "1".
    pairs = [(a, b) for a, b in itertools.pairwise(sorted(seen, key=str)) if str(a) == str(b)]
    if labels.dtype == object and pd.api.types.infer_dtype(labels).startswith("mixed"):
        rows = zip(map(tidy_label, labels), (seen[code] for code in codes), strict=True)
        pairs += [(a, b) for a, b in rows if isinstance(a, bool) != isinstance(b, bool)]
    if pairs:
        first, second = pairs[0]
        raise ValueError(f"{name} has both the labels {first!r} and {second!r}: use one type")
    return codes, seen


def _levels(name: str, labels: pd.Series, stated: Any) -> list[Any]:
    """List the levels in use: in the stated order, else the categories' order, else sorted."""
    seen = _factorize(name, labels)[1]
    if len(seen) < 2:
        raise ValueError(f"{name} has the one level {seen[0]!r}; a factor needs two")
    if stated is None and isinstance(labels.dtype, pd.CategoricalDtype):
        stated = labels.cat.categories
    if stated is None:
        return sorted(seen, key=str if any(isinstance(level, str) for level in seen) else None)
    by_text = {str(level): level for level in seen}
    order = dict.fromkeys(str(tidy_label(level)) for level in stated)
    return [by_text[text] for text in order if text in by_text]


def tidy_label(label: Any) -> Any:
    """Show a whole number without its ".0"."""
    label = label.item() if isinstance(label, np.generic) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _as_contrasts(name: str, coding: Any, levels: list[Any]) -> Contrasts:
    coding = coding() if callable(coding) else coding
    if coding is None:
        return TreatmentContrasts()
    if isinstance(coding, Contrasts):
        return coding
    if isinstance(coding, pd.DataFrame):
        coding = {key: by_name(f"the coding of {name}", coding[key], levels) for key in coding}
    if not isinstance(coding, Mapping) and (np.ndim(coding) != 2 or len(coding) != len(levels)):
        raise ValueError(
            f"{name}: the coding must be like contr.sum or Treatment({levels[0]!r}), "
            f"or a matrix with a row for each of the {len(levels)} levels"
        )
    return CustomContrasts(coding)
