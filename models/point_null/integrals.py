"""What the exact side asks of each test: integrals of the slab, without and with the data."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.line import LineDensity, Transform, integrate_line
from exactbayes.models.point_null.slabs import Region


class LogValue(NamedTuple):
    """A logarithm, its numerical error, and how it was found."""

    value: float
    error: float = 0.0
    method: str = "closed form"


class Integrals(ABC):
    """A slab f, known up to a factor, and a likelihood L."""

    @abstractmethod
    def log_likelihood_at_null(self) -> float:
        """Return log L(null), constant included."""

    @abstractmethod
    def prior(self, region: Region) -> LineDensity:
        """Integrate f over the region."""

    @abstractmethod
    def posterior(self, region: Region) -> LineDensity:
        """Integrate f L / L(null) over the region, with the same factor in f."""

    def unrestricted_log_bf10(self) -> LogValue | None:
        """Return the log Bayes factor of the whole slab against the point, if a shortcut exists."""
        return None

    def rounding(self) -> float:
        """Return the error of log L that comes from rounding the parameter where L is steep."""
        return 0.0

    def relative_to(self, value: float) -> "Integrals":
        """Return integrals with L(value) in place of L(null), if that can save digits."""
        return self


class LineSlab(ABC):
    """A slab written as a density on the real line, where its tails fall off exponentially."""

    @property
    @abstractmethod
    def transform(self) -> Transform:
        """The map from the line to the parameter."""

    @property
    @abstractmethod
    def width(self) -> float:
        """The rough width of the peak, which lies at zero."""

    @abstractmethod
    def log_density(self, u: Array) -> Array:
        """Return the log density on the line, up to a constant."""

    def limits(self, region: Region) -> Array:
        """Return the ends of a region on the line."""
        with np.errstate(divide="ignore"):
            return self.transform.inverse(np.array(region))


@lru_cache(maxsize=8)  # the Bayes factor by n asks for the same integrals at every n
def integrate_slab(slab: LineSlab, region: Region) -> LineDensity:
    """Integrate a slab over a region."""
    return integrate_line(slab.log_density, 0.0, slab.width, *slab.limits(region))
