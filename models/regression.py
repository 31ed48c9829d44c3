"""What every regression has, whatever its likelihood."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models import regression_answer
from exactbayes.models.core.answer import Answer
from exactbayes.models.core.checks import as_vector, check_same_rows, shared_index
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import as_frame, pick
from exactbayes.models.data.missing import Missing, complete_rows
from exactbayes.models.priors.groups import is_group_term
from exactbayes.models.priors.linear import StatedPrior
from exactbayes.models.questions.predictors import Predictors, estimable
from exactbayes.models.questions.sensitivity import EvidenceByScale, against_null, by_scale

_BY_ROW = {"weights", "noise_sd"}  # the options that may have a value for each row of the data
_COLUMNS_SHOWN = 12  # about one line of text


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Regression:
    """A frozen design and response. A subclass adds the likelihood and the prior.

    Attributes
    ----------
    design
        The (n, p) matrix, with its terms and its rows' labels.
    y
        (n,) responses.
    """

    design: Design
    y: Array
    _max_columns: ClassVar[float] = float("inf")
    _takes_offset: ClassVar[bool] = False
    _takes_groups: ClassVar[bool] = False

    def __new__(cls, *args: Any, **named: Any) -> Self:
        """Note the arguments beside the design's, for `_recipe`."""
        model, names = super().__new__(cls), list(inspect.signature(cls.__init__).parameters)[1:]
        given = dict(zip(names, args, strict=False)) | named
        kept = {name: _copy(given[name]) for name in given.keys() - {"X", "features"}}
        vars(model)["_arguments"] = kept
        return model

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *settings: Any,
        missing: Missing = "raise",
        **options: Any,
    ) -> Self:
        """Build the model of a formula such as ``"mpg ~ wt * C(cyl) + poly(hp, 2)"``.

        Rows with missing values are an error unless `missing` is ``"drop"``. The other arguments
        are those that follow `X` and `y` in the class itself, the prior first. One that has a
        value for each row, such as ``weights``, may be the name of a column.
        """
        data = as_frame("data", data)
        by_row = {
            name: _column(name, options[name], data)
            for name in _BY_ROW & options.keys()
            if isinstance(options[name], str) or np.ndim(options[name])
        }
        design, response = Design.from_formula(formula, data, missing, by_row.values())
        fitted = {name: column[design.kept] for name, column in by_row.items()}
        model = cls(design, response, *settings, **options | fitted)
        vars(model)["_arguments"] |= by_row
        return model

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, under its name in the PyMC model."""
        return {"y": self.y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        check_same_rows(X=self.design, y=observed["y"])
        return self._replace(y=as_vector("y", observed["y"]))

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for `term`, against the model with its coefficients zero.

        `term` is a term of the formula, with all its columns, or the label of one column. The
        terms that contain it, ``design.containing(term)``, are left out of both models, unless
        `marginality` is false. Both keep every group term. `term` may also be a group term, such
        as ``"(x | g)"``, or a grouping factor, for all its terms.
        """
        return against_null(self._term_evidence(term, marginality))(1.0)

    def bayes_factor_by_scale(
        self, term: str, scales: ArrayLike | None = None, *, marginality: bool = True
    ) -> pd.DataFrame:
        """Tabulate a term's `log_bf10`, `bf10` and `prob_null` as its prior is narrowed or widened.

        `scales` are multiples of the model's own prior scale, by default from 1/16 to 8. Only the
        prior of this term moves, so every row has the same null model. ``attrs["scaled"]`` says
        what is multiplied, and `prob_null` starts from even odds.
        """
        what = "group sds" if is_group_term(self.design, term) else "coefficients"
        log_bf10 = against_null(self._term_evidence(term, marginality))
        return by_scale(log_bf10, scales, f"the prior scale of the {what} of {term}")

    def _term_evidence(self, term: str, marginality: bool) -> EvidenceByScale:
        raise NotImplementedError

    @property
    def _link(self) -> tuple[Any, str | None]:
        """The inverse link unless it is the identity, and the name of exp(beta) if it has one."""
        return None, None

    def _predictors(self) -> Predictors:
        weights = vars(self).get("weights")
        trials = np.nan_to_num(getattr(self, "trials", 1), nan=1)
        counts = (np.ones(len(self.y)) if weights is None else weights) * trials
        is_stated = isinstance(getattr(self, "prior", None), StatedPrior)
        check = None if is_stated else partial(estimable, self.design, counts)
        return replace(Predictors.of(self.design, counts), estimable=check, link=self._link)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.design!r})"

    def _facts(self, exact: Any, bayes_factors: Any) -> Answer:
        return regression_answer.facts(self, bayes_factors)

    def _replace(self, **changes: Any) -> Self:
        """Return a copy with other attributes, and without what was cached from the old ones."""
        other, cls = copy.copy(self), type(self)
        cached = {name for name in vars(self) if name.startswith("_") and hasattr(cls, name)}
        for name in cached:
            del vars(other)[name]
        vars(other).update(changes)
        return other

    def _recipe(self) -> dict[str, Any] | None:
        """Return the arguments that build this model, with its prior as it was resolved."""
        source = self.design.source
        arguments = vars(self)["_arguments"] | source | {"prior": self.prior}  # type: ignore[attr-defined]
        if "formula" in source:
            del arguments["y"]
        return arguments if source else None

    def _drop(self, missing: Missing, **by_row: Any) -> list[Any]:
        """Return `X` and the other inputs without the rows that `missing` leaves out."""
        if missing == "drop" and isinstance(by_row["X"], Design):
            raise ValueError("a finished Design cannot drop rows: give missing= to from_formula")
        complete, kept = complete_rows(missing, **by_row)
        if kept is not None:
            vars(self)["_kept"] = kept
            vars(self)["_arguments"] |= dict(zip(by_row, complete, strict=True))
        return complete

    def _read_design(self, X: Any, features: Callable[[Any], Any] | None, **by_row: Any) -> Design:
        """Return the design of `X`, whose rows must be those of the other inputs, `by_row`."""
        design = Design.from_array(X, features).labelled(shared_index(X=X, **by_row))
        if "_kept" in vars(self):
            design = replace(design, kept=vars(self)["_kept"])
        if len(design.columns) > self._max_columns:
            raise ValueError(
                f"X has {len(design.columns)} columns; the limit is {self._max_columns}"
            )
        if design.offset is not None and not self._takes_offset:
            raise ValueError(f"{type(self).__name__} takes no offset")
        if design.groups and not self._takes_groups:
            raise ValueError(
                f"{type(self).__name__} takes no group term such as {design.groups[0].label}"
            )
        return design

    def _heading(self, title: str) -> str:
        """Return the first line of ``describe()``: the rows, any dropped, and the columns."""
        n, p = self.design.matrix.shape
        dropped = f" ({self.design.n_dropped} dropped)" if self.design.n_dropped else ""
        shown = ", ".join(self.design.columns[:_COLUMNS_SHOWN]) + ", ..." * (p > _COLUMNS_SHOWN)
        return f"{title} of {n} rows{dropped} on {p} column{'s' * (p != 1)}: {shown}"


def _column(name: str, given: Any, data: pd.DataFrame) -> pd.Series:
    """Return a column of `data` by its name, or else values for its rows, as a Series."""
    if isinstance(given, str):
        return pick(data, [given])[given]
    check_same_rows(**{"data": data, name: given})
    return pd.Series(np.asarray(given), data.index, name=name)


def _copy(argument: Any) -> Any:
    """Copy an argument that the caller could change later, in a form that pickles."""
    if isinstance(argument, str | np.ndarray | pd.Series | pd.DataFrame | Mapping):
        return copy.copy(argument)
    if isinstance(argument, Collection):
        return pd.Series(argument) if hasattr(argument, "dtype") else np.array(argument, object)
    return None if isinstance(argument, Iterator) else argument
