"""The posterior of the free hyperparameters, integrated over their logarithms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact.search import LikelihoodSurface
from exactbayes.models.gp.exact.solver import SINGULAR, tolerable_rounding
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.line import EXP, LineDensity
from exactbayes.models.priors.scale import HalfCauchy, InverseGamma

_TOLERANCE = 1e-5  # of the log evidence; the marginals and predictions need points this dense
_SECONDS = 4.0  # of likelihoods that are always worth spending on accuracy
_COSTLY = 10.0  # seconds of likelihoods, a few times what an emulator of them takes
_EMULATED = range(5, 13)  # free hyperparameters: fewer get a lattice, and more defeat the emulator
_MAX_EVALUATIONS = 400_000  # however cheap they are, as each takes memory
_NUDGE = 1e-7  # relative: it changes every rounding, and its square is itself a rounding error


@dataclass(frozen=True, eq=False)
class Hyperposterior(LikelihoodSurface):
    """The log joint density, of the logarithms or without `jacobian` in the caller's units."""

    jacobian: bool = True

    def log_priors(self, points: Array) -> Array:
        priors: list[Any] = [self.settings[position] for position in self.free]
        each = [prior.logpdf(x) for prior, x in zip(priors, np.exp(points).T, strict=True)]
        return np.column_stack(each) + (points if self.jacobian else 0)

    def integrate(self, advance: Callable[[float], None] = lambda _: None) -> Integral:
        """Integrate around every mode that a search finds; the error includes rounding."""
        # A wide survey: a mode that is missed would make the evidence silently wrong.
        modes = self.with_swapped_terms(self.modes(16, np.random.default_rng(0), surveyed=40))
        starts = np.array([mode.location for mode in modes])
        least = {1: 500, 2: 3000, 3: 10_000}.get(len(self.free), 30_000)
        budget = int(np.clip(_SECONDS / self.solver.cost, least, _MAX_EVALUATIONS))
        costly = budget * self.solver.cost > _COSTLY and len(self.free) in _EMULATED
        run = partial(
            integrate,
            self.heights,
            starts,
            min_points=min(least, budget // 4),
            costly=costly,
            advance=advance,
        )
        # With little noise, more points would only chase the rounding of the likelihood.
        (rounding,) = self.solver.log_likelihoods(self.values(starts[:1]))[1]
        try:
            integral = run(tolerance=np.clip(rounding / 4, _TOLERANCE, 0.01), budget=budget)
        except ValueError:  # an awkward shape is worth more work than extra digits are
            self._rounding(starts[:1], np.ones(1))
            integral = run(tolerance=0.01, budget=8 * budget)
        return replace(integral, error=np.hypot(integral.error, self._rounding(*integral.rule(32))))

    def marginal(self, integral: Integral, axis: int) -> Marginal:
        """Return one hyperparameter's marginal posterior."""
        density = integral.marginal(integral.points[:, axis], EXP)
        prior = self.settings[self.free[axis]]
        if not isinstance(prior, HalfCauchy | InverseGamma):
            return density
        values = np.tile(self.plausible[0], (2, 1))
        values[:, self.free[axis]] *= [1e3, 1e4]
        near, far = self.solver.log_likelihoods(values)[0]
        # The power at which the likelihood falls as the hyperparameter grows.
        decay = max(0, np.round((near - far) / np.log(10))) if np.isfinite(near - far) else np.inf
        return _power_tailed(density, getattr(prior, "shape", 1) + decay)

    def _rounding(self, points: Array, weights: Array) -> float:
        """Return the standard error that rounding gives the average of the log likelihoods.

        Their bounds would overstate it, since most of it averages out. Second differences over a
        tiny step, in other units of y, hold nothing but rounding, with 6 times its variance.
        """
        values = self.values(points)
        log_likelihoods, bounds = self.solver.log_likelihoods(values)
        if not weights @ bounds < tolerable_rounding(weights @ log_likelihoods) / 20:
            raise ValueError(f"where the hyperparameters' posterior lies, {SINGULAR}")
        if weights @ bounds < _TOLERANCE / 100:
            return 0.0
        rng = np.random.default_rng(0)
        steps = _NUDGE * rng.standard_normal((4, values.shape[1]))
        ahead, behind = (
            np.array([self._in_unit(rng.uniform(1, 2), values * np.exp(s)) @ weights for s in side])
            for side in (steps, -steps)
        )
        return np.sqrt(np.mean((ahead + behind - 2 * weights @ log_likelihoods) ** 2) / 6)

    def _in_unit(self, factor: float, values: Array) -> Array:
        """Return the same log likelihoods, rounded otherwise: from y multiplied by `factor`."""
        last, y = values.shape[1] - 1, self.solver.y
        terms = [term._replace(amplitudes=[*term.amplitudes, last]) for term in self.solver.terms]
        scaled = np.insert(values, last, 1, axis=1)
        scaled[:, last:] *= factor  # one more amplitude in every term, and the noise sd
        solver = replace(self.solver, terms=terms, y=factor * y)
        return solver.log_likelihoods(scaled)[0] + len(y) * np.log(factor)


def _power_tailed(density: LineDensity, index: float) -> Marginal:
    """Make the moments of order `index` and above infinite, where the tail shows.

    A tail that lies below the quadrature's error, as when the data rule out a long length scale by
    a hundred nats, does not count.
    """
    median, far, farthest = density.line_quantile([0.5, 1 - 1e-3, 1 - 1e-4])
    # Between the two quantiles a power tail falls tenfold over a stretch of log(10) / index.
    if index > 2 or farthest - far <= np.log(10) / (3 * index) or farthest - median <= 2:
        return density
    return Lazy(partial(density.mapped, EXP), (density.mean() if index > 1 else np.inf, np.inf))
