"""The posterior of a Gaussian process: in closed form, or averaged over free hyperparameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from exactbayes.models.core.checks import (
    as_array,
    as_count,
    as_generator,
    check_same_rows,
    index_of,
)
from exactbayes.models.core.exact import Exact
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.protocol import Array, Draws, Seed
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.gp.routes import solver_for_covariance, solver_for_paths
from exactbayes.models.gp.solver import SINGULAR, Solver, tolerable_rounding
from exactbayes.models.numerics.mixture import Mixture

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut
    from exactbayes.models.gp.hyperposterior import Hyperposterior
    from exactbayes.models.gp.model import GaussianProcess
    from exactbayes.models.numerics.integral import Integral

_THREADS_PAY = 500  # rows


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GaussianProcessExact(Exact):
    """The evidence and the predictions at fixed hyperparameters, so there are no marginals.

    Wherever a method takes `new`, it is m rows of inputs in the form of the model's `x`.
    """

    model: GaussianProcess
    solver: Solver

    @classmethod
    def of(cls, model: GaussianProcess, solver: Solver) -> GaussianProcessExact:
        """Compute the evidence, and nothing else until it is asked for."""
        (log_evidence,), (rounding,) = solver.log_likelihoods(np.array([model.settings]))
        if not rounding < tolerable_rounding(log_evidence):
            raise ValueError(SINGULAR)
        stated = float(rounding) if rounding > 1e-8 else 0.0
        return cls(
            log_evidence=log_evidence,
            method="closed form",
            error=stated,
            model=model,
            solver=solver,
        )

    def predictive(self, new: Any, *, noise_sd: ArrayLike | None = None) -> Predictive:
        """Return the distributions of the process and of a new observation at each row.

        `noise_sd` is the noise of the new observations, one number or (m,). By default it is the
        model's, or the root mean square of the model's where each row has its own.
        """
        x, (nodes, weights) = self.model.new_inputs(new), self._nodes
        means, variances = np.empty((2, len(x), len(nodes)))
        for k, values in enumerate(nodes):
            means[:, k], variances[:, k] = self.solver.moments(values, x)
        means += self.model.mean_at(x)[:, None]
        variances = variances.clip(min=0)
        noise = nodes[:, -1] if noise_sd is None else _new_noise(noise_sd, new, len(x))
        return Predictive(
            Mixture(means, np.sqrt(variances), weights=weights),
            Mixture(means, np.sqrt(variances + noise**2), weights=weights),
        )

    def predict(
        self, new: Any, prob: float = 0.95, *, noise_sd: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Tabulate `predictive`: ``mean``, ``sd_latent``, ``sd_observed`` and both intervals."""
        return indexed_like(new, self.predictive(new, noise_sd=noise_sd).table(prob))

    def covariance(self, new: Any) -> Array:
        """Return the posterior covariance of the process between the rows, (m, m)."""
        x, (nodes, weights) = self.model.new_inputs(new), self._nodes
        solver = solver_for_covariance(self.solver, len(x))
        means = np.array([self.solver.moments(values, x)[0] for values in nodes])
        means -= weights @ means
        total = means.T * weights @ means
        for values, weight in zip(nodes, weights, strict=True):
            total += weight * solver.covariance(values, x)
        return total

    def paths(self, new: Any, count: int = 1, *, seed: Seed = None) -> Array:
        """Draw `count` independent posterior paths of the process, (count, m)."""
        x, rng = self.model.new_inputs(new), as_generator(seed)
        solver = solver_for_paths(self.solver, len(x))
        nodes, weights = self._nodes
        chosen = rng.choice(len(nodes), as_count("count", count), p=weights)
        paths = np.empty((len(chosen), len(x)))
        for k, size in zip(*np.unique(chosen, return_counts=True), strict=True):
            paths[chosen == k] = solver.paths(nodes[k], x, size, rng)
        return paths + self.model.mean_at(x)

    def loo(self) -> LeaveOneOut:
        """Return each observation's prediction from all the others, as ``az.compare`` takes it."""
        from exactbayes.models.core.loo import leave_one_out

        log_density, miss, variance, fitted = self._left_out()
        return leave_one_out(
            log_density=log_density,
            mean=self.model.y - miss,
            sd=np.sqrt(variance),
            fitted_log_density=fitted,
            index=self.model.index,
        )

    def map(self) -> pd.Series:
        """Return the joint posterior mode of the free hyperparameters, in their own units."""
        return pd.Series(dtype=float)

    def _left_out(self) -> tuple[Array, Array, Array, Array]:
        from exactbayes.models.gp.cross_validation import at_fixed_values

        return at_fixed_values(self.solver, np.array(self.model.settings))

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        """Values of all the hyperparameters, (k, n_settings), and their probabilities, (k,)."""
        return np.array([self.model.settings]), np.ones(1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IntegratedExact(GaussianProcessExact):
    """The same with the free hyperparameters integrated out; the marginals are theirs."""

    posterior: Hyperposterior
    integral: Integral

    @classmethod
    def of(cls, model: GaussianProcess, solver: Solver) -> IntegratedExact:
        from exactbayes.models.gp.hyperposterior import Hyperposterior
        from exactbayes.models.numerics.lazy import LazyMarginals

        posterior = Hyperposterior(
            solver, model.settings, list(model.free.values()), model.noise_floor
        )
        # Threads cannot speed up small matrices, and on a busy machine they wait for each other.
        with threadpool_limits(1 if len(model.y) < _THREADS_PAY else None):
            integral = posterior.integrate()
        builders = {
            name: partial(posterior.marginal, integral, axis)
            for axis, name in enumerate(model.free)
        }
        return cls(
            marginals=LazyMarginals(builders),
            log_evidence=integral.log_integral,
            method=integral.method,
            error=integral.error,
            effective_draws=integral.effective_draws,
            model=model,
            solver=solver,
            posterior=posterior,
            integral=integral,
        )

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        return dict(zip(self.model.free, np.exp(self.integral.draw(size, rng)).T, strict=True))

    def map(self) -> pd.Series:
        from exactbayes.models.gp.hyperposterior import Density

        density = Density(
            self.solver, self.posterior.settings, self.posterior.free, self.model.noise_floor
        )
        start = self.integral.points[self.integral.weights.argmax()]
        modes = [*density.climb(start), *density.modes(6, np.random.default_rng(0))]
        best = max(modes, key=lambda mode: mode.height)
        return pd.Series(np.exp(best.point), index=list(self.model.free))

    def _left_out(self) -> tuple[Array, Array, Array, Array]:
        from exactbayes.models.gp.cross_validation import integrated

        return integrated(self.posterior, self.integral)

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        from exactbayes.models.gp.few_nodes import few_nodes

        points, weights = few_nodes(self.integral)
        return self.posterior.values(points), weights


def _new_noise(noise_sd: ArrayLike, new: Any, rows: int) -> Array:
    noise = as_array("noise_sd", noise_sd).reshape(-1, 1)
    if len(noise) not in (1, rows) or (noise < 0).any():
        raise ValueError(
            f"noise_sd must be one number of at least 0, or one for each of {rows} rows"
        )
    if len(noise) > 1 and index_of(new) is not None:
        check_same_rows(new=new, noise_sd=noise_sd)
    return noise
