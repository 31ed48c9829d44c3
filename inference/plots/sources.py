"""What a plot reads from a result, be it exact, validated or loaded."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.plots.canvas import MAX_POINTS
from exactbayes.models.core.result import Exact
from exactbayes.models.questions.predictors import Predictors


def exact_of(result: Any) -> Any:
    """Return an exact result as it is, or the one that a validation checked."""
    exact = result.exact if isinstance(result, Validation) else result
    if not isinstance(exact, Exact):
        raise ValueError(f"result must be or hold an exact result, not a {type(result).__name__}")
    return exact


def refitted(result: Any) -> Any:
    """Return the family's own result with all its methods, which a loaded one computes again."""
    exact = exact_of(result)
    return getattr(exact, "_rebuilt", exact)


class Rows(NamedTuple):
    """The rows to which a regression or a Gaussian process was fitted.

    Attributes
    ----------
    inputs
        Every column that a prediction reads; an array's columns are numbered.
    response
        For successes out of trials, their share.
    predictors
        The levels of each input that varies, if it is a factor. Offsets and groups are not here.
    groups
        The grouping factors, which new rows leave out so as to belong to a new group.
    """

    inputs: pd.DataFrame
    response: pd.Series
    predictors: dict[Any, list]
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, result: Any) -> Self:
        """Read the rows from the model behind `result`."""
        model = exact_of(result).fitted_model()
        design: Any = getattr(model, "design", None)
        source = design.source if design else {"X": vars(model).get("_x")}
        if "formula" in source:
            inputs, name = source["data"][design.kept], source["formula"].partition("~")[0]
            found = Predictors.of(design, np.ones(len(design)))
            predictors = {each: found.levels.get(each, []) for each in found.data}
        elif source.get("X") is not None:
            inputs, given = pd.DataFrame(source["X"]), vars(model).get("_arguments", {}).get("y")
            name = str(getattr(given, "name", None) or vars(model).get("_response", "y"))
            predictors = {each: [] for each in inputs}
        else:
            raise ValueError("this plot needs a regression without features=, or a GaussianProcess")
        with np.errstate(invalid="ignore"):
            y = model.y / np.nan_to_num(getattr(model, "trials", 1), nan=1)
        varying = {each: kind for each, kind in predictors.items() if inputs[each].nunique() > 1}
        groups = [each for term in getattr(design, "groups", ()) for each in term.factor.split(":")]
        return cls(
            inputs, pd.Series(y, inputs.index, name=name.strip("` ")), varying, tuple(groups)
        )

    def are_numbers(self, count: int) -> bool:
        """Say whether there are just so many predictors, and none is a factor."""
        return len(self.predictors) == count and not any(self.predictors.values())

    def grid(self, name: Any, size: int, until: Any = None) -> pd.Series:
        """Return a factor's levels, or `size` values over an input's range and on to `until`."""
        column = self.inputs[name]
        if self.predictors[name]:
            return pd.Series(self.predictors[name], name=name)
        low, high = column.min(), column.max()
        if until is not None:
            end = pd.Series([until]).astype(column.dtype if column.dtype.kind in "mM" else float)[0]
            low, high = min(low, end), max(high, end)
        return pd.Series(low + (high - low) * np.linspace(0, 1, size), name=name)

    def completed(self, varied: pd.DataFrame) -> Any:
        """Complete new rows with the median of other numbers and the commonest level of factors."""
        others = {
            name: column.mode().iloc[0]
            if self.predictors.get(name) or column.dtype.kind not in "iufmM"
            else column.quantile(0.5)
            for name, column in self.inputs.items()
            if name in self.predictors or name not in self.groups
        }
        return as_given(pd.DataFrame(others | dict(varied.items())))


def as_given(rows: pd.DataFrame) -> Any:
    """Return rows as ``predict`` takes them: an array if their columns have no names."""
    return rows.to_numpy() if rows.columns.dtype.kind == "i" else rows


def thinned(rows: Any) -> Any:
    """Keep as many evenly spaced rows of a frame or a Series as a plot can show."""
    return rows.iloc[np.unique(np.linspace(0, len(rows) - 1, MAX_POINTS, dtype=int))]
