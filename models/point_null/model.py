"""What the tests of one parameter share: their hypotheses, and the doors to both sides."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.result import with_model
from exactbayes.models.point_null.exact.integrals import Integrals
from exactbayes.models.point_null.exact.result import PointNullExact
from exactbayes.models.point_null.hypothesis_test import HypothesisTest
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PointNullTest(HypothesisTest):
    """A null hypothesis about one parameter, against a slab of other values.

    Attributes
    ----------
    null_interval
        (lower, upper) around the null value, in the parameter's units; an end may be infinite.
        H0 is then the slab inside the interval and H1 the slab outside it, each renormalised.
    """

    parameter: ClassVar[str]

    null_interval: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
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

    @with_model
    def exact(self) -> PointNullExact:
        """Return the Bayes factor and the posterior, without sampling."""
        return PointNullExact.of(self._priors[0], [self._integrals()])

    def describe(self) -> str:
        """State the model and the hypotheses in words, one statement a line."""
        name, null, regions = self.parameter, self.null_region, self.alternative_regions
        slab = f"{name} ~ {self._describe_slab()}"
        under_null = (
            null.describe(name) if null.is_point else f"{slab}, cut to {null.describe(name)}"
        )
        if regions != (self.support,):
            slab += ", cut to " + " or ".join(region.describe(name) for region in regions)
        return "\n".join([*self._describe_data(), *self._state(under_null, slab)])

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

    def sampling_form(self, is_null: bool | None = None) -> SamplingForm:
        """Return the form that drives the samplers, by default of both hypotheses."""
        from exactbayes.models.point_null.sampled.sampling_form import sampling_form

        return sampling_form(self._priors, self._likelihood(), is_null)

    @property
    def _priors(self) -> list[SpikeAndSlab]:
        """The tested parameter's prior, then that of any other parameter."""
        regions = self.null_region, self.alternative_regions
        return [SpikeAndSlab(self.parameter, "is_null", self.prior_null, self._slab, *regions)]

    @property
    @abstractmethod
    def _slab(self) -> Slab: ...

    @property
    def _null_value(self) -> float:
        """The parameter's value under the point null: by default the test's field `null`."""
        return vars(self)["null"]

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
