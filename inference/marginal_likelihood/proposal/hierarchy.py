"""Find a model's group effects, and standardise them by their partially pooled mean and sd.

Group effects are variables whose spread is set by others, which makes a funnel. Given those others,
each effect is taken to be its prior times a normal curve that stands for its data: the partially
non-centred form of Papaspiliopoulos, Roberts and Sköld (2007). The prior's location and scale come
from the model itself, so the map stays right far down the neck, where no points show the shape.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.xtensor.type import XTensorVariable

from exactbayes.inference.graph.model import BatchedModel, OfPoints, split
from exactbayes.models.core.types import Array

_NEWTON_STEPS = 6  # the fit is concave, and needs only to be rough


def _log_gamma_sd(shape: Variable) -> Variable:
    return pt.sqrt(1 / shape + 1 / shape**2)


def _as_given(*parameters: Variable) -> tuple[Variable, ...]:
    return parameters[-2:]


# A rough location and scale of the unconstrained value, from the distribution's parameters.
_LOCATION_AND_SCALE: dict[str, Callable[..., tuple[Variable, ...]]] = {
    **dict.fromkeys(("normal", "t", "laplace", "cauchy", "logistic", "lognormal"), _as_given),
    "gamma": lambda shape, scale: (pt.log(shape * scale), _log_gamma_sd(shape)),
    "beta": lambda a, b: (pt.log(a / b), pt.sqrt(_log_gamma_sd(a) ** 2 + _log_gamma_sd(b) ** 2)),
}


class GroupEffects(NamedTuple):
    """The `columns` of a point that hold effects, and their prior given the other columns.

    An effect is its column times a factor, which is 1 unless the model is written non-centred.
    """

    columns: NDArray[np.intp]
    parameters: OfPoints
    sources: NDArray[np.intp]  # (3, n_effects): the entries that are location, scale and factor

    def prior(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the factor, location and precision, each (m, n_effects), or (m, 1) if shared."""
        entries = self.parameters(points)
        location, scale, factor = (entries[:, k if np.ptp(k) else k[:1]] for k in self.sources)
        factor = np.where(factor == 0, 1, factor)  # the model does not use such an entry
        return factor, factor * location, 1 / np.maximum((factor * scale) ** 2, 1e-300)


