"""What the sampling forms of all tests share: coordinates that serve several cases at once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from scipy import special

from exactbayes.models.core.density_op import DensityOp
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.sampled.likelihood import Tensor

_START_DF = 4.0  # SMC starts from a Student t, whose tails cover what a map has misjudged
# Unless it is stated, fastmath comes from the first caller, and it would not allow for infinities.
FLAGS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": False}


class CaseSum(DensityOp):
    """The log joint density of the coordinates, summed over the cases by a compiled function."""


@register_funcify_default_op_cache_key(CaseSum)
def _compile(op: Any, **_: Any) -> tuple[Callable, int]:
    # PyTensor keeps compiled code under this key, which must change when the code does.
    return op.function(), crc32(Path(op.function().__code__.co_filename).read_bytes())


def add_coordinates(size: int) -> Tensor:
    """Add the form's one free variable, with a prior that only stands in for the real one."""
    return pm.StudentT("coordinates", nu=_START_DF, shape=size)


def observe_rest(z: Tensor, log_joint: Tensor, statistic: float) -> None:
    """Add the likelihood that turns the prior of the coordinates `z` into `log_joint`."""
    rest = log_joint - pm.logp(pm.StudentT.dist(nu=_START_DF), z).sum()
    observed = pm.Data("statistic_data", statistic)
    pm.CustomDist("statistic", rest, logp=lambda _, rest: rest, observed=observed)


def draw_case(
    log_joint: Array, log_extra: Array, rng: np.random.Generator
) -> tuple[NDArray[np.intp], Array]:
    """Draw a case in each row of (m, n_cases); return it, and its log chance less `log_extra`."""
    log_shares = special.log_softmax(log_joint, axis=1)
    case = np.argmax(log_shares + rng.gumbel(size=log_shares.shape), axis=1)
    return case, (log_shares - log_extra)[np.arange(case.size), case]
