"""Two estimates for comparison, whose errors cannot be checked: Laplace's, and PyMC's own SMC."""

import os

import numpy as np
import pymc as pm

from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.modes.mode_search import search_modes
from exactbayes.inference.marginal_likelihood.record import N_DRAWS, Check, Estimate
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.trace import pooled_draws
from exactbayes.models.core.types import Array, Draws


def laplace(
    path: TemperingPath, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    """Return the mass of the normal approximation at the heaviest peak, and draws from it."""
    peaks = search_modes(path, effort.for_search(path), rng, fewest=4)
    if not (peak := next((each for each in peaks if each.converged), None)):
        raise ValueError("the posterior has no smooth peak for method='laplace': use method='smc'")
    fault = "Laplace's method is an approximation, and its error is unknown"
    unchecked = Check("standard error", "not run", fault)
    points = peak.to_points(rng.standard_normal((N_DRAWS, path.dim)))
    return Estimate(peak.log_mass, np.nan, (unchecked,)), points


def run_pymc_smc(model: pm.Model, chains: int, rng: np.random.Generator) -> tuple[Estimate, Draws]:
    """Return the mean of the chains' estimates with its standard error, and their draws."""
    idata = pm.sample_smc(
        model=model,
        chains=chains,
        cores=min(chains, os.cpu_count() or 1),
        random_seed=int(rng.integers(2**31)),
        progressbar=False,
        compute_convergence_checks=False,
    )
    # A row for each chain, as an array or a list, that is NaN until the last stage.
    stages = idata["sample_stats"]["log_marginal_likelihood"].values
    estimates = np.array([row[-1] for row in stages], dtype=float)
    error = estimates.std(ddof=1) / np.sqrt(chains)
    fault = (
        "pm.sample_smc can be off by many times the spread of its chains, even on a regression: "
        "compare with method='smc'"
    )
    unchecked = Check("standard error", "not run", fault)
    return Estimate(estimates.mean(), error, (unchecked,)), pooled_draws(idata)
