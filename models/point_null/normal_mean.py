"""The test of a normal mean with known noise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.answer import describe_samples
from exactbayes.models.core.checks import as_number, as_positive, as_vector
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.exact.conjugate import NormalIntegrals
from exactbayes.models.point_null.model import PointNullTest
from exactbayes.models.point_null.settings import StudentSlab, as_slab_scale
from exactbayes.models.point_null.source import Roles, Source, without_gaps

if TYPE_CHECKING:
    from exactbayes.models.point_null.sampled.likelihood import Likelihood


@dataclass(frozen=True, eq=False, repr=False)
class NormalMeanTest(PointNullTest):
    """y[i] ~ N(mu, noise_sd²). H0: mu = null. H1: mu ~ N(slab_mean, slab_sd²).

    `slab_mean` defaults to `null`. See `PointNullTest` for the options that all tests share.
    `from_formula` takes ``"y ~ 1"``.
    """

    parameter: ClassVar[str] = "mu"

    y: Array  # (n_obs,)
    _: KW_ONLY
    noise_sd: float
    slab_sd: float
    null: float = 0.0
    slab_mean: float | None = None

    def __post_init__(self) -> None:
        (y,), n_dropped = without_gaps(self.missing, y=self.y)
        self._set(
            y=as_vector("y", y),
            noise_sd=as_positive("noise_sd", self.noise_sd),
            slab_sd=as_slab_scale("slab_sd", self.slab_sd),
            null=as_number("null", self.null),
        )
        if self.slab_mean is not None:
            self._set(slab_mean=as_number("slab_mean", self.slab_mean))
        self._came_from(Source.of({"y": y}, self.y.size, n_dropped))
        super().__post_init__()

    @classmethod
    def from_roles(cls, roles: Roles, **options: Any) -> Self:
        """Test one column."""
        return cls(*roles.columns(1, 'one column, as in "y ~ 1"'), **options)

    @property
    def effect(self) -> str:
        """What is tested, in words."""
        return f"the mean of {self.source.names[0]}"

    def descriptives(self) -> pd.DataFrame:
        """Tabulate the sample's size, mean and sd."""
        return describe_samples(self.source.names, [self.y])

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The observations themselves."""
        return {"y": self.y}

    @property
    def sample_space(self) -> str:
        """What `observed` is an outcome of."""
        return f"{self.y.size} measurements"

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of other observations."""
        return replace(self, y=observed["y"])

    @property
    def slab_scale(self) -> float:
        """The slab's standard deviation."""
        return self.slab_sd

    @property
    def _slab(self) -> StudentSlab:
        centre = self.null if self.slab_mean is None else self.slab_mean
        return StudentSlab(centre, self.slab_sd, np.inf)

    @property
    def _n_ordered(self) -> int:
        return self.y.size

    def _with_scale(self, scale: float) -> Self:
        return replace(self, slab_sd=scale)

    def _first(self, n: int) -> Self:
        return replace(self, y=self.y[:n])

    def _describe_data(self) -> list[str]:
        return [f"y ~ Normal(mu, sd {self.noise_sd:g}), n = {self.y.size}"]

    def _describe_slab(self) -> str:
        return f"Normal({self._slab.location:.12g}, sd {self.slab_sd:g})"

    def _integrals(self) -> NormalIntegrals:
        return NormalIntegrals(self.y, self.noise_sd, self.null, self._slab.location, self.slab_sd)

    def _likelihood(self) -> Likelihood:
        from exactbayes.models.point_null.sampled.conjugate import NormalLikelihood

        return NormalLikelihood.of(self.y, self.noise_sd)
