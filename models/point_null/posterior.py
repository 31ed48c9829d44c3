"""Posteriors made of separate stretches of the parameter, with or without a point mass."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.line import LineDensity
from exactbayes.models.point_null.integrals import Integrals
from exactbayes.models.point_null.slabs import Region


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior under the slab, cut to some regions. It is integrated on first use."""

    integrals: Integrals
    regions: tuple[Region, ...]  # in increasing order

    @cached_property
    def pieces(self) -> list[LineDensity]:
        """The normalised posterior on each region, with its integral."""
        return [self.integrals.posterior(region) for region in self.regions]

    @cached_property
    def weights(self) -> Array:
        """The probability of each region."""
        return special.softmax([piece.log_integral for piece in self.pieces])


class Integrated:
    """A posterior on the whole line that is known already, with the attributes of `Posterior`."""

    def __init__(self, line: LineDensity) -> None:
        self.regions, self.pieces, self.weights = (Region(-np.inf, np.inf),), [line], np.ones(1)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A distribution of the tested parameter, with SciPy's methods.

    Attributes
    ----------
    parts
        The probability and the posterior of each hypothesis that spreads over an interval.
    atoms
        Probability by place of the point mass, if there is one.
    """

    parts: tuple[tuple[float, Posterior | Integrated], ...]
    atoms: dict[float, float]

    def mean(self) -> float:
        """Return the mean."""
        weights, means, _ = self._moments
        # Around the heaviest part, so that a large origin costs no digits.
        centre = means[weights.argmax()]
        return float(centre + weights @ (means - centre))

    def std(self) -> float:
        """Return the standard deviation."""
        weights, means, sds = self._moments
        return float(np.hypot.reduce(np.sqrt(weights) * np.hypot(sds, means - self.mean())))

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of the continuous part, which integrates to 1 less the atom."""
        return np.max([weight * piece.pdf(x) for weight, piece in self._pieces], axis=0)

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x)."""
        atom = sum(mass * (np.asarray(x) >= place) for place, mass in self.atoms.items())
        return np.minimum(self._continuous_cdf(x) + atom, 1)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest x with ``cdf(x) >= q``."""
        q = np.asarray(q, float)
        x = np.full(q.shape, np.nan)
        spread, level = (q >= 0) & (q <= 1), q
        for place, mass in self.atoms.items():
            below = self._continuous_cdf(place)
            held = spread & (below <= q) & (q <= below + mass)
            x[held], spread, level = place, spread & ~held, np.where(q > below, q - mass, q)
        weights = np.array([weight for weight, _ in self._pieces])
        ends = weights.cumsum()
        which = np.minimum(ends.searchsorted(level), ends.argmax())
        for index, (weight, piece) in enumerate(self._pieces):
            here = spread & (which == index)
            if here.any():
                within = (level[here] - (ends[index] - weight)) / max(weight, np.finfo(float).tiny)
                x[here] = piece.ppf(np.clip(within, 0, 1))
        return x[()]

    def __repr__(self) -> str:
        atoms = f", atoms={self.atoms}" if self.atoms else ""
        return f"Parameter(mean={self.mean():.6g}, sd={self.std():.6g}{atoms})"

    @cached_property
    def _pieces(self) -> list[tuple[float, LineDensity]]:
        """Every stretch with its probability, from left to right."""
        by_region = {
            region: (probability * weight, piece)
            for probability, part in self.parts
            for region, weight, piece in zip(part.regions, part.weights, part.pieces, strict=True)
        }
        return [by_region[region] for region in sorted(by_region)]

    @cached_property
    def _moments(self) -> Array:
        """Rows of probabilities, means and sds, with a column for each stretch or atom."""
        spread = [(weight, piece.mean(), piece.std()) for weight, piece in self._pieces]
        return np.array(spread + [(mass, place, 0.0) for place, mass in self.atoms.items()]).T

    def _continuous_cdf(self, x: ArrayLike) -> Array:
        return np.sum([weight * piece.cdf(x) for weight, piece in self._pieces], axis=0)
