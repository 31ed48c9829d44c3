"""All that a t-test needs of its data: the statistics that no change of units or origin alters."""

from typing import NamedTuple, Self

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.exact.jzs import sample_sizes
from exactbayes.models.point_null.settings import Summary
from exactbayes.models.point_null.source import NoVariationError


class TStatistic(NamedTuple):
    """A t statistic, the sizes of its one or two samples, and log(sd / other sd) if it is known."""

    t: float
    n: int
    n_other: int | None
    log_sd_ratio: float | None = None

    @classmethod
    def of_samples(cls, y: Array, other: Array | None, paired: bool, null: float) -> Self:
        """Return the t of one sample or of pairs, or the pooled t of two samples."""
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
        return cls(float(t), y.size, n_other)

    @classmethod
    def of_summary(cls, summary: Summary, null: float) -> Self:
        """Return the pooled t and the sd ratio of two samples."""
        means, sds, sizes = summary
        df, size = sample_sizes(*sizes)
        pooled = np.hypot(*(np.sqrt((np.array(sizes, float) - 1) / df) * sds))
        log_ratio = np.log(sds[0]) - np.log(sds[1])
        t = (means[0] - means[1] - null) / pooled * np.sqrt(size)
        return cls(float(t), *sizes, float(log_ratio))

    def with_sd_ratio(self, y: Array, other: Array) -> Self:
        """Add the log ratio of the two samples' sds."""
        return self._replace(log_sd_ratio=_log_sd("y", y) - _log_sd("other", other))


def _log_sd(name: str, sample: Array) -> float:
    residuals = sample - sample[0]
    residuals -= residuals.mean()
    largest = np.abs(residuals).max()
    if largest <= 2 * np.spacing(np.abs(sample).max()):
        which = "first" if name == "y" else "second"
        cause = "a single observation" if sample.size == 1 else "no variation"
        raise NoVariationError(
            f"the {which} sample, {name}, has {cause}, so its own variance cannot be estimated: "
            "assume equal variances (equal_variance=True, or --variances equal), or test the "
            "other sample alone, with this one's value as the null"
        )
    return float(np.log(largest) + np.log(np.std(residuals / largest, ddof=1)))
