"""Posterior draws by the No-U-Turn Sampler (Hoffman and Gelman 2014), through nutpie."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from exactbayes.inference.built_model import AnyModel, as_built
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.inference.nuts import gibbs
from exactbayes.inference.nuts.convergence import (
    ConvergenceWarning,
    convergence_problems,
    count_divergences,
)
from exactbayes.inference.nuts.native_gradient import POINT, nutpie_model
from exactbayes.inference.nuts.predictive_groups import add_predictive_groups
from exactbayes.inference.progress import quiet_pymc
from exactbayes.inference.trace import in_chains, labelled_draws, pooled_draws, posterior_tree
from exactbayes.models.core.checks import as_count, as_generator, as_probability
from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array, Draws, Seed

_TARGETS_TO_TRY = (0.8, 0.95, 0.99)  # Stan's default, then the usual remedies for divergences
# ArviZ looks for PyMC's names of the statistics, and silently skips a check that it finds none for.
_ALIASES = {
    "reached_max_treedepth": "maxdepth_reached",
    "tree_depth": "depth",
    "acceptance_rate": "mean_tree_accept",
    "lp": "logp",
}


class _Settings(NamedTuple):
    draws: int
    chains: int
    tune: int
    target_accept: float
    seed: int


def sample(
    model: AnyModel,
    draws: int = 1000,
    chains: int = 4,
    *,
    tune: int = 500,
    target_accept: float | None = None,
    seed: Seed = None,
    compute_convergence_checks: bool = True,
) -> xr.DataTree:
    """Draw from the posterior, and warn if R-hat, ESS or divergences say not to trust the draws.

    Parameters
    ----------
    model
        One of the library's models or any ``pm.Model``. Discrete variables take Gibbs steps.
    draws, tune
        Kept and warm-up draws in each chain.
    target_accept
        By default 0.8; a run with divergences is then repeated at 0.95 and at 0.99.
    compute_convergence_checks
        False leaves the diagnostics, and so the warning, to the caller.

    Returns
    -------
    The groups that ArviZ reads. ``log_prior``, ``log_likelihood`` and ``posterior_predictive`` are
    computed on first use; the last two are left out past 50 million numbers each.
    """
    counts = as_count("draws", draws), as_count("chains", chains), as_count("tune", tune, 10)
    given = target_accept is not None
    targets = [as_probability("target_accept", target_accept)] if given else _TARGETS_TO_TRY
    rng, built = as_generator(seed), as_built(model)
    form = built.form
    if not form.model.free_RVs:
        raise ValueError("the model has no free parameter to sample")
    for target in targets:
        settings = _Settings(*counts, target, int(rng.integers(2**31)))
        if built.is_family and gibbs.suits(form.model):
            values, stats = gibbs.run(form.model, *counts, as_generator(settings.seed))
        elif form.model.discrete_value_vars:
            values, stats = _run_pymc(form.model, settings)
        else:
            values, stats = _run_nutpie(form.model, settings, start_at_zero=built.is_family)
        if not np.any(stats.get("diverging", False)):
            break
    completed = form.conditional_draws(values, rng).draws
    idata = posterior_tree(built, in_chains(completed, settings.chains))
    # Columns of messages and warnings cannot be saved.
    idata["sample_stats"] = stats.drop_vars([n for n, x in stats.items() if x.dtype == object])
    add_predictive_groups(idata, built, settings.seed + 1, form.pointwise_log_likelihood)
    if compute_convergence_checks:
        # A user's deterministics can be as long as the data, and they converge with the rest.
        names = None if built.is_family else [rv.name for rv in built.pymc.free_RVs]
        if problems := convergence_problems(labelled_draws(idata, names), count_divergences(idata)):
            warnings.warn("; ".join(problems), ConvergenceWarning, stacklevel=2)
    return idata


def _run_nutpie(
    model: pm.Model, settings: _Settings, start_at_zero: bool
) -> tuple[Draws, xr.Dataset]:
    batched = BatchedModel(model)
    centre = np.zeros(batched.dim) if start_at_zero else batched.initial_point(settings.seed)

    def start(seed: int) -> Array:
        return centre + as_generator(seed).uniform(-1, 1, batched.dim)

    # The chains already use the cores, and BLAS threads inside them would only contend.
    with progress("NUTS") as advance, threadpool_limits(1, "blas"):

        def report(chains: list[Any]) -> None:
            advance(float(np.mean([chain.finished_draws / chain.total_draws for chain in chains])))

        # When it blocks, nutpie answers Ctrl-C with a truncated trace instead of an exception.
        sampler = nutpie.sample(
            nutpie_model(model, batched.shapes, start),
            **settings._asdict(),
            save_warmup=False,
            progress_bar=False,
            progress_callback=report,
            blocking=False,
        )
        try:
            trace = sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        except RuntimeError as error:
            cause = " ".join(str(error).partition("Stack backtrace")[0].split())
            raise ValueError(f"NUTS cannot run on this model: {cause}") from error
    points = trace["posterior"][POINT].values.reshape(-1, batched.dim)
    stats = trace["sample_stats"].to_dataset()
    return batched.variables(points), stats.assign({n: stats[own] for n, own in _ALIASES.items()})


def _run_pymc(model: pm.Model, settings: _Settings) -> tuple[Draws, xr.Dataset]:
    nuts = {"target_accept": settings.target_accept} if model.continuous_value_vars else {}
    with progress("Gibbs sampling") as advance, quiet_pymc():
        total = settings.chains * (settings.tune + settings.draws)
        steps = iter(range(1, total + 1))
        trace = pm.sample(
            settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=1,
            nuts_sampler="pymc",
            random_seed=settings.seed,
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda **_: advance(next(steps) / total),
            model=model,
            **nuts,
        )
    if next(steps, None) is not None:  # PyMC too answers Ctrl-C with a truncated trace
        raise KeyboardInterrupt
    stats = trace["sample_stats"].to_dataset() if "sample_stats" in trace else xr.Dataset()
    return pooled_draws(trace), stats
