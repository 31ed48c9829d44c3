"""The analysis of variance as a density of the g's alone, whose priors are proper."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from exactbayes.models.anova.layout import Layout
from exactbayes.models.anova.sampled.coding import recode
from exactbayes.models.anova.sampled.pymc_model import NOISE, effects_name, term_of_columns
from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.gaussian_linear.sampled.integrated_effects import IntegratedEffects


def build_form(layout: Layout, null: bool = False, prior: float = 1.0) -> SamplingForm:
    """Return the form of the full model, or if `null` of the random terms alone.

    The latter is the full model's density where ``theta`` is zero, over the prior's density there.
    ``to_pymc()`` gives the hypotheses no probabilities, so the completion takes `prior` out.
    """
    layout, to_effects = recode(layout)
    terms, groupings, roots = layout.fixed + layout.random, [], []
    for name, places in _terms_by_group(layout).items():
        (codes, levels), own = layout.groups[name], [terms[j].columns for j in np.unique(places)]
        groupings.append(Grouping(codes, np.hstack(own), len(levels)))
        roots.append(np.diag(places + 1))
    X = np.column_stack([np.ones(len(layout.y)), *(term.columns for term in layout.fixed)])
    sds = (term_of_columns(layout.fixed) + 1) * (not null)
    data = IntegratedEffects.of(X, layout.y - layout.y.mean(), groupings, sds, roots)
    with pm.Model() as model:
        g = pm.InverseGamma("g", 0.5, pm.Data("scale", np.array([t.scale**2 / 2 for t in terms])))
        # A likelihood that reads g and never changes would look to `evidence` like a penalty.
        scales = pt.ones(len(terms)) if null and not layout.random else pt.sqrt(g)
        pm.Potential("likelihood", data.log_likelihood(None, scales))
    names = "mu", "sigma", "sigma2", "theta", "effect", *map(effects_name, layout.random)
    return SamplingForm(
        model, partial(_complete, layout, to_effects, data, null, prior), by_algebra=names
    )


def _terms_by_group(layout: Layout) -> dict[str, NDArray[np.intp]]:
    """Return, for each random factor, the place among the g's of each of its columns."""
    places = term_of_columns(layout.random)
    groups = np.array([str(term.group) for term in layout.random])[places]
    return {name: len(layout.fixed) + places[groups == name] for name in dict.fromkeys(groups)}


def _complete(
    layout: Layout,
    to_effects: Array,
    data: IntegratedEffects,
    null: bool,
    prior: float,
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    g, terms = draws["g"], layout.fixed + layout.random
    sigma, (z, *by_group), log_ratio = data.draw(None, np.sqrt(g), rng)
    sd = sigma[:, None] * np.sqrt(g)
    fixed = sd[:, term_of_columns(layout.fixed)]
    if null:  # these z met no data, so they are standard normal: move them to zero
        log_ratio, z[:, 1:] = log_ratio + (z[:, 1:] ** 2).sum(axis=1) / 2, 0.0
    theta = fixed * z[:, 1:]
    named = {"mu": layout.y.mean() + sigma * z[:, 0], "g": g} | NOISE.named(sigma, g)
    named |= {"theta": theta, "effect": theta @ to_effects.T}
    log_ratio -= np.log(prior * sigma) + np.log(fixed).sum(axis=1)
    for places, effects in zip(_terms_by_group(layout).values(), by_group, strict=True):
        for j in np.unique(places):
            named[effects_name(terms[j])] = sd[:, j, None, None] * effects[..., places == j]
        log_ratio -= effects.shape[1] * np.log(sd[:, places]).sum(axis=1)
    return Completion(named, log_ratio)
