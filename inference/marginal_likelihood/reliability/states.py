"""Try every value of a discrete variable that was sampled, since one alone can hold the mass."""

import numpy as np
from scipy.special import logit, softmax

from exactbayes.inference.marginal_likelihood.record import Check
from exactbayes.inference.marginal_likelihood.smc.runs import SmcResult
from exactbayes.inference.marginal_likelihood.target.dequantised import Dequantised
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.weights import OUT_OF_REACH, resample, thinned
from exactbayes.models.core.types import Array

_WORTH, _AFFORDABLE = 3e8, 3e10  # work as in effort.py: for several draws, and for the first
_MOST_DRAWS = 8  # of the other parameters, at each of which all the values are tried
_BATCH = 2**16  # values at once
_NOTABLE = 0.01  # share of the posterior, and so the bias in nats


def check_states(target: Target, found: SmcResult) -> list[Check]:
    """Redraw each such variable from its exact conditional; the proposal must reach the draws."""
    checks = []
    for column, transform in enumerate(target.by_coordinate(target.batched.transforms.get)):
        if not isinstance(transform, Dequantised):
            continue
        name, size = f"every value of {target.name_of(column)}", len(transform.values)
        if (work := size * (target.densities.cost + 20 * target.dim)) > _AFFORDABLE:
            checks.append(Check(name, "not run"))
            continue
        points = thinned(found.points, int(np.clip(_WORTH / work, 1, _MOST_DRAWS)))
        share = np.mean([_out_of_reach(target, found, point, column, size) for point in points])
        fault = (
            f"the draws miss some isolated values of {target.name_of(column)}: narrow its prior "
            "to 4096 values, which are then summed, or sum it out in the model"
        )
        checks.append(Check.that(name, share < _NOTABLE, fault))
    return checks


def _out_of_reach(target: Target, found: SmcResult, point: Array, column: int, size: int) -> float:
    def at(places: Array) -> Array:
        return np.where(np.arange(target.dim) == column, logit(places)[:, None], point)

    places = (np.arange(size) + 0.5) / size
    parts = np.array_split(places, -(-size // _BATCH))
    heights = np.concatenate([target.log_joint(at(part)) for part in parts])
    drawn = resample(softmax(heights - np.log(places * (1 - places))), 1000, 0.5)
    log_weights = heights[drawn] - found.proposal.log_density(at(places[drawn]))
    return float(np.mean(log_weights > found.estimate.log_value + OUT_OF_REACH))
