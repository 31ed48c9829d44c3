"""Say where the sampling failed, in the model's own names, and what would cure it."""

import numpy as np
from scipy import stats

from exactbayes.inference.marginal_likelihood.record import AGREEMENT, COVERAGE, MODES, TAIL, Check
from exactbayes.inference.marginal_likelihood.smc.runs import SmcResult
from exactbayes.inference.marginal_likelihood.target.target import Target

# Sarle's coefficient is 1/3 for a normal, 5/9 for a uniform or an exponential, 2/3 for a ring.
_BIMODAL = 0.62


def with_remedy(found: SmcResult, target: Target, oscillating: tuple[int, ...]) -> list[Check]:
    """Return the checks, with advice on those that failed because some mass is out of reach."""
    return [
        check._replace(fault=f"{check.fault}. {_advice(found, target, oscillating)}")
        if check.fault and check.name in (TAIL, AGREEMENT, COVERAGE, MODES)
        else check
        for check in found.estimate.checks
    ]


def _advice(found: SmcResult, target: Target, oscillating: tuple[int, ...]) -> str:
    """Look at the shape of each marginal, and at where in it the neglected draws lie."""
    points = found.points
    scores = stats.norm.ppf(stats.rankdata(points, axis=0) / (len(points) + 1))[found.neglected]
    extremity, z = (scores**2).mean(axis=0), (points - points.mean(axis=0)) / points.std(axis=0)
    bimodality = np.nan_to_num(((z**3).mean(axis=0) ** 2 + 1) / (z**4).mean(axis=0))
    is_split = bimodality.max() > _BIMODAL
    column = int(bimodality.argmax() if is_split else extremity.argmax())
    is_alias = any(check.fault and check.name == MODES for check in found.estimate.checks)
    if oscillating and (column in oscillating or is_split or is_alias):
        names = ", ".join(
            map(repr, dict.fromkeys(target.by_coordinate(str)[list(oscillating)].tolist()))
        )
        return (
            f"The likelihood oscillates in {names}: narrow the prior of the frequency to one "
            "peak, and count time from the middle of the series"
        )
    name, is_low = target.name_of(column), scores[:, column].mean() < 0
    if is_split:
        return (
            f"The posterior of {name} has several modes, or is a ring: identify the model. Order "
            "the components of a mixture, and drop spare ones; make loadings lower triangular, "
            "with a positive diagonal"
        )
    if is_low and target.by_coordinate(target.transform_name)[column] == "log":
        return (
            f"The draws are too few where {name} is near zero: keep it from zero, as a log-normal "
            "prior does, or non-centre the effects that it scales"
        )
    return (
        f"The draws are too few where {name} is {'low' if is_low else 'high'}: narrow its prior, "
        "or drop a term that the data do not need"
    )
