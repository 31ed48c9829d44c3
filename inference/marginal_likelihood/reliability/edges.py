"""Notice a posterior that reaches the limits of floating point.

Under a Beta(0.05, 0.05) prior, a twelfth of the mass lies so near 1 that it rounds to 1. A density
that cannot be computed counts as zero, which would lose such mass without a trace.
"""

import numpy as np

from exactbayes.inference.marginal_likelihood.record import EDGES, Check
from exactbayes.inference.marginal_likelihood.target.stick_breaking import StickBreaking
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.types import Array

_NEAR_ONE, _NEAR_OVERFLOW = 30, 600  # log odds round to 1 from 37, and logs overflow at 710
_STRETCH = 1.2  # how far beyond the outermost points to look, in their distances from the median
NOTABLE = 0.002  # share of the posterior: half the standard error that is aimed for


def is_near_rounding(target: Target, points: Array) -> bool:
    """Say whether posterior points (m, dim) come near where PyMC's values round to a bound."""
    return bool(_near_bound(target, points).mean() > NOTABLE)


def check_edges(target: Target, points: Array, most: int | None = None) -> Check:
    """Fail a density that cannot be computed just beyond the posterior points (m, dim).

    A costly density is tried at no more than `most` places, those furthest out.
    """
    middle, order = np.median(points, axis=0), points.argsort(axis=0)
    outermost = np.union1d(order[:16], order[-16:])
    distances = (np.abs(points[outermost] - middle) / points.std(axis=0)).max(axis=1)
    outermost = outermost[np.argsort(-distances)[:most]]
    beyond = middle + _STRETCH * (points[outermost] - middle)
    log_prior, log_likelihood = target.densities(beyond)
    failed = (log_prior > -np.inf) & ~(log_likelihood < np.inf) | ~(log_prior < np.inf)
    failed |= _near_bound(target, beyond) & (log_prior == -np.inf)
    if failed.sum() <= NOTABLE * len(points):
        return Check(EDGES, "passed")
    shifts = np.nan_to_num(np.abs(beyond[failed] - middle) / points.std(axis=0)).mean(axis=0)
    fault = (
        "the density is undefined, or lost to rounding, right beside the posterior, where "
        f"{target.name_of(int(shifts.argmax()))} is extreme or at a bound: narrow its prior"
    )
    return Check(EDGES, "failed", fault)


def _near_bound(target: Target, points: Array) -> np.ndarray:
    transforms = target.by_coordinate(target.transform_name)
    is_share = np.isin(transforms, ("logodds", StickBreaking.name))
    limits = np.select([is_share, transforms != ""], [_NEAR_ONE, _NEAR_OVERFLOW], np.inf)
    return (np.abs(points) > limits).any(axis=1)
