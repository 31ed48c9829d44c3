"""The front door: choose a method, and turn its result into an `Evidence`."""

import time
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from exactbayes.inference.built_model import AnyModel, as_built
from exactbayes.inference.marginal_likelihood import (
    approximations,
    bridge_sampling,
    record,
    second_try,
)
from exactbayes.inference.marginal_likelihood.clock import Clock, SoFar
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.latent.sampling import integrate_effects
from exactbayes.inference.marginal_likelihood.latent.structure import find_effects
from exactbayes.inference.marginal_likelihood.marginalise.normal import NotIntegrable
from exactbayes.inference.marginal_likelihood.prior_mass import path_and_prior_mass
from exactbayes.inference.marginal_likelihood.record import Check, Estimate, Evidence
from exactbayes.inference.marginal_likelihood.reliability import (
    edges,
    penalties,
    remedies,
    singularities,
    states,
)
from exactbayes.inference.marginal_likelihood.smc.runs import integrate
from exactbayes.inference.marginal_likelihood.target import priors
from exactbayes.inference.marginal_likelihood.target.missing import (
    with_missing,
    without_missing,
)
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.marginal_likelihood.weights import thinned
from exactbayes.inference.observations import observations
from exactbayes.inference.trace import in_chains, posterior_tree
from exactbayes.models.core.checks import as_count, as_generator, as_positive, check_known
from exactbayes.models.core.types import Array, Draws, Seed

MAX_DIM = 500  # a proposal's fit costs the cube of this, and needs particles in proportion
_WITHIN_REACH = 120  # parameters, up to which SMC may succeed where integrating effects did not
_MANY_NORMAL = 100  # effects, from which the few thousand integrals of `latent` beat SMC's many
_MANY_OTHERS = 20  # parameters left beside the normal ones, which may hold effects too
_CHAINS = 4  # that the draws are laid out in, so that ArviZ can compare them


class _TooManyParameters(ValueError):
    """The model is past the limit of the method that was asked for."""


