"""Choose between the dense and the O(n) route, and refuse what neither can do."""

from typing import Literal

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact.covariance import covariance_matrix, expand
from exactbayes.models.gp.exact.dense import Dense, normal_draws
from exactbayes.models.gp.exact.markov_paths import markov_paths
from exactbayes.models.gp.exact.solver import Solver
from exactbayes.models.gp.layout import KernelLayout
from exactbayes.models.gp.specification import MAX_INTEGRATED_ROWS, ProcessSpecification
from exactbayes.models.priors.scale import ScalePrior

MAX_DENSE_ROWS = 15_000  # 1.8 GB for each matrix
# With fewer rows, the job on the dense route is over before numba has loaded the filter.
FILTER_REPAYS_FROM = {"evaluate": 1000, "optimize": 250, "integrate": 1}
_LINEAR_TIME = "a sum of Matern, Brownian, Linear, Constant and WhiteNoise kernels in one input"


def choose_solver(
    model: ProcessSpecification, job: Literal["evaluate", "optimize", "integrate"]
) -> Solver:
    """Return the faster of the solvers that the kernel allows."""
    n = len(model.y)
    if model.layout.is_markov and n >= FILTER_REPAYS_FROM[job]:
        from exactbayes.models.gp.exact.state_space import StateSpace

        return StateSpace.of(model)
    instead = f"Use fewer rows, or {_LINEAR_TIME}, which takes O(n)."
    check_dense_rows("x", n, instead)
    if job == "integrate":
        check_dense_rows(
            "x", n, f"{instead} Or let optimize() choose numbers.", MAX_INTEGRATED_ROWS
        )
    return Dense.of(model)


def solver_for_paths(model: ProcessSpecification, solver: Solver, grid: Array) -> Solver:
    """Return the solver to draw paths with, where the grid counts as much as the data."""
    repays = _is_markov_grid(model.layout, grid) and len(grid) >= FILTER_REPAYS_FROM["evaluate"]
    return choose_solver(model, "integrate") if repays else solver


def prior_draws(layout: KernelLayout, x: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw (count, m) zero-mean paths, each with its own draw of any free hyperparameters."""
    terms, settings = expand(layout), layout.settings

    def draw(size: int) -> Array:
        values = np.array(
            [s.ppf(rng.random()) if isinstance(s, ScalePrior) else s for s in settings]
        )
        if _is_markov_grid(layout, x):
            return markov_paths(terms, values, x[:, 0], size, rng)
        joint = covariance_matrix(terms, values, x)
        return normal_draws(joint, float(joint.diagonal().max()), size, rng)

    is_free = any(isinstance(setting, ScalePrior) for setting in settings)
    return np.vstack([draw(1) for _ in range(count)]) if is_free else draw(count)


def check_dense_rows(name: str, rows: int, instead: str, limit: int = MAX_DENSE_ROWS) -> None:
    """Refuse a covariance matrix that is too large, before anything is allocated."""
    if rows > limit:
        raise ValueError(
            f"{name} has {rows:,} rows, and this needs their dense covariance matrix "
            f"({8e-9 * rows**2:.3g} GB), for which the limit is {limit:,} rows. {instead}"
        )


def _is_markov_grid(layout: KernelLayout, grid: Array) -> bool:
    """Say whether paths take O(m), and refuse a grid that is too fine for those that do not."""
    if not layout.is_markov:
        check_dense_rows("new", len(grid), f"Use a coarser grid, or {_LINEAR_TIME}.")
    return layout.is_markov
