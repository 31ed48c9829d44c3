"""Leave out discrete responses that PyMC imputes: their probabilities sum to one."""

import math

import numpy as np
import pymc as pm
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from exactbayes.inference.graph import internals
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import MAX_STORED
from exactbayes.inference.marginal_likelihood.target.priors import is_hand_written
from exactbayes.models.core.types import Draws


def without_missing(model: pm.Model) -> pm.Model:
    """Return a view of the model without the imputed discrete values on which nothing depends."""
    imputed = [rv for rv in model.free_RVs if _is_imputed(rv, model)]
    if not imputed:
        return model
    parents = [each for rv in model.basic_RVs for each in rv.owner.inputs]
    missing = set(imputed).difference(ancestors(parents + model.potentials))
    view = object.__new__(type(model))  # a copy would have variables of its own
    vars(view).update(vars(model))
    view.free_RVs = [rv for rv in model.free_RVs if rv not in missing]
    view.deterministics = [x for x in model.deterministics if missing.isdisjoint(ancestors([x]))]
    return view


def with_missing(model: pm.Model, view: pm.Model, draws: Draws, rng: np.random.Generator) -> Draws:
    """Add posterior draws of what `view` leaves out."""
    kept = view.free_RVs + view.deterministics
    left_out = [each for each in model.free_RVs + model.deterministics if each not in kept]
    if not left_out or not draws:
        return draws
    size = len(next(iter(draws.values())))
    data = internals.find_observations(model)
    known = {**draws, **{name: np.broadcast_to(y, (size, *y.shape)) for name, y in data.items()}}
    values = [np.asarray(known[rv.name]) for rv in view.basic_RVs]
    examples = [value[0] for value in values]
    shapes = BatchedFunction(view.basic_RVs, left_out, examples).shapes
    wanted = [x for x, s in zip(left_out, shapes, strict=True) if size * math.prod(s) <= MAX_STORED]
    drawn = BatchedFunction(view.basic_RVs, wanted, examples)(size, *values, rng=rng)
    return {**draws, **{x.name: value for x, value in zip(wanted, drawn, strict=True)}}


def _is_imputed(rv: Variable, model: pm.Model) -> bool:
    """PyMC splits only a plain distribution into two; a hand-written one may not sum to one."""
    return (
        rv.name.endswith("_unobserved")
        and not rv.dtype.startswith("float")
        and isinstance(rv.owner.op, RandomVariable)
        and not is_hand_written(rv, model)
    )
