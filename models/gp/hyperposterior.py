"""The posterior of the free hyperparameters, integrated over their logarithms."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp.search import Surface
from exactbayes.models.gp.solver import SINGULAR, tolerable_rounding
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.line import EXP, LineDensity
from exactbayes.models.priors.scale import HalfCauchy, InverseGamma

_TOLERANCE = 1e-5
_SECONDS = 4.0  # of likelihoods that are always worth spending on accuracy
_MAX_EVALUATIONS = 400_000


class Density(Surface):
    """The log posterior density of the hyperparameters in their own units."""

    @property
    def priors(self) -> list[Any]:
        """The prior of each free hyperparameter."""
        return [self.settings[position] for position in self.free]

    def log_priors(self, points: Array) -> Array:
        values = np.exp(points).T
        return np.column_stack([p.logpdf(x) for p, x in zip(self.priors, values, strict=True)])


class Hyperposterior(Density):
    """The log posterior density of the hyperparameters' logarithms."""

    _surveyed_per_start = 40  # a mode that is missed would make the evidence silently wrong

    def log_priors(self, points: Array) -> Array:
        return super().log_priors(points) + points

    def integrate(self) -> Integral:
        """Integrate around every mode that a search finds; the error includes rounding."""
        size = len(self.free)
        modes = self.modes(16, np.random.default_rng(0))
        starts = [mode.point for mode in self.with_swapped_terms(modes)]
        least = {1: 500, 2: 3000, 3: 10_000}.get(size, 30_000)
        budget = int(np.clip(_SECONDS / self.solver.cost, least, _MAX_EVALUATIONS))
        options: dict[str, Any] = {"tolerance": _TOLERANCE, "min_points": min(least, budget // 4)}
        try:
            integral = integrate(self.heights, starts, budget=budget, **options)
        except ValueError:  # an awkward shape is worth more work than extra digits are
            self._rounding(np.array(starts[:1]), np.ones(1))
            options["tolerance"] = 0.01
            integral = integrate(self.heights, starts, budget=8 * budget, **options)
        return replace(integral, error=integral.error + self._rounding(*integral.rule(32)))

    def marginal(self, integral: Integral, axis: int) -> LineDensity:
        """Return one hyperparameter's marginal posterior."""
        density = integral.marginal(integral.points[:, axis], EXP)
        prior = self.priors[axis]
        if not isinstance(prior, HalfCauchy | InverseGamma):
            return density
        parts = {field.name: getattr(density, field.name) for field in fields(density)}
        return _PowerTailed(**parts, tail_index=getattr(prior, "shape", 1) + self._decay(axis))

    def _decay(self, axis: int) -> float:
        """Return the power at which the likelihood falls as one hyperparameter grows."""
        values = self.values(np.tile(self._centre, (2, 1)))
        values[:, self.free[axis]] *= [1e3, 1e4]
        near, far = self.solver.log_likelihoods(values)[0]
        return max(0, np.round((near - far) / np.log(10))) if np.isfinite(near - far) else np.inf

    def _rounding(self, points: Array, weights: Array) -> float:
        log_likelihoods, roundings = self.solver.log_likelihoods(self.values(points))
        rounding = float(weights @ roundings)
        if not rounding < tolerable_rounding(weights @ log_likelihoods) / 20:
            raise ValueError(f"where the hyperparameters' posterior lies, {SINGULAR}")
        return rounding


@dataclass(frozen=True, eq=False)
class _PowerTailed(LineDensity):
    """A marginal whose moments of order `tail_index` and above diverge.

    They are given as infinite where the tail shows. A tail that lies below the quadrature's
    error, as when the data rule out a long length scale by a hundred nats, does not count.
    """

    tail_index: float = np.inf

    def mean(self) -> float:
        return np.inf if self._diverges(1) else super().mean()

    def std(self) -> float:
        return np.inf if self._diverges(2) else super().std()

    def _diverges(self, order: int) -> bool:
        median, far, farthest = self.line_quantile([0.5, 1 - 1e-3, 1 - 1e-4])
        # Between the two quantiles a power tail falls tenfold over a stretch of log(10) / index.
        shows = farthest - far > np.log(10) / (3 * self.tail_index) and farthest - median > 2
        return self.tail_index <= order and shows
