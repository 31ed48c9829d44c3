"""Check that a sampling form has the joint density of ``to_pymc()``, constant included.

With u the form's variables and x those of ``to_pymc()``, the two state one model if
log p(x, y) = log p_form(u, y) + log_ratio(u, x) wherever x is completed from u.
"""

import numpy as np
import pymc as pm

from exactbayes.inference.checks.z_scores import ROUNDING, Row, number_row
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.models.core.protocol import Array, Draws, SamplingForm

# An ill-conditioned model, such as one with raw powers, cannot be evaluated to `ROUNDING`. Its own
# rounding shows when its arguments move by a few units in their last place.
_NUDGE = 4 * np.finfo(float).eps
_N_NUDGES = 8


def log_joint(model: pm.Model, draws: Draws) -> Array:
    """Return the (m,) joint log density at `draws` of the free variables, untransformed."""
    batched = BatchedModel(model, dict.fromkeys(model.free_RVs))
    values = [np.asarray(draws[rv.name], rv.dtype) for rv in batched.continuous + batched.discrete]
    terms = [term.sum() for _, term in batched.log_densities]
    return sum(batched.function(terms).checked(len(values[0]), *values))


def density_row(
    textbook: pm.Model, form: SamplingForm, draws: Draws, rng: np.random.Generator
) -> Row:
    """Hold the two densities against each other at `draws` of the form, and return the worst."""
    completed, log_ratio = form.conditional_draws(draws, rng)
    found = log_joint(form.model, draws) + log_ratio
    copies = {name: _nudged(values, rng) for name, values in completed.items()}
    expected, *nearby = log_joint(textbook, copies).reshape(_N_NUDGES + 1, -1)
    rounding = ROUNDING + np.abs(np.array(nearby) - expected).max(axis=0)
    rows = map(number_row, expected, found, rounding)
    return max(rows, key=lambda row: np.nan_to_num(abs(row.z), nan=np.inf))


def _nudged(values: Array, rng: np.random.Generator) -> Array:
    """Return (m, ...) values followed by `_N_NUDGES` copies, each off in its last digits."""
    copies = np.concatenate([values] * _N_NUDGES)
    if copies.dtype.kind == "f":
        copies *= 1 + _NUDGE * rng.standard_normal(copies.shape)
    return np.concatenate([values, copies])
