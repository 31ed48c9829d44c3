"""The posterior of a Gaussian process at fixed hyperparameters, in closed form."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core import checks
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Exact
from exactbayes.models.core.types import Array, Draws, Seed
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.gp.exact import routes
from exactbayes.models.gp.exact.covariance import Terms
from exactbayes.models.gp.exact.dense import Dense
from exactbayes.models.gp.exact.solver import SINGULAR, Solver, tolerable_rounding
from exactbayes.models.gp.specification import ProcessSpecification
from exactbayes.models.numerics.mixture import Mixture

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GaussianProcessExact(Exact):
    """The evidence and the predictions, averaged over any free hyperparameters.

    Wherever a method takes `new`, it is m rows of inputs in the form of the model's `x`.
    """

    model: ProcessSpecification
    solver: Solver

    def predictive(self, new: Any, *, noise_sd: ArrayLike | None = None) -> Predictive:
        """Return the distributions of the process and of a new observation at each row.

        `noise_sd` is the noise of the new observations, one number or (m,). By default it is the
        model's, or the root mean square of the model's where each row has its own.
        """
        x, (nodes, weights) = self.model.new_inputs(new), self._nodes
        means, variances = self._moments(x, self.solver.terms)
        means += self.model.mean_at(x)[:, None]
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

    def components(self, new: Any, prob: float = 0.95) -> dict[str, pd.DataFrame]:
        """Tabulate the posterior of each summand of the kernel, under a name like ``"1: Matern"``.

        The columns are ``mean``, ``sd``, ``lower`` and ``upper``. The means add up to that of
        `predict`, less the prior mean.
        """
        x, tail = self.model.new_inputs(new), (1 - checks.as_probability("prob", prob)) / 2
        tables = {}
        for number, term in enumerate(self.solver.terms, start=1):
            means, variances = self._moments(x, [term])
            part = Mixture(means, np.sqrt(variances), weights=self._nodes[1])
            lower, upper = part.ppf(np.array([[tail], [1 - tail]]))
            table = {"mean": part.mean(), "sd": part.std(), "lower": lower, "upper": upper}
            name = " * ".join(leaf.kind for leaf in term.factors) or "Constant"
            tables[f"{number}: {name}"] = indexed_like(new, pd.DataFrame(table))
        return tables

    def modes(self) -> pd.DataFrame:
        """List the separate modes that hold 1% or more of the posterior, the heaviest first.

        The columns are ``probability``, and each free hyperparameter's median within the mode.
        """
        return pd.DataFrame({"probability": [1.0]})

    def describe_modes(self) -> str:
        """Say that the posterior has several modes and where they differ most, or else nothing."""
        if len(modes := self.modes()) == 1:
            return ""
        name = list(self.model.free)[np.log(modes.to_numpy()[:, 1:]).std(axis=0).argmax()]
        places = map("{:.3g} ({:.0%})".format, modes[name], modes["probability"])
        return (
            f"The posterior has {len(modes)} modes, with {name} near {', '.join(places)}. "
            "Summaries and predictions average over them."
        )

    def covariance(self, new: Any) -> Array:
        """Return the posterior covariance of the process between the rows, (m, m)."""
        x, (nodes, weights) = self.model.new_inputs(new), self._nodes
        routes.check_dense_rows("new", len(x), "predict() gives the variances alone.")
        # The filter makes a pass for every new row.
        is_short = len(self.model.y) < routes.FILTER_REPAYS_FROM["optimize"]
        solver = Dense.of(self.model) if is_short else self.solver
        means = self._moments(x, self.solver.terms)[0].T
        means -= weights @ means
        total = means.T * weights @ means
        for values, weight in zip(nodes, weights, strict=True):
            total += weight * solver.covariance(values, x)
        return total

    def paths(self, new: Any, count: int = 1, *, seed: Seed = None) -> Array:
        """Draw `count` independent posterior paths of the process, (count, m)."""
        x, rng = self.model.new_inputs(new), checks.as_generator(seed)
        solver, (nodes, weights) = routes.solver_for_paths(self.model, self.solver, x), self._nodes
        chosen = rng.choice(len(nodes), checks.as_count("count", count), p=weights)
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

    def log_density(self, draws: Draws) -> Array:
        """Return the joint log posterior, (m,), at values of the free hyperparameters by name."""
        return np.zeros(1)  # the posterior of no variables is certain

    def _moments(self, x: Array, terms: Terms) -> tuple[Array, Array]:
        """Return the posterior means and variances of a sum of terms, each (m, n_nodes)."""
        each = [self.solver.moments(values, x, terms) for values in self._nodes[0]]
        means, variances = np.stack(each, axis=-1)
        return means, variances.clip(min=0)

    def _left_out(self) -> tuple[Array, ...]:
        return self.solver.leave_one_out(np.array(self.model.settings))

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        """Values of all the hyperparameters, (k, n_settings), and their probabilities, (k,)."""
        return np.array([self.model.settings]), np.ones(1)


def closed_form(model: ProcessSpecification, solver: Solver) -> GaussianProcessExact:
    """Compute the evidence at fixed hyperparameters, and nothing else until it is asked for."""
    (log_evidence,), (rounding,) = solver.log_likelihoods(np.array([model.settings]))
    if not rounding < tolerable_rounding(log_evidence):
        raise ValueError(SINGULAR)
    error = float(rounding) if rounding > 1e-8 else 0.0
    return GaussianProcessExact(
        log_evidence=log_evidence, method="closed form", error=error, model=model, solver=solver
    )


def _new_noise(noise_sd: ArrayLike, new: Any, rows: int) -> Array:
    noise = checks.as_array("noise_sd", noise_sd).reshape(-1, 1)
    if len(noise) not in (1, rows) or (noise < 0).any():
        raise ValueError(
            f"noise_sd must be one number of at least 0, or one for each of {rows} rows"
        )
    if len(noise) > 1 and checks.index_of(new) is not None:
        checks.check_same_rows(new=new, noise_sd=noise_sd)
    return noise
