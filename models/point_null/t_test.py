"""The t-test of one sample, of pairs, or of two samples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.answer import describe_samples
from exactbayes.models.core.checks import as_count, as_number, as_positive, as_vector
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.exact.jzs import sample_sizes
from exactbayes.models.point_null.exact.result import PointNullExact
from exactbayes.models.point_null.exact.t_statistic import TStatistic
from exactbayes.models.point_null.exact.t_test import StudentLine, TIntegrals
from exactbayes.models.point_null.exact.two_samples import EqualIntegrals, TwoSampleExact
from exactbayes.models.point_null.exact.unequal_variances import UnequalIntegrals
from exactbayes.models.point_null.model import PointNullTest
from exactbayes.models.point_null.settings import (
    DEFAULT_SCALE,
    LARGEST,
    Region,
    SpikeAndSlab,
    StudentSlab,
    Summary,
    as_slab_scale,
)
from exactbayes.models.point_null.source import (
    NoVariationError,
    Roles,
    Source,
    split_by_group,
    without_gaps,
)

if TYPE_CHECKING:
    from exactbayes.models.point_null.sampled.likelihood import Likelihood

# Of the Cauchy prior on the log ratio of unequal sds: even odds that one is over twice the other.
# An exponential tail, as a beta prior on a share of the precision has, would act as extra
# observations that shrink the larger sd, however far apart the samples show the two to be.
RATIO_SCALE = math.log(2)


@dataclass(frozen=True, eq=False, repr=False)
class TTest(PointNullTest):
    """Normal data of unknown sd. H0: delta = 0. H1: delta ~ Cauchy(0, scale).

    delta is (the mean of `y`, less that of `other`, less `null`) / sd. For pairs the sd is that of
    the differences, and for two samples the root of the mean of their variances. The evidence is
    that of the t statistic, with the samples' sd ratio unless the variances are assumed equal: it
    is proper, and has the Bayes factor of the raw data under the prior 1/σ² on the variance.
    See `PointNullTest` for the options that all tests share; `null_interval` bounds delta.

    `from_formula` takes ``"y ~ 1"``, ``"y ~ group"`` or, for a column each, ``"~ after + before"``.
    Pairs are the rows of two columns if ``paired=True``, or of two groups that share a `subject`,
    the name of a column.

    Attributes
    ----------
    y, other
        The samples, (n,) and (n_other,). What was reported of them may take the place of `y`.
    equal_variance
        For two samples. None averages over equal and unequal variances, at even prior odds; True
        is the JZS test; False has unequal ones alone. The log of the ratio of unequal sds is
        Cauchy(0, log 2). One sample and pairs have a single variance, and ignore it.
    null
        The mean, or the difference of means, under H0, in the units of the data.
    slab_location, slab_df
        An informed slab is a Student t with this centre and at least one degree of freedom;
        infinitely many make it a normal with sd `scale`.
    """

    parameter: ClassVar[str] = "delta"

    y: Array | Summary | TStatistic
    other: Array | None = None
    _: KW_ONLY
    paired: bool = False
    equal_variance: bool | None = None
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
        if self.equal_variance is not None:
            self._set(equal_variance=_as_flag("equal_variance", self.equal_variance))
        statistic = self._read_data()
        if self.equal_variance is False and statistic.n_other and statistic.log_sd_ratio is None:
            raise ValueError("unequal variances need both samples' sds: use TTest.from_summary")
        if abs(statistic.log_sd_ratio or 0) > math.log(LARGEST):
            raise ValueError(f"one sample's sd must not exceed {LARGEST:g} times the other's")
        if not abs(statistic.t) <= LARGEST:
            raise ValueError(f"t must not exceed {LARGEST:g} in size")
        sizes = tuple(map(float, sample_sizes(statistic.n, statistic.n_other)))
        self._set(statistic=statistic, slab_df=float(self.slab_df), _sizes=sizes)
        super().__post_init__()

    @classmethod
    def from_roles(cls, roles: Roles, subject: Any = None, **options: Any) -> Self:
        """Test one column, two, or one in two groups, whose rows a `subject` may pair."""
        if roles.response is None or not roles.terms:
            if subject is not None:
                raise ValueError('a subject pairs the rows of "y ~ group"; two columns take paired')
            count = 2 if len(roles.terms) > 1 else 1
            return cls(*roles.columns(count, "one column, or two"), **options)
        if options.pop("paired", subject is not None) != (subject is not None):
            raise ValueError(
                'the rows of "y ~ group" are pairs if, and only if, a column says which belong '
                "together: name it with subject=, or --pair-by"
            )
        y, group = roles.columns(2, '"y ~ group"')
        samples, source = split_by_group(y, group, subject, options.get("missing", "raise"))
        return cls(*samples, paired=subject is not None, source=source, **options)

    @classmethod
    def from_statistic(cls, t: float, n: int, n_other: int | None = None, **options: Any) -> Self:
        """Test a reported t: of `n` observations or pairs, or the pooled t of two samples.

        A pooled t says nothing of the two variances, so they are assumed equal; see `from_summary`.
        """
        if unused := sorted({"null", "paired", "other"} & set(options)):
            raise TypeError(f"from_statistic takes no {unused[0]!r}: t already accounts for it")
        n_other = None if n_other is None else as_count("n_other", n_other)
        return cls(TStatistic(as_number("t", t), as_count("n", n), n_other), **options)

    @classmethod
    def from_summary(
        cls,
        mean: float,
        sd: float,
        n: int,
        mean_other: float,
        sd_other: float,
        n_other: int,
        **options: Any,
    ) -> Self:
        """Test two samples from their means, sds (with divisor n - 1) and sizes.

        The `options` are those of `TTest`, and the result is that of the raw data.
        """
        if options.get("paired"):
            raise ValueError("pairs need the sd of their differences: use TTest.from_statistic")
        summary = Summary(
            (as_number("mean", mean), as_number("mean_other", mean_other)),
            (as_positive("sd", sd), as_positive("sd_other", sd_other)),
            (as_count("n", n, minimum=2), as_count("n_other", n_other, minimum=2)),
        )
        return cls(summary, **options)

    @with_model
    def exact(self) -> PointNullExact:
        """Return the Bayes factor and the posterior, without sampling."""
        if self._log_sd_ratio is None:
            return super().exact()
        sizes, slab = (self.statistic.n, self.statistic.n_other or 0), self._integrals().slab
        unequal = UnequalIntegrals(self.t, self._log_sd_ratio, *sizes, slab, RATIO_SCALE)
        equal = EqualIntegrals(self.t, *self._sizes, slab, unequal)
        models = [equal, unequal] if self.equal_variance is None else [unequal]
        return TwoSampleExact.of(self._priors[0], models)

    @property
    def effect(self) -> str:
        """What is tested, in words, with the direction of a difference."""
        names, response = self.source[:2]
        if len(names) == 1:
            return "the mean difference" if self.paired else f"the mean of {names[0]}"
        what = f"difference in mean {response}" if response else "difference of means"
        if self.paired:
            what = f"mean difference in {response}" if response else "mean difference"
        return f"the {what}, {names[0]} minus {names[1]}"

    def descriptives(self) -> pd.DataFrame:
        """Tabulate each sample's size, mean and sd, then those of the differences of pairs."""
        names, y = self.source.names, self.y
        if isinstance(y, TStatistic):
            return pd.DataFrame({"n": [y.n, y.n_other or y.n][: len(names)]}, list(names))
        if isinstance(y, Summary):
            return pd.DataFrame({"n": y.sizes, "mean": y.means, "sd": y.sds}, list(names))
        if self.other is None:
            return describe_samples(names, [y])
        if self.paired:
            return describe_samples((*names, "difference"), [y, self.other, y - self.other])
        return describe_samples(names, [y, self.other])

    @property
    def t(self) -> float:
        """The t statistic; of two samples, the one with a pooled variance."""
        return self.statistic.t

    @property
    def df(self) -> int:
        """Its degrees of freedom."""
        return int(self._sizes[0])

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The t statistic, and the log ratio of the samples' sds where the true ones may differ."""
        if self._log_sd_ratio is None:
            return {"t": np.array(self.t)}
        return {"t": np.array(self.t), "sample_log_sd_ratio": np.array(self._log_sd_ratio)}

    @property
    def sample_space(self) -> str:
        """What `observed` is an outcome of."""
        design = f"one sample of {self.statistic.n}" if self.paired else self._describe_design()
        return f"{' and '.join(self.observed)} of {design}"

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of other statistics, from samples of the same sizes."""
        statistic = self.statistic._replace(t=as_number("t", observed["t"]))
        if self._log_sd_ratio is not None:
            ratio = as_number("sample_log_sd_ratio", observed["sample_log_sd_ratio"])
            statistic = statistic._replace(log_sd_ratio=ratio)
        return replace(self, y=statistic, other=None)

    @property
    def slab_scale(self) -> float:
        """The slab's scale."""
        return self.scale

    @property
    def _slab(self) -> StudentSlab:
        return StudentSlab(self.slab_location, self.scale, self.slab_df)

    @property
    def _priors(self) -> list[SpikeAndSlab]:
        if self._log_sd_ratio is None:
            return super()._priors
        slab, prior = StudentSlab(0.0, RATIO_SCALE, 1.0), 0.5 * (self.equal_variance is None)
        regions = Region(0.0, 0.0), (slab.support,)
        ratio = SpikeAndSlab("log_sd_ratio", "is_equal_variance", prior, slab, *regions)
        return [*super()._priors, ratio]

    @property
    def _null_value(self) -> float:
        return 0.0

    @property
    def _log_sd_ratio(self) -> float | None:
        """The samples' log sd ratio, or None if the model has a single variance."""
        return None if self.equal_variance else self.statistic.log_sd_ratio

    @property
    def _n_ordered(self) -> int | None:
        if isinstance(self.y, Summary | TStatistic):
            return None
        return self.statistic.n + (self.statistic.n_other or 0)

    def _read_data(self) -> TStatistic:
        if not isinstance(y := self.y, Summary | TStatistic):
            return self._read_samples()
        statistic = TStatistic.of_summary(y, self.null) if isinstance(y, Summary) else y
        self._came_from(Source(("y", "other") if statistic.n_other else ("y",)))
        return statistic

    def _read_samples(self) -> TStatistic:
        columns = {"y": self.y} | ({} if self.other is None else {"other": self.other})
        if _as_flag("paired", self.paired) and self.other is None:
            raise ValueError("paired=True needs the second sample, other")
        # A gap in one of two separate samples costs the other nothing.
        parts = [columns] if self.paired else [{key: columns[key]} for key in columns]
        samples: list[Array] = []
        n_dropped = 0
        for part in parts:
            kept, count = without_gaps(self.missing, **part)
            samples += map(as_vector, part, kept)
            n_dropped += count
        y, other = samples[0], None if self.other is None else samples[1]
        self._set(y=y, other=other)
        n_used = y.size if self.paired else sum(map(len, samples))
        self._came_from(Source.of(columns, n_used, n_dropped))
        statistic = TStatistic.of_samples(y, other, self.paired, self.null)
        if other is None or self.paired or self.equal_variance:
            return statistic
        return statistic.with_sd_ratio(y, other)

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

    def _describe_design(self) -> str:
        n, n_other = self.statistic.n, self.statistic.n_other
        if n_other is not None:
            return f"two samples of {n} and {n_other}"
        return f"{n} pairs" if self.paired else f"one sample of {n}"

    def _describe_data(self) -> list[str]:
        two_samples = self.statistic.n_other is not None
        effect = (
            "difference of means" if two_samples else "mean difference" if self.paired else "mean"
        )
        effect = f"({effect} - {self.null:.12g})" if self.null else effect
        data = f"t = {self.t:.6g} with {self.df} degrees of freedom, from {self._describe_design()}"
        if self._log_sd_ratio is None:
            return [
                f"{data}; delta = {effect} / sd",
                *(["the two variances are assumed equal"] if two_samples else []),
                "the evidence is that of the t statistic, not of the raw data",
            ]
        unequal = f"log_sd_ratio ~ Cauchy(0, scale {RATIO_SCALE:.3g})"
        return [
            f"pooled {data} whose sds have the ratio {math.exp(self._log_sd_ratio):.6g}",
            f"delta = {effect} / root of the mean of the two variances",
            f"the variances are equal with prior probability 0.5, and otherwise {unequal}"
            if self.equal_variance is None
            else f"the variances are unequal: {unequal}",
            "the evidence is that of t and the log of the samples' sd ratio, not of the raw data",
        ]

    def _describe_slab(self) -> str:
        names = {1.0: "Cauchy(", np.inf: "Normal("}
        family = names.get(self.slab_df, f"StudentT(df {self.slab_df:g}, ")
        return f"{family}{self.slab_location:g}, scale {self.scale:g})"

    def _integrals(self) -> TIntegrals:
        slab = StudentLine(self.slab_location, self.scale, self.slab_df)
        return TIntegrals(self.t, *self._sizes, slab)

    def _likelihood(self) -> Likelihood:
        from exactbayes.models.point_null.sampled import t_test

        y, other, is_pooled = self.y, self.other, self._log_sd_ratio is None
        if isinstance(y, TStatistic):
            return t_test.of_statistic(y.t, y.n, y.n_other, self._log_sd_ratio)
        if isinstance(y, Summary):
            return t_test.of_summary(y, self.null, is_pooled)
        samples: list[Any] = [y] if other is None else [y - other] if self.paired else [y, other]
        return t_test.of_samples(samples, self.null, is_pooled)


def _as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_):  # any text would count as true
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)
