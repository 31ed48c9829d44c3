"""Notice a posterior that reaches the limits of floating point.

Under a Beta(0.05, 0.05) prior, a twelfth of the mass lies so near 1 that it rounds to 1. A density
that cannot be computed counts as zero, which would lose such mass without a trace.
"""

import numpy as np

from exactbayes.inference.marginal_likelihood.record import Check
from exactbayes.inference.marginal_likelihood.target.stick_breaking import StickBreaking
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.protocol import Array

EDGES = "density beside the draws"
_NEAR_ONE, _NEAR_OVERFLOW = 30, 600  # log odds round to 1 from 37, and logs overflow at 710
_STRETCH = 1.2
NOTABLE = 0.002  # share of the posterior


def is_near_rounding(target: Target, points: Array) -> bool:
    """Say whether posterior points (m, dim) come near where PyMC's values round to a bound."""
    return bool(_near_bound(target, points).mean() > NOTABLE)


def check_edges(target: Target, points: Array) -> Check:
    """Fail a density that cannot be computed just beyond the posterior points (m, dim)."""
    middle = np.median(points, axis=0)
    outermost = np.unique([points.argsort(axis=0)[k] for k in (*range(16), *range(-16, 0))])
    beyond = middle + _STRETCH * (points[outermost] - middle)
    log_prior, log_likelihood = target.densities(beyond)
    failed = (log_prior > -np.inf) & ~(log_likelihood < np.inf) | ~(log_prior < np.inf)
    failed |= _near_bound(target, beyond) & (log_prior == -np.inf)
    return Check.that(
        EDGES,
        failed.sum() <= NOTABLE * len(points),
        "the density is undefined, or lost to rounding, right beside the posterior: look for a "
        "parameter whose draws are extreme or at a bound, and narrow its prior",
    )


def _near_bound(target: Target, points: Array) -> np.ndarray:
    limits = []
    for rv in target.kept:
        transform = target.batched.transforms[rv]
        is_share = getattr(transform, "name", None) in ("logodds", StickBreaking.name)
        limit = _NEAR_ONE if is_share else _NEAR_OVERFLOW if transform else np.inf
        limits += [limit] * target.terms.size([rv])
    return (np.abs(points) > limits).any(axis=1)
