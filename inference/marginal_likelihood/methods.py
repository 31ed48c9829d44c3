"""The front door: choose a method, and turn its result into an `Evidence`."""

from concurrent.futures import Executor
from contextlib import suppress

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from exactbayes.inference.marginal_likelihood.bridge import bridge_sample
from exactbayes.inference.marginal_likelihood.collapsed import NotIntegrable
from exactbayes.inference.marginal_likelihood.edges import is_near_rounding, undefined_nearby
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.normalisation import path_and_prior_mass
from exactbayes.inference.marginal_likelihood.paths import FromProposal, Path
from exactbayes.inference.marginal_likelihood.priors import (
    Potentials,
    check_no_point_mass,
    check_proper,
)
from exactbayes.inference.marginal_likelihood.pymc_smc import run_pymc_smc
from exactbayes.inference.marginal_likelihood.record import Estimate, Evidence
from exactbayes.inference.marginal_likelihood.scouting import scout
from exactbayes.inference.marginal_likelihood.smc import N_DRAWS, integrate
from exactbayes.inference.marginal_likelihood.target import Target
from exactbayes.inference.marginal_likelihood.terms import Terms
from exactbayes.inference.trace import as_pymc, posterior_tree
from exactbayes.models.checks import as_count, as_generator, as_positive, check_known
from exactbayes.models.protocol import Array, Draws, Family, Model, Seed

MAX_DIM = 500
_CHAINS = 4  # that the draws are laid out in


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
    """Estimate a model's log marginal likelihood, with an error that holds or a reason why not.

    Parameters
    ----------
    model
        One of this library's models, or any ``pm.Model`` with proper priors. Finite discrete
        variables are summed out. A prior that does not integrate to one, such as one with the
        ``ordered`` transform, is divided by its measured mass.
    method
        ``"smc"``: tempered SMC, then importance sampling. ``"bridge"``: bridge sampling from
        `idata`. ``"laplace"``: the normal approximation at the highest peak. ``"pymc-smc"``:
        ``pm.sample_smc``, for comparison. The last two are never called reliable.
    idata
        Posterior draws for ``method="bridge"``, as ``pm.sample`` returns them.
    potentials
        Whether the model's Potentials are ``"likelihood"`` or ``"prior"``: one word for all, or
        a word for each name. Unless this is stated they count as likelihood, and the result is
        not reliable, except where a single Potential is the only place for data.
    precision
        The standard error to reach. By default the aim is 0.004, or 0.015 for a costly model.
    max_evaluations
        The budget of likelihood evaluations, passed by at most a few sweeps of the particles.
        The default is scaled to the model's cost.
    runs
        The number of independent runs, which check each other.
    executor
        Does the runs, such as Dask's ``Client.get_executor()``. It does not change the result.

    Raises
    ------
    ImproperPriorError
        If a prior is flat, so that the evidence is not defined.
    """
    check_known("method", method, ("smc", "bridge", "laplace", "pymc-smc"))
    if (idata is None) == (method == "bridge"):
        raise ValueError("idata, the draws from pm.sample, goes with method='bridge' and no other")
    effort = Effort(
        None if precision is None else as_positive("precision", precision),
        None if max_evaluations is None else as_count("max_evaluations", max_evaluations),
        as_count("runs", runs, minimum=2),
        executor,
    )
    rng, ours = as_generator(seed), isinstance(model, Family)
    pymc_model = as_pymc(model)
    check_proper(pymc_model)  # as stated: a sampling form may have integrated a flat prior out
    check_no_point_mass(pymc_model)
    form = model.sampling_form() if isinstance(model, Family) and method == "smc" else None
    sampled = (form.continuous or form.model) if form else pymc_model
    if method == "pymc-smc" and pymc_model.free_RVs:
        estimate, draws = run_pymc_smc(pymc_model, effort.runs, rng)
        return _record(estimate, method, _tree(pymc_model, draws, effort.runs))
    # BLAS threads would only contend with the runs' own, and would change the rounding.
    with threadpool_limits(1), np.errstate(all="ignore"):
        terms = Terms(sampled, "likelihood" if ours else potentials, trusted=bool(form))
        if idata is not None:
            return _record(_estimate(Target(terms), method, idata, effort, rng)[0], method, idata)
        estimate, draws = _estimate_and_draw(terms, method, effort, rng)
    draws = form.restore(draws, rng) if form else draws
    return _record(estimate, method, _tree(pymc_model, draws, _CHAINS))


def _estimate_and_draw(
    terms: Terms, method: str, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Draws]:
    """Integrate out what is normal; sample it with the rest where that fails."""

    def sample(target: Target) -> tuple[Estimate, Draws]:
        estimate, points = _estimate(target, method, None, effort, rng)
        return estimate, target.variables(points, rng)

    if method == "smc" and (normal := terms.conditionally_normal()):
        with suppress(NotIntegrable):
            return sample(Target(terms, normal))
    return sample(Target(terms))


def _estimate(
    target: Target, method: str, idata: xr.DataTree | None, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    """Return the log evidence, and posterior points unless `idata` has them."""
    points: Array = np.empty((N_DRAWS, 0))
    if not target.dim:
        log_prior, log_joint = target.densities(points[:1])[0], target.log_joint(points[:1])
        return Estimate((log_joint - log_prior).item(), 0.0, target.terms.caveat), points
    if target.dim > MAX_DIM and idata is None:
        raise ValueError(
            f"model has {target.dim} continuous parameters, and method={method!r} takes at "
            f"most {MAX_DIM}: integrate some out, or use method='bridge'"
        )
    path, prior_mass = path_and_prior_mass(target, effort.for_half(), rng)
    if prior_mass.error:
        effort = effort.for_half()
    if idata is not None:
        joint = bridge_sample(target, path, idata, effort, rng)
    elif method == "laplace":
        joint, points = _laplace(path, effort, rng)
    else:
        joint, points = _smc(target, path, effort, rng)
    if idata is None and not target.confirm(points):
        return _estimate(target, method, idata, effort, rng)
    fault = prior_mass.fault or joint.fault or target.terms.caveat
    error = np.hypot(joint.error, prior_mass.error)
    return Estimate(joint.log_value - prior_mass.log_value, error, fault), points


def _smc(
    target: Target, path: Path, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    joint, points, proposal = integrate(path, effort, rng)
    if is_near_rounding(target, points):  # prior draws do not go on there, as the weights assume
        joint, points, _ = integrate(
            FromProposal(path.layout, path.densities, proposal), effort, rng
        )
    return joint._replace(fault=undefined_nearby(target, points) or joint.fault), points


def _laplace(path: Path, effort: Effort, rng: np.random.Generator) -> tuple[Estimate, Array]:
    peaks = [peak for peak in scout(path, effort.scouting(path), rng, fewest=4) if peak.converged]
    if not peaks:
        raise ValueError("the posterior has no smooth peak for method='laplace': use method='smc'")
    fault = "Laplace's method is an approximation, and its error is unknown"
    return Estimate(peaks[0].log_mass, np.nan, fault), peaks[0].draw(N_DRAWS, rng)


def _tree(model: pm.Model, draws: Draws, n_chains: int) -> xr.DataTree:
    chains = {
        name: x.reshape(n_chains, len(x) // n_chains, *x.shape[1:]) for name, x in draws.items()
    }
    return posterior_tree(model, chains)


def _record(estimate: Estimate, method: str, idata: xr.DataTree) -> Evidence:
    log_value, error, fault = estimate
    return Evidence(float(log_value), float(error), fault is None, fault, method, idata)
