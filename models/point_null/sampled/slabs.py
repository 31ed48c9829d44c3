"""The slabs as distributions: cut to a region, and along a line on which their tails are light."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.settings import BetaSlab, Region, Slab, SpikeAndSlab

_NORMAL_DF = 1e16  # a Student t with this many is a normal, to rounding
_NARROW = 1e-5  # of the tail's mass: a difference would lose more digits than the midpoint rule


class CutSlab:
    """A slab renormalised on a region, of which it held the share ``exp(log_mass)``."""

    def __init__(self, slab: Slab, region: Region) -> None:
        self.region, self.whole = region, _frozen(slab)
        # Probabilities are counted from the nearer end, since they lose their digits near one.
        is_upper = region.lower > self.whole.median()
        self._quantile = self.whole.isf if is_upper else self.whole.ppf
        self._log_tails = np.sort((self.whole.logsf if is_upper else self.whole.logcdf)(region))
        share = -np.expm1(self._log_tails[0] - self._log_tails[1])
        self._is_narrow = share <= _NARROW
        if self._is_narrow:
            self.log_mass = self.whole.logpdf(np.mean(region)) + np.log(np.ptp(region))
        else:
            self.log_mass = self._log_tails[1] + np.log(share)

    def draw(self, rng: np.random.Generator, size: Any) -> tuple[Array, Array]:
        """Return draws, and their log density as it follows from the way they were drawn.

        That does not use `log_mass`, so `validate` sees a slip in either.
        """
        if self._is_narrow:
            x = self.inside(rng.uniform(*self.region, size))
            return x, np.full(x.shape, -np.log(np.ptp(self.region)))
        if self.whole.dist.name == "norm":  # whose tails soon underflow
            mean, sd = self.whole.args
            settings = *(np.array(self.region) - mean) / sd, mean, sd
            x = self.inside(stats.truncnorm.rvs(*settings, size, random_state=rng))
            return x, stats.truncnorm.logpdf(x, *settings)
        low, high = np.exp(self._log_tails)
        x = self.inside(self._quantile(rng.uniform(low, high, size)))
        return x, self.whole.logpdf(x) - np.log(high - low)

    def inside(self, x: Array) -> Array:
        """Move values that have rounded onto an end, where a density may be infinite, off it."""
        return np.clip(x, *np.nextafter(self.region, self.region[::-1]))


def _frozen(slab: Slab) -> Any:
    if isinstance(slab, BetaSlab):
        return stats.beta(slab.a, slab.b, slab.support.lower, np.ptp(slab.support))
    place = slab.location, slab.scale
    return stats.norm(*place) if slab.df == np.inf else stats.t(slab.df, *place)


def log_side_probabilities(prior: SpikeAndSlab) -> Array:
    """Return the log probability under H1 of each of its one or two regions."""
    return special.log_softmax([CutSlab(prior.slab, each).log_mass for each in prior.alternatives])


def enumerate_cases(priors: Sequence[SpikeAndSlab]) -> tuple[NDArray[np.intp], Array]:
    """List what the indicators can select: region indices (n_cases, n_priors), and log priors."""
    options = []
    for prior in priors:
        sides = np.log1p(-prior.prior_null) + log_side_probabilities(prior)
        null = [(0, np.log(prior.prior_null))] if prior.prior_null else []
        options.append([*null, *enumerate(sides, start=1)])
    table = np.array(list(itertools.product(*options)))
    return table[..., 0].astype(np.intp), table[..., 1].sum(axis=1)


class Line(NamedTuple):
    """A slab along u: a beta at origin + unit expit(u), or a Student t at origin + unit sinh(u).

    A Student t has `a` degrees of freedom, and a `b` of zero.
    """

    origin: float
    unit: float
    a: float
    b: float
    log_constant: float

    @classmethod
    def of(cls, slab: Slab) -> Self:
        if isinstance(slab, BetaSlab):
            a, b, support = slab
            return cls(support.lower, np.ptp(support), a, b, -special.betaln(a, b))
        df = min(slab.df, _NORMAL_DF)
        return cls(slab.location, slab.scale, df, 0.0, stats.t.logpdf(0, slab.df))

    def place(self, parameter: Any) -> Any:
        """Return the u of each value of the parameter."""
        return (special.logit if self.b else np.arcsinh)((parameter - self.origin) / self.unit)
