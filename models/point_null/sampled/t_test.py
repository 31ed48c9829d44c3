"""The distributions of a t-test's statistics, which PyMC lacks: noncentral t and Fisher's z."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from scipy import special, stats

from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Likelihood, Observe, Tensor, log_sum
from exactbayes.models.point_null.settings import Summary

_NODES, _WEIGHTS = special.roots_sh_legendre(56)  # enough for rounding error over `_REACH`
_REACH = 8.5  # standard deviations on each side of a peak, beyond which it is below rounding
_LARGEST_LOG_ODDS = 600.0  # a Cauchy draws beyond it, where one variance is already all of the sum


class TLikelihood(NamedTuple):
    """t ~ noncentral t(df, delta √size)."""

    t: Tensor
    df: Tensor
    size: Tensor

    def estimates(self) -> list[tuple[float, float]]:
        return [(self.t / self.size**0.5, np.sqrt((1 + self.t**2 / (2 * self.df)) / self.size))]

    def state(self, observe: Observe, *parameters: Tensor) -> None:
        _observe_t(observe, self.df, parameters[0] * pt.sqrt(self.size), 1.0)


class TwoSampleLikelihood(NamedTuple):
    """The pooled t and the log ratio of the samples' sds, given delta and the true log ratio."""

    t: Tensor
    sample_log_sd_ratio: Tensor
    n: Tensor
    n_other: Tensor

    def estimates(self) -> list[tuple[float, float]]:
        sizes, ratio = np.array(self[2:], float), self.sample_log_sd_ratio
        variances = 2 * special.expit([2 * ratio, -2 * ratio])  # in units of their mean
        delta = self.t * np.sqrt(variances @ (sizes - 1) / (sizes.sum() - 2) * (1 / sizes).sum())
        error = np.sqrt(np.sum((variances + (delta * variances) ** 2 / 8) / sizes))
        return [(delta, error), (ratio, np.sqrt(np.sum(0.5 / (sizes - 1))))]

    def state(self, observe: Observe, *parameters: Tensor) -> None:
        (delta, ratio), n, m = parameters, self.n, self.n_other
        custom = {"class_name": "FisherZ", "dist": _draw_z, "logp": _log_z}
        sample_ratio = observe("sample_log_sd_ratio", pm.CustomDist, n - 1, m - 1, ratio, **custom)
        share, other_share = _shares(2 * ratio)
        squares, other_squares = _shares(2 * sample_ratio + pt.log((n - 1) / (m - 1)))
        variance = (share * m + other_share * n) / (n + m)
        # The pooled t is this multiple of the t that knows the true ratio.
        scale = pt.sqrt(variance * (squares / share + other_squares / other_share))
        _observe_t(observe, n + m - 2, delta / pt.sqrt(2 * share / n + 2 * other_share / m), scale)


def of_statistic(t: float, n: int, n_other: int | None, log_sd_ratio: float | None) -> Likelihood:
    """Return the likelihood of t, and of the samples' log sd ratio unless that is None."""
    if n_other is None:
        return TLikelihood(t, n - 1, n)
    if log_sd_ratio is None:
        return TLikelihood(t, n + n_other - 2, 1 / (1 / n + 1 / n_other))
    return TwoSampleLikelihood(t, log_sd_ratio, n, n_other)


def of_summary(summary: Summary, null: float, is_pooled: bool) -> Likelihood:
    """Form the statistics of two samples, in units of the larger sd."""
    (mean, other), sds, (n, n_other) = summary
    sd, sd_other = np.divide(sds, unit := max(sds))
    first = (mean - other - null) / unit, sd, float(n)
    t = stats.ttest_ind_from_stats(*first, 0, sd_other, float(n_other)).statistic
    return of_statistic(t, n, n_other, None if is_pooled else np.log(sd / sd_other))


def of_samples(samples: list[Array], null: float, is_pooled: bool) -> Likelihood:
    """Form the statistics of one sample or two, about their first values so as to keep digits."""
    unit = max(np.ptp(sample) for sample in samples)
    scaled = [(sample - sample[0]) / unit for sample in samples]
    shift = (samples[0][0] - (samples[1][0] if samples[1:] else 0) - null) / unit
    if len(samples) == 1:
        t = (scaled[0].mean() + shift) / stats.sem(scaled[0])
        return of_statistic(t, scaled[0].size, None, None)
    rows: Any = [(x.mean(), x.std(ddof=1) if x.size > 1 else 0.0, x.size) for x in scaled]
    return of_summary(Summary(*zip(*rows, strict=True)), -shift, is_pooled)


def _observe_t(observe: Observe, *parameters: Tensor) -> None:
    observe("t", pm.CustomDist, *parameters, class_name="NoncentralT", dist=_draw_t, logp=_log_t)


def _draw_t(df: Tensor, shift: Tensor, scale: Tensor, size: Tensor) -> Tensor:
    """Draw scale (Z + shift) / S, where Z is standard normal and df S² ~ χ²(df)."""
    spread = pt.sqrt(pm.ChiSquared.dist(df, size=size) / df)
    return scale * pm.Normal.dist(shift, size=size) / spread


def _log_t(t: Tensor, df: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Integrate S N(t S; shift, 1) p(S) by Gauss-Legendre in the cube root of S."""
    t, shift = (t / scale)[..., None], shift[..., None]
    balance = pt.sqrt((df + 1) / (df + t**2))
    # The integral does not depend on where its nodes lie, so they need no gradient.
    pull = pt.arcsinh(disconnected_grad(shift) * t * balance / (2 * (df + 1)))
    reach = _REACH / 3 / pt.sqrt((df + 1) * (1 + pt.exp(2 * pull)))
    # The range stops just short of S = 0, where the cube root has no gradient.
    span = reach + 1 - pt.maximum(1 - 3 * reach, 1e-30) ** (1 / 3)
    log_root = pt.log1p(reach - span * _NODES)
    log_s = pt.log(balance) + pull + 3 * log_root
    terms = (df + 1) * log_s - df * pt.expm1(2 * log_s) / 2
    terms -= (t * pt.exp(log_s) - shift) ** 2 / 2 + log_root
    log_constant = df / 2 * (pt.log(df / 2) - 1) - pt.gammaln(df / 2) + np.log(2 / np.pi) / 2
    return log_constant + log_sum(terms + pt.log(3 * span * _WEIGHTS)) - pt.log(scale)


def _draw_z(df: Tensor, df_other: Tensor, location: Tensor, size: Tensor) -> Tensor:
    """Draw location + ½ log F."""
    first, second = (pm.ChiSquared.dist(each, size=size) / each for each in (df, df_other))
    return location + pt.log(first / second) / 2


def _log_z(z: Tensor, df: Tensor, df_other: Tensor, location: Tensor) -> Tensor:
    odds = 2 * (z - location) + pt.log(df / df_other)
    log_kernel = -(df * pt.softplus(-odds) + df_other * pt.softplus(odds)) / 2
    return np.log(2) - pt.special.betaln(df / 2, df_other / 2) + log_kernel


def _shares(log_odds: Tensor) -> tuple[Tensor, Tensor]:
    """Return two shares that sum to one, each with full relative precision."""
    odds = pt.exp(pt.minimum(pt.maximum(log_odds, -_LARGEST_LOG_ODDS), _LARGEST_LOG_ODDS))
    return 1 / (1 + 1 / odds), 1 / (1 + odds)
