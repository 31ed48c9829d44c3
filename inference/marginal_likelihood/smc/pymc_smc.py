"""Run ``pm.sample_smc`` as it comes, so that its estimate can be set beside ours."""

import os

import numpy as np
import pymc as pm

from exactbayes.inference.marginal_likelihood.record import Check, Estimate
from exactbayes.inference.trace import pooled_draws
from exactbayes.models.core.protocol import Draws

_UNCHECKED = (
    "pm.sample_smc can be off by many times the spread of its chains, even on a regression: "
    "compare with method='smc'"
)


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
    unchecked = Check("standard error", "not run", _UNCHECKED)
    return Estimate(estimates.mean(), error, (unchecked,)), pooled_draws(idata)
