"""Bridge sampling from posterior draws that the user already has (Gronau et al. 2017).

The estimate is only as good as the draws, so most of the work lies in checking them.
"""

import numpy as np
import xarray as xr

from exactbayes.inference.marginal_likelihood import bambi_draws
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.modes import mode_search
from exactbayes.inference.marginal_likelihood.optimal_bridge import Bridge
from exactbayes.inference.marginal_likelihood.proposal.clusters import fewest_points
from exactbayes.inference.marginal_likelihood.record import COVERAGE, MODES, Check, Estimate
from exactbayes.inference.marginal_likelihood.reliability import edges
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.weights import log_mean, standard_error, thinned
from exactbayes.inference.nuts.convergence import convergence_problems, count_divergences
from exactbayes.inference.trace import labelled_draws, pooled_draws
from exactbayes.models.core.types import Array, Draws

_LARGEST_ERROR = 0.05  # twice that of SMC, as the user's draws limit what can be reached
_DRAWS_PER_GIVEN = 4  # draws from the proposal are independent and cheap
_MISSED_SHARE = 0.02  # of the evidence: well within that error
_N_COMPARED = 500  # draws that step round the angles: enough to see a share of 2%
_VISITS = 20  # draws in the inner half of a peak, which no stray excursion leaves there
_AT_BOUND = 37.0  # the log odds at which a proportion rounds to one
_FOREIGN = (
    "the draws belong to other data or were changed after sampling: use pm.sample on this very "
    "model, or method='smc'"
)


def bridge_sample(
    target: Target,
    path: TemperingPath,
    idata: xr.DataTree,
    effort: Effort,
    rng: np.random.Generator,
    others: Draws | None = None,
) -> tuple[Estimate, Array]:
    """Integrate prior times likelihood, and check the draws; also return them as points.

    `others` are posterior draws by another method, which the chains must not have missed.
    """
    names = [rv.name for rv in target.batched.model.free_RVs]
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("method='bridge' needs idata, a DataTree of draws as pm.sample returns")
    if bambi_draws.is_from_bambi(idata):
        idata = bambi_draws.with_offsets(idata, target.batched.model)
    chains, share_at_bound = _points(target, idata, names)
    if not target.confirm(chains.reshape(-1, target.dim)):
        path = path._replace(densities=target.densities)
    bridge = Bridge(target.log_joint, chains, path.layout, path.densities.gradient)
    budget = effort.budget(path)
    size = min(_DRAWS_PER_GIVEN * bridge.given.size, max(effort.patience(path), bridge.given.size))
    log_value, error = bridge.estimate(size := max(2, min(size, budget)), rng)
    while effort.precision and effort.precision < error < np.inf and size < budget:
        log_value, error = bridge.estimate(size := min(2 * size, budget), rng)
    problems = convergence_problems(labelled_draws(idata, names), count_divergences(idata))
    points = chains.reshape(-1, target.dim)
    if share_at_bound > edges.NOTABLE or edges.is_near_rounding(target, points):
        problems = [*problems, "they stop where a parameter rounds to its bound, so use 'smc'"]
    wanted = effort.precision or _LARGEST_ERROR
    untrusted = f"the draws cannot be trusted: {'; '.join(problems)}"
    too_few = f"the standard error is above {wanted:g}: take more draws"
    checks = (
        Check.that("convergence of the chains", not problems, untrusted),
        Check.that("standard error", error <= wanted, too_few),
        _modes(bridge, path, points, log_value, effort, rng),
        _agreement(bridge, log_value, error),
        *([_coverage(bridge, target, target.batched.points(others))] if others else []),
        edges.check_edges(target, points),
    )
    return Estimate(log_value, error, checks), points


def _modes(
    bridge: Bridge,
    path: TemperingPath,
    points: Array,
    log_value: float,
    effort: Effort,
    rng: np.random.Generator,
) -> Check:
    """Look for mass that the chains missed: at other peaks, and round the ends of angles."""
    if not np.isfinite(log_value):
        return Check(MODES, "not run")
    peaks = mode_search.search_modes(path, effort.for_search(path), rng)
    peaks += mode_search.find_aliases(path, points, effort.for_search(path), rng)
    if not peaks and not path.angles:
        return Check(MODES, "not run")
    unvisited = [x for x in peaks if np.sum(x.squared_distances(points) < path.dim) < _VISITS]
    share = mode_search.missed_share(bridge.proposal, unvisited, log_value)
    if path.angles:
        few = path.evaluate(thinned(points, _N_COMPARED).copy())
        moved = ParticleMover(path, effort.budget(path), rng, None).wrap_round(few, 1.0)
        log_weights = moved.log_density() - bridge.proposal.log_density(moved.points)
        share += np.mean(log_weights > bridge.given.max())
    fault = f"the chains missed a mode, or {_FOREIGN}"
    return Check.that(MODES, share < _MISSED_SHARE, fault)


def _coverage(bridge: Bridge, target: Target, points: Array) -> Check:
    log_weights = target.log_joint(points) - bridge.proposal.log_density(points)
    share = 1 - np.mean(log_weights <= bridge.given.max())
    return Check.that(
        COVERAGE, share < _MISSED_SHARE, f"the chains miss {share:.0%} of SMC's draws"
    )


def _agreement(bridge: Bridge, log_value: float, error: float) -> Check:
    """Compare with plain importance sampling, which does not assume that the draws are right."""
    gap = abs(log_mean(bridge.drawn) - log_value)
    allowed = np.hypot(error, standard_error(bridge.drawn))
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
    if bambi_draws.is_from_bambi(idata):
        points = bambi_draws.with_centred_intercepts(points, target)
    return points.reshape(n_chains, n_draws, -1), float(at_bound.any(axis=1).mean())
