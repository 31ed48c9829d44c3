"""The full model of Rouder, Morey, Speckman and Province (2012) as a PyMC user would write it.

The effects are centred: the prior keeps each g away from zero, and its tail is so heavy that
non-centred effects would make a funnel.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.anova.layout import Layout, Term
from exactbayes.models.anova.sampled.coding import recode
from exactbayes.models.gaussian_linear.sampled.priors import ScalePriors

NOISE = ScalePriors(None, power=2)


def build_model(layout: Layout) -> pm.Model:
    """Return the model of ``mu``, ``sigma``, each term's ``g`` and effects, and ``y``."""
    layout, effects = recode(layout)
    terms = layout.fixed + layout.random
    has_labels = layout.index.is_unique and not layout.index.inferred_type.startswith("mixed")
    coords = {
        "obs": layout.index if has_labels else range(len(layout.y)),
        "term": [term.name for term in terms],
        "contrast": [label for term in layout.fixed for label in _contrasts(term)],
        "effect_name": layout.effect_names,
    }
    with pm.Model(coords=coords) as model:
        sigma, _ = NOISE.add_to_model()
        g = pm.InverseGamma("g", 0.5, np.array([term.scale**2 / 2 for term in terms]), dims="term")
        sd = sigma * pt.sqrt(g)
        theta = pm.Normal("theta", 0, sd[term_of_columns(layout.fixed)], dims="contrast")
        pm.Deterministic("effect", effects @ theta, dims="effect_name")
        X = pm.Data("X", np.hstack([t.columns for t in layout.fixed]), dims=("obs", "contrast"))
        mean = pm.Flat("mu") + X @ theta
        for place, term in enumerate(layout.random, len(layout.fixed)):
            name, group = effects_name(term), layout.groups[str(term.group)]
            level, contrast = f"{name}_level", f"{name}_contrast"
            model.add_coords({level: group.levels, contrast: _contrasts(term)})
            u = pm.Normal(name, 0, sd[place], dims=(level, contrast))
            codes = pm.Data(f"level_{name}", group.codes, dims="obs")
            mean += (pm.Data(f"Z_{name}", term.columns, dims=("obs", contrast)) * u[codes]).sum(1)
        observed = pm.Data("y_observed", layout.y, dims="obs")
        pm.Normal("y", mean, sigma, observed=observed, shape=X.shape[0], dims="obs")
    return model


def effects_name(term: Term) -> str:
    """Name the variable of a random term's effects; PyMC allows no slash in it."""
    return f"u_{term.name}".replace("/", "_")


def term_of_columns(terms: tuple[Term, ...]) -> np.ndarray:
    """Return the place among `terms` of each of their columns."""
    return np.arange(len(terms)).repeat([term.columns.shape[1] for term in terms])


def _contrasts(term: Term) -> list[str]:
    return [f"{term.name} {j + 1}" for j in range(term.columns.shape[1])]
