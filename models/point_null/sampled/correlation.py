"""The distribution of Pearson's r, which PyMC lacks."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Tensor, log_cosh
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

    def observe(self, data: Mapping[str, Tensor], parameters: list[Tensor]) -> None:
        pm.CustomDist(
            "r",
            self.n,
            *parameters,
            class_name="PearsonR",
            dist=_draw_r,
            logp=lambda r, n, rho: PearsonLikelihood(r, n).log_likelihood([2 * pt.arctanh(rho)]),
            observed=data["r"],
        )

    def log_likelihood(self, parameters: list[Tensor]) -> Tensor:
        """Fisher's density, whose ∫ (cosh w - rho r)^(1 - n) dw is taken by the midpoint rule."""
        (logit,), (r, n) = parameters, self
        log_above, log_below = pt.log1p(r), pt.log1p(-r)
        # 1 - rho r, as ((1 + rho)(1 - r) + (1 - rho)(1 + r)) / 2.
        log_gap = log_below - pt.softplus(-logit) + pt.softplus(log_above - log_below - logit)
        # The variable is y, where sinh(y)² = (cosh w - 1) / (1 - rho r).
        step = 0.55 / pt.sqrt(2 * n - 3)
        nodes = pt.sinh(step * _MIDPOINTS) ** 2
        weights = step * pt.exp((1.5 - n) * pt.log1p(nodes)) * np.sqrt(2) * (n - 2) / np.pi
        terms = weights / pt.sqrt(1 + pt.exp(log_gap)[..., None] * nodes / 2)
        log_powers = (n - 4) / 2 * (log_above + log_below) - (n - 1) * log_cosh(logit / 2)
        return log_powers - (n - 1.5) * log_gap + pt.log(terms.sum(axis=-1))


def _draw_r(n: Tensor, rho: Tensor, size: Tensor) -> Tensor:
    """Draw r by Bartlett's decomposition of the scatter matrix."""
    length, across = (pt.sqrt(pm.ChiSquared.dist(n - k, size=size)) for k in (1, 2))
    along = pm.Normal.dist(rho / pt.sqrt(1 - rho**2) * length, size=size)
    return along / pt.sqrt(along**2 + across**2)
