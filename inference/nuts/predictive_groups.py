"""The groups that ArviZ's checks of a model read, computed when they are first used.

With a number for each draw and observation, they cost more than the sampling itself.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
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
    """Give `idata` its ``log_prior``, ``log_likelihood`` and ``posterior_predictive``.

    The first needs draws of every free variable, and the others are left out if they are too big.
    """
    if "observed_data" not in idata.children:
        return
    posterior, observed = idata["posterior"].to_dataset(), idata["observed_data"].to_dataset()
    source = _Source(as_built(model).source, pooled_draws(idata), seed, pointwise_log_likelihood)
    pymc_model = as_pymc(model)
    groups: dict[str, dict] = defaultdict(dict)

    def defer(group: str, name: str, dims: tuple, dtype: DTypeLike = "float64") -> None:
        coords = {d: posterior[d] for d in ("chain", "draw")} | {d: observed[d] for d in dims}
        array = _Deferred(partial(source.read, group, name), (*map(len, coords.values()),), dtype)
        variable = xr.Variable(tuple(coords), internals.LazilyIndexedArray(array))
        groups[group][name] = xr.DataArray(variable, coords=coords)

    if all(rv.name in posterior for rv in pymc_model.free_RVs):
        for rv in pymc_model.free_RVs:
            defer("log_prior", rv.name, ())
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    if n_draws * sum(data.size for data in observed.values()) <= MAX_ENTRIES:
        rvs = pymc_model.observed_RVs
        terms = rvs if pointwise_log_likelihood else pymc_model.logp(rvs, sum=False)
        for rv, term in zip(rvs, terms, strict=True):
            dims, n_axes = observed[rv.name].dims, term.ndim
            if pointwise_log_likelihood is None:  # CAR's one number comes as a vector of length one
                n_axes = min(n_axes, rv.ndim - (getattr(rv.owner.op, "ndim_supp", 0) or 0))
            defer("log_likelihood", rv.name, dims[:n_axes])
            defer("posterior_predictive", rv.name, dims, rv.dtype)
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
    def log_prior(self) -> Draws:
        model = as_pymc(cloudpickle.loads(self.snapshot)[0])
        terms = self._log_densities(model, model.free_RVs)
        return {name: x.reshape(len(x), -1).sum(axis=1) for name, x in terms.items()}

    @cached_property
    def log_likelihood(self) -> Draws:
        model, pointwise = cloudpickle.loads(self.snapshot)
        model = as_pymc(model)
        if pointwise is not None:
            return {model.observed_RVs[0].name: pointwise(self.draws)}
        return self._log_densities(model, model.observed_RVs)

    @cached_property
    def posterior_predictive(self) -> Draws:
        model, pointwise = cloudpickle.loads(self.snapshot)
        model = as_pymc(model)
        graphs = {
            rv.name: rv if pointwise is None else _given_the_others(rv, model.rvs_to_values[rv])
            for rv in model.observed_RVs
        }
        return self._evaluate(model, graphs, np.random.default_rng(self.seed))

    def _log_densities(self, model: pm.Model, rvs: list) -> Draws:
        if any(rv.name not in self.draws for rv in model.free_RVs):
            graphs = {rv.name: pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False) for rv in rvs}
            return self._evaluate(model, graphs)
        batched = BatchedModel(model, dict.fromkeys(model.free_RVs))
        terms = batched.log_terms()
        values = [self.draws[rv.name] for rv in batched.continuous + batched.discrete]
        outputs = batched.function([terms[rv] for rv in rvs]).checked(len(values[0]), *values)
        return {rv.name: x for rv, x in zip(rvs, outputs, strict=True)}

    def _evaluate(self, model: pm.Model, graphs: dict, rng: Any = None) -> Draws:
        """Evaluate graphs at the draws. Deterministics stand in for free variables without any."""
        inputs = [rv for rv in model.free_RVs if rv.name in self.draws]
        if len(inputs) < len(model.free_RVs):
            inputs += [each for each in model.deterministics if each.name in self.draws]
        values = [self.draws[each.name] for each in inputs]
        function = BatchedFunction(inputs, list(graphs.values()), [x[0] for x in values])
        return dict(zip(graphs, function.checked(len(values[0]), *values, rng=rng), strict=True))


def _given_the_others(rv: Any, observed: Any) -> Any:
    """Draw each entry of a multivariate normal given all the other observed entries.

    That is the distribution whose density is the pointwise log likelihood, as LOO-PIT assumes.
    """
    mean, covariance = rv.owner.op.dist_params(rv.owner)
    precision = pt.linalg.inv(covariance)
    variance = 1 / pt.diagonal(precision)
    return pm.Normal.dist(observed - variance * (precision @ (observed - mean)), pt.sqrt(variance))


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
