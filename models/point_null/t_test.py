"""The JZS t-test of one sample, of pairs, or of two samples."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.checks import (
    as_count,
    as_number,
    as_vector,
    check_same_rows,
)
from exactbayes.models.point_null.base import NoVariationError, PointNullTest
from exactbayes.models.point_null.jzs import DEFAULT_SCALE, sample_sizes
from exactbayes.models.point_null.noncentral import StudentSlab, TIntegrals
from exactbayes.models.point_null.slabs import LARGEST, as_slab_scale
from exactbayes.models.protocol import Array

if TYPE_CHECKING:
    from exactbayes.models.point_null.statements import Statement


class TStatistic(NamedTuple):
    """A t statistic with the sizes of its one or two samples."""

    t: float
    n: int
    n_other: int | None


@dataclass(frozen=True, eq=False, repr=False)
class TTest(PointNullTest):
    """Normal data of unknown sd. H0: delta = 0. H1: delta ~ Cauchy(0, scale).

    delta is (the mean of `y`, less that of `other`, less `null`) / sd. The sd is common to two
    samples, and for pairs it is that of the differences. The evidence is that of the t statistic:
    it is proper, and has the Bayes factor of the raw data under the prior 1/σ² on the variance.
    See `PointNullTest` for the options that all tests share; `null_interval` bounds delta.

    Attributes
    ----------
    y, other
        The samples, (n,) and (n_other,). `from_statistic` puts a `TStatistic` in place of `y`.
    null
        The mean, or the difference of means, under H0, in the units of the data.
    slab_location, slab_df
        An informed slab is a Student t with this centre and at least one degree of freedom;
        infinitely many make it a normal with sd `scale`.
    """

    parameter: ClassVar[str] = "delta"

    y: Array | TStatistic
    other: Array | None = None
    _: KW_ONLY
    paired: bool = False
    null: float = 0.0
    scale: float = DEFAULT_SCALE
    slab_location: float = 0.0
    slab_df: float = 1.0
    statistic: TStatistic = field(init=False)
    _sizes: tuple[float, float] = field(init=False)  # degrees of freedom, effective sample size

    def __post_init__(self) -> None:
        self._set(
            null=as_number("null", self.null),
            scale=as_slab_scale("scale", self.scale),
            slab_location=as_number("slab_location", self.slab_location),
        )
        if not 1 / LARGEST <= self.scale <= LARGEST:
            raise ValueError(f"scale must lie between {1 / LARGEST:g} and {LARGEST:g}")
        if self.slab_df != np.inf and as_number("slab_df", self.slab_df) < 1:
            raise ValueError(f"slab_df must be at least 1, not {self.slab_df}")
        statistic = self.y if isinstance(self.y, TStatistic) else self._check_samples()
        if not abs(statistic.t) <= LARGEST:
            raise ValueError(f"t must not exceed {LARGEST:g} in size")
        sizes = tuple(map(float, sample_sizes(statistic.n, statistic.n_other)))
        self._set(statistic=statistic, slab_df=float(self.slab_df), _sizes=sizes)
        super().__post_init__()

    @classmethod
    def from_statistic(
        cls,
        t: float,
        n: int,
        n_other: int | None = None,
        *,
        scale: float = DEFAULT_SCALE,
        slab_location: float = 0.0,
        slab_df: float = 1.0,
        prior_null: float = 0.5,
        alternative: str = "two-sided",
        null_interval: tuple[float, float] | None = None,
    ) -> Self:
        """Test a reported t: of `n` observations or pairs, or the pooled t of two samples."""
        n_other = None if n_other is None else as_count("n_other", n_other)
        return cls(
            TStatistic(as_number("t", t), as_count("n", n), n_other),
            scale=scale,
            slab_location=slab_location,
            slab_df=slab_df,
            prior_null=prior_null,
            alternative=alternative,
            null_interval=null_interval,
        )

    @property
    def t(self) -> float:
        """The t statistic."""
        return self.statistic.t

    @property
    def df(self) -> int:
        """Its degrees of freedom."""
        return int(self._sizes[0])

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The t statistic, not the raw data."""
        return {"t": np.array(self.t)}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of another t statistic, from samples of the same sizes."""
        statistic = self.statistic._replace(t=as_number("t", observed["t"]))
        return replace(self, y=statistic, other=None)

    @property
    def slab_scale(self) -> float:
        """The slab's scale."""
        return self.scale

    @property
    def _null_value(self) -> float:
        return 0.0

    @property
    def _n_ordered(self) -> int | None:
        if isinstance(self.y, TStatistic):
            return None
        return self.statistic.n + (self.statistic.n_other or 0)

    def _check_samples(self) -> TStatistic:
        if not isinstance(self.paired, int | np.bool_):  # any text would count as true
            raise ValueError(f"paired must be True or False, not {self.paired!r}")
        if self.paired:
            if self.other is None:
                raise ValueError("paired=True needs the second sample, other")
            check_same_rows(y=self.y, other=self.other)
        y = as_vector("y", cast(Array, self.y))
        other = None if self.other is None else as_vector("other", self.other)
        self._set(y=y, other=other)
        return _t_statistic(y, other, self.paired, self.null)

    def _with_scale(self, scale: float) -> Self:
        return replace(self, y=self.statistic, other=None, scale=scale)

    def _first(self, n: int) -> Self:
        y, other = np.asarray(self.y), self.other
        if other is None or self.paired:
            return replace(self, y=y[:n], other=None if other is None else other[:n])
        # Two samples grow side by side, in proportion to their final sizes.
        n_first = round(n * y.size / (y.size + other.size))
        if n_first in (0, n):
            raise NoVariationError("one sample is still empty")
        return replace(self, y=y[:n_first], other=other[: n - n_first])

    def _describe_data(self) -> list[str]:
        t, n, n_other = self.statistic
        if n_other is not None:
            design, effect = f"two samples of {n} and {n_other}", "difference of means"
        elif self.paired:
            design, effect = f"{n} pairs", "mean difference"
        else:
            design, effect = f"one sample of {n}", "mean"
        effect = f"({effect} - {self.null:.12g})" if self.null else effect
        return [
            f"t = {t:.6g} with {self.df} degrees of freedom, from {design}; delta = {effect} / sd",
            "the evidence is that of the t statistic, not of the raw data",
        ]

    def _describe_slab(self) -> str:
        names = {1.0: "Cauchy(", np.inf: "Normal("}
        family = names.get(self.slab_df, f"StudentT(df {self.slab_df:g}, ")
        return f"{family}{self.slab_location:g}, scale {self.scale:g})"

    def _integrals(self) -> TIntegrals:
        slab = StudentSlab(self.slab_location, self.scale, self.slab_df)
        return TIntegrals(self.t, *self._sizes, slab)

    def _statement(self) -> Statement:
        from exactbayes.models.point_null.statements import Effect

        return Effect.of(self.t, *self._sizes, self.slab_location, self.scale, self.slab_df)


def _t_statistic(y: Array, other: Array | None, paired: bool, null: float) -> TStatistic:
    name = "y" if other is None else "y - other" if paired else "y and other"
    magnitude = max(np.abs(sample).max() for sample in (y, other) if sample is not None)
    samples = [y] if other is None else [y - other] if paired else [y, other]
    if sum(sample.size - 1 for sample in samples) < 1:
        raise NoVariationError(f"too few observations in {name} to estimate the variance")
    # Differences from one observation are exact under a large origin, where means are not.
    origin = samples[0][0]
    shifted = [sample - origin for sample in samples]
    residuals = np.concatenate([sample - sample.mean() for sample in shifted])
    largest = np.abs(residuals).max()
    if largest <= 2 * np.spacing(magnitude):
        raise NoVariationError(f"no variation in {name}: the sd is zero, so t does not exist")
    n_other = samples[1].size if len(samples) == 2 else None
    df, size = sample_sizes(y.size, n_other)
    effect = shifted[0].mean() + (-shifted[1].mean() - null if n_other else origin - null)
    t = effect / largest / np.linalg.norm(residuals / largest) * np.sqrt(df * size)
    return TStatistic(float(t), y.size, n_other)
