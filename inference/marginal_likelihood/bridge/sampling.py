"""Bridge sampling from posterior draws that the user already has."""

import numpy as np
import xarray as xr

from exactbayes.inference.marginal_likelihood.bridge.bambi_draws import (
    is_from_bambi,
    with_centred_intercepts,
    with_offsets,
)
from exactbayes.inference.marginal_likelihood.bridge.estimator import Bridge
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.modes.mode_search import (
    MODES,
    find_aliases,
    scout,
    uncovered,
)
from exactbayes.inference.marginal_likelihood.proposal.clusters import fewest_points
from exactbayes.inference.marginal_likelihood.record import Check, Estimate
from exactbayes.inference.marginal_likelihood.reliability.edges import (
    NOTABLE,
    check_edges,
    is_near_rounding,
)
from exactbayes.inference.marginal_likelihood.smc.particles import Walker, evaluate
from exactbayes.inference.marginal_likelihood.smc.weights import log_mean, standard_error
from exactbayes.inference.marginal_likelihood.target.paths import Path
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.nuts.convergence import convergence_problems, count_divergences
from exactbayes.inference.trace import labelled_draws, pooled_draws
from exactbayes.models.core.protocol import Array

_LARGEST_ERROR = 0.05
_DRAWS_PER_GIVEN = 4  # draws from the proposal are independent and cheap
_MISSED_SHARE = 0.02
_WITNESSES = 500  # draws that step round the angles: enough to see a share of 2%
_AT_BOUND = 37.0  # the log odds at which a proportion rounds to one
_FOREIGN = (
    "the draws belong to other data or were changed after sampling: use pm.sample on this very "
    "model, or method='smc'"
)


def bridge_sample(
    target: Target, path: Path, idata: xr.DataTree, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Array]:
    """Integrate prior times likelihood, and check the draws; also return them as points."""
    names = [rv.name for rv in target.batched.model.free_RVs]
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("method='bridge' needs idata, a DataTree of draws as pm.sample returns")
    if is_from_bambi(idata):
        idata = with_offsets(idata, target.batched.model)
    chains, share_at_bound = _points(target, idata, names)
    if not target.confirm(chains.reshape(-1, target.dim)):
        path = path._replace(densities=target.densities)
    bridge = Bridge(target.log_joint, chains, path.layout)
    budget = effort.budget(path)
    size = min(_DRAWS_PER_GIVEN * bridge.given.size, max(effort.patience(path), bridge.given.size))
    log_value, error = bridge.estimate(size := max(2, min(size, budget)), rng)
    while effort.precision and effort.precision < error < np.inf and size < budget:
        log_value, error = bridge.estimate(size := min(2 * size, budget), rng)
    problems = convergence_problems(labelled_draws(idata, names), count_divergences(idata))
    points = chains.reshape(-1, target.dim)
    if share_at_bound > NOTABLE or is_near_rounding(target, points):
        problems = [*problems, "they stop where a parameter rounds to its bound, so use 'smc'"]
    wanted, listed = effort.precision or _LARGEST_ERROR, "; ".join(problems)
    too_few = f"the standard error is above {wanted:g}: take more draws"
    checks = (
        Check.that(
            "convergence of the chains", not problems, f"the draws cannot be trusted: {listed}"
        ),
        Check.that("standard error", error <= wanted, too_few),
        _modes(bridge, path, points, log_value, effort, rng),
        _agreement(bridge, log_value, error),
        check_edges(target, points),
    )
    return Estimate(log_value, error, checks), points


def _modes(
    bridge: Bridge,
    path: Path,
    points: Array,
    log_value: float,
    effort: Effort,
    rng: np.random.Generator,
) -> Check:
    """Look for mass that the chains missed: at other peaks, and round the ends of angles."""
    if not np.isfinite(log_value):
        return Check(MODES, "not run")
    peaks = scout(path, effort.scouting(path), rng)
    peaks += find_aliases(path, points, effort.scouting(path), rng)
    missed = [peak for peak in uncovered(bridge.proposal, peaks, log_value) if peak.converged]
    shares = [np.exp(peak.log_mass - log_value) for peak in missed]
    if path.layout.angles:
        witnesses = evaluate(path, points[:: -(-len(points) // _WITNESSES)].copy())
        witnesses = Walker(path, effort.budget(path), rng, None).wrap_round(witnesses, 1.0)
        log_weights = witnesses.log_density() - bridge.proposal.log_density(witnesses.points)
        shares.append(np.mean(log_weights > bridge.given.max()))
    if not peaks and not shares:
        return Check(MODES, "not run")
    fault = f"the chains missed a mode, or {_FOREIGN}"
    return Check.that(MODES, sum(shares) < _MISSED_SHARE, fault)


def _agreement(bridge: Bridge, log_value: float, error: float) -> Check:
    """Compare with plain importance sampling, which does not assume that the draws are right."""
    gap, allowed = (
        abs(log_mean(bridge.drawn) - log_value),
        np.hypot(error, standard_error(bridge.drawn)),
    )
    return Check.that(
        "agreement with importance sampling",
        np.isfinite(bridge.given).all() and gap < 4 * allowed < np.inf,
        f"bridge and importance sampling differ by {gap:.2g}: perhaps {_FOREIGN}",
    )


def _points(target: Target, idata: xr.DataTree, names: list[str]) -> tuple[Array, float]:
    """Return the unconstrained draws, (chain, draw, dim), and the share that are at a bound."""
    if absent := [name for name in names if name not in idata["posterior"]]:
        raise ValueError(f"idata has no draws of the model's free variables {absent}")
    n_chains, n_draws = (idata["posterior"].sizes[dim] for dim in ("chain", "draw"))
    if n_chains * (n_draws // 2) < fewest_points(target.batched.dim):
        raise ValueError(f"idata has too few draws for {target.batched.dim} parameters")
    try:
        draws = pooled_draws(idata, target.batched.model)
        points = target.batched.points(draws)
    except (ValueError, IndexError) as error:
        raise ValueError(f"idata's variables do not have the model's shapes: {error}") from error
    if points.shape[1] != target.batched.dim:
        raise ValueError("idata's variables do not have the model's shapes")
    if np.isnan(points).any() or not all(np.isfinite(draws[name]).all() for name in names):
        raise ValueError("idata has draws that are not finite, or not inside the prior's support")
    # A draw that rounded to its bound is infinitely far out; it is put where the rounding starts.
    at_bound = np.isinf(points)
    points[at_bound] = _AT_BOUND * np.sign(points[at_bound])
    if is_from_bambi(idata):
        points = with_centred_intercepts(points, target)
    return points.reshape(n_chains, n_draws, -1), float(at_bound.any(axis=1).mean())
