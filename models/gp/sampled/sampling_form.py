"""The marginal likelihood in the form that our samplers run fastest.

The kernel is evaluated once for each distinct pair of inputs, of which evenly spaced data have
only about n. Each free hyperparameter is sampled as a multiple of a value that suits the data.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gp.sampled.covariance import Tensor, covariance, describe_pairs, floored
from exactbayes.models.gp.sampled.normal_op import NormalLogDensity, log_density_given_others
from exactbayes.models.gp.specification import ProcessSpecification
from exactbayes.models.priors.scale import ScalePrior


def build(model: ProcessSpecification, units: Array) -> SamplingForm:
    """Return the form of `model`. `units` has each number, and a typical value of each prior."""
    pairs, index = _distinct_pairs(model)
    with pm.Model() as form:
        values = [pm.Data(f"unit_{k}", unit) for k, unit in enumerate(units)]
        for k, setting in enumerate(model.settings):
            if isinstance(setting, ScalePrior):
                values[k] *= setting.scaled(1 / units[k]).to_pymc(f"multiple_{k}", as_data=True)
        data = {key: pm.Data(f"pairs_{k}", x) for k, (key, x) in enumerate(pairs.items())}
        entries = _entries(model, values, data, pm.Data("noise_floor", float(model.noise_floor)))
        residual = pm.Data("residual", model.y - model.mean_at(model.x))
        pm.Potential("likelihood", NormalLogDensity()(entries, pm.Data("index", index), residual))
    return SamplingForm(form, partial(_rescale, model.free, units), partial(_left_out, model))


def _distinct_pairs(model: ProcessSpecification) -> tuple[dict[Any, Array], NDArray]:
    """Describe each distinct pair of rows, and say which of them every (i, j) with i <= j is."""
    rows, columns = np.triu_indices(len(model.y))
    pairs = describe_pairs(model.layout, model.x[rows], model.x[columns], np)
    pairs["same row"] = 1.0 * (rows == columns)
    if isinstance(model.noise_sd, np.ndarray):
        pairs["noise"] = pairs["same row"] * model.noise_sd[rows] ** 2
    table = pd.DataFrame(dict(enumerate(pairs.values())))
    index = np.zeros((len(model.y),) * 2, np.uint32)
    index[rows, columns] = kinds = table.groupby(list(table), sort=False).ngroup().to_numpy()
    first = np.unique(kinds, return_index=True)[1]
    return {key: feature[first] for key, feature in pairs.items()}, index


def _entries(model: ProcessSpecification, values: list[Tensor], pairs: dict, floor: Any) -> Tensor:
    """Return the covariance of each distinct pair of observations, noise included."""
    noise_sd = floored(values[-1], floor) if model.noise_floor else values[-1]
    noise = pairs["noise"] if "noise" in pairs else noise_sd**2 * pairs["same row"]
    return covariance(model.layout, values, pairs) + noise


def _rescale(free: dict[str, int], units: Array, draws: Draws, _: Any) -> Completion:
    rescaled = {name: units[k] * draws[f"multiple_{k}"] for name, k in free.items()}
    n_draws = max(map(len, rescaled.values()), default=1)
    return Completion(rescaled, np.full(n_draws, -np.log(units[list(free.values())]).sum()))


def _left_out(model: ProcessSpecification, draws: Draws) -> Array:
    """Return log p(y[i] | other y, hyperparameters), (n_draws, n)."""
    (pairs, index), values = _distinct_pairs(model), [pt.dscalar() for _ in model.settings]
    graph = _entries(model, values, pairs, np.float64(model.noise_floor))
    entries = pytensor.function(values, graph, mode="FAST_COMPILE", on_unused_input="ignore")
    columns: list[Any] = [draws.get(name, x) for name, x in model.hyperparameters.items()]
    residual, points = model.y - model.mean_at(model.x), np.broadcast(*columns)
    return np.array([log_density_given_others(entries(*each), index, residual) for each in points])
