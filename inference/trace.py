"""Lay posterior draws out as the DataTree that ArviZ expects."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from numpy.typing import NDArray

from exactbayes.inference.built_model import AnyModel, as_pymc
from exactbayes.inference.graph import internals
from exactbayes.models.core.result import labels


def posterior_tree(model: AnyModel, draws: Mapping[str, NDArray]) -> xr.DataTree:
    """Label `draws`, each (chain, draw, *variable shape), and put the model's data beside them."""
    pymc_model = as_pymc(model)
    coords, dims = internals.coords_and_dims_for_inferencedata(pymc_model)
    for dim, values in coords.items():
        if np.ndim(values) > 1:  # PyMC makes a matrix of the tuples of a MultiIndex
            coords[dim] = pd.Index(pymc_model.coords[dim], tupleize_cols=False)
    for name in dims.keys() & draws.keys():  # Bambi labels some deterministics wrongly
        sizes = zip(dims[name], np.shape(draws[name])[2:], strict=False)
        if any(len(coords[dim]) != size for dim, size in sizes if dim in coords):
            del dims[name]
    data = {
        "observed_data": internals.find_observations(pymc_model),
        "constant_data": internals.find_constants(pymc_model),
    }
    groups = {"posterior": dict_to_dataset(draws, coords=coords, dims=dims)} | {
        group: dict_to_dataset(values, coords=coords, dims=dims, sample_dims=[])
        for group, values in data.items()
        if values
    }
    return xr.DataTree.from_dict(groups)


def in_chains(draws: Mapping[str, NDArray], n_chains: int) -> dict[str, NDArray]:
    """Cut draws, each (n_draws, ...), into consecutive chains, each (chain, draw, ...)."""
    return {n: x.reshape(n_chains, len(x) // n_chains, *x.shape[1:]) for n, x in draws.items()}


def pooled_draws(idata: xr.DataTree, model: pm.Model | None = None) -> dict[str, NDArray]:
    """Return each variable with its chains joined, (n_draws, ...), in `model`'s order of axes."""
    pooled = {}
    for name, variable in idata["posterior"].to_dataset().items():
        dims = model.named_vars_to_dims.get(name, ()) if model else ()
        own = dims if set(dims) == set(variable.dims) - {"chain", "draw"} else (...,)
        values = variable.transpose("chain", "draw", *own).values
        pooled[str(name)] = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
    return pooled


def labelled_draws(idata: xr.DataTree, names: list[str] | None = None) -> dict[str, NDArray]:
    """Split a posterior into scalar quantities, each (chain, draw), under their ArviZ labels."""
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("idata must be a DataTree with a posterior group, as pm.sample returns")
    quantities: dict[str, NDArray] = {}
    posterior = idata["posterior"].to_dataset()
    for name, variable in (posterior[names] if names else posterior).items():
        ordered = variable.transpose("chain", "draw", ...)
        entry_labels = labels(str(name), *(list(ordered[dim].values) for dim in ordered.dims[2:]))
        entries = ordered.values.reshape(*ordered.shape[:2], -1)
        quantities.update(zip(entry_labels, np.moveaxis(entries, -1, 0), strict=True))
    return quantities