class PartialPooling(NamedTuple):
    """The data on an effect x stand as exp(pull · d - precision · d² / 2), with d = x - centre."""

    hierarchy: GroupEffects
    centre: Array
    precision: Array
    pull: Array

    def standardise(self, points: Array) -> tuple[Array, Array]:
        """Return points (m, dim) with standardised effects, and the log Jacobian determinant."""
        (mean, sd), columns, standard = self._given(points), self.hierarchy.columns, points.copy()
        standard[:, columns] = (points[:, columns] - mean) / sd
        return standard, -np.log(np.abs(sd)).sum(axis=1)

    def invert(self, standard: Array) -> Array:
        """Invert `standardise`."""
        (mean, sd), columns, points = self._given(standard), self.hierarchy.columns, standard.copy()
        points[:, columns] = mean + sd * standard[:, columns]
        return points

    def _given(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the sd of the columns, which are the effects over their factors."""
        factor, location, precision = self.hierarchy.prior(points)
        sd = np.sqrt(precision + self.precision)
        np.reciprocal(sd, out=sd)  # in place from here, as fresh memory costs more than the sums
        mean = (self.centre - location) * self.precision
        mean += self.pull
        mean *= sd * sd
        mean += location
        return np.divide(mean, factor, out=mean), np.divide(sd, factor, out=sd)


def fit_pooling(hierarchy: GroupEffects, points: Array, weights: Array) -> PartialPooling:
    """Fit each effect's data by maximum likelihood, which is concave; `weights` sum to one."""
    factor, location, prior_precision = hierarchy.prior(points)
    effects = factor * points[:, hierarchy.columns]
    centre = weights @ effects
    spread, location = weights @ (effects - centre) ** 2, location - centre
    precision, pull = 0.3 / spread, np.zeros(len(centre))
    for _ in range(_NEWTON_STEPS):
        variance = 1 / (prior_precision + precision)
        mean = location + variance * (pull - precision * location)
        for_pull, for_precision = -weights @ mean, (weights @ (mean**2 + variance) - spread) / 2
        a, b = weights @ variance, -weights @ (mean * variance)  # [[a, b], [b, c]] is -Hessian
        c = weights @ (variance * (mean**2 + variance / 2))
        step = np.nan_to_num((a * for_precision - b * for_pull) / (a * c - b * b))
        step = np.maximum(step, -0.75 * precision)
        precision, pull = precision + step, pull + np.nan_to_num((for_pull - b * step) / a)
    return PartialPooling(hierarchy, centre, precision, pull)


def find_hierarchy(batched: BatchedModel, free: Sequence[Variable]) -> GroupEffects | None:
    """Return the largest variables among `free` whose spread varies with others of them."""
    owners = {value: rv for rv, value in batched.values.items()}
    places = _numbered(batched.shapes_of(free))
    factors, columns, outputs = _factors(batched.model), [], []
    effects, parents = set[Variable](), set[Variable]()
    for rv, place in sorted(zip(free, places, strict=True), key=lambda pair: -pair[1].size):
        rule = _LOCATION_AND_SCALE.get(getattr(rv.owner.op, "name", ""))
        if rv in parents or rule is None:
            continue
        factor = pt.as_tensor(1.0 if batched.transforms[rv] else factors.get(rv, 1.0))
        graphs = batched.in_values([*rule(*_parameters(rv)), factor])
        needed, for_spread = (
            {owners[x] for x in ancestors(graphs[first:]) if x in owners} for first in (0, 1)
        )
        if for_spread and needed <= set(free) - effects - {rv}:
            effects, parents = effects | {rv}, parents | needed
            columns.append(place)
            outputs += graphs
    if not columns:
        return None
    parameters = batched.of_points(outputs, free)
    entries = _numbered(parameters.function.shapes)
    sources = [
        np.reshape(np.broadcast_arrays(place, *entries[3 * k : 3 * k + 3])[1:], (3, -1))
        for k, place in enumerate(columns)
    ]
    return GroupEffects(np.concatenate(columns, axis=None), parameters, np.hstack(sources))


def _parameters(rv: Variable) -> list[Variable]:
    """Return a distribution's parameters as plain tensors, whose axes line up with its own."""
    if not isinstance(rv, XTensorVariable):
        return rv.owner.op.dist_params(rv.owner)
    named = rv.owner.inputs[1 + len(rv.owner.op.extra_dims) :]  # after the generator and the sizes
    lacking = [[dim for dim in rv.dims if dim not in each.dims] for each in named]
    return [
        x.expand_dims(new).transpose(*rv.dims).values for x, new in zip(named, lacking, strict=True)
    ]


def _numbered(shapes: Sequence[tuple[int, ...]]) -> list[NDArray]:
    """Return arrays of these shapes that hold their entries' places in one joined row."""
    return [each[0] for each in split(np.arange(sum(map(math.prod, shapes)))[None], shapes)]


def _factors(model: pm.Model) -> dict[Variable, Variable]:
    """Return what multiplies each array, as tau does z in ``tau * z`` and in ``tau * z[group]``."""
    factors = {}
    for node in toposort(model.basic_RVs + model.potentials):
        if isinstance(getattr(node.op, "scalar_op", None), ps.Mul) and len(node.inputs) == 2:
            for array, factor in node.inputs, node.inputs[::-1]:
                if all(factor.type.broadcastable):
                    indexed = array.owner and isinstance(array.owner.op, AdvancedSubtensor)
                    factors[array.owner.inputs[0] if indexed else array] = factor.squeeze()
                elif not any(array.type.broadcastable):
                    factors[array] = factor
    return {array: factor for array, factor in factors.items() if array.ndim}
