"""What the exact side asks of each test: integrals of the slab, without and with the data."""

from abc import ABC, abstractmethod
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from exactbayes.models.core.types import Array, Draws
from exactbayes.models.numerics.line import LineDensity, Transform, integrate_line
from exactbayes.models.point_null.settings import Region


class LogValue(NamedTuple):
    """A logarithm, its numerical error, and how it was found."""

    value: float
    error: float = 0.0
    method: str = "closed form"


class Integrals(ABC):
    """A slab f, known up to a factor, and a likelihood L.

    Attributes
    ----------
    slab
        Where `prior` and `log_slab` are not overridden: hashable, with a `transform` from a line to
        the parameter, the `log_density` on that line, and the `width` of its peak at zero.
    """

    slab: Any

    @abstractmethod
    def log_likelihood(self, value: Array) -> Array:
        """Return log L, constant included."""

    @abstractmethod
    def posterior(self, region: Region) -> LineDensity:
        """Integrate f L / L(null) over the region."""

    def prior(self, region: Region) -> LineDensity:
        """Integrate f over the region."""
        return _integrate_slab(self.slab, region)

    def log_slab(self, value: Array) -> Array:
        """Return log f."""
        u = self.slab.transform.inverse(value)
        return self.slab.log_density(u) - np.log(self.slab.transform.slope(u))

    def log_likelihood_at_null(self) -> float:
        """Return log L at the attribute `null`, or at zero if there is none."""
        return float(self.log_likelihood(np.array(getattr(self, "null", 0.0))))

    def draw(self, region: Region, size: int, rng: np.random.Generator) -> Draws:
        """Draw the parameter's ``value`` on a region, with any other variables of the model."""
        if region.is_point:
            return {"value": np.full(size, region.lower)}
        return {"value": self.posterior(region).ppf(rng.random(size))}

    def unrestricted_log_bf10(self) -> LogValue | None:
        """Return the log Bayes factor of the whole slab against the point, if a shortcut exists."""
        return None

    def rounding(self) -> float:
        """Return the error of log L that comes from rounding the parameter where L is steep."""
        return 0.0

    def relative_to(self, value: float) -> "Integrals":
        """Return integrals with L(value) in place of L(null), if that can save digits."""
        return self


@lru_cache(maxsize=8)  # the Bayes factor by n asks for the same integrals at every n
def _integrate_slab(slab: Any, region: Region) -> LineDensity:
    line = integrate_line(slab.log_density, 0.0, slab.width, *limits(slab.transform, region))
    return line.mapped(slab.transform)


def limits(transform: Transform, region: Region) -> Array:
    """Return the ends of a region on the line."""
    with np.errstate(divide="ignore"):
        return transform.inverse(np.array(region))


def placed(base: Transform, origin: float, unit: float, shift: float = 0.0) -> Transform:
    """Return the map origin + unit base(shift + u), in a form that pickles."""
    return Transform(*(partial(f, base, origin, unit, shift) for f in (_forward, _inverse, _slope)))


def _forward(base: Transform, origin: float, unit: float, shift: float, u: Array) -> Array:
    return origin + unit * base.forward(shift + u)


def _inverse(base: Transform, origin: float, unit: float, shift: float, x: Array) -> Array:
    return base.inverse((x - origin) / unit) - shift


def _slope(base: Transform, origin: float, unit: float, shift: float, u: Array) -> Array:
    return unit * base.slope(shift + u)
