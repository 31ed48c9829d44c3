"""The posterior of a Gaussian process with its free hyperparameters integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from exactbayes.models.core.checks import check_known
from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gp.exact.fixed import GaussianProcessExact
from exactbayes.models.gp.exact.hyperposterior import Hyperposterior
from exactbayes.models.gp.exact.routes import choose_solver
from exactbayes.models.gp.specification import ProcessSpecification
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.thinning import thin

_THREADS_PAY = 500  # rows; on smaller matrices threads only wait for each other
_LOO_SECONDS = 0.5  # of likelihoods; the diagonal of the inverse costs a few times that
_MAX_SPREAD = 10.0  # reweighting that leaves a tenth of the effective nodes is not trusted
_SLIGHT_MODE = 0.01  # of the posterior: too little to show in a 95% interval
_VALLEY = 0.5  # nats; two peaks with a shallower dip between them are one ridge


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IntegratedExact(GaussianProcessExact):
    """The marginals are those of the free hyperparameters."""

    posterior: Hyperposterior
    integral: Integral

    @classmethod
    def of(cls, model: ProcessSpecification, plausible: Array) -> Self:
        """Integrate, looking for modes among the `plausible` values."""
        solver, free = choose_solver(model, "integrate"), list(model.free.values())
        posterior = Hyperposterior(solver, model.settings, free, plausible, model.noise_floor)
        with (
            threadpool_limits(1 if len(model.y) < _THREADS_PAY else None),
            progress("Integrating the hyperparameters") as advance,
        ):
            integral = posterior.integrate(advance)
        builders = {n: partial(posterior.marginal, integral, k) for k, n in enumerate(model.free)}
        return cls(
            marginals=LazyMarginals(builders),
            log_evidence=integral.log_integral,
            method=integral.method,
            error=integral.error,
            # What makes the evidence unsure, as an emulator or rounding does, blurs these too.
            effective_draws=1 / (1 / integral.effective_draws + integral.error**2),
            model=model,
            solver=solver,
            posterior=posterior,
            integral=integral,
        )

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        return dict(zip(self.model.free, np.exp(self.integral.draw(size, rng)).T, strict=True))

    def log_density(self, draws: Draws) -> Array:
        for name in self.model.free:
            check_known("variable of draws", name, draws.keys())
        with np.errstate(divide="ignore"):
            points = np.log(np.column_stack([draws[name] for name in self.model.free]).clip(0))
        return replace(self.posterior, jacobian=False).heights(points) - self.integral.log_integral

    def map(self) -> pd.Series:
        density = replace(self.posterior, jacobian=False)
        start = self.integral.points[self.integral.weights.argmax()]
        modes = [*density.climb(start), *density.modes(6, np.random.default_rng(0))]
        best = max(modes, key=lambda mode: mode.height)
        return pd.Series(np.exp(best.location), index=list(self.model.free))

    def modes(self) -> pd.DataFrame:
        points, weights, part = self.integral.points, self.integral.weights, self.integral.part

        def median(parts: list[int]) -> Array:
            own = np.isin(part, parts)
            return np.quantile(points[own], 0.5, 0, weights=weights[own], method="inverted_cdf")

        def are_joined(one: int, other: int) -> bool:
            heights = self.posterior.heights(np.linspace(median([one]), median([other]), 20))
            return bool(heights.min() > heights[[0, -1]].min() - _VALLEY)

        masses = np.bincount(part, weights)
        groups: dict[int, list[int]] = {}  # the integral's peaks, by the heaviest that they join
        for k in np.argsort(-masses)[: (masses > _SLIGHT_MODE / 10).sum()].tolist():
            groups.setdefault(next((j for j in groups if are_joined(j, k)), k), []).append(k)
        rows = [[masses[parts].sum(), *np.exp(median(parts))] for parts in groups.values()]
        table = pd.DataFrame(sorted(rows, reverse=True), columns=["probability", *self.model.free])
        return table[table["probability"] >= _SLIGHT_MODE]

    def _left_out(self) -> tuple[Array, ...]:
        """Average over the hyperparameters given the other rows.

        That posterior is the full one divided by the row's density given the others. Where the
        division moves it far, as for an outlier, the other rows are integrated afresh.
        """
        size = int(np.clip(_LOO_SECONDS / self.solver.cost, 200, 5000))
        log_density, miss, variance, fitted, spread = self._reweighted(*self.integral.rule(size))
        for row in np.flatnonzero(spread > _MAX_SPREAD).tolist() if len(miss) > 1 else ():
            others = replace(self.posterior, solver=self.solver.without(row)).integrate()
            log_density[row] = self.integral.log_integral - others.log_integral
            points, weights = others.rule(size)
            each = map(self.solver.leave_one_out, self.posterior.values(points))
            misses, variances = np.array([(parts[1][row], parts[2][row]) for parts in each]).T
            miss[row] = weights @ misses
            variance[row] = weights @ (variances + (misses - miss[row]) ** 2)
        return log_density, miss, variance, fitted

    def _reweighted(self, points: Array, weights: Array) -> tuple[Array, ...]:
        """Accumulate node by node, in O(n) memory. The last array is E[ratio²] / E[ratio]²."""
        total: Any = -np.inf
        squares = fitted = total
        miss = second_moment = np.zeros(len(self.model.y))
        for values, log_weight in zip(self.posterior.values(points), np.log(weights), strict=True):
            log_density, node_miss, variance, node_fitted = self.solver.leave_one_out(values)
            total = np.logaddexp(total, log_weight - log_density)
            squares = np.logaddexp(squares, log_weight - 2 * log_density)
            fitted = np.logaddexp(fitted, log_weight + node_fitted)
            share = np.exp(log_weight - log_density - total)
            miss = miss + share * (node_miss - miss)
            second_moment = second_moment + share * (variance + node_miss**2 - second_moment)
        return -total, miss, second_moment - miss**2, fitted, np.exp(squares - 2 * total)

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        points, weights = thin(self.integral.points, self.integral.weights)
        return self.posterior.values(points), weights
