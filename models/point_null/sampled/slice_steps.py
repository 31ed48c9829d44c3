"""Have ``pm.sample`` take slice steps for a slab variable, as BUGS and JAGS do.

While an indicator leaves the variable idle, it wanders over its prior; in use, it keeps within a
few standard errors of the estimate. NUTS tunes one step size to whichever state is the commoner,
and diverges in the other. A slice finds its own width at every step.
"""

from typing import Any, ClassVar

import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence

from exactbayes.models.point_null.sampled.likelihood import Tensor


def take_slice_steps(*variables: Tensor) -> None:
    """Mark variables for `SlabSlice`, which bids for no others."""
    for variable in variables:
        variable.tag.is_slab = True


class SlabSlice(pm.Slice):
    """PyMC's slice sampler, standing in for NUTS: it accepts its settings, and never diverges."""

    name = "nuts"  # the key under which `pm.sample` hands on `target_accept`
    default_blocked = True
    stats_dtypes_shapes: ClassVar = {**pm.Slice.stats_dtypes_shapes, "diverging": (bool, [])}

    def __init__(self, vars: Any, **options: Any) -> None:
        own = "model", "initial_point", "compile_kwargs", "rng"
        super().__init__(vars, blocked=True, **{name: options.get(name) for name in own})

    def astep(self, point: Any) -> tuple[Any, list[dict]]:
        point, (stats,) = super().astep(point)
        return point, [stats | {"diverging": False}]

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "is_slab") else Competence.INCOMPATIBLE


STEP_METHODS.append(SlabSlice)
