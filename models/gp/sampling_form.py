"""The marginal likelihood in the form that our samplers run fastest.

The kernel is evaluated once for each distinct pair of inputs, of which evenly spaced data have
only about n. Each free hyperparameter is sampled as a multiple of a value that suits the data.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Array, Draws, SamplingForm, unproven
from exactbayes.models.gp import kernels
from exactbayes.models.gp.default_priors import floored, typical_values
from exactbayes.models.gp.layout import Factor
from exactbayes.models.gp.model import GaussianProcess
from exactbayes.models.gp.normal_op import NormalLogDensity
from exactbayes.models.gp.pymc_covariance import PairTensors, anchored, covariance
from exactbayes.models.gp.routes import choose_solver
from exactbayes.models.priors.scale import ScalePrior


def build(model: GaussianProcess) -> SamplingForm:
    """Return the sampling form of `model`."""
    units = typical_values(model.layout, model.settings, model.x, model.residual)
    features, index = _distinct_pairs(model)
    with pm.Model() as form:
        values = []
        for position, setting in enumerate(model.settings):
            value = pm.Data(f"unit_{position}", units[position])
            if isinstance(setting, ScalePrior):
                multiple = setting.scaled(1 / units[position])
                value = value * multiple.to_pymc(f"multiple_{position}", as_data=True)
            values.append(value)
        if model.noise_floor:
            values[-1] = floored(values[-1], pm.Data("noise_floor", model.noise_floor), pt)
        data = {key: pm.Data(f"pairs_{k}", x) for k, (key, x) in enumerate(features.items())}
        pairs = PairTensors(data.__getitem__, data.__getitem__, data["same row"])
        entries = covariance(model.layout, values, pairs) + values[-1] ** 2 * data["noise"]
        residual = pm.Data("residual", model.residual)
        pm.Potential("likelihood", NormalLogDensity()(entries, pm.Data("index", index), residual))
    scales = {name: (f"multiple_{k}", units[k]) for name, k in model.free.items()}
    return SamplingForm(form, unproven(partial(_restore, scales)), partial(_left_out, model))


def _distinct_pairs(model: GaussianProcess) -> tuple[dict[int | str | Factor, Array], NDArray]:
    """Describe each distinct pair of rows, and say which of them every (i, j) with i <= j is."""
    rows, columns = np.triu_indices(len(model.y))
    left, right, same = model.x[rows], model.x[columns], 1.0 * (rows == columns)
    noise = same * np.broadcast_to(model.noise_shape, len(model.y))[rows]
    features: dict[int | str | Factor, Array] = {"same row": same, "noise": noise}
    for factor in model.layout.factors:
        if isinstance(factor.kernel, kernels.Anchored):
            features[factor] = anchored(factor, left, right, np.minimum)
        elif isinstance(factor.kernel, kernels.Stationary):
            features |= {j: np.abs(left[:, j] - right[:, j]) for j in factor.columns}
    table = pd.DataFrame(dict(enumerate(features.values())))
    kinds = table.groupby(list(table), sort=False).ngroup().to_numpy()
    index = np.zeros((len(model.y),) * 2, np.uint32)
    index[rows, columns] = kinds
    first = np.unique(kinds, return_index=True)[1]
    return {key: feature[first] for key, feature in features.items()}, index


def _restore(
    scales: Mapping[str, tuple[str, float]], draws: Draws, _: np.random.Generator
) -> Draws:
    return {name: unit * draws[multiple] for name, (multiple, unit) in scales.items()}


def _left_out(model: GaussianProcess, draws: Draws) -> Array:
    """Return log p(y[i] | other y, hyperparameters), (n_draws, n)."""
    columns: list[Any] = [draws.get(name, x) for name, x in model.hyperparameters.items()]
    values = np.column_stack(np.broadcast_arrays(*columns))
    if model.noise_floor:
        values[:, -1] = floored(values[:, -1], model.noise_floor)
    solver = choose_solver(model, "integrate")
    return np.array([solver.leave_one_out(each)[0] for each in values])
