"""How the evidence of a PyMC model moves as one of its priors is widened or narrowed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.graph import Variable

from exactbayes.inference.built_model import AnyModel, as_pymc
from exactbayes.inference.comparison.compare import OPTIONS
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.marginal_likelihood import Evidence, evidence, weights
from exactbayes.inference.marginal_likelihood.smc.importance import HEAVY_TAIL
from exactbayes.inference.marginal_likelihood.target.missing import without_missing
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.nuts.convergence import effective_size
from exactbayes.inference.trace import pooled_draws
from exactbayes.models.core.checks import as_generator, as_positive, check_known
from exactbayes.models.core.types import Seed

# The place of the parameter that sets a prior's width, and its power of the width.
_WIDTHS: list[tuple[tuple[type, ...], slice, int]] = [
    ((pm.Normal, pm.HalfNormal, pm.LogNormal, pm.StudentT, pm.HalfStudentT), slice(-1, None), 1),
    ((pm.Cauchy, pm.HalfCauchy, pm.Laplace, pm.Logistic, pm.Gumbel), slice(-1, None), 1),
    ((pm.Exponential, pm.Gamma, pm.InverseGamma, pm.Weibull), slice(-1, None), 1),
    ((pm.TruncatedNormal, pm.SkewNormal), slice(1, 2), 1),
    ((pm.ZeroSumNormal,), slice(1), 1),
    ((pm.MvNormal,), slice(1, 2), 2),
    ((pm.Beta, pm.Dirichlet), slice(None), -2),
]
_LARGEST_ERROR = 0.015  # by reweighting: what a run of a costly model settles for
_N_PRIOR_DRAWS = 1000  # among which the largest weight is sought


class _Row(NamedTuple):
    log_evidence: float
    error: float
    method: str
    reliable: bool = True
    reason: str = ""


def evidence_by_scale(
    model: AnyModel,
    name: str,
    scales: Sequence[float] = (0.25, 0.5, 1, 2, 4),
    *,
    seed: Seed = None,
    **options: Any,
) -> pd.DataFrame:
    """Tabulate the log evidence with the width of one prior multiplied by each of `scales`.

    The widest prior is run first. A narrower one reweights the draws of the latest run where that
    is reliable, and gets a run of its own where it is not.

    Parameters
    ----------
    name
        A free variable, or a ``pm.Data`` that holds a setting of the priors, which is multiplied.
    **options
        Passed to `evidence`, such as ``precision`` or ``potentials``.

    Returns
    -------
    By scale: ``log_evidence``, its standard ``error``, ``method``, ``reliable`` and ``reason``.
    """
    for option in options:
        check_known("option", option, OPTIONS)
    model, rng = as_pymc(model), as_generator(seed)
    check_known("name", name, [each.name for each in model.free_RVs + model.data_vars])
    if np.ndim(scales) != 1 or not len(scales):
        raise ValueError("scales must be a list of positive numbers")
    rows: dict[float, _Row] = {}
    latest: tuple[float, Evidence] | None = None
    for scale in sorted({as_positive("each of scales", each) for each in scales}, reverse=True):
        scaled = _scaled_model(model, name, scale)
        row = latest and _reweighted(scaled, name, latest[0] / scale, latest[1], options, rng)
        if row is None:
            run = evidence(scaled, seed=rng, **options)
            row = _Row(
                run.log_evidence, run.standard_error, run.method, run.reliable, run.reason or ""
            )
            latest = (scale, run) if run.reliable else latest
        rows[scale] = row
    return pd.DataFrame(rows.values(), pd.Index(rows, name="scale")).sort_index()


def _widened(rv: Variable, name: str, scale: float) -> Variable:
    """Return a random variable like `rv`, but `scale` times as wide."""
    op, scale = rv.owner.op, np.float64(scale)
    width = next((each for each in _WIDTHS if isinstance(op, each[0])), None)
    if not (width or isinstance(op, pm.Uniform)):
        raise ValueError(
            f"it is not clear how to widen the prior of {name!r}: put the setting that controls "
            "its width in a pm.Data, and name that"
        )
    parameters = list(op.dist_params(rv.owner))
    if width:
        _, place, power = width
        parameters[place] = [x * scale**power for x in parameters[place]]
    else:  # a range that starts at zero is that of a positive quantity
        fixed = pt.switch(pt.eq(parameters[0], 0), 0, pt.add(*parameters) / 2)
        parameters = [fixed + scale * (end - fixed) for end in parameters]
    if isinstance(op, pm.SymbolicRandomVariable):
        return op.rebuild_rv(*parameters, size=op.size_param(rv.owner))
    return op.make_node(*rv.owner.inputs[:2], *parameters).outputs[1]


def _scaled_model(model: pm.Model, name: str, scale: float) -> pm.Model:
    """Return a copy of the model with the named prior widened, or the named data multiplied."""
    view = object.__new__(type(model))  # PyMC copies no model that has an initval
    vars(view).update(vars(model), rvs_to_initial_values={})
    graph, copies = fgraph_from_model(view, inlined_views=True)
    old = copies[model[name]].owner.inputs[0]
    if model[name] in model.free_RVs:
        graph.replace(old, _widened(old, name, scale), import_missing=True)
    elif old.dtype.startswith("float"):
        old.set_value(scale * old.get_value())
    else:
        raise ValueError(f"{name!r} holds whole numbers, which cannot be scaled: write 2.0 for 2")
    return model_from_fgraph(graph, mutate_fgraph=True)


def _reweighted(
    model: pm.Model,
    name: str,
    ratio: float,
    run: Evidence,
    options: dict[str, Any],
    rng: np.random.Generator,
) -> _Row | None:
    """Estimate from a `run` whose prior was `ratio` times as wide; None if that is not reliable."""
    if (rv := model[name]) not in model.free_RVs:
        return None
    target = Target(Terms(without_missing(model), options.get("potentials")))
    if not (target.sampler and target.draws_follow_prior) or target.may_lack_constant:
        return None  # the prior's mass was measured, and it may change with the scale
    narrow, wide = (pm.logp(_widened(rv, name, x), rv, warn_rvs=False).sum() for x in (1, ratio))
    draws = pooled_draws(run.idata, model)
    values = [draws[each.name] for each in model.free_RVs]
    try:
        function = BatchedFunction(model.free_RVs, [narrow - wide], [x[0] for x in values])
        log_weights = function.checked(len(values[0]), *values)[0]
        in_prior = BatchedFunction([], [narrow - wide], [])(_N_PRIOR_DRAWS, rng=rng)[0]
    except (ValueError, NotImplementedError):  # a parent is observed, or cannot be drawn
        return None
    log_mean = weights.log_mean(log_weights)
    relative = np.exp(log_weights - log_mean).reshape(run.idata["posterior"].sizes["chain"], -1)
    size = min(effective_size(relative), relative.size)
    error = float(np.hypot(run.standard_error, relative.std() / np.sqrt(size)))
    # A mode too slight for any draw can take over if the narrower prior favours it enough.
    unseen = np.exp(np.nanmax(in_prior) - log_mean) / size
    is_light = weights.tail_index(log_weights) <= HEAVY_TAIL
    if is_light and max(unseen, error) <= (options.get("precision") or _LARGEST_ERROR):
        return _Row(run.log_evidence + log_mean, error, "reweighting")
    return None
