"""What all tests share: hypotheses, sensitivity curves, and the doors to both sides."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_count, as_probability, as_vector, check_known
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.point_null.exact.integrals import Integrals
from exactbayes.models.point_null.exact.result import PointNullExact
from exactbayes.models.point_null.printing import tabulate
from exactbayes.models.point_null.settings import (
    Region,
    Slab,
    SpikeAndSlab,
    alternative_regions,
    as_null_interval,
)

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.models.point_null.sampled.likelihood import Likelihood

_SCALE_FACTORS = 10 ** (np.arange(-20, 31) / 10)  # wide enough to show Lindley's paradox
_MOST_SIZES = 500  # as many points as a plot can show


class NoVariationError(ValueError):
    """The data are too few or too regular for the statistic to exist."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PointNullTest(ABC):
    """A null hypothesis about one parameter, against a slab of other values.

    Attributes
    ----------
    prior_null
        P(H0) before the data.
    alternative
        ``"two-sided"``, or ``"greater"`` or ``"less"`` to cut the slab to one side of the null.
    null_interval
        (lower, upper) around the null value, in the parameter's units; an end may be infinite.
        H0 is then the slab inside the interval and H1 the slab outside it, each renormalised.
    """

    parameter: ClassVar[str]
    is_discrete: ClassVar[bool] = False  # whether the evidence is a probability, not a density

    prior_null: float = 0.5
    alternative: str = "two-sided"
    null_interval: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_known("alternative", self.alternative, ["two-sided", "greater", "less"])
        self._set(prior_null=as_probability("prior_null", self.prior_null))
        if self.null_interval is not None:
            interval = as_null_interval(self.null_interval, self._null_value, self.support)
            self._set(null_interval=tuple(interval))
            alternative_regions(interval, self.alternative, self.support)  # refuses an empty one

    @property
    def support(self) -> Region:
        """The values that the parameter can take."""
        return self._slab.support

    @property
    def null_region(self) -> Region:
        """The parameter's values under H0."""
        return Region(*(self.null_interval or (self._null_value, self._null_value)))

    @property
    def alternative_regions(self) -> tuple[Region, ...]:
        """The one or two intervals of the parameter's values under H1."""
        return alternative_regions(self.null_region, self.alternative, self.support)

    def exact(self) -> PointNullExact:
        """Return the Bayes factor and the posterior, without sampling."""
        return PointNullExact.of(self._priors[0], [self._integrals()])

    def bayes_factor_by_scale(self, scales: ArrayLike | None = None) -> pd.DataFrame:
        """Tabulate `log_bf10`, `bf10` and `prob_null` by slab scale, with all else unchanged.

        The default runs from a hundredth to a thousand times the test's own `slab_scale`.
        """
        scales = self.slab_scale * _SCALE_FACTORS if scales is None else as_vector("scales", scales)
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

    def describe(self) -> str:
        """State the model and the hypotheses in words, one statement a line."""
        name, null, regions = self.parameter, self.null_region, self.alternative_regions
        slab = f"{name} ~ {self._describe_slab()}"
        under_null = (
            null.describe(name) if null.is_point else f"{slab}, cut to {null.describe(name)}"
        )
        if regions != (self.support,):
            slab += ", cut to " + " or ".join(region.describe(name) for region in regions)
        return "\n".join(
            [
                *self._describe_data(),
                f"H0, with prior probability {self.prior_null:g}: {under_null}",
                f"H1, with prior probability {1 - self.prior_null:g}: {slab}",
            ]
        )

    def to_pymc(self, indicator: bool = True) -> pm.Model:
        """Return the spike-and-slab model, in which `is_null` is a Bernoulli variable.

        With ``indicator=False`` it is summed out, so that NUTS alone can sample the model.
        """
        from exactbayes.models.point_null.sampled.pymc_model import spike_and_slab, summed_out

        build = spike_and_slab if indicator else summed_out
        return build(self._priors, self._likelihood(), self.observed)

    def hypotheses(self) -> tuple[pm.Model, pm.Model]:
        """Return PyMC models of H0 and H1, whose evidences have the Bayes factor as their ratio."""
        null, alternative = self.hypothesis_forms()
        return null.model, alternative.model

    def hypothesis_forms(self) -> tuple[SamplingForm, SamplingForm]:
        """Return the sampling form given H0, and given H1."""
        return self.sampling_form(is_null=True), self.sampling_form(is_null=False)

    def sampling_form(self, is_null: bool | None = None) -> SamplingForm:
        """Return the form that drives the samplers, by default of both hypotheses."""
        from exactbayes.models.point_null.sampled.sampling_form import sampling_form

        return sampling_form(self._priors, self._likelihood(), is_null)

    def __repr__(self) -> str:
        return f"{type(self).__name__}:\n" + textwrap.indent(self.describe(), "  ")

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def _priors(self) -> list[SpikeAndSlab]:
        """The tested parameter's prior, then that of any other parameter."""
        regions = self.null_region, self.alternative_regions
        return [SpikeAndSlab(self.parameter, "is_null", self.prior_null, self._slab, *regions)]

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
    def _slab(self) -> Slab: ...

    @property
    def _null_value(self) -> float:
        """The parameter's value under the point null: by default the test's field `null`."""
        return vars(self)["null"]

    @property
    @abstractmethod
    def _n_ordered(self) -> int | None:
        """The number of observations, or None if only their summary is known."""

    @abstractmethod
    def _with_scale(self, scale: float) -> Self: ...

    @abstractmethod
    def _first(self, n: int) -> Self: ...

    @abstractmethod
    def _describe_data(self) -> list[str]: ...

    @abstractmethod
    def _describe_slab(self) -> str: ...

    @abstractmethod
    def _integrals(self) -> Integrals:
        """State the test for the exact side."""

    @abstractmethod
    def _likelihood(self) -> Likelihood:
        """State the test for the PyMC side."""
