"""Model-averaged marginals. Moments come from the enumeration, quantiles from a lazy mixture."""

from collections.abc import Callable
from functools import cached_property

from numpy.typing import ArrayLike

from exactbayes.models.core.exact import Marginal
from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.mixture import Mixture


class Averaged:
    """A marginal whose distribution is built when first needed.

    Parameters
    ----------
    moments
        The mean and sd over all subsets, or None to take those of the distribution.
    """

    def __init__(self, build: Callable[[], Marginal], moments: tuple[float, float] | None) -> None:
        self._build, self._moments = build, moments

    @cached_property
    def _distribution(self) -> Marginal:
        return self._build()

    @property
    def atoms(self) -> dict[float, float]:
        """Probability by location of each point mass."""
        return getattr(self._distribution, "atoms", {})

    def mean(self) -> float:
        """Return the mean; an excluded coefficient counts as zero."""
        return self._moments[0] if self._moments else float(self._distribution.mean())

    def std(self) -> float:
        """Return the standard deviation."""
        return self._moments[1] if self._moments else float(self._distribution.std())

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of the continuous part."""
        return self._distribution.pdf(x)

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x)."""
        return self._distribution.cdf(x)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest x with ``cdf(x) >= q``."""
        return self._distribution.ppf(q)


def bernoulli(probability: float) -> Mixture:
    """Return an indicator's distribution as two atoms, which spares importing scipy.stats."""
    return Mixture(loc=[0.0, 1.0], scale=0.0, weights=[1 - probability, probability])
