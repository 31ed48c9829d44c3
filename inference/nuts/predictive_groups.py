"""The groups that ``az.loo`` and predictive plots read, computed when they are first used.

Each holds one number per draw and observation, and costs more than the sampling itself.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from exactbayes.inference.built_model import AnyModel, as_built, as_pymc
from exactbayes.inference.graph import internals
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.inference.trace import pooled_draws
from exactbayes.models.core.protocol import Model
from exactbayes.models.core.types import Array, Draws

MAX_ENTRIES = 50_000_000  # draws times observed numbers: 400 MB for each group


def add_predictive_groups(
    idata: xr.DataTree,
    model: AnyModel,
    seed: int,
    pointwise_log_likelihood: Callable[[Draws], Array] | None,
) -> None:
    """Give `idata` its ``log_likelihood`` and ``posterior_predictive``, unless they are too big."""
    if "observed_data" not in idata.children:
        return
    posterior, observed = idata["posterior"].to_dataset(), idata["observed_data"].to_dataset()
    sizes = {dim: posterior.sizes[dim] for dim in ("chain", "draw")}
    if sizes["chain"] * sizes["draw"] * sum(data.size for data in observed.values()) > MAX_ENTRIES:
        return
    source = _Source(as_built(model).source, pooled_draws(idata), seed, pointwise_log_likelihood)
    pymc_model = as_pymc(model)
    groups: dict[str, dict] = {"log_likelihood": {}, "posterior_predictive": {}}
    rvs = pymc_model.observed_RVs
    terms = rvs if pointwise_log_likelihood else pymc_model.logp(rvs, sum=False)
    for rv, term in zip(rvs, terms, strict=True):
        data, n_axes = observed[rv.name], term.ndim
        if pointwise_log_likelihood is None:  # CAR's one number comes as a vector of length one
            n_axes = min(n_axes, rv.ndim - (getattr(rv.owner.op, "ndim_supp", 0) or 0))
        for group, dims, dtype in [
            ("log_likelihood", data.dims[:n_axes], "float64"),
            ("posterior_predictive", data.dims, rv.dtype),
        ]:
            shape = (*sizes.values(), *data.shape[: len(dims)])
            array = _Deferred(partial(source.read, group, rv.name), shape, dtype)
            variable = xr.Variable((*sizes, *dims), internals.LazilyIndexedArray(array))
            coords = {dim: posterior[dim] for dim in sizes} | {dim: data[dim] for dim in dims}
            groups[group][rv.name] = xr.DataArray(variable, coords=coords)
    for group, variables in groups.items():
        idata[group] = xr.Dataset(variables)


class _Source:
    """Computes each group once, from the model as it was when it was sampled."""

    def __init__(
        self,
        model: Model | pm.Model,
        draws: Draws,
        seed: int,
        pointwise: Callable[[Draws], Array] | None,
    ) -> None:
        # A pickle is a snapshot that a later pm.set_data cannot reach, and it lets results pickle.
        self.snapshot = cloudpickle.dumps((model, pointwise))
        self.draws, self.seed = draws, seed

    def read(self, group: str, name: str) -> NDArray:
        return getattr(self, group)[name]

    @cached_property
    def log_likelihood(self) -> Draws:
        model, pointwise = cloudpickle.loads(self.snapshot)
        model = as_pymc(model)
        if pointwise is not None:
            return {model.observed_RVs[0].name: pointwise(self.draws)}
        batched = BatchedModel(model, dict.fromkeys(model.free_RVs))
        terms = batched.log_terms()
        function = batched.function([terms[rv] for rv in model.observed_RVs])
        return self._evaluate(function, batched.continuous + batched.discrete, model)

    @cached_property
    def posterior_predictive(self) -> Draws:
        model = as_pymc(cloudpickle.loads(self.snapshot)[0])
        examples = [self.draws[rv.name][0] for rv in model.free_RVs]
        function = BatchedFunction(model.free_RVs, model.observed_RVs, examples)
        return self._evaluate(function, model.free_RVs, model, np.random.default_rng(self.seed))

    def _evaluate(
        self,
        function: BatchedFunction,
        inputs: list,
        model: pm.Model,
        rng: np.random.Generator | None = None,
    ) -> Draws:
        values = [self.draws[rv.name] for rv in inputs]
        outputs = function.checked(len(values[0]), *values, rng=rng)
        return {rv.name: x for rv, x in zip(model.observed_RVs, outputs, strict=True)}


class _Deferred(xr.backends.BackendArray):
    """An array that xarray treats like one on disk: it is read only when its values are needed."""

    def __init__(self, read: Callable[[], NDArray], shape: tuple[int, ...], dtype: DTypeLike):
        self.read, self.shape, self.dtype = read, shape, np.dtype(dtype)

    def __getitem__(self, key: Any) -> NDArray:
        return internals.explicit_indexing_adapter(
            key,
            self.shape,
            internals.IndexingSupport.BASIC,
            lambda basic: self.read().reshape(self.shape)[basic],
        )
