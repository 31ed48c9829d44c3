"""Undo what Bambi's ``fit`` does to its draws, so that they are again those of its PyMC model.

It drops the standardised offsets of the group effects, and it subtracts from each intercept the
slopes times the predictors' means.
"""

import numpy as np
import pymc as pm
import xarray as xr
from pytensor import scalar as ps
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle

from exactbayes.inference.graph.search import operation
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.types import Array

_MAX_STEPS = 30  # of Newton, which needs only a few unless it is damped
_SETTLED = 1e-5  # nats a draw: far below any stated error


def is_from_bambi(idata: xr.DataTree) -> bool:
    """Say whether Bambi's ``fit`` returned these draws."""
    return idata["posterior"].attrs.get("modeling_interface") == "bambi"


def with_offsets(idata: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Return the draws with each offset put back: the group effect over its scale."""
    posterior = idata["posterior"].to_dataset()
    for effect in model.deterministics:
        name = f"{effect.name}_offset"
        if name in model.named_vars and name not in posterior and effect.name in posterior:
            scale = next(x for x in ancestors([effect]) if x in model.free_RVs and x.name != name)
            posterior[name] = posterior[effect.name] / posterior[scale.name]
    completed = idata.copy()
    completed["posterior"] = posterior
    return completed


def with_centred_intercepts(points: Array, target: Target) -> Array:
    """Add back to the intercepts of `points` (m, dim) what was subtracted.

    The PyMC model has lost the predictors' means. But the shear has unit determinant, so the
    means are those that give the sheared draws the highest mean log density.
    """
    is_intercept = target.by_coordinate(lambda rv: _is_intercept(rv, target.batched.model))
    is_common = target.by_coordinate(lambda rv: not ("|" in rv.name or target.transform_name(rv)))
    slopes = points[:, is_common & ~is_intercept]
    if not is_intercept.any() or not slopes.size:
        return points
    points, centred = points.copy(), slopes - slopes.mean(axis=0)
    # A centred intercept is nearly uncorrelated with the slopes.
    points[:, is_intercept] -= slopes @ np.linalg.lstsq(centred, points[:, is_intercept])[0]
    for _ in range(_MAX_STEPS):
        gains = [_shear(points, k, slopes, target) for k in np.flatnonzero(is_intercept).tolist()]
        if not max(gains) > _SETTLED:
            break
    return points


def _is_intercept(rv: Variable, model: pm.Model) -> bool:
    """Know an intercept by its name, or if it has an alias, by its being only ever added."""
    if rv.name.split("_")[-1] == "Intercept":
        return True
    nodes, carriers = toposort(model.observed_RVs), {rv}
    for node in nodes:
        if carriers.intersection(node.inputs):
            if not isinstance(node.op, DimShuffle):
                return isinstance(operation(node.outputs[0]), ps.Add) and "|" not in rv.name
            carriers.update(node.outputs)
    return False


def _shear(points: Array, column: int, slopes: Array, target: Target) -> float:
    """Take one damped Newton step, in place, and return the gain in mean log density."""
    along, step = np.eye(1, points.shape[1], column), 0.1 * points[:, column].std()
    below, here, above = (target.log_joint(points + k * step * along) for k in (-1, 0, 1))
    slope = (above - below) / (2 * step)
    curvature = np.abs(above + below - 2 * here).mean() / step**2
    shift = slopes @ np.linalg.lstsq(slopes, np.nan_to_num(slope / curvature))[0]
    for fraction in 0.3 ** np.arange(8):
        moved = points + fraction * shift[:, None] * along
        if (gain := float(np.mean(target.log_joint(moved) - here))) > 0:
            points[:] = moved
            return gain
    return 0.0