def evidence(
    model: AnyModel,
    method: str = "smc",
    *,
    seed: Seed = None,
    idata: xr.DataTree | None = None,
    potentials: priors.Potentials = None,
    precision: float | None = None,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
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
        ``"smc"``: tempered SMC, then importance sampling; where that falls short and the work is
        not limited, NUTS and bridge sampling.
        ``"bridge"``: bridge sampling from
        `idata`. ``"laplace"``: the normal approximation at the highest peak. ``"pymc-smc"``:
        ``pm.sample_smc``, for comparison. The last two are never called reliable.
    idata
        Posterior draws for ``method="bridge"``, as ``pm.sample`` returns them.
    potentials
        Whether the model's Potentials are ``"likelihood"`` or ``"prior"``: one word for all, or
        a word for each name. Unless this is stated they count as likelihood, and the result is
        not reliable, except where a single Potential is the only place for data.
    precision
        The standard error to reach. By default the aim is 0.004, or up to 0.02 if that is costly.
    max_evaluations
        The budget of likelihood evaluations, passed by at most a few sweeps of the particles.
        The default is scaled to the model's cost.
    max_seconds
        For ``"smc"``: stop near this time, and return the estimate so far, with its checks.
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
    if max_seconds is not None and method != "smc":
        raise ValueError("max_seconds goes with method='smc' and no other")
    seconds = np.inf if max_seconds is None else as_positive("max_seconds", max_seconds)
    effort = Effort(
        None if precision is None else as_positive("precision", precision),
        None if max_evaluations is None else as_count("max_evaluations", max_evaluations),
        as_count("runs", runs, minimum=2),
        executor,
        Clock(so_far := SoFar(), time.time() + seconds),
    )
    try:
        found = _evidence(model, method, idata, potentials, effort, as_generator(seed))
    except KeyboardInterrupt:
        raise KeyboardInterrupt(so_far.estimate) from None
    late = so_far.out_of_time or bool(executor and effort.clock.is_up())
    if late and found.reason:
        reason = f"time ran out, so raise max_seconds first. At that point {found.reason}"
        found = replace(found, reason=reason)
    with suppress(ValueError, TypeError):  # data that cannot be read do not spoil the estimate
        if seen := observations(model):
            found = replace(found, observations=seen.packed())
    return replace(found, out_of_time=late)


def _evidence(
    model: AnyModel,
    method: str,
    idata: xr.DataTree | None,
    potentials: priors.Potentials,
    effort: Effort,
    rng: np.random.Generator,
) -> Evidence:
    built = as_built(model)
    priors.check_proper(built.pymc)  # as stated: a form may have integrated a flat prior out
    priors.check_no_point_mass(built.pymc)
    if method == "pymc-smc" and built.pymc.free_RVs:
        estimate, draws = approximations.run_pymc_smc(built.pymc, effort.runs, rng)
        return _record(estimate, method, posterior_tree(built, in_chains(draws, effort.runs)))
    form = (built.form.for_smc or built.form) if built.is_family and method == "smc" else None
    # BLAS threads would only contend with the runs' own, and would change the rounding.
    with threadpool_limits(1), np.errstate(all="ignore"):
        roles = "likelihood" if built.is_family else potentials
        view = without_missing(built.pymc)
        terms = Terms(form.model if form else view, roles, trusted=bool(form))
        if idata is not None:
            return _record(_estimate(Target(terms), method, idata, effort, rng)[0], method, idata)
        estimate, draws = _with_second_try(terms, method, effort, rng)
    draws = form.conditional_draws(draws, rng).draws if form else draws
    draws = with_missing(built.pymc, view, draws, rng)
    return _record(estimate, method, posterior_tree(built, in_chains(draws, _CHAINS)))


def _with_second_try(
    terms: Terms, method: str, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Draws]:
    """Turn to NUTS and bridge sampling where SMC falls short, unless the caller limits the work."""
    is_free = method == "smc" and not effort.max_evaluations and effort.clock.deadline == np.inf
    try:
        first, draws = _estimate_and_draw(terms, method, effort, rng)
        if not (is_free and second_try.may_cure(first)):
            return first, draws
    except _TooManyParameters:
        if not is_free:
            raise
        first, draws = None, {}
    target = Target(terms)
    outcome = second_try.nuts_draws(target, rng)
    if not isinstance(outcome, str):
        second, points = _estimate(target, "bridge", outcome, effort, rng, draws)
        if not (first and second.fault):
            draws = target.variables(thinned(points, record.N_DRAWS), rng)
            return second._replace(method=second_try.METHOD), draws
        outcome = f"it fails on {next(x.name for x in second.checks if x.fault)!r}"
    if first is None:
        raise ValueError(
            f"model has {target.dim} continuous parameters, and method='smc' takes at most "
            f"{MAX_DIM}. Nor does NUTS serve, as {outcome}: integrate some out, or use "
            "method='bridge' with draws of your own"
        )
    note = f". NUTS with bridge sampling does not serve either: {outcome}"
    checks = tuple(x._replace(fault=x.fault and x.fault + note) for x in first.checks)
    return first._replace(checks=checks), draws


def _estimate_and_draw(
    terms: Terms, method: str, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Draws]:
    """Integrate out what is normal, or else latent effects; sample all where that fails."""

    def attempt(target: Target) -> tuple[Estimate, Draws]:
        estimate, points = _estimate(target, method, None, effort, rng)
        return estimate, target.variables(points, rng)

    @cache
    def over_effects() -> tuple[Estimate, Draws] | None:
        effects = find_effects(terms)
        return integrate_effects(terms, effects, effort, rng) if effects else None

    def is_final(estimate: Estimate) -> bool:
        return not estimate.fault or effort.clock.is_up()

    if method != "smc":
        return attempt(Target(terms))
    normal = terms.conditionally_normal()
    n_normal = terms.batched.size(normal)
    is_large = n_normal >= _MANY_NORMAL or terms.batched.dim - n_normal >= _MANY_OTHERS
    if is_large and (found := over_effects()) and is_final(found[0]):
        return found
    if normal:
        with suppress(NotIntegrable):
            return attempt(Target(terms, normal))
    if (found := over_effects()) and (is_final(found[0]) or terms.batched.dim > _WITHIN_REACH):
        return found
    return attempt(Target(terms))


def _estimate(
    target: Target,
    method: str,
    idata: xr.DataTree | None,
    effort: Effort,
    rng: np.random.Generator,
    others: Draws | None = None,
) -> tuple[Estimate, Array]:
    """Return the log evidence with all its checks, and posterior points."""
    roles = Check.that(record.POTENTIALS, not target.terms.caveat, target.terms.caveat or "")
    if not target.dim:  # every discrete state is visited, so nothing can be missed
        points: Array = np.empty((record.N_DRAWS, 0))
        log_value = (target.log_joint(points[:1]) - target.densities(points[:1])[0]).item()
        passed = [Check(name, "passed") for name in record.ALWAYS_LISTED if name != roles.name]
        return Estimate(log_value, 0.0, (*passed, roles), sampled_dim=0), points
    if target.dim > MAX_DIM and idata is None:
        raise _TooManyParameters(
            f"model has {target.dim} continuous parameters, and method={method!r} takes at "
            f"most {MAX_DIM}: integrate some out, or use method='bridge'"
        )
    path, mass = path_and_prior_mass(target, effort.for_half(), rng)
    share = effort.given(mass)
    if idata is not None:
        joint, points = bridge_sampling.bridge_sample(target, path, idata, share, rng, others)
    elif method == "laplace":
        joint, points = approximations.laplace(path, share, rng)
    else:
        joint, points = _smc(target, path, share, rng)
    if idata is None and not target.confirm(points):
        return _estimate(target, method, idata, effort, rng)
    error, checks = np.hypot(joint.error, mass.error), mass.checks + joint.checks
    estimate = Estimate(joint.log_value - mass.log_value, error, checks, sampled_dim=target.dim)
    scales = singularities.check_scales(target, points, estimate)
    # A fault in the model comes first, since it explains any fault in the sampling.
    checks = scales, penalties.check_penalties(target, points, rng), *checks, roles
    return estimate._replace(checks=checks), points


def _smc(
    target: Target, path: TemperingPath, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    found = integrate(path, effort, rng)
    if edges.is_near_rounding(target, found.points):  # prior draws stop there, unlike their density
        found = integrate(path._replace(start=found.proposal), effort, rng)
    checks = (
        edges.check_edges(target, found.points),
        *remedies.with_remedy(found, target, path.oscillating),
        *states.check_states(target, found),
    )
    return found.estimate._replace(checks=checks), found.points


def _record(estimate: Estimate, method: str, idata: xr.DataTree) -> Evidence:
    log_value, error, checks, used, dim = estimate
    undefined = "the estimate is not finite: the data may be impossible under the model"
    checks += (Check.that("finite estimate", np.isfinite(log_value), undefined),)
    outcomes = dict.fromkeys(record.ALWAYS_LISTED, "not run") | {x.name: x.outcome for x in checks}
    fault = record.first_fault(checks)
    found = float(log_value), float(error), fault is None, fault, used or method
    return Evidence(*found, idata, outcomes, sampled_dim=dim)
