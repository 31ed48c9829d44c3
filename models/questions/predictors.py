"""A model's predictors, and the design rows at values of them that a question makes up."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import as_plain, holds_labels
from exactbayes.models.gaussian_linear.exact.reduction import reduce_rows

type Names = str | Sequence[str]

_MAX_ROWS = 1000  # of a table; all pairs of 45 levels make 990
# Of a covariate's sd, or of its value if that is less, so that log(x) is as accurate near zero.
# The error of a central difference is about its square, and that of rounding 1e-16 over it.
_STEP = 1e-5
# Over a step this much longer, the difference quotient is 16 times smaller at a jump and 4 times
# at the square root of zero, where a true slope stays the same.
_LONGER, _STEEPER = 16, 1.5
_ESTIMABLE = 1e-6  # of a row's length: a smaller part outside the data's span is rounding


@dataclass(frozen=True, eq=False)
class Predictors:
    """The variables behind the p columns of a design.

    Attributes
    ----------
    data, weights, offset
        The variables in the n fitted rows that have weight; their (n,) frequencies and offsets.
    levels
        Each factor's levels, in order. Every other variable is a covariate.
    rows
        Maps a frame of m rows of the variables to (m, p) design rows.
    reads
        The variables that each of the p columns depends on.
    stepwise
        The covariates that have no slope: times, and those that are cut into classes.
    estimable
        Marks the (m, p) rows that the data inform; None where every row has a sound posterior.
    link
        The inverse link unless it is the identity, and the name of exp(beta) if it has one.
    """

    data: pd.DataFrame
    weights: Array
    offset: Array
    levels: Mapping[str, list[Any]]
    rows: Callable[[pd.DataFrame], Array]
    reads: Sequence[frozenset[str]]
    stepwise: Collection[str] = ()
    estimable: Callable[[Array], np.ndarray] | None = None
    link: tuple[Any, str | None] = None, None

    @classmethod
    def of(cls, design: Design, weights: Array) -> Self:
        """Read the data's columns behind a formula, or else take the design's columns as they are.

        Numbers with two values are a factor, as are those that the formula declares to be one.
        """
        used = weights > 0
        offset = np.zeros(len(design)) if design.offset is None else design.offset
        weights, offset = weights[used], offset[used]
        if "X" in design.source:
            data = pd.DataFrame(design.matrix[used], columns=list(design.columns))
            reads = [frozenset([name]) for name in data]
            return cls(data, weights, offset, _few_values(data), pd.DataFrame.to_numpy, reads)
        if not design.source:
            raise ValueError("questions need a formula or plain columns, and no feature map")
        from exactbayes.models.data.formula.factor import Categories

        encoder: Any = design._encoder
        uses = {k: frozenset(x.expression.columns.values()) for k, x in encoder.factors.items()}
        reads = [
            frozenset().union(*(uses[source] for block in blocks for source, _ in block))
            for term, blocks in encoder.terms.items()
            for _ in design.terms[term]
        ]
        fitted = _typed(design.source["data"][design.kept], encoder)
        data = fitted[used]
        levels, stepwise = _few_values(data), set(data.select_dtypes(exclude="number"))
        for source, factor in encoder.factors.items():
            if isinstance(factor, Categories):
                stepwise |= uses[source]
                if fitted[list(uses[source])].drop_duplicates().shape == (len(factor.levels), 1):
                    seen = data[list(uses[source])].drop_duplicates()
                    levels[seen.columns[0]] = seen.iloc[factor.values(seen).argsort(), 0].tolist()
        return cls(data, weights, offset, levels, design.transform, reads, stepwise)

    def names(self, given: Names) -> list[str]:
        """Check the names of one or more variables; ``"C(dose)"`` is ``"dose"``."""
        names = [given] if isinstance(given, str) else list(given)
        declared = {f"{call}({name})": name for name in self.data for call in ("C", "factor")}
        for name in (names := [declared.get(name, name) for name in map(str, names)]):
            check_known("predictor", name, list(self.data))
        if len(set(names)) < len(names):
            raise ValueError(f"a predictor is named twice in {names}")
        return names

    def means(self, names: Names, at: Mapping[str, Any] | None = None) -> tuple[Array, pd.Index]:
        """Return an (m, p) row for each combination of the values of `names`, and their labels.

        A variable's values are those in `at`, or else a factor's levels or a covariate's mean.
        Those of the other variables count equally. Each column is averaged over its own variables
        alone, as the grid of all of them can be vast.
        """
        names, values = self.names(names), self._values({} if at is None else at)
        check_size(count := math.prod(len(values[name]) for name in names))
        averaged = {name for name, each in values.items() if len(each) > 1} - set(names)
        found, own = np.empty((count, len(self.reads))), [x & averaged for x in self.reads]
        for others in set(own):
            varied = [*names, *sorted(others)]
            cells = itertools.product(*(values[name] for name in varied))
            grid = dict(zip(varied, map(list, zip(*cells, strict=True)), strict=True))
            size = count * math.prod(len(values[name]) for name in others)
            frame = pd.DataFrame(
                {k: grid.get(k, x[:1] * size) for k, x in values.items()}, range(size)
            )
            columns = [each == others for each in own]
            found[:, columns] = (
                self.rows(frame)[:, columns].reshape(count, size // count, -1).mean(1)
            )
        if len(names) > 1:
            return found, pd.MultiIndex.from_product([values[name] for name in names], names=names)
        return found, pd.Index(values[names[0]], name=names[0]) if names else pd.Index(["overall"])

    def fitted_rows(self, name: str, values: Any) -> Array:
        """Return the (n, p) design rows if the variable `name` had these values."""
        return self.rows(self.data.assign(**{name: values}))

    def around(self, name: str) -> tuple[Array, Array, Array]:
        """Return the (n, p) rows just above and below a covariate's values, and the (n,) steps."""
        if name not in self.stepwise:
            near, far = (self._around(name, size) for size in (_STEP, _LONGER * _STEP))
            steep, gentle = ((1 / step) @ np.abs(high - low) for high, low, step in (near, far))
            if steep.any() and (steep <= _STEEPER * gentle).all():
                return near
        raise ValueError(
            f"{name} has no slope in this formula, at least at some of its values: compare two of "
            f"them with contrasts({name!r}, at={{{name!r}: [low, high]}})"
        )

    def _around(self, name: str, size: float) -> tuple[Array, Array, Array]:
        x = self.data[name].to_numpy(float)
        step = np.maximum(size * np.abs(x).clip(_STEP * x.std(), x.std()), np.spacing(np.abs(x)))
        above, below = np.minimum(x + step, x.max()), np.maximum(x - step, x.min())
        return self.fitted_rows(name, above), self.fitted_rows(name, below), above - below

    def _values(self, at: Mapping[str, Any]) -> dict[str, list[Any]]:
        if not isinstance(at, Mapping):
            raise ValueError(f"at must be a dict of values by predictor, not {at!r}")
        found = {name: self.levels.get(name) or [self._mean(name)] for name in self.data}
        for name, given in zip(self.names(list(at)), at.values(), strict=True):
            found[name] = list(dict.fromkeys(given)) if np.ndim(given) else [given]
            if not found[name]:
                raise ValueError(f"at has no value for {name}")
        return found

    def _mean(self, name: str) -> Any:
        column, shares = self.data[name], self.weights / self.weights.mean()
        least = column.min()  # times cannot be added, and unsigned numbers cannot go below zero
        return least + ((column - least) * shares).mean()


