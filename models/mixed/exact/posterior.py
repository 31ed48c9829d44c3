"""The posterior of a mixed model's scales, with the coefficients and effects integrated out.

A point holds log sigma unless it is known, log g under the JZS prior, and then each group term's
coordinates (see `covariance`). Once an sd is too small for the data to see, the posterior of its
logarithm has a long, low shelf, which integrators cover badly. That stretch is drawn in, so that
the shelf falls away as a normal does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.data.marginality import Indices
from exactbayes.models.gaussian_linear.exact.prior import CoefficientPrior, restrict_prior
from exactbayes.models.gaussian_linear.exact.reduction import reduce_rows
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.gaussian_linear.exact.variance_components import (
    ConditionalPosterior,
    VarianceComponents,
)
from exactbayes.models.mixed.exact import covariance
from exactbayes.models.mixed.exact.rows import EXACT_FIT, WORST_ROUNDING, Rows
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.peaks import LogDensity, Peak, find_peaks
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.numerics.surrogate import integrate_by_surrogate
from exactbayes.models.numerics.thinning import Rule, resample, thin
from exactbayes.models.priors.groups import GroupPrior
from exactbayes.models.priors.scale import ScalePrior

_TOLERANCES = 1e-6, 1e-4, 1e-3, 1e-3, 2e-3, 3e-3, 8e-3  # by dimension; some four standard errors
_COSTLY = 1e-4  # seconds for one likelihood, above which a surrogate is tried first
_SECONDS = 60.0  # of likelihoods, after which an integral stops at the error that it has
_LEAST_POINTS = 4000  # fewer may give the evidence, but not smooth marginals
LEAST_SD = 1e-150  # its square is still a float
_DRAW_IN = 2.0  # in trials, 1 to 3 cut the error of seven scales up to tenfold
_NODES = 170  # of a mixture: enough for moments of degree five in four dimensions
_BLOCK = 2**21  # numbers in one working array


class Settings(NamedTuple):
    """The scales at K points: (K,) sigma and g, and each term's (K, k, k) covariance root."""

    sigma: Array
    g: Array
    roots: list[Array]


class Solution(NamedTuple):
    """The log evidence, its standard error, and the integral unless no scale is unknown."""

    log_evidence: float
    error: float
    integral: Integral | None
    effective_draws: float = np.inf  # as far as a surrogate limits them


