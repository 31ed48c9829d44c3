"""Find a model's group effects: the variables whose spread is set by other variables."""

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

from exactbayes.inference.batched import BatchedFunction
from exactbayes.inference.batched_model import BatchedModel, join, split
from exactbayes.models.protocol import Array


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


class Hierarchy(NamedTuple):
    """The `columns` of a point that hold effects, and their prior given the other columns.

    An effect is its column times a factor, which is 1 unless the model is written non-centred.
    """

    columns: NDArray[np.intp]
    function: BatchedFunction
    shapes: list[tuple[int, ...]]

    def prior(self, points: Array) -> tuple[Array, Array, Array]:
        """Return each effect's factor, location and precision, (m, n_effects)."""
        parts = self.function(len(points), *split(points, self.shapes))
        location, scale, factor = (join(len(points), parts[k::3]) for k in range(3))
        return factor, factor * location, 1 / (factor * scale) ** 2


def find_hierarchy(batched: BatchedModel, free: Sequence[Variable]) -> Hierarchy | None:
    """Return the largest variables among `free` whose spread varies with others of them."""
    owners = {value: rv for rv, value in batched.values.items()}
    shapes = [batched.examples[rv].shape for rv in free]
    places = split(np.arange(sum(batched.examples[rv].size for rv in free))[None], shapes)
    factors, columns, outputs = _factors(batched.model), [], []
    effects, parents = set[Variable](), set[Variable]()
    for rv, place in sorted(zip(free, places, strict=True), key=lambda pair: -pair[1].size):
        rule = _LOCATION_AND_SCALE.get(getattr(rv.owner.op, "name", ""))
        if rv in parents or rule is None:
            continue
        factor = factors.get(rv, pt.ones(())) if batched.transforms[rv] is None else pt.ones(())
        graphs = batched.in_values([*rule(*rv.owner.op.dist_params(rv.owner)), factor])
        needed, for_spread = (
            {owners[x] for x in ancestors(graphs[first:]) if x in owners} for first in (0, 1)
        )
        if for_spread and needed <= set(free) - effects - {rv}:
            effects, parents = effects | {rv}, parents | needed
            columns.append(place.ravel())
            outputs += [pt.broadcast_to(graph, place.shape[1:]) for graph in graphs]
    if not columns:
        return None
    return Hierarchy(np.concatenate(columns), batched.function(outputs, free), shapes)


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
