"""Choose between the dense and the O(n) route, and refuse what neither can do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp.covariance import covariance_matrix, variances
from exactbayes.models.gp.dense import Dense, normal_draws
from exactbayes.models.gp.layout import Layout
from exactbayes.models.gp.markov_paths import markov_paths
from exactbayes.models.gp.solver import (
    MAX_DENSE_ROWS,
    Solver,
    check_dense_rows,
    is_markov,
)
from exactbayes.models.priors.scale import ScalePrior

if TYPE_CHECKING:
    from exactbayes.models.gp.model import GaussianProcess

# Integrating and sampling factor the matrix some ten thousand times.
MAX_INTEGRATED_ROWS = 3000
# With fewer rows, the job on the dense route is over before numba has loaded the filter.
_FILTER_REPAYS_FROM = {"evaluate": 1000, "optimize": 250, "integrate": 1}
_LINEAR_TIME = "a sum of Matern, Brownian, Linear, Constant and WhiteNoise kernels in one input"
_COARSER = f"Use a coarser grid, or {_LINEAR_TIME}."


def choose_solver(
    model: GaussianProcess, job: Literal["evaluate", "optimize", "integrate"]
) -> Solver:
    """Return the faster of the solvers that the kernel allows."""
    n = len(model.y)
    if is_markov(model.layout, model.x) and n >= _FILTER_REPAYS_FROM[job]:
        from exactbayes.models.gp.state_space import StateSpace

        return StateSpace(model.layout, model.x, model.residual, model.noise_shape)
    instead = f"Use fewer rows, or {_LINEAR_TIME}, which takes O(n)."
    check_dense_rows("x", n, instead, MAX_DENSE_ROWS)
    if job == "integrate":
        check_dense_rows(
            "x", n, f"{instead} Or let optimize() choose numbers.", MAX_INTEGRATED_ROWS
        )
    return Dense(model.layout, model.x, model.residual, model.noise_shape)


def solver_for_paths(solver: Solver, grid_rows: int) -> Solver:
    """Return the solver to draw paths with, where the grid counts as much as the data."""
    if is_markov(solver.layout, solver.x) and grid_rows >= _FILTER_REPAYS_FROM["evaluate"]:
        from exactbayes.models.gp.state_space import StateSpace

        return StateSpace(solver.layout, solver.x, solver.y, solver.noise_shape)
    check_dense_rows("new", grid_rows, _COARSER)
    return solver


def solver_for_covariance(solver: Solver, grid_rows: int) -> Solver:
    """Return the solver for a joint covariance; the filter makes a pass for every new row."""
    check_dense_rows("new", grid_rows, "predict() gives the variances alone.")
    if len(solver.y) < _FILTER_REPAYS_FROM["optimize"]:
        return Dense(solver.layout, solver.x, solver.y, solver.noise_shape)
    return solver


def check_sampled_rows(n: int) -> None:
    """Refuse a PyMC model, always dense, that no sampler would finish."""
    instead = "That is the limit for PyMC and the samplers: use exact() or optimize() alone."
    check_dense_rows("x", n, instead, MAX_INTEGRATED_ROWS)


def prior_draws(layout: Layout, x: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw (count, m) zero-mean paths, each with its own draw of any free hyperparameters."""
    if any(isinstance(setting, ScalePrior) for setting in layout.settings):
        each = [_drawn(layout, rng) for _ in range(count)]
        return np.vstack([prior_draws(fixed, x, 1, rng) for fixed in each])
    values = np.array(layout.settings)
    if is_markov(layout, x):
        return markov_paths(layout, values, x[:, 0], count, rng)
    check_dense_rows("new", len(x), _COARSER)
    joint = covariance_matrix(layout, values, x)
    return normal_draws(joint, variances(layout, values, x), count, rng)


def _drawn(layout: Layout, rng: np.random.Generator) -> Layout:
    return layout.with_settings(
        [float(s.ppf(rng.random())) if isinstance(s, ScalePrior) else s for s in layout.settings]
    )