def check_size(count: int) -> None:
    """Refuse a table of too many rows."""
    if count > _MAX_ROWS:
        raise ValueError(f"the table would have {count} rows; the limit is {_MAX_ROWS}: use at=")


def estimable(design: Design, weights: Array, rows: Array) -> np.ndarray:
    """Mark the (m, p) rows that are combinations of the fitted ones, so that data inform them."""
    reduction = reduce_rows(design.matrix, np.zeros(len(design)), design.intercept, weights)
    lengths = np.linalg.norm(reduction.factor, axis=0)
    lengths[lengths == 0] = 1.0
    unseen, scaled = np.linalg.qr(lengths[:, None] * reduction.null_space()).Q, rows / lengths
    return np.linalg.norm(scaled @ unseen, axis=1) <= _ESTIMABLE * np.linalg.norm(scaled, axis=1)


def _typed(data: pd.DataFrame, encoder: Any) -> pd.DataFrame:
    """Return the columns that the terms read, with each covariate as floats or as pandas' times."""
    kinds = [each for x in encoder.factors.values() for each in x.expression.kinds.items()]
    data = data[[name for name in data if name in dict(kinds)]]
    for name, kind in dict(kinds).items():
        if (name, ColumnKind.LABELS) not in kinds and data[name].nunique() > 2:
            data[name] = (kind.read if kind is ColumnKind.NUMBERS else kind.typed)(name, data[name])
    return data


def _few_values(data: pd.DataFrame) -> dict[str, list[Any]]:
    """Return the sorted levels of the columns that hold labels, or two values at most."""
    return {
        name: sorted(column.drop_duplicates(), key=str if is_text else None)
        for name, column in data.items()
        if (is_text := holds_labels(as_plain(column))) or column.nunique() <= 2
    }
