"""The distribution of Pearson's r, which PyMC lacks."""

from typing import NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Observe, Tensor
from exactbayes.models.point_null.settings import COLLINEAR

_MIDPOINTS = np.arange(28) + 0.5  # in steps of 0.55 sds, which reach rounding error


class PearsonLikelihood(NamedTuple):
    """The correlation r of n bivariate normal pairs."""

    r: Tensor
    n: Tensor

    @classmethod
    def of(cls, x: Array, y: Array, given: Array | None) -> Self:
        """Correlate what least squares on a constant and any (n, k) covariates leaves of both."""
        columns = np.column_stack([x, y] if given is None else [x, y, given])
        columns = (columns - columns[0]) / np.ptp(columns, axis=0)
        columns -= columns.mean(axis=0)
        pair, covariates = np.split(columns / np.linalg.norm(columns, axis=0), [2], axis=1)
        slopes, _, rank, _ = np.linalg.lstsq(covariates, pair, rcond=COLLINEAR)
        return cls(stats.pearsonr(*(pair - covariates @ slopes).T).statistic, x.size - rank)

    def estimates(self) -> list[tuple[float, float]]:
        return [(self.r, (1 - self.r**2) / np.sqrt(self.n))]

    def state(self, observe: Observe, *parameters: Tensor) -> None:
        custom = {"class_name": "PearsonR", "dist": _draw_r, "logp": _log_r}
        observe("r", pm.CustomDist, self.n, *parameters, **custom)


def _log_r(r: Tensor, n: Tensor, rho: Tensor) -> Tensor:
    """Fisher's density, whose ∫ (cosh w - rho r)^(1 - n) dw is taken by the midpoint rule."""
    gap = ((1 + rho) * (1 - r) + (1 - rho) * (1 + r)) / 2  # 1 - rho r, with all its digits
    # The variable is y, where sinh(y)² = (cosh w - 1) / (1 - rho r).
    step = 0.55 / pt.sqrt(2 * n - 3)
    nodes = pt.sinh(step * _MIDPOINTS) ** 2
    weights = step * pt.exp((1.5 - n) * pt.log1p(nodes)) * np.sqrt(2) * (n - 2) / np.pi
    terms = weights / pt.sqrt(1 + gap[..., None] * nodes / 2)
    log_r, log_rho = (pt.log1p(x) + pt.log1p(-x) for x in (r, rho))
    log_powers = (n - 4) / 2 * log_r + (n - 1) / 2 * log_rho - (n - 1.5) * pt.log(gap)
    return log_powers + pt.log(terms.sum(axis=-1))


def _draw_r(n: Tensor, rho: Tensor, size: Tensor) -> Tensor:
    """Draw r by Bartlett's decomposition of the scatter matrix."""
    length, across = (pt.sqrt(pm.ChiSquared.dist(n - k, size=size)) for k in (1, 2))
    along = pm.Normal.dist(rho / pt.sqrt(1 - rho**2) * length, size=size)
    return along / pt.sqrt(along**2 + across**2)
