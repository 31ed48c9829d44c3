"""The front door: choose a method, and turn its result into an `Evidence`."""

from concurrent.futures import Executor
from contextlib import suppress

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from exactbayes.inference.built_model import AnyModel, as_built
from exactbayes.inference.marginal_likelihood.bridge.sampling import bridge_sample
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.marginalise.normal import NotIntegrable
from exactbayes.inference.marginal_likelihood.modes.mode_search import MODES, scout
from exactbayes.inference.marginal_likelihood.record import Check, Estimate, Evidence
from exactbayes.inference.marginal_likelihood.reliability.edges import (
    EDGES,
    check_edges,
    is_near_rounding,
)
from exactbayes.inference.marginal_likelihood.reliability.penalties import (
    PENALTIES,
    check_penalties,
)
from exactbayes.inference.marginal_likelihood.reliability.singularities import SCALES, check_scales
from exactbayes.inference.marginal_likelihood.smc.pymc_smc import run_pymc_smc
from exactbayes.inference.marginal_likelihood.smc.runs import N_DRAWS, integrate
from exactbayes.inference.marginal_likelihood.target.normalisation import (
    PRIOR_MASS,
    path_and_prior_mass,
)
from exactbayes.inference.marginal_likelihood.target.paths import FromProposal, Path
from exactbayes.inference.marginal_likelihood.target.priors import (
    Potentials,
    check_no_point_mass,
    check_proper,
)
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.trace import in_chains, posterior_tree
from exactbayes.models.core.checks import as_count, as_generator, as_positive, check_known
from exactbayes.models.core.protocol import Array, Draws, Seed

MAX_DIM = 500
_CHAINS = 4  # that the draws are laid out in
_FEW_DRAWS = 64  # as many as the check on penalties looks at, and some to spare
_POTENTIALS = "roles of the Potentials"
# Every result reports on these, whatever its method, so that one that was skipped shows.
_ALWAYS_LISTED = PRIOR_MASS, _POTENTIALS, PENALTIES, SCALES, EDGES, MODES


def evidence(
    model: AnyModel,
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
    rng, built = as_generator(seed), as_built(model)
    pymc_model, ours = built.pymc, built.is_family
    check_proper(pymc_model)  # as stated: a sampling form may have integrated a flat prior out
    check_no_point_mass(pymc_model)
    form = built.form if ours and method == "smc" else None
    form = form and (form.for_smc or form)
    sampled = form.model if form else pymc_model
    if method == "pymc-smc" and pymc_model.free_RVs:
        estimate, draws = run_pymc_smc(pymc_model, effort.runs, rng)
        return _record(estimate, method, posterior_tree(built, in_chains(draws, effort.runs)))
    # BLAS threads would only contend with the runs' own, and would change the rounding.
    with threadpool_limits(1), np.errstate(all="ignore"):
        terms = Terms(sampled, "likelihood" if ours else potentials, trusted=bool(form))
        if idata is not None:
            return _record(_estimate(Target(terms), method, idata, effort, rng)[0], method, idata)
        estimate, draws = _estimate_and_draw(terms, method, effort, rng)
    draws = form.conditional_draws(draws, rng).draws if form else draws
    return _record(estimate, method, posterior_tree(built, in_chains(draws, _CHAINS)))


def _estimate_and_draw(
    terms: Terms, method: str, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Draws]:
    """Integrate out what is normal; sample it with the rest where that fails."""

    if method == "smc" and (normal := terms.conditionally_normal()):
        with suppress(NotIntegrable):
            return _estimate(Target(terms, normal), method, None, effort, rng)
    return _estimate(Target(terms), method, None, effort, rng)


def _estimate(
    target: Target, method: str, idata: xr.DataTree | None, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Draws]:
    """Return the log evidence with all its checks, and posterior draws."""
    caveat = target.terms.caveat
    roles = Check.that(_POTENTIALS, not caveat, caveat or "")
    if not target.dim:
        return _sum_exactly(target, roles), target.variables(np.empty((N_DRAWS, 0)), rng)
    estimate, points = _integrate(target, method, idata, effort, rng)
    if idata is not None:  # the caller has the draws, and the checks need only a few
        draws = target.variables(points[:: -(-len(points) // _FEW_DRAWS)], rng)
    else:
        draws = target.variables(points, rng)
    # A fault in the model comes first, since it explains any fault in the sampling.
    of_model = check_scales(target, points, estimate), check_penalties(target.terms, draws)
    return estimate._replace(checks=(*of_model, *estimate.checks, roles)), draws


def _sum_exactly(target: Target, roles: Check) -> Estimate:
    """With no continuous variable every state is visited, so nothing can be missed."""
    nowhere = np.empty((1, 0))
    log_value = (target.log_joint(nowhere) - target.densities(nowhere)[0]).item()
    checks = [Check(name, "passed") for name in _ALWAYS_LISTED if name != roles.name]
    return Estimate(log_value, 0.0, (*checks, roles))


def _integrate(
    target: Target, method: str, idata: xr.DataTree | None, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    """Return the log evidence, and posterior points."""
    if target.dim > MAX_DIM and idata is None:
        raise ValueError(
            f"model has {target.dim} continuous parameters, and method={method!r} takes at "
            f"most {MAX_DIM}: integrate some out, or use method='bridge'"
        )
    path, prior_mass = path_and_prior_mass(target, effort.for_half(), rng)
    share = effort.for_half() if prior_mass.error else effort
    if idata is not None:
        joint, points = bridge_sample(target, path, idata, share, rng)
    elif method == "laplace":
        joint, points = _laplace(path, share, rng)
    else:
        joint, points = _smc(target, path, share, rng)
    if idata is None and not target.confirm(points):
        return _integrate(target, method, idata, effort, rng)
    error, checks = np.hypot(joint.error, prior_mass.error), prior_mass.checks + joint.checks
    return Estimate(joint.log_value - prior_mass.log_value, error, checks), points


def _smc(
    target: Target, path: Path, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    joint, points, proposal = integrate(path, effort, rng)
    if is_near_rounding(target, points):  # prior draws do not go on there, as the weights assume
        joint, points, _ = integrate(
            FromProposal(path.layout, path.densities, proposal), effort, rng
        )
    return joint._replace(checks=(check_edges(target, points), *joint.checks)), points


def _laplace(path: Path, effort: Effort, rng: np.random.Generator) -> tuple[Estimate, Array]:
    peaks = [peak for peak in scout(path, effort.scouting(path), rng, fewest=4) if peak.converged]
    if not peaks:
        raise ValueError("the posterior has no smooth peak for method='laplace': use method='smc'")
    fault = "Laplace's method is an approximation, and its error is unknown"
    unchecked = Check("standard error", "not run", fault)
    return Estimate(peaks[0].log_mass, np.nan, (unchecked,)), peaks[0].draw(N_DRAWS, rng)


def _record(estimate: Estimate, method: str, idata: xr.DataTree) -> Evidence:
    log_value, error, checks = estimate
    undefined = "the estimate is not finite: the data may be impossible under the model"
    checks += (Check.that("finite estimate", np.isfinite(log_value), undefined),)
    outcomes = dict.fromkeys(_ALWAYS_LISTED, "not run") | {
        each.name: each.outcome for each in checks
    }
    fault = estimate._replace(checks=checks).fault
    return Evidence(float(log_value), float(error), fault is None, fault, method, idata, outcomes)
