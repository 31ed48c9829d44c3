"""Finite mixtures of distributions of any kind, atoms included."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.distributions import LocationScale
from exactbayes.models.numerics.roots import invert_cdf, invert_integer_cdf


class Mixture:
    """A batch of mixtures with SciPy's methods; a single normal or t is a mixture of one.

    Parameters
    ----------
    loc, scale, df, weights
        Broadcast to (*batch, n_components). Infinite `df` is a normal, zero `scale` an atom.
        The weights are normalised here. `of` and `average` take components of other kinds.
    """

    components: Any

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, df: ArrayLike = np.inf, weights: ArrayLike = 1.0
    ) -> None:
        parts = (np.atleast_1d(np.asarray(part, float)) for part in (loc, scale, df, weights))
        self.loc, self.scale, self.df, mass = np.broadcast_arrays(*parts)
        self.components = LocationScale(self.loc, self.scale, self.df)
        self.weights = mass / mass.sum(axis=-1, keepdims=True)
        is_atom = self.scale == 0
        self._places = np.where(is_atom, self.loc, np.nan) if is_atom.any() else None

    @classmethod
    def of(cls, components: Any, weights: ArrayLike) -> Self:
        """Mix along the last axis of a distribution whose parameters are (*batch, n_components).

        One that has a ``pmf`` is taken to be on the integers.
        """
        mixture, mass = cls.__new__(cls), np.atleast_1d(np.asarray(weights, float))
        mixture.components, mixture.weights = components, mass / mass.sum(axis=-1, keepdims=True)
        mixture._places = None
        return mixture

    @classmethod
    def average(cls, distributions: Sequence[Marginal], weights: ArrayLike) -> Self:
        """Pool distributions of one batch shape with the given probabilities."""
        members: Any = distributions
        if all(isinstance(getattr(each, "components", None), LocationScale) for each in members):
            parts = [
                (each.loc, each.scale, each.df, each.weights * weight)
                for each, weight in zip(members, np.asarray(weights), strict=True)
            ]
            return cls(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
        mixture = cls.of(_Stack(members), weights)
        if places := [p for each in members if (p := getattr(each, "_places", None)) is not None]:
            mixture._places = np.concatenate(places, axis=-1)
        return mixture

    @classmethod
    def bernoulli(cls, probability: ArrayLike) -> Self:
        """Return atoms at 0 and at 1, the second with this probability, of any shape."""
        p = np.asarray(probability, float)
        return cls([0.0, 1.0], 0.0, weights=np.stack([1 - p, p], axis=-1))

    @property
    def atoms(self) -> dict[float, float]:
        """Probability by location of each point mass of one mixture (an empty batch shape)."""
        if self._places is None:
            return {}
        places = np.unique(self._places[~np.isnan(self._places)])
        return {float(place): float(self._mass_at(np.asarray(place))) for place in places}

    def mean(self) -> Array:
        """Return the means, (*batch,); NaN where there is none."""
        means, weights = np.broadcast_arrays(self.components.mean(), self.weights)
        # Around the heaviest component, so that a large origin costs no digits.
        centre = np.take_along_axis(means, weights.argmax(axis=-1, keepdims=True), axis=-1)
        centre = np.where(np.isfinite(centre), centre, 0.0)
        return centre[..., 0] + self._expect(means - centre)

    def std(self) -> Array:
        """Return the standard deviations, (*batch,); infinite where the tails are too heavy."""
        with np.errstate(invalid="ignore"):
            between = np.nan_to_num(self.components.mean() - self.mean()[..., None])
            spreads = np.hypot(self.components.std(), between) * np.sqrt(self.weights)
        return np.hypot.reduce(np.where(self.weights > 0, spreads, 0.0), axis=-1)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of the continuous part; `x` broadcasts against the batch."""
        return self._expect(self.components.pdf(np.asarray(x, float)[..., None]))

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x); `x` broadcasts against the batch."""
        return np.minimum(self._expect(self.components.cdf(np.asarray(x, float)[..., None])), 1)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest x with ``cdf(x) >= q``; `q` broadcasts against the batch."""
        q = np.asarray(q, float)
        # A mixture's quantile lies between those of its components.
        each, weights = np.broadcast_arrays(self.components.ppf(q[..., None]), self.weights)
        lower = each.min(axis=-1, where=weights > 0, initial=np.inf)
        upper = each.max(axis=-1, where=weights > 0, initial=-np.inf)
        inside = (q > 0) & (q < 1) & (lower < upper)
        x = np.select([q == 1, (q >= 0) & (q < 1)], [upper, lower], np.nan)
        if inside.any():
            bracket = np.where(inside, lower, 0.0), np.where(inside, upper, 0.0)
            start = self._expect(np.where(inside[..., None], each, 0.0))
            x = np.where(inside, self._invert(np.broadcast_to(q, x.shape), *bracket, start), x)
        return x[()]

    def __repr__(self) -> str:
        if shape := np.shape(mean := self.mean()):
            return f"Mixture(a batch of shape {shape})"
        atoms = f", atoms={self.atoms}" if self.atoms else ""
        return f"Mixture(mean={mean:.6g}, sd={self.std():.6g}{atoms})"

    def _invert(self, q: Array, lower: Array, upper: Array, start: Array) -> Array:
        if _is_on_integers(self):
            return invert_integer_cdf(self.cdf, q, lower, upper)
        if self._places is not None:
            # Close the bracket on an atom that holds the quantile: bisection would only near it.
            is_atom = ~np.isnan(self._places).reshape(-1, self._places.shape[-1]).all(axis=0)
            for place in np.moveaxis(self._places[..., is_atom], -1, 0):
                held = (self.cdf(np.nextafter(place, -np.inf)) < q) & (q <= self.cdf(place))
                lower, upper = np.where(held, place, lower), np.where(held, place, upper)
        return invert_cdf(self.cdf, self.pdf, q, lower, upper, np.clip(start, lower, upper))

    def _mass_at(self, place: Array) -> Array:
        if isinstance(self.components, _Stack):
            masses = [getattr(each, "atoms", {}).get(float(place), 0.0) for each in self.components]
            return self._expect(np.array(masses))
        return self._expect(np.asarray(self._places == place))

    def _expect(self, values: Array) -> Array:
        used = values if self.weights.all() else np.where(self.weights > 0, values, 0.0)
        return (self.weights * used).sum(axis=-1)


class _Stack(tuple[Any, ...]):
    """Separate distributions, seen as one whose last axis runs over them."""

    def mean(self) -> Array:
        return np.stack([each.mean() for each in self], axis=-1)

    def std(self) -> Array:
        return np.stack([each.std() for each in self], axis=-1)

    def pdf(self, x: Array) -> Array:
        return np.stack([each.pdf(x[..., 0]) for each in self], axis=-1)

    def cdf(self, x: Array) -> Array:
        return np.stack([each.cdf(x[..., 0]) for each in self], axis=-1)

    def ppf(self, q: Array) -> Array:
        return np.stack([each.ppf(q[..., 0]) for each in self], axis=-1)


def _is_on_integers(distribution: Any) -> bool:
    if isinstance(distribution, Mixture):
        return _is_on_integers(distribution.components)
    if isinstance(distribution, _Stack):
        return all(map(_is_on_integers, distribution))
    return hasattr(distribution, "pmf")
