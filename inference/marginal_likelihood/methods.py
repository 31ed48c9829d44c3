"""The front door: choose a method, and turn its result into an `Evidence`."""

from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from exactbayes.inference.marginal_likelihood.priors import Potentials
from exactbayes.inference.marginal_likelihood.record import Evidence
from exactbayes.inference.marginal_likelihood.smc import N_DRAWS, Settings, integrate
from exactbayes.inference.marginal_likelihood.target import FromPrior, FromProposal, Target
from exactbayes.inference.trace import as_pymc, posterior_tree
from exactbayes.models.checks import as_count, as_positive, check_known
from exactbayes.models.protocol import Family, Model, Seed


def evidence(
    model: Model | pm.Model,
    method: str = "smc",
    *,
    seed: Seed = None,
    idata: xr.DataTree | None = None,
    potentials: Potentials = None,
    precision: float | None = None,
    max_evaluations: int | None = None,
    runs: int = 2,
    executor: Executor | None = None,
) -> Evidence:
    """Estimate a model's log marginal likelihood, with its standard error."""
    check_known("method", method, ("smc",))
    settings = Settings(
        None if precision is None else as_positive("precision", precision),
        None if max_evaluations is None else as_count("max_evaluations", max_evaluations),
        as_count("runs", runs, minimum=2),
        executor,
    )
    rng = np.random.default_rng(seed)
    form = model.sampling_form() if isinstance(model, Family) else None
    with threadpool_limits(1), np.errstate(all="ignore"):
        target = Target(form.model, "likelihood") if form else Target(as_pymc(model), potentials)
        if not target.batched.dim:
            points = np.empty((N_DRAWS, 0))
            value, error, fault = target.log_joint(points[:1])[0], 0.0, None
        elif target.sampler:
            path = FromPrior(target.layout, target.densities, target.sampler)
            value, error, fault, points, _ = integrate(path, settings, rng)
        else:
            start = FromProposal(target.layout, target.prior_alone(), target.rough_prior(rng))
            mass = integrate(start, settings, rng)
            path = FromProposal(target.layout, target.densities, mass.proposal)
            value, error, fault, points, _ = integrate(path, settings, rng)
            value, error = value - mass.log_value, np.hypot(error, mass.error)
            fault = fault or mass.fault
        draws = target.variables(points, rng)
    draws = form.restore(draws, rng) if form else draws
    chains = {name: x.reshape(4, -1, *x.shape[1:]) for name, x in draws.items()}
    reason = fault or target.caveat
    return Evidence(
        float(value), float(error), not reason, reason, method, posterior_tree(model, chains)
    )
