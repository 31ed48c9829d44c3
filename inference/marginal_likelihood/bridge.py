"""Bridge sampling from posterior draws that the user already has."""

import numpy as np
import xarray as xr

from exactbayes.inference.convergence import convergence_problems, count_divergences
from exactbayes.inference.marginal_likelihood.bambi_draws import (
    is_from_bambi,
    with_centred_intercepts,
    with_offsets,
)
from exactbayes.inference.marginal_likelihood.bridge_estimator import Bridge
from exactbayes.inference.marginal_likelihood.clusters import fewest_points
from exactbayes.inference.marginal_likelihood.edges import is_near_rounding
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.paths import Path
from exactbayes.inference.marginal_likelihood.record import Estimate
from exactbayes.inference.marginal_likelihood.scouting import scout, uncovered
from exactbayes.inference.marginal_likelihood.target import Target
from exactbayes.inference.marginal_likelihood.weights import log_mean, standard_error
from exactbayes.inference.trace import labelled_draws, pooled_draws
from exactbayes.models.protocol import Array

_LARGEST_ERROR = 0.05
_DRAWS_PER_GIVEN = 4  # draws from the proposal are independent and cheap
_MISSED_SHARE = 0.02
_FOREIGN = (
    "the draws belong to other data or were changed after sampling: use pm.sample on this very "
    "model, or method='smc'"
)


def bridge_sample(
    target: Target, path: Path, idata: xr.DataTree, effort: Effort, rng: np.random.Generator
) -> Estimate:
    """Integrate prior times likelihood, and check that the draws are the posterior's."""
    names = [rv.name for rv in target.batched.model.free_RVs]
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("method='bridge' needs idata, a DataTree of draws as pm.sample returns")
    if is_from_bambi(idata):
        idata = with_offsets(idata, target.batched.model)
    chains = _points(target, idata, names)
    if not target.confirm(chains.reshape(-1, target.dim)):
        path = path._replace(densities=target.densities)
    bridge = Bridge(target.log_joint, chains, path.layout)
    budget = effort.budget(path)
    size = min(_DRAWS_PER_GIVEN * bridge.given.size, max(effort.patience(path), bridge.given.size))
    log_value, error = bridge.estimate(size := max(2, min(size, budget)), rng)
    while effort.precision and effort.precision < error < np.inf and size < budget:
        log_value, error = bridge.estimate(size := min(2 * size, budget), rng)
    problems = convergence_problems(labelled_draws(idata, names), count_divergences(idata))
    if is_near_rounding(target, chains.reshape(-1, target.dim)):
        problems = [*problems, "they stop where a parameter rounds to its bound, so use 'smc'"]
    if problems:
        return Estimate(log_value, error, f"the draws cannot be trusted: {'; '.join(problems)}")
    if not error <= (wanted := effort.precision or _LARGEST_ERROR):
        return Estimate(
            log_value, error, f"the standard error is above {wanted:g}: take more draws"
        )
    missed = uncovered(bridge.proposal, scout(path, effort.scouting(path), rng), log_value)
    if any(peak.converged and peak.log_mass > log_value + np.log(_MISSED_SHARE) for peak in missed):
        return Estimate(log_value, error, f"the chains missed a mode, or {_FOREIGN}")
    return Estimate(log_value, error, _mismatch(bridge, log_value, error))


def _mismatch(bridge: Bridge, log_value: float, error: float) -> str | None:
    """Compare with plain importance sampling, which does not assume that the draws are right."""
    gap = abs(log_mean(bridge.drawn) - log_value)
    if np.isfinite(bridge.given).all() and gap < 4 * np.hypot(error, standard_error(bridge.drawn)):
        return None
    return f"bridge and importance sampling differ by {gap:.2g}: perhaps {_FOREIGN}"


def _points(target: Target, idata: xr.DataTree, names: list[str]) -> Array:
    """Return the draws on the unconstrained scale, (chain, draw, dim)."""
    if absent := [name for name in names if name not in idata["posterior"]]:
        raise ValueError(f"idata has no draws of the model's free variables {absent}")
    n_chains, n_draws = (idata["posterior"].sizes[dim] for dim in ("chain", "draw"))
    if n_chains * (n_draws // 2) < fewest_points(target.batched.dim):
        raise ValueError(f"idata has too few draws for {target.batched.dim} parameters")
    try:
        points = target.batched.points(pooled_draws(idata, target.batched.model))
    except (ValueError, IndexError) as error:
        raise ValueError(f"idata's variables do not have the model's shapes: {error}") from error
    if points.shape[1] != target.batched.dim:
        raise ValueError("idata's variables do not have the model's shapes")
    if not np.isfinite(points).all():
        raise ValueError("idata has draws that are not finite, or not inside the prior's support")
    if is_from_bambi(idata):
        points = with_centred_intercepts(points, target)
    return points.reshape(n_chains, n_draws, -1)
