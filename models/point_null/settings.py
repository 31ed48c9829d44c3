"""The prior of a test, as both sides read it: a slab, and the regions that the hypotheses cut."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from exactbayes.models.core.checks import as_positive

LARGEST = 1e30  # of a t statistic, a sample size or a standardised scale; squares stay in range
COLLINEAR = 1e-10  # of a unit column: less is what rounding leaves of data with a distant origin
DEFAULT_SCALE = float(np.sqrt(0.5))  # of the Cauchy slab on an effect size, as in R's BayesFactor
IMPROPER = (
    "an improper slab has no normalising constant, which leaves the Bayes factor arbitrary, and "
    "ever wider slabs favour the null whatever the data"
)


class Summary(NamedTuple):
    """The means, sds (with divisor n - 1) and sizes of two samples, as a paper reports them."""

    means: tuple[float, float]
    sds: tuple[float, float]
    sizes: tuple[int, int]


class Region(NamedTuple):
    """An interval of the parameter, or the point null if its ends are equal."""

    lower: float
    upper: float

    @property
    def is_point(self) -> bool:
        return self.lower == self.upper

    def describe(self, parameter: str) -> str:
        """State the region as an equation or inequality."""
        if self.is_point:
            return f"{parameter} = {self.lower:.12g}"
        return f"{self.lower:.12g} < {parameter} < {self.upper:.12g}"


class StudentSlab(NamedTuple):
    """A Student t: a Cauchy for one degree of freedom, and a normal for infinitely many."""

    location: float
    scale: float
    df: float
    support: Region = Region(-np.inf, np.inf)


class BetaSlab(NamedTuple):
    """Beta(a, b), stretched over `support`."""

    a: float
    b: float
    support: Region = Region(0.0, 1.0)


type Slab = StudentSlab | BetaSlab


class SpikeAndSlab(NamedTuple):
    """The prior of one parameter: on the region `null`, or else on one of the `alternatives`.

    Attributes
    ----------
    prior_null
        The probability of `null`. If it is zero, there is no `indicator` variable.
    alternatives
        One interval, or one on each side of the null, between which ``is_above`` chooses.
    """

    name: str
    indicator: str
    prior_null: float
    slab: Slab
    null: Region
    alternatives: tuple[Region, ...]

    @property
    def regions(self) -> tuple[Region, ...]:
        """The null, then the alternatives."""
        return self.null, *self.alternatives

    @property
    def slab_variables(self) -> dict[int, str]:
        """The PyMC variable that holds the slab on each of the `regions` but a point, by index."""
        ends = ["h0", "h1"] if len(self.alternatives) == 1 else ["h0", "below", "above"]
        return {k: f"{self.name}_{ends[k]}" for k in range(self.null.is_point, len(ends))}

    def region_index(self, variables: Any) -> Any:
        """Return the index in `regions` that the indicators among these variables select."""
        is_null = variables[self.indicator] if self.prior_null else 0
        return (1 - is_null) * (1 + (variables["is_above"] if len(self.regions) == 3 else 0))


def as_slab_scale(name: str, value: Any) -> float:
    """Return the width of a proper slab."""
    if value is None or (isinstance(value, Real) and value == np.inf):
        raise ValueError(f"{name} must be finite, not {value}: {IMPROPER}")
    return as_positive(name, value)


def as_slab_shape(name: str, value: Any) -> float:
    """Return a shape of a proper beta slab."""
    if isinstance(value, Real) and float(value) <= 0:
        raise ValueError(f"{name} must be positive, not {value}: {IMPROPER}")
    return as_positive(name, value)


def as_null_interval(interval: Any, null: float, support: Region) -> Region:
    """Return an interval around `null`, cut to the values that the parameter can take."""
    try:
        lower, upper = map(float, interval)
    except (TypeError, ValueError) as error:
        raise ValueError(f"null_interval must be (lower, upper), not {interval!r}") from error
    if not lower < upper:
        raise ValueError(f"null_interval must have lower < upper, not {interval!r}")
    if not lower <= null <= upper:
        raise ValueError(f"null_interval {interval!r} must contain the null value, {null:g}")
    return Region(max(lower, support.lower), min(upper, support.upper))


def alternative_regions(null: Region, alternative: str, support: Region) -> tuple[Region, ...]:
    """Return, in order, the one or two intervals on which the alternative lives."""
    if null.is_point and alternative == "two-sided":
        return (support,)
    below, above = Region(support.lower, null.lower), Region(null.upper, support.upper)
    sides = {"less": [below], "greater": [above], "two-sided": [below, above]}[alternative]
    regions = tuple(side for side in sides if not side.is_point)
    if not regions:
        raise ValueError(f"null_interval leaves no values for the alternative {alternative!r}")
    return regions
