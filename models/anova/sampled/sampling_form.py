"""The analysis of variance as a density of the g's alone, whose priors are proper."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.anova.layout import Layout
from exactbayes.models.anova.sampled.pymc_model import NOISE, effects_name, term_of_columns
from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Draws
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.gaussian_linear.sampled.integrated_effects import IntegratedEffects


def sampling_form(layout: Layout) -> SamplingForm:
    """Return the form of the full model."""
    return _form(layout, _reduce(layout), null=False, prior=1.0)


def hypothesis_forms(layout: Layout, prior_null: float) -> tuple[SamplingForm, SamplingForm]:
    """Return the forms of the random terms alone, and of the full model.

    The first is the full model's density where ``theta`` is zero, over the prior's density there.
    ``to_pymc()`` gives the hypotheses no probabilities, so both completions take theirs out.
    """
    data = _reduce(layout)
    return _form(layout, data, True, prior_null), _form(layout, data, False, 1 - prior_null)


def _terms_by_group(layout: Layout) -> dict[str, list[int]]:
    """Return, for each random factor, the place among the g's of each of its columns."""
    places: dict[str, list[int]] = {}
    for place, term in enumerate(layout.random, len(layout.fixed)):
        places.setdefault(str(term.group), []).extend([place] * term.columns.shape[1])
    return places


def _reduce(layout: Layout) -> IntegratedEffects:
    X = np.column_stack([np.ones(len(layout.y)), *(term.columns for term in layout.fixed)])
    terms, groupings = layout.fixed + layout.random, []
    for name, places in _terms_by_group(layout).items():
        columns = np.hstack([terms[j].columns for j in np.unique(places)])
        groupings.append(
            Grouping(layout.groups[name].codes, columns, len(layout.groups[name].levels))
        )
    return IntegratedEffects.of(X, layout.y - layout.y.mean(), groupings, 1, None)


def _form(layout: Layout, data: IntegratedEffects, null: bool, prior: float) -> SamplingForm:
    scales = np.array([term.scale**2 / 2 for term in layout.fixed + layout.random])
    with pm.Model() as model:
        g = pm.InverseGamma("g", 0.5, pm.Data("scales", scales))
        sds = _relative_sds(pt, layout, g, pm.Data("included", float(not null)))
        pm.Potential("likelihood", data.log_likelihood(None, *sds))
    names = "mu", "sigma", "sigma2", "theta", "effect", *map(effects_name, layout.random)
    return SamplingForm(model, partial(_complete, layout, data, null, prior), by_algebra=names)


def _relative_sds(xp: Any, layout: Layout, g: Any, included: Any) -> tuple[Any, list[Any]]:
    """Return the sds over sigma of mu and theta, and a diagonal matrix for each random factor."""
    sd, as_data = xp.sqrt(g), pm.Data if xp is pt else lambda _, x: x
    fixed = included * sd[..., as_data("fixed", term_of_columns(layout.fixed))]
    roots = []
    for f, places in enumerate(_terms_by_group(layout).values()):
        own = as_data(f"random_{f}", np.array(places))
        roots.append(sd[..., own, None] * xp.eye(own.shape[0]))
    return xp.concatenate([xp.ones_like(sd[..., :1]), fixed], axis=-1), roots


def _complete(
    layout: Layout,
    data: IntegratedEffects,
    null: bool,
    prior: float,
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    g, terms = draws["g"], layout.fixed + layout.random
    sigma, (z, *by_group), log_ratio = data.draw(None, *_relative_sds(np, layout, g, not null), rng)
    sd = sigma[:, None] * np.sqrt(g)
    fixed = sd[:, term_of_columns(layout.fixed)]
    if null:  # these z met no data, so they are standard normal: move them to zero
        log_ratio, z[:, 1:] = log_ratio + (z[:, 1:] ** 2).sum(axis=1) / 2, 0.0
    theta = fixed * z[:, 1:]
    named = {"mu": layout.y.mean() + sigma * z[:, 0], "g": g} | NOISE.named(sigma, g)
    named |= {"theta": theta, "effect": theta @ layout.effects.T}
    log_ratio -= np.log(prior * sigma) + np.log(fixed).sum(axis=1)
    for places, effects in zip(_terms_by_group(layout).values(), by_group, strict=True):
        for j in np.unique(places):
            named[effects_name(terms[j])] = sd[:, j, None, None] * effects[..., places == j]
        log_ratio -= effects.shape[1] * np.log(sd[:, places]).sum(axis=1)
    return Completion(named, log_ratio)
