"""All that a test of a correlation needs of its data."""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.settings import COLLINEAR
from exactbayes.models.point_null.source import NoVariationError

_LARGEST_Z = 17.0  # beyond it r = tanh(z) is within a few roundings of 1


class FisherZ(NamedTuple):
    """atanh(r) of n pairs, which keeps the digits that r loses near ±1."""

    z: float
    n: int

    @classmethod
    def of_pairs(cls, x: Array, y: Array, given: Array | None, names: tuple[str, ...]) -> Self:
        """Correlate the pairs, or their residuals from (n, k) covariates that have these names."""
        if x.size < 3:
            raise NoVariationError(f"x and y need at least 3 pairs, not {x.size}")
        pair, rank = [_direction("x", x), _direction("y", y)], 0
        if given is not None:
            columns = [
                _direction(f"covariate {n!r}", z) for n, z in zip(names, given.T, strict=True)
            ]
            basis = linalg.orth(np.column_stack(columns), rcond=COLLINEAR)
            if x.size - (rank := basis.shape[1]) < 3:
                raise NoVariationError(
                    f"{rank} covariates need at least {rank + 3} rows, not {x.size}"
                )
            pair = [_residual(name, each, basis) for name, each in zip("xy", pair, strict=True)]
        together, apart = np.linalg.norm(pair[0] + pair[1]), np.linalg.norm(pair[0] - pair[1])
        if min(together, apart) < 2 * np.exp(-_LARGEST_Z):
            raise NoVariationError("x and y are perfectly correlated, and r = ±1 has no density")
        return cls(float(np.log(together / apart)), x.size - rank)


def _residual(name: str, direction: Array, basis: Array) -> Array:
    residual = direction - basis @ (basis.T @ direction)
    if np.linalg.norm(residual) < COLLINEAR:
        raise NoVariationError(f"{name} is a linear function of the covariates")
    return _direction(name, residual)


def _direction(name: str, values: Array) -> Array:
    """Centre a column and scale it to unit length."""
    shifted = values - values[0]
    if not shifted.any():
        raise NoVariationError(f"{name} is constant, so it has no correlation")
    shifted /= np.abs(shifted).max()
    shifted -= shifted.mean()
    return shifted / np.linalg.norm(shifted)
