"""The data and the settings of an analysis of variance, which both sides read.

    y = mu + Σ_fixed columns @ theta[t] + Σ_random (columns * u[t][group]).sum(axis=1) + noise,
    noise ~ N(0, σ²),    theta[t], u[t] ~ N(0, g[t] σ²),    g[t] ~ InverseGamma(1/2, scale[t]² / 2),

with p(mu, σ²) = 1 / σ² (Rouder, Morey, Speckman and Province 2012).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array


class Factor(NamedTuple):
    """Each row's position, (n,), among the labels `levels`."""

    codes: NDArray[np.intp]
    levels: tuple[str, ...]

    @property
    def contrasts(self) -> Array:
        """(L, L - 1) orthonormal columns that sum to zero. Any such would give the same prior."""
        return linalg.helmert(len(self.levels)).T


class Term(NamedTuple):
    """The effects that share one g.

    Attributes
    ----------
    variables
        Its fixed factors and covariates.
    columns
        (n, k) row-wise products of their contrasts, or ones. With a covariate, which is centred,
        they are whitened: ``columns.T @ columns`` is n times the identity.
    group
        For a random term, the key in `Layout.groups` of its factor; each level has k effects.
    effects, effect_names
        For a fixed term, the (m, k) map from theta to sum-to-zero effects or slopes, and m labels.
    """

    name: str
    variables: tuple[str, ...]
    columns: Array
    scale: float
    group: str | None = None
    effects: Array = np.empty((0, 0))
    effect_names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    """A response with its terms. The `random` ones are in every model.

    Attributes
    ----------
    factors, groups, covariates
        The fixed factors, the random ones, and the (n,) values of the covariates, by name.
    index
        The labels of the n rows that are kept.
    """

    response: str
    y: Array
    fixed: tuple[Term, ...]
    random: tuple[Term, ...]
    factors: Mapping[str, Factor]
    groups: Mapping[str, Factor]
    covariates: Mapping[str, Array]
    index: pd.Index
    n_dropped: int = 0

    def scaled(self, factor: float, name: str | None = None) -> Self:
        """Multiply the r of one fixed term, or by default of all."""
        fixed = [
            t._replace(scale=t.scale * factor) if name in (None, t.name) else t for t in self.fixed
        ]
        return replace(self, fixed=tuple(fixed))

    @property
    def effects(self) -> Array:
        """The map from all fixed terms' theta, end to end, to the entries of ``effect``."""
        return linalg.block_diag(*(term.effects for term in self.fixed))

    @property
    def effect_names(self) -> list[str]:
        """The labels of the entries of ``effect``."""
        return [name for term in self.fixed for name in term.effect_names]


def product(parts: Sequence[Array]) -> Array:
    """Multiply (n, k) arrays row by row, every column with every other, the last the fastest."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts)


def cell_codes(factors: Sequence[Factor], n: int) -> NDArray[np.intp]:
    """Number the combinations of levels that occur in the n rows, from zero."""
    codes = np.zeros(n, np.intp)
    for factor in factors:
        codes = np.unique_inverse(codes * len(factor.levels) + factor.codes).inverse_indices
    return codes


def varies_within(factor: Factor, group: Factor) -> NDArray[np.bool_]:
    """Mark the levels of `group` in which `factor` has more than one level."""
    pairs = np.unique(group.codes * len(factor.levels) + factor.codes)
    return np.bincount(pairs // len(factor.levels)) > 1
