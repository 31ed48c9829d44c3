"""Finite mixtures of normal and Student-t distributions and of atoms."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.roots import invert_cdf


class Mixture:
    """A batch of mixtures with SciPy's methods; a single normal or t is a mixture of one.

    Parameters
    ----------
    loc, scale, df, weights
        Broadcast to (*batch, n_components). Infinite `df` is a normal, zero `scale` an atom.
        The weights are normalised here.
    """

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, df: ArrayLike = np.inf, weights: ArrayLike = 1.0
    ) -> None:
        parts = (np.atleast_1d(np.asarray(part, float)) for part in (loc, scale, df, weights))
        self.loc, self.scale, self.df, mass = np.broadcast_arrays(*parts)
        self.weights = mass / mass.sum(axis=-1, keepdims=True)

    @classmethod
    def average(cls, mixtures: Sequence[Self], weights: Sequence[float]) -> Self:
        """Pool mixtures of one batch shape with the given probabilities."""
        parts = [
            (each.loc, each.scale, each.df, each.weights * weight)
            for each, weight in zip(mixtures, weights, strict=True)
        ]
        return cls(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))

    @property
    def atoms(self) -> dict[float, float]:
        """Probability by location of each point mass of one mixture (an empty batch shape)."""
        is_atom = self.scale == 0
        places, mass = self.loc[is_atom], self.weights[is_atom]
        return {float(place): float(mass[places == place].sum()) for place in np.unique(places)}

    def mean(self) -> Array:
        """Return the means, (*batch,); NaN where there is none."""
        return self._expect(np.where((self.df > 1) | (self.scale == 0), self.loc, np.nan))

    def std(self) -> Array:
        """Return the standard deviations, (*batch,); infinite where the tails are too heavy."""
        with np.errstate(divide="ignore", invalid="ignore"):
            inflation = np.where(self.df > 2, 1 / (1 - 2 / self.df), np.inf)
            within = np.where(self.scale > 0, self.scale**2 * inflation, 0.0)
        between = (self.loc - self._expect(self.loc)[..., None]) ** 2
        return np.sqrt(self._expect(within + between))

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of the continuous part; `x` broadcasts against the batch."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            squared, df = self._standardise(x) ** 2, self.df
            log_density = -(squared + np.log(2 * np.pi)) / 2
            if np.isfinite(df).any():
                log_t = -(df + 1) / 2 * np.log1p(squared / df)
                log_t -= np.log(df) / 2 + special.betaln(0.5, df / 2)
                log_density = np.where(np.isfinite(df), log_t, log_density)
            return self._expect(np.where(self.scale > 0, np.exp(log_density) / self.scale, 0.0))

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x); `x` broadcasts against the batch."""
        z = self._standardise(x)
        normal = np.isinf(self.df).all()
        return self._expect(special.ndtr(z) if normal else special.stdtr(self.df, z))

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest x with ``cdf(x) >= q``; `q` broadcasts against the batch."""
        q = np.asarray(q, float)
        inside = (q > 0) & (q < 1)
        level = np.where(inside, q, 0.5)
        # A mixture's quantile lies between those of its components.
        shared_df = (self.df == self.df.flat[0]).all()
        standard = special.stdtrit(self.df.flat[0] if shared_df else self.df, level[..., None])
        each = self.loc + self.scale * standard
        x = each[..., 0]
        if each.shape[-1] > 1:
            lower, upper = self._bracket_atoms(level, each.min(axis=-1), each.max(axis=-1))
            x = invert_cdf(self.cdf, self.pdf, np.broadcast_to(level, x.shape), lower, upper)
        return np.select([inside, q == 0, q == 1], [x, -np.inf, np.inf], np.nan)[()]

    def _bracket_atoms(self, q: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Close the bracket on an atom that holds the quantile: bisection would only near it."""
        for k in np.flatnonzero((self.scale == 0).reshape(-1, self.scale.shape[-1]).any(axis=0)):
            place = self.loc[..., k]
            held = (self.cdf(np.nextafter(place, -np.inf)) < q) & (q <= self.cdf(place))
            lower, upper = np.where(held, place, lower), np.where(held, place, upper)
        return lower, upper

    def _standardise(self, x: ArrayLike) -> Array:
        offset = np.asarray(x, float)[..., None] - self.loc
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((offset == 0) & (self.scale == 0), np.inf, offset / self.scale)

    def _expect(self, values: Array) -> Array:
        return (self.weights * np.where(self.weights > 0, values, 0.0)).sum(axis=-1)
