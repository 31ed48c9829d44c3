"""Search for modes in few evaluations, where each takes milliseconds, as an ODE solver's does.

A Newton step by differences takes dim² evaluations, and a quasi-Newton step takes dim.
"""

import numpy as np
from scipy.optimize import minimize

from exactbayes.inference.marginal_likelihood.modes.peaks import LaplacePeak, climb, distinct
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.models.core.types import Array

# In interquartile ranges of the prior. The step is long beside a solver's tolerance.
_BFGS = {"eps": 1e-5, "gtol": 0.3, "maxiter": 80}
_MOST_ALONE = 1 / 8  # of the climbs; their share estimates that of the unseen basins (Good 1953)


def search_slowly(
    path: TemperingPath, n_starts: int, rng: np.random.Generator
) -> tuple[list[LaplacePeak], LaplacePeak | None]:
    """Return the peaks, and the heaviest of them if more climbs are unlikely to find others."""
    drawn = path.evaluate(path.draw_start(4 * n_starts, rng))
    if len(starts := drawn.points[drawn.log_ratio > -np.inf][:n_starts]) < n_starts:
        return [], None
    scale = np.ptp(np.quantile(drawn.points, [0.25, 0.75], axis=0), axis=0)

    def depth(z: Array) -> float:
        return min(-path.log_final(z[None] * scale).item(), 1e100)

    ends = scale * [minimize(depth, x / scale, method="BFGS", options=_BFGS).x for x in starts]
    reached: list[LaplacePeak] = []  # one for each climb
    for end in ends:  # Newton's method finishes those that have not come to a known peak
        known = [peak for peak in reached if peak.squared_distances(end[None]) < 1]
        reached += known[:1] or climb(path.log_final, None, end[None], scale)
    peaks, centres = distinct(reached), np.array([peak.centre for peak in reached])
    n_alone = sum(np.sum(peak.squared_distances(centres) < 1) == 1 for peak in peaks)
    is_settled = peaks and peaks[0].converged and n_alone <= _MOST_ALONE * n_starts
    return peaks, peaks[0] if is_settled else None
