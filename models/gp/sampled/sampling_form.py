"""The marginal likelihood in the form that our samplers run fastest.

A sum of Markov kernels takes O(n). Any other kernel is evaluated once for each distinct pair of
inputs, of which evenly spaced data have only about n. Each free hyperparameter is sampled as a
multiple of a value that suits the data.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gp.sampled import semiseparable
from exactbayes.models.gp.sampled.covariance import Tensor, covariance, describe_pairs, floored
from exactbayes.models.gp.sampled.normal_op import NormalLogDensity
from exactbayes.models.gp.specification import ProcessSpecification
from exactbayes.models.priors.scale import ScalePrior


class _Route(NamedTuple):
    """The likelihood's operation and its data, whose rows are the model's in this `order`."""

    op: NormalLogDensity
    data: tuple[NDArray, ...]
    pairs: dict[Any, Array]
    order: NDArray

    @classmethod
    def of(cls, model: ProcessSpecification) -> Self:
        if model.layout.is_markov:
            order, rows = semiseparable.tabulate(model)
            return cls(NormalLogDensity((rows.shape[1] - 3) // 2), (rows,), {}, order)
        (pairs, index), residual = _distinct_pairs(model), model.y - model.mean_at(model.x)
        return cls(NormalLogDensity(0), (index, residual), pairs, np.arange(len(residual)))


def build(model: ProcessSpecification, units: Array) -> SamplingForm:
    """Return the form of `model`. `units` has each number, and a typical value of each prior."""
    route = _Route.of(model)
    with pm.Model() as form:
        values = [pm.Data(f"unit_{k}", unit) for k, unit in enumerate(units)]
        for k, setting in enumerate(model.settings):
            if isinstance(setting, ScalePrior):
                values[k] *= setting.scaled(1 / units[k]).to_pymc(f"multiple_{k}", as_data=True)
        pairs = {key: pm.Data(f"pairs_{k}", x) for k, (key, x) in enumerate(route.pairs.items())}
        entries = _entries(model, values, pairs, pm.Data("noise_floor", float(model.noise_floor)))
        data = (pm.Data(f"data_{k}", each) for k, each in enumerate(route.data))
        pm.Potential("likelihood", route.op(entries, *data))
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
    """Return the operation's entries: if it is dense, each distinct pair's covariance."""
    noise_sd = floored(values[-1], floor) if model.noise_floor else values[-1]
    if model.layout.is_markov:
        return semiseparable.entries(model, values, noise_sd)
    noise = pairs["noise"] if "noise" in pairs else noise_sd**2 * pairs["same row"]
    return covariance(model.layout, values, pairs) + noise


def _rescale(free: dict[str, int], units: Array, draws: Draws, _: Any) -> Completion:
    rescaled = {name: units[k] * draws[f"multiple_{k}"] for name, k in free.items()}
    n_draws = max(map(len, rescaled.values()), default=1)
    return Completion(rescaled, np.full(n_draws, -np.log(units[list(free.values())]).sum()))


def _left_out(model: ProcessSpecification, draws: Draws) -> Array:
    """Return log p(y[i] | other y, hyperparameters), (n_draws, n)."""
    route, values = _Route.of(model), [pt.dscalar() for _ in model.settings]
    graph = _entries(model, values, route.pairs, np.float64(model.noise_floor))
    entries = pytensor.function(values, graph, mode="FAST_COMPILE", on_unused_input="ignore")
    columns: list[Any] = [draws.get(name, x) for name, x in model.hyperparameters.items()]
    found = [route.op.given_others(entries(*each), *route.data) for each in np.broadcast(*columns)]
    return np.array(found)[:, np.argsort(route.order)]
