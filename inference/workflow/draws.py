"""Independent draws from a prior or an exact posterior, with every group that ArviZ reads."""

from typing import Any

import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from exactbayes.inference.built_model import AnyModel, BuiltModel, as_built
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.nuts.predictive_groups import add_predictive_groups
from exactbayes.inference.trace import in_chains, posterior_tree
from exactbayes.models.core.checks import as_count, as_generator
from exactbayes.models.core.types import Seed

_AS_PRIOR = {"posterior": "prior", "posterior_predictive": "prior_predictive"}


def prior_draws(model: AnyModel, draws: int = 1000, *, seed: Seed = None) -> xr.DataTree:
    """Draw parameters from the prior of any model, and data sets from those, without compiling.

    Returns
    -------
    The groups ``prior``, ``observed_data`` and, computed on first use, ``prior_predictive``.
    """
    built, size, rng = as_built(model), as_count("draws", draws), as_generator(seed)
    if not _can_draw(built):
        raise ValueError("nothing can be drawn from a flat prior, or from a model with a Potential")
    named = built.pymc.free_RVs + built.pymc.deterministics
    if not named:
        raise ValueError("the model has no free parameter to draw")
    values = BatchedFunction([], named, []).checked(size, rng=rng)
    tree = posterior_tree(built, {rv.name: x[None] for rv, x in zip(named, values, strict=True)})
    add_predictive_groups(tree, built, int(rng.integers(2**31)), None)
    kept = [name for name in tree.children if not name.startswith("log_")]
    return xr.DataTree.from_dict({_AS_PRIOR.get(n, n): tree[n].to_dataset() for n in kept})


def exact_draws(
    result: Any, draws: int = 1000, chains: int = 4, *, seed: Seed = None
) -> xr.DataTree:
    """Draw from an exact posterior, for ArviZ's predictive checks, LOO-PIT and power-scaling.

    Parameters
    ----------
    result
        An exact result, a validation or a loaded one; or one of the library's models.

    Returns
    -------
    The groups of `sample` but for ``sample_stats``, and those of `prior_draws` if the prior is
    proper. There is no ``log_prior`` where the exact side integrates a free variable out.
    """
    exact = getattr(result, "exact", result)
    exact = exact() if callable(exact) else exact
    if not hasattr(exact, "fitted_model"):
        raise ValueError("result must be an exact result or hold one; else use sample(model)")
    built, rng = BuiltModel(exact.fitted_model()), as_generator(seed)
    size = as_count("draws", draws) * as_count("chains", chains)
    values, model = getattr(exact, "_rebuilt", exact).joint_draws(size, rng), built.pymc
    drawn = [model[name] for name in values]
    if not values or {*ancestors(model.observed_RVs, drawn)} & {*model.free_RVs} - {*drawn}:
        raise ValueError("the exact result does not draw all that y depends on: use sample(model)")
    tree = posterior_tree(built, in_chains(values, chains))
    add_predictive_groups(
        tree, built, int(rng.integers(2**31)), built.form.pointwise_log_likelihood
    )
    if _can_draw(built):
        prior = prior_draws(built, draws, seed=rng)
        tree.update({name: prior[name] for name in prior.children if name in _AS_PRIOR.values()})
    return tree


def _can_draw(built: BuiltModel) -> bool:
    ops = [rv.owner.op for rv in built.pymc.free_RVs]
    return not (built.pymc.potentials or any(isinstance(op, pm.Flat | pm.HalfFlat) for op in ops))
