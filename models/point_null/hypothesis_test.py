"""What all tests share: the prior odds, the direction, and the two sensitivity curves."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.answer import Answer
from exactbayes.models.core.bayes_factors import tabulate
from exactbayes.models.core.checks import as_count, as_probability, as_vector, check_known
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.exact.result import HypothesisTestExact
from exactbayes.models.point_null.printing import facts
from exactbayes.models.point_null.source import NoVariationError, Roles, Source

_SCALE_FACTORS = 10 ** (np.arange(-20, 31) / 10)  # wide enough to show Lindley's paradox
_MOST_SIZES = 500  # as many points as a plot can show


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HypothesisTest(ABC):
    """A null hypothesis against an alternative, whose prior is called the slab.

    Attributes
    ----------
    prior_null
        P(H0) before the data.
    alternative
        ``"two-sided"``, or ``"greater"`` or ``"less"`` to cut the slab to one side of the null.
    missing
        ``"raise"``, or ``"drop"`` to leave out the rows that have a missing or infinite value.
    source
        The names of the groups or variables, and the numbers of rows used and dropped.
    """

    is_discrete: ClassVar[bool] = False  # whether the evidence is a probability, not a density

    prior_null: float = 0.5
    alternative: str = "two-sided"
    missing: str = "raise"
    source: Source = field(default_factory=Source)

    def __post_init__(self) -> None:
        check_known("alternative", self.alternative, ["two-sided", "greater", "less"])
        check_known("value of missing", self.missing, ["raise", "drop"])
        self._set(prior_null=as_probability("prior_null", self.prior_null))

    @classmethod
    def from_formula(cls, formula: str, data: Any, **options: Any) -> Self:
        """Build the test of some columns of a table, with the options of the class.

        The class lists its formulas. Groups are in the order of their categories, or else sorted,
        and `effect` says which is taken from which.
        """
        from exactbayes.models.point_null.formula import read_roles

        roles, named = read_roles(formula, data, options)
        return cls.from_roles(roles, **options | named)

    def bayes_factor_by_scale(self, scales: ArrayLike | None = None) -> pd.DataFrame:
        """Tabulate `log_bf10`, `bf10` and `prob_null` by slab scale, with all else unchanged.

        The default runs from a hundredth to a thousand times the test's own `slab_scale`, or to
        the widest slab that the test allows.
        """
        scales = self._default_scales if scales is None else as_vector("scales", scales)
        if (scales <= 0).any():
            raise ValueError("scales must be positive")
        log_bf10 = [self._with_scale(scale).exact().log_bf10 for scale in scales]
        return tabulate(pd.Index(scales, name="scale"), log_bf10, self.prior_null)

    def bayes_factor_by_n(self, sizes: ArrayLike | None = None) -> pd.DataFrame:
        """Tabulate `log_bf10`, `bf10` and `prob_null` for the first n observations, in order.

        The default is every n up to 500 observations, and for more a geometric grid of at most 500
        sizes. An n at which the statistic does not yet exist has no row.
        """
        total = self._n_ordered
        if total is None:
            raise ValueError(
                "the Bayes factor by n needs the observations in order, and this test was built "
                "from a summary of them"
            )
        if sizes is None:
            space = np.linspace if total <= _MOST_SIZES else np.geomspace
            sizes = np.unique(space(1, total, min(total, _MOST_SIZES)).round())
        counts = [as_count("sizes", size) for size in as_vector("sizes", sizes)]
        if max(counts) > total:
            raise ValueError(f"sizes must not exceed the {total} observations")
        rows = {}
        for n in counts:
            with suppress(NoVariationError):
                rows[n] = self._first(n).exact().log_bf10
        return tabulate(pd.Index(rows, name="n"), list(rows.values()), self.prior_null)

    def hypothesis_forms(self) -> tuple[SamplingForm, SamplingForm]:
        """Return the sampling form given H0, and given H1."""
        return self.sampling_form(is_null=True), self.sampling_form(is_null=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}:\n" + textwrap.indent(self.describe(), "  ")

    def _facts(self, exact: HypothesisTestExact, bayes_factors: Any) -> Answer:
        return facts(self, exact)

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def _default_scales(self) -> Array:
        return self.slab_scale * _SCALE_FACTORS

    def _came_from(self, source: Source) -> None:
        """Record the source of the data, unless the caller knew it better."""
        self._set(source=self.source if self.source.names else source)

    def _state(self, null: str, alternative: str) -> list[str]:
        return [
            f"H0, with prior probability {self.prior_null:g}: {null}",
            f"H1, with prior probability {1 - self.prior_null:g}: {alternative}",
        ]

    @classmethod
    @abstractmethod
    def from_roles(cls, roles: Roles, **options: Any) -> Self:
        """Build the test of the columns that a formula, or a command, has named."""

    @property
    @abstractmethod
    def effect(self) -> str:
        """What is tested, in words: with the data's names, and the direction of a difference."""

    @abstractmethod
    def descriptives(self) -> pd.DataFrame:
        """Summarise the data in a row for each group or variable."""

    @abstractmethod
    def exact(self) -> HypothesisTestExact:
        """Return the Bayes factor and the posterior, without sampling."""

    @abstractmethod
    def describe(self) -> str:
        """State the model and the hypotheses in words, one statement a line."""

    @abstractmethod
    def sampling_form(self, is_null: bool | None = None) -> SamplingForm:
        """Return the form that drives the samplers, by default of both hypotheses."""

    @property
    @abstractmethod
    def observed(self) -> Mapping[str, NDArray]:
        """The data whose probability the evidence is."""

    @property
    @abstractmethod
    def sample_space(self) -> str:
        """What `observed` is an outcome of. Evidences can be compared only within one."""

    @abstractmethod
    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of other observations."""

    @property
    @abstractmethod
    def slab_scale(self) -> float:
        """The slab's width, in the terms of `bayes_factor_by_scale`."""

    @property
    @abstractmethod
    def _n_ordered(self) -> int | None:
        """The number of observations, or None if only their summary is known."""

    @abstractmethod
    def _with_scale(self, scale: float) -> Self: ...

    @abstractmethod
    def _first(self, n: int) -> Self: ...
