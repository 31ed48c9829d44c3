"""The t-test of two samples whose sds may differ, as a PyMC model.

The data are the two statistics that no change of units or origin alters: the log of the ratio of
the samples' sds, and the pooled t. None of this comes from the exact side.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from exactbayes.models.point_null.arrays import Tensor, library, softplus
from exactbayes.models.point_null.slabs import Region
from exactbayes.models.point_null.statements import NoncentralT

if TYPE_CHECKING:
    from exactbayes.models.point_null.t_test import TTest

_LARGEST_LOG_RATIO = 300.0  # a Cauchy draws beyond it, where one variance is already all of the sum


class Design(NamedTuple):
    """The sizes of the two samples, and the distributions of the statistics that follow."""

    n: Tensor
    n_other: Tensor
    log_beta: Tensor  # log B((n - 1) / 2, (n_other - 1) / 2)

    @classmethod
    def of(cls, n: float, n_other: float) -> Design:
        return cls(float(n), float(n_other), special.betaln((n - 1) / 2, (n_other - 1) / 2))

    def log_fisher_z(self, value: Tensor, log_sd_ratio: Tensor) -> Tensor:
        """Return the log density of log(s / s_other), which is log_sd_ratio + ½ log F."""
        df, df_other = self.n - 1, self.n_other - 1
        odds = 2 * (value - log_sd_ratio) + library(df).log(df / df_other)
        return np.log(2) - self.log_beta - (df * softplus(-odds) + df_other * softplus(odds)) / 2

    def draw_fisher_z(self, log_sd_ratio: Tensor, size: Tensor) -> Tensor:
        """Draw log(s / s_other)."""
        first, second = (
            pm.ChiSquared.dist(n - 1, size=size) / (n - 1) for n in (self.n, self.n_other)
        )
        return log_sd_ratio + pt.log(first / second) / 2

    def root_size(self, log_sd_ratio: Tensor) -> Tensor:
        """Return the root mean square of the two sds over the standard error of the difference."""
        share, other_share = _shares(2 * log_sd_ratio)
        return (2 * share / self.n + 2 * other_share / self.n_other) ** -0.5

    def scale_of_t(self, log_sd_ratio: Tensor, sample_log_sd_ratio: Tensor) -> Tensor:
        """Return the factor by which the pooled t exceeds the t that knows the ratio of the sds."""
        xp, df, df_other = library(log_sd_ratio), self.n - 1, self.n_other - 1
        share, other_share = _shares(2 * log_sd_ratio)
        squares, other_squares = _shares(2 * sample_log_sd_ratio + xp.log(df / df_other))
        true_variance = (share * self.n_other + other_share * self.n) / (self.n + self.n_other)
        return xp.sqrt(true_variance * (squares / share + other_squares / other_share))


def textbook_model(test: TTest, ratio_scale: float) -> pm.Model:
    """Return the spike-and-slab model of both the effect and the log ratio of the sds."""
    design = Design.of(test.statistic.n, test.statistic.n_other or 0)
    noncentral = NoncentralT.of(design.n + design.n_other - 2)
    with pm.Model() as model:
        delta = pm.Deterministic("delta", _effect(test))
        if test.equal_variance is None:
            is_equal = pm.Bernoulli("is_equal_variance", 0.5)
            unequal = pm.Cauchy("log_sd_ratio_unequal", 0.0, ratio_scale)
            log_sd_ratio = pm.Deterministic("log_sd_ratio", pt.switch(is_equal, 0.0, unequal))
        else:
            log_sd_ratio = pm.Cauchy("log_sd_ratio", 0.0, ratio_scale)
        data = {name: pm.Data(f"{name}_data", value) for name, value in test.observed.items()}
        sample_log_sd_ratio = pm.CustomDist(
            "sample_log_sd_ratio",
            log_sd_ratio,
            class_name="FisherZ",
            dist=design.draw_fisher_z,
            logp=design.log_fisher_z,
            observed=data["sample_log_sd_ratio"],
        )
        pm.CustomDist(
            "t",
            delta * design.root_size(log_sd_ratio),
            design.scale_of_t(log_sd_ratio, sample_log_sd_ratio),
            class_name="NoncentralT",
            dist=lambda shift, scale, size: scale * noncentral.draw(shift, size),
            logp=lambda t, shift, scale: noncentral.log_density(t / scale, shift) - pt.log(scale),
            observed=data["t"],
        )
    return model


def slab_names(test: TTest) -> list[str]:
    """Name the variable that holds delta on each region of H1."""
    return ["delta_h1"] if len(test.alternative_regions) == 1 else ["delta_below", "delta_above"]


def _effect(test: TTest) -> Tensor:
    """Add the indicator and a variable for each region of the slab, and return the one in use."""
    is_null, null, regions = (
        pm.Bernoulli("is_null", test.prior_null),
        test.null_region,
        test.alternative_regions,
    )
    under_null = 0.0 if null.is_point else _slab("delta_h0", test, null)
    sides = [
        _slab(name, test, region) for name, region in zip(slab_names(test), regions, strict=True)
    ]
    if len(sides) == 1:
        return pt.switch(is_null, under_null, sides[0])
    slab = stats.t(test.slab_df, test.slab_location, test.scale)
    is_above = pm.Bernoulli("is_above", logit_p=slab.logsf(null.upper) - slab.logcdf(null.lower))
    return pt.switch(is_null, under_null, pt.switch(is_above, sides[1], sides[0]))


def _slab(name: str, test: TTest, region: Region) -> Tensor:
    family, *shape = {1.0: [pm.Cauchy], np.inf: [pm.Normal]}.get(
        test.slab_df, [pm.StudentT, test.slab_df]
    )
    place = {"alpha": test.slab_location, "beta": test.scale}
    if family is not pm.Cauchy:
        place = {"mu": test.slab_location, "sigma": test.scale}
    if region == test.support:
        return family(name, *shape, **place)
    lower, upper = (end if np.isfinite(end) else None for end in region)
    return pm.Truncated(name, family.dist(*shape, **place), lower=lower, upper=upper)


def _shares(log_odds: Tensor) -> tuple[Tensor, Tensor]:
    """Return two shares that sum to one, each with full relative precision."""
    xp = library(log_odds)
    log_odds = xp.clip(log_odds, -2 * _LARGEST_LOG_RATIO, 2 * _LARGEST_LOG_RATIO)
    return xp.exp(-softplus(-log_odds)), xp.exp(-softplus(log_odds))