@dataclass(frozen=True, eq=False)
class MixedPosterior:
    """beta = origin + root @ z, where `rows` regress on z, whose prior mean is `z_mean`.

    The z are independent, with the sd 1, sigma or sigma √g, but for a last one that may be flat.
    """

    rows: Rows
    origin: Array
    root: Array
    z_mean: Array
    scales: Scales
    groups: tuple[GroupPrior, ...]

    @classmethod
    def of(
        cls,
        model: Specification,
        columns: Indices | None = None,
        add_ones: bool = False,
        stretch: Stretch | None = None,
    ) -> Self:
        """Take all columns of X, or some, after one of ones if `add_ones`.

        The z get orthogonal columns and an origin near the fit, so that nothing cancels.
        """
        design = replace(model.design, groups=tuple(each.term for each in model.groups))
        rows = Rows.of(design, model.y, model.weights, model.noise_sd)
        prior, constant = model.prior, model.design.constant
        if columns is not None:
            X = np.hstack([np.ones((len(rows.y), int(add_ones))), rows.X[:, columns]])
            rows, prior = replace(rows, X=X), restrict_prior(prior, columns)
            constant = np.eye(1, X.shape[1])[0] if add_ones else None
        ones = np.flatnonzero((rows.X == 1).all(axis=0))
        reduction = reduce_rows(rows.X, rows.y, ones[0] if ones.size else None, rows.counts)
        stated = CoefficientPrior.of(prior, reduction, constant, stretch)
        known_noise = model.noise_sd is not None
        scales = Scales(rows.n, 1.0) if known_noise else Scales.of(prior, rows.n, stated.n_flat > 0)
        flat, root = np.hsplit(stated.root_times(np.eye(len(stated.mean))), [stated.n_flat])
        root = root @ np.linalg.svd(reduction.factor @ root).Vh.T
        axes, target = reduction.factor @ root, reduction.target - reduction.factor @ stated.mean
        penalty = reduction.rss / rows.n
        if scales.conjugate:
            penalty = 1.0 if scales.mixing is None else 1 / scales.mixing.scale
        fit = target @ axes / ((axes**2).sum(axis=0) + penalty).clip(np.finfo(float).tiny)
        origin, root = stated.mean + root @ fit, np.hstack([root, flat])
        rotated = replace(rows, X=rows.X @ root, y=rows.y - rows.X @ origin)
        return cls(rotated, origin, root, -fit, scales, model.groups)

    def with_rows(self, rows: Rows) -> Self:
        """Return the posterior given other rows in these coordinates, under the very same prior."""
        return replace(self, rows=rows, scales=replace(self.scales, n=rows.n))

    def split(self, points: Array) -> tuple[list[Array], Array]:
        """Return each group term's coordinates at (K, d) points, and the (K,) log Jacobians."""
        first = (not self.scales.known_noise) + (self.scales.mixing is not None)
        sizes = [first, *map(covariance.dimension, self.groups)]
        parts = np.hsplit(points.copy(), np.cumsum(sizes))[1:-1]
        log_jacobian = np.zeros(len(points))
        for part, (_, shelf) in zip(parts, self._landmarks[1], strict=True):
            log_sd = part[:, : len(shelf)]
            past = np.logaddexp(0, shelf - log_sd)
            log_jacobian += np.log1p(-2 * _DRAW_IN * past * np.expm1(-past)).sum(axis=1)
            log_sd -= _DRAW_IN * past**2
        return parts, log_jacobian

    def settings(self, points: Array) -> Settings:
        """Read (K, d) points."""
        scales, ones, parts = self.scales, np.ones(len(points)), self.split(points)[0]
        sigma = ones * scales.noise if isinstance(scales.noise, float) else np.exp(points[:, 0])
        g = ones if scales.mixing is None else np.exp(points[:, 1])
        factors = zip(self.groups, map(covariance.factors_at, self.groups, parts), strict=True)
        return Settings(sigma, g, [covariance.root_of(group, *each) for group, each in factors])

    def log_likelihood(self, points: Array) -> Array:
        """Return log p(y | scales) at (K, d) points."""
        settings = self.settings(points)
        fit, variance = self.engine.integrate(*self._relative(settings)), settings.sigma**2
        log_det = (self.scales.n - self.scales.n_flat) * np.log(2 * np.pi * variance) + fit.log_det
        return -(log_det + self.rows.log_det_shift + fit.squares / variance) / 2

    def log_prior(self, points: Array) -> Array:
        """Return the prior log density of (K, d) points."""
        (parts, log_jacobian), scales = self.split(points), self.scales
        total = sum(map(covariance.log_prior, self.groups, parts), log_jacobian)
        if not scales.known_noise:
            power = 1 + scales.on_variance
            total += np.log(power)  # all that is left of the improper 1/σ²
            if isinstance(scales.noise, ScalePrior):
                total += scales.noise.logpdf(np.exp(power * points[:, 0])) + power * points[:, 0]
        return total if scales.mixing is None else total + scales.log_prior(points[:, 1])

    def log_density(self, points: Array) -> Array:
        """Return the log of the integrand at (K, d) points; -inf beyond the reach of floats."""
        with np.errstate(all="ignore"):
            values = self.log_likelihood(points) + self.log_prior(points)
        return np.where(np.isnan(values), -np.inf, values)

    def conditionals(self, points: Array) -> Iterator[tuple[Array, ConditionalPosterior]]:
        """Yield sigma and the posterior of z and the effects, for a block of points at a time."""
        width = len(self.engine.levels.within)
        size = width * (width + self.engine.levels.between.shape[0])
        for block in np.array_split(points, min(len(points) * size // _BLOCK + 1, len(points))):
            settings = self.settings(block)
            yield settings.sigma, self.engine.posterior(*self._relative(settings))

    @cached_property
    def engine(self) -> VarianceComponents:
        """The reduced rows."""
        return self.rows.engine(self.scales.n_flat, self.z_mean)

    @cached_property
    def peaks(self) -> list[Peak]:
        """The modes of the integrand, the highest first."""
        starts = self._rough_starts()
        if self.engine.cost > _COSTLY:  # so many groups leave a second mode little chance
            starts = starts[[self.log_density(starts).argmax()]]
        found = find_peaks(self.log_density, starts) if starts.size else [Peak(starts[0], starts)]
        sigma = min((self.settings(peak.location[None]).sigma[0] for peak in found), default=0.0)
        if not (sigma > self.rows.resolution and self._rounding(found[0]) < WORST_ROUNDING):
            raise ValueError(EXACT_FIT)
        return found

    @cached_property
    def solution(self) -> Solution:
        """Integrate over the scales."""
        peak, d = self.peaks[0], len(self.peaks[0].location)
        if d == 0:
            return Solution(float(self.log_density(np.zeros((1, 0)))[0]), 0.0, None)
        tolerance = _TOLERANCES[min(d, len(_TOLERANCES)) - 1]
        budget = 1_000_000 if d <= 5 else 390_000  # too few for a lattice: sampling is cheaper
        run = partial(integrate, starts=self.peaks, tolerance=tolerance, min_points=_LEAST_POINTS)
        found = None
        if self.engine.cost > _COSTLY and len(self.peaks) == 1:
            known = partial(self._with_log_g, self.log_prior, -1)
            rest = partial(self._with_log_g, self.log_likelihood, 1)
            cheap = partial(run, budget=budget)
            found = integrate_by_surrogate(rest, known, self._features, peak, cheap)
        budget = int(np.clip(_SECONDS / self.engine.cost, 2 * _LEAST_POINTS, budget))
        if not found and budget * self.engine.cost > 10 * _SECONDS:
            raise ValueError(
                "cannot vouch for this model: the posterior of its scales is too irregular for so "
                "many crossed effects. Simplify the group terms, or use mle() or sample()"
            )
        integral, draws = found or (run(self.log_density, budget=budget), np.inf)
        error = float(np.hypot(integral.error, self._rounding(peak)))
        return Solution(integral.log_integral, error, integral, draws)

    @cached_property
    def rule(self) -> Rule:
        """A few nodes that stand for the posterior of the scales."""
        if (integral := self.solution.integral) is None:
            return Rule(np.zeros((1, 0)), np.ones(1))
        size = int(np.clip(_SECONDS / 100 / self.engine.cost, 20, _NODES))
        points = integral.points[:, 0] if integral.points.shape[1] == 1 else integral.points
        nodes, weights = thin(points, integral.weights, size if points.ndim > 1 else min(size, 48))
        if size < _NODES < len(weights):
            nodes, weights = resample(integral.points, integral.weights, 10 * size)
        return Rule(nodes.reshape(len(weights), -1), weights)

    @cached_property
    def _units(self) -> list[Array]:
        return [self.rows.unit_root(j, bool(g.pairs)) for j, g in enumerate(self.groups)]

    def _relative(self, settings: Settings) -> tuple[Array, list[Array]]:
        """Return the engine's arguments, which are in units of sigma."""
        sigma, g, roots = settings
        sd = np.sqrt(g) if self.scales.conjugate else 1 / sigma
        roots = self.rows.by_factor([root / sigma[:, None, None] for root in roots])
        return np.broadcast_to(sd[:, None], (len(sd), len(self.z_mean))), roots

    def _rounding(self, peak: Peak) -> float:
        fit = self.engine.integrate(*self._relative(self.settings(peak.location[None])))
        return float(self.scales.n * fit.rounding[0])

    @cached_property
    def _landmarks(self) -> tuple[float, list[tuple[Array, Array]]]:
        """A rough sigma; and for each term, rough log sds and those where their shelves begin."""
        scales, rows, found = self.scales, self.rows, []
        centred = rows.y - scales.n_flat * np.average(rows.y, weights=rows.precision)
        with np.errstate(all="ignore"):
            known = scales.noise if isinstance(scales.noise, float) else None
            sizes, sigma = replace(rows, y=centred).rough_sizes(known)
        sigma = np.fmax(sigma, rows.resolution)
        for group, (_, columns, count), size in zip(self.groups, rows.terms, sizes, strict=True):
            if min(sd.ppf(1e-6) for sd in group.sd) < LEAST_SD:
                raise ValueError(
                    f"group_sd of {group.term.label} has mass at sds too small for floats: "
                    "give a prior with less of a spike at zero"
                )
            errors = sigma / np.sqrt(rows.precision @ (columns @ group.basis) ** 2 / count)
            shelf = np.minimum(errors / count**0.25, [sd.ppf(0.25) for sd in group.sd])
            found.append((np.log(max(size, 1.0) * errors), np.log(shelf)))
        return sigma, found

    def _rough_starts(self) -> Array:
        """Start where the data point and where the prior does, for sigma and the group sds."""
        scales, (sigma, landmarks) = self.scales, self._landmarks
        first = [np.log(sigma)] * (not scales.known_noise)
        first += [] if scales.mixing is None else [np.log(scales.mixing.scale)]
        by_data, by_prior = list(first), list(first)
        for group, (log_sd, _) in zip(self.groups, landmarks, strict=True):
            by_data += [*log_sd, *np.zeros(len(group.pairs))]
            by_prior += [*np.log([sd.ppf(0.5) for sd in group.sd]), *np.zeros(len(group.pairs))]
        starts = [by_data, by_prior]
        if isinstance(scales.noise, ScalePrior):
            median = np.log(scales.noise.ppf(0.5)) / (1 + scales.on_variance)
            starts += [[median, *start[1:]] for start in starts]
        return np.array(starts)

    def _features(self, points: Array) -> Array:
        """Return variables in which the log likelihood is nearly quadratic, even at a zero sd.

        For each term they describe the covariance of an average group's estimates: I + ΛΛ'.
        """
        sigma, g, roots = self.settings(points)
        found = [np.log(sigma)] * (not self.scales.known_noise)
        found += [1 / g] * (self.scales.mixing is not None)
        for group, unit, root in zip(self.groups, self._units, roots, strict=True):
            scaled = np.linalg.inv(unit) @ root / sigma[:, None, None]
            left = scaled @ scaled.mT + np.eye(len(unit))
            for j in range(len(unit)):
                slopes = left[:, j] / left[:, j, [j]]
                found += [np.log(left[:, j, j]), *slopes.T[j + 1 :][: len(group.pairs)]]
                left = left - slopes[:, :, None] * left[:, None, j]
        return np.column_stack(found)

    def _with_log_g(self, function: LogDensity, sign: int, points: Array) -> Array:
        """Add or take off the likelihood's fall in log g, which no polynomial in 1 / g follows."""
        log_g = 0.0 if self.scales.mixing is None else points[:, 1]
        with np.errstate(all="ignore"):
            return function(points) + sign * len(self.z_mean) / 2 * log_g
