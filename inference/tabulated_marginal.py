"""A marginal as plain numbers, which is how it is saved and plotted."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from scipy.interpolate import PchipInterpolator

from exactbayes.models.core.types import Array

_LEVELS = special.ndtr(np.linspace(-6, 6, 481))  # close enough for five digits in a quantile
_STRIDE, _SLACK = (
    8,
    0.02,
)  # levels between solved ones, and the share of a step that a knot may miss


@dataclass(frozen=True, eq=False)
class TabulatedMarginal:
    """A marginal known by its moments, its atoms and its values at 481 quantiles.

    Attributes
    ----------
    table
        Columns ``x``, ``cdf`` and ``pdf``, sorted by ``x``.
    atoms
        Probability by location of each point mass.
    """

    table: pd.DataFrame
    atoms: Mapping[float, float]
    moments: tuple[float, float]

    @classmethod
    def of(cls, marginal: Any) -> Self:
        """Tabulate any marginal, discrete ones included."""
        if isinstance(marginal, cls):
            return marginal
        if hasattr(marginal, "pmf"):
            x = np.unique(marginal.ppf(_LEVELS))
            atoms, pdf = dict(zip(x.tolist(), marginal.pmf(x).tolist(), strict=True)), 0.0
        else:
            atoms = {float(at): float(mass) for at, mass in getattr(marginal, "atoms", {}).items()}
            levels = _LEVELS * (1 - sum(atoms.values()))  # all spent on the continuous part
            for at, mass in sorted(atoms.items()):
                levels[levels > marginal.cdf(at) - mass] += mass
            x = np.union1d(_knots(marginal, np.clip(levels, 1e-15, 1 - 1e-15)), list(atoms))
            pdf = marginal.pdf(x)
        table = pd.DataFrame({"x": x, "cdf": marginal.cdf(x), "pdf": pdf})
        return cls(table, atoms, (float(marginal.mean()), float(marginal.std())))

    def mean(self) -> float:
        """Return the mean."""
        return self.moments[0]

    def std(self) -> float:
        """Return the standard deviation."""
        return self.moments[1]

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of the continuous part."""
        return np.interp(np.asarray(x, float), self.table["x"], self.table["pdf"], 0, 0)

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x)."""
        x, knots = np.asarray(x, float), self.table["x"].to_numpy()
        return self._continuous(np.clip(x, knots[0], knots[-1])) + self._atoms_up_to(x)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest x with ``cdf(x) >= q``."""
        q, knots = np.asarray(q, float), self.table["x"].to_numpy()
        above = np.minimum(np.searchsorted(self.table["cdf"], q), len(knots) - 1)
        low, high = knots[np.maximum(above - 1, 0)], knots[above]
        for _ in range(53):  # bisection, which stays on an atom at the upper end
            middle = (low + high) / 2
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high[()]

    def _atoms_up_to(self, x: Array) -> Array:
        return (x[..., None] >= np.array(list(self.atoms))) @ np.array(list(self.atoms.values()))

    @cached_property
    def _continuous(self) -> Any:
        knots = self.table["x"].to_numpy()
        if len(knots) == 1:
            return np.zeros_like
        return PchipInterpolator(knots, self.table["cdf"] - self._atoms_up_to(knots))


def _knots(marginal: Any, levels: Array) -> Array:
    """Return about the quantiles at `levels`, solving only for a few and where those mislead."""
    steps, solved = np.arange(len(levels)), marginal.ppf(levels[::_STRIDE])
    if not (np.abs(solved) < 1e100).all():
        return marginal.ppf(levels)
    x = PchipInterpolator(steps[::_STRIDE], solved)(steps)
    x[::_STRIDE] = solved
    spacing = np.minimum(np.diff(levels, prepend=0), np.diff(levels, append=1))
    if (missed := ~(np.abs(marginal.cdf(x) - levels) <= _SLACK * spacing)).any():
        x[missed] = marginal.ppf(levels[missed])
    return x
