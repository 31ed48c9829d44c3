"""Integrals for two normal samples whose sds differ by an unknown factor (Behrens and Fisher).

Let rho be the log of the ratio of the two sds, and let delta be measured in the root of their mean
square. Given rho, dividing each sample by its relative sd leaves an ordinary t-test. Its statistic
t(rho) has a noncentral t distribution, and is independent of the samples' own log sd ratio, which
is rho plus Fisher's z. So the likelihood is a product of those two densities.

The point null, and the two-sided Cauchy slab, leave one integral over rho. Otherwise delta and rho
are integrated in turn, each adaptively on the other's nodes, until the two totals agree.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array, Draws
from exactbayes.models.numerics.integral import log_sum
from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.point_null.exact import jzs
from exactbayes.models.point_null.exact.conjugate import log_logit_beta_density
from exactbayes.models.point_null.exact.integrals import Integrals, LogValue, limits
from exactbayes.models.point_null.exact.panels import PanelRule
from exactbayes.models.point_null.exact.t_test import NoncentralT, StudentLine
from exactbayes.models.point_null.settings import Region

_AGREEMENT = 1e-8  # nats between the two orders of integration
_MOST_ROUNDS = 30  # each moves about nine sds towards the peak; one or two are usual
_PANEL_SDS = 7.0  # a panel's rule integrates a normal curve over this many sds to 1e-12
_OVERLAP_SDS = 8.0  # beyond this a normal curve is below 1e-13 of its height
_BLOCK = 16_384  # likelihoods at a time, so that the work arrays stay in the cache


class GivenRatio(NamedTuple):
    """The ordinary t-test that each log sd ratio leaves. Every field has the shape of the ratios.

    Attributes
    ----------
    size
        The effective sample size N, for which t ≈ delta √N.
    log_weight
        The log of: the ratio's prior density, times the density of the samples' ratio, times the
        Jacobian from the pooled t to this one.
    """

    t: Array
    size: Array
    log_weight: Array


class JointPosterior(NamedTuple):
    """The marginals, on one region, of delta (along the slab's line) and of the log sd ratio."""

    effect: LineDensity
    ratio: LineDensity


@dataclass(frozen=True, eq=False)
class UnequalIntegrals(Integrals):
    """The pooled t and the log sd ratio of two samples, with rho ~ Cauchy(0, ratio_scale)."""

    t: float
    sample_log_ratio: float
    n: int
    n_other: int
    slab: StudentLine
    ratio_scale: float
    _joints: dict[Region, JointPosterior] = field(default_factory=dict, init=False)

    def log_likelihood(self, value: Array) -> Array:
        return np.vectorize(lambda delta: self._ratio_at(delta).log_integral)(value)

    def log_likelihood_at_null(self) -> float:
        return self._ratio_under_null.log_integral

    def posterior(self, region: Region) -> LineDensity:
        effect, null = self._joint(region).effect, self._ratio_under_null
        return replace(
            effect,
            log_integral=effect.log_integral - null.log_integral,
            error=effect.error + null.error,
            transform=self.slab.transform,
        )

    def unrestricted_log_bf10(self) -> LogValue | None:
        if not self.slab.is_central_cauchy:
            return None
        slab, null = self._ratio_under_cauchy, self._ratio_under_null
        error = slab.error + null.error + jzs.ERROR
        return LogValue(slab.log_integral - null.log_integral, error, "quadrature")

    def ratio_posterior(self, region: Region) -> LineDensity:
        """Return the posterior of the log sd ratio, given that delta lies in the region."""
        if region.is_point:
            return self._ratio_under_null
        if self.slab.is_central_cauchy and np.isinf(region).all():
            return self._ratio_under_cauchy
        return self._joint(region).ratio

    def draw(self, region: Region, size: int, rng: np.random.Generator) -> Draws:
        if region.is_point or not size:
            delta, ratio = np.zeros(size), self._ratio_under_null.ppf(rng.random(size))
        else:
            delta, ratio = self._draw(self._joint(region), size, rng)
        return {"value": delta, "log_sd_ratio_h1": ratio, "is_equal_variance": np.zeros(size, int)}

    def log_joint(self, delta: Array, rho: Array) -> Array:
        """Return log p(data, rho | delta)."""
        given = self.given(rho)
        return given.log_weight + self._noncentral.log_density(given.t, delta * np.sqrt(given.size))

    def log_fisher_z(self, rho: Array) -> Array:
        """Return the log density of the samples' log sd ratio."""
        shapes = (self.n - 1) / 2, (self.n_other - 1) / 2
        return np.log(2) + log_logit_beta_density(*shapes, 2 * (self.sample_log_ratio - rho))

    def log_ratio_prior(self, rho: Array) -> Array:
        """Return the Cauchy log density of rho."""
        return -np.log(np.pi * self.ratio_scale) - np.log1p((rho / self.ratio_scale) ** 2)

    def given(self, rho: Array) -> GivenRatio:
        """Return the t-test that remains at each log sd ratio."""
        df, df_other = self.n - 1, self.n_other - 1
        # The two variances over their mean, and the two samples' shares of the sum of squares.
        log_variance, log_other = np.log(2) + special.log_expit([2 * rho, -2 * rho])
        log_odds = 2 * self.sample_log_ratio + np.log(df / df_other)
        log_share, log_other_share = special.log_expit([log_odds, -log_odds])
        size = 1 / (np.exp(log_variance) / self.n + np.exp(log_other) / self.n_other)
        log_scatter = np.logaddexp(log_share - log_variance, log_other_share - log_other)
        log_stretch = (np.log(size * (1 / self.n + 1 / self.n_other)) - log_scatter) / 2
        log_weight = self.log_ratio_prior(rho) + self.log_fisher_z(rho) + log_stretch
        return GivenRatio(self.t * np.exp(log_stretch), size, log_weight)

    @cached_property
    def _noncentral(self) -> NoncentralT:
        return NoncentralT(float(self.n + self.n_other - 2))

    @cached_property
    def _ratio_under_null(self) -> LineDensity:
        return self._integrate_ratio(lambda given: self._noncentral.log_central(given.t))

    @cached_property
    def _ratio_under_cauchy(self) -> LineDensity:
        df, log_peak = np.array(self._noncentral.df), self._noncentral.log_central(np.zeros(()))
        return self._integrate_ratio(
            lambda given: (
                float(log_peak) + jzs.log_kernel(given.t, df, given.size * self.slab.scale**2)
            )
        )

    @cached_property
    def _likely_ratios(self) -> list[float]:
        """The samples' own ratio, and those at which one sd alone explains the means' distance."""
        df, df_other = self.n - 1, self.n_other - 1
        log_odds = 2 * self.sample_log_ratio + np.log(df / df_other)
        distance = self.t**2 * (1 / self.n + 1 / self.n_other) / (df + df_other)
        growth = np.log1p(
            distance * np.array([self.n, self.n_other]) / special.expit([log_odds, -log_odds])
        )
        return [self.sample_log_ratio, *(self.sample_log_ratio + growth * [0.5, -0.5])]

    def _integrate_ratio(
        self, log_density_of_t: Callable[[GivenRatio], Array], *likely: float
    ) -> LineDensity:
        def log_density(rho: Array) -> Array:
            given = self.given(rho)
            return given.log_weight + log_density_of_t(given)

        width = np.sqrt(0.5 / (self.n - 1) + 0.5 / (self.n_other - 1))
        centres: list[float] = []
        for centre in (*self._likely_ratios, *likely):
            if all(abs(centre - other) > _OVERLAP_SDS * width for other in centres):
                centres.append(centre)
        return integrate_line(log_density, centres, 2 * width)

    def _joint(self, region: Region) -> JointPosterior:
        if region not in self._joints:
            self._joints[region] = self._integrate_in_turn(region)
        return self._joints[region]

    def _integrate_in_turn(self, region: Region) -> JointPosterior:
        guesses = self._first_guesses(region)
        for _ in range(_MOST_ROUNDS):
            ratios = self._ratio_rule(guesses)
            effect = self._effect_on(ratios, region)
            ratio = self._ratio_on(self._effect_rule(effect, ratios), ratios.mode)
            gap = abs(effect.log_integral - ratio.log_integral)
            if gap < _AGREEMENT + 1e3 * np.spacing(abs(ratio.log_integral)):
                error = effect.error + ratio.error + gap
                return JointPosterior(replace(effect, error=error), ratio)
            guesses = [ratio]
        raise ValueError("quadrature did not converge: the data are too far from the hypothesis")

    def _first_guesses(self, region: Region) -> list[LineDensity]:
        """Cover the ratios that go with the estimate of delta, or with the slab's centre."""
        estimate = float(self._estimates(self.given(np.array(self.sample_log_ratio)))[0])
        inside = region.lower < estimate < region.upper
        anchors = set() if inside else {np.clip(estimate, *region)}
        if not self.slab.is_central_cauchy:
            anchors.add(np.clip(self.slab.location, *region))
        lines = [self._ratio_under_cauchy] if inside else []
        return lines + [self._ratio_at(delta) for delta in sorted(anchors)]

    def _ratio_at(self, delta: float) -> LineDensity:
        return self._integrate_ratio(
            lambda given: self._noncentral.log_density(given.t, delta * np.sqrt(given.size))
        )

    def _effect_on(self, ratios: PanelRule, region: Region) -> LineDensity:
        """Integrate over delta, with the ratio summed out on its nodes."""
        given = self.given(ratios.points)
        log_weights = given.log_weight + ratios.log_widths
        to_delta, to_line, slope = self.slab.transform

        def log_density(u: Array) -> Array:
            sums = [
                log_sum(self._log_table(delta, given) + log_weights, axis=1)
                for delta in _blocks(to_delta(u), log_weights.size)
            ]
            return self.slab.log_density(u) + np.concatenate(sums)

        estimate, standard_error = self._estimates(self.given(np.array(ratios.mode)))
        peak = to_line(estimate)
        width = min(float(2 * standard_error / slope(peak)), self.slab.width)
        peaks = [(float(peak), width)]
        if abs(peak) > _OVERLAP_SDS * width or width == self.slab.width:
            peaks.append((0.0, self.slab.width))  # the slab's centre may be a second peak
        centres, widths = np.transpose(peaks)
        return integrate_line(log_density, centres, widths, *limits(self.slab.transform, region))

    def _ratio_on(self, effects: PanelRule, likely: float) -> LineDensity:
        """Integrate over the ratio, with delta summed out on its nodes."""
        delta = self.slab.transform.forward(effects.points)
        log_weights = (self.slab.log_density(effects.points) + effects.log_widths)[:, None]

        def log_density_of_t(given: GivenRatio) -> Array:
            blocks = map(GivenRatio, *(_blocks(column, delta.size) for column in given))
            return np.concatenate(
                [log_sum(self._log_table(delta, block) + log_weights, axis=0) for block in blocks]
            )

        return self._integrate_ratio(log_density_of_t, likely)

    def _log_table(self, delta: Array, given: GivenRatio) -> Array:
        """Return the log density of t(rho), (n_deltas, n_ratios)."""
        return self._noncentral.log_density(given.t, np.outer(delta, np.sqrt(given.size)))

    def _estimates(self, given: GivenRatio) -> tuple[Array, Array]:
        """Return the estimate of delta, and its standard error, at each ratio."""
        spread = np.sqrt(1 + given.t**2 / (2 * self._noncentral.df))
        return given.t / np.sqrt(given.size), spread / np.sqrt(given.size)

    # A large effect is tied closely to the ratio. Each marginal is then smooth across panels over
    # which the joint density is not, and the two methods below cut such panels up.

    def _ratio_rule(self, lines: list[LineDensity]) -> PanelRule:
        def pieces(edges: Array) -> Array:
            estimate, error = self._estimates(self.given(edges))
            moves = np.abs(np.diff(estimate)) / np.minimum(error[:-1], error[1:])
            return (moves + 2 * np.abs(np.diff(np.log(error)))) / _PANEL_SDS

        return PanelRule.of(lines, pieces)

    def _effect_rule(self, effect: LineDensity, ratios: PanelRule) -> PanelRule:
        def pieces(edges: Array) -> Array:
            estimate, error = self._estimates(self.given(ratios.points))
            ends, reach = self.slab.transform.forward(edges)[:, None], _OVERLAP_SDS * error
            overlaps = (ends[:-1] < estimate + reach) & (estimate - reach < ends[1:])
            return (overlaps * np.diff(ends, axis=0) / error).max(axis=1) / _PANEL_SDS

        return PanelRule.of([effect], pieces)

    def _draw(self, joint: JointPosterior, size: int, rng: np.random.Generator) -> Array:
        """Draw a node of each, then a level within its share, which keeps both marginals exact."""
        ratios = self._ratio_rule([joint.ratio])
        effects = self._effect_rule(joint.effect, ratios)
        to_delta = self.slab.transform.forward
        log_weights = self.slab.log_density(effects.points) + effects.log_widths
        rows = rng.choice(ratios.points.size, size, p=ratios.probabilities)
        columns = np.empty(size, int)
        for row in np.unique(rows):
            log_fit = self._log_table(to_delta(effects.points), self.given(ratios.points[[row]]))
            here, conditional = rows == row, special.softmax(log_fit[:, 0] + log_weights)
            columns[here] = rng.choice(conditional.size, here.sum(), p=conditional)
        delta = to_delta(joint.effect.ppf(effects.draw_levels(columns, rng)))
        return np.array([delta, joint.ratio.ppf(ratios.draw_levels(rows, rng))])


def _blocks(values: Array, cost: int) -> list[Array]:
    step = max(_BLOCK // cost, 1)
    return [values[start : start + step] for start in range(0, values.size, step)]
