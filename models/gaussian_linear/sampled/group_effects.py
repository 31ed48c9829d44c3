"""A group term's effects as PyMC statements, for a regression with any likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.transforms import CholeskyCorrTransform

from exactbayes.models.core.types import Array, Draws
from exactbayes.models.priors.groups import GroupPrior
from exactbayes.models.priors.scale import ScalePrior


class _CholeskyCorr(CholeskyCorrTransform):
    """PyMC's own transform. The underscore in its name breaks ``pm.compute_log_likelihood``."""

    name = "cholesky-corr"


def lkj_factor(name: str, k: int, eta: float, dims: tuple[str, str]) -> Any:
    """Add the (k, k) Cholesky factor of an LKJ correlation to the open model."""
    return pm.LKJCorr(name, n=k, eta=eta, dims=dims, default_transform=_CholeskyCorr(n=k))


def stacked_scale_priors(priors: Sequence[ScalePrior]) -> tuple[Any, dict[str, Array]]:
    """Return the PyMC class of scale priors of one kind, and its arguments as (k,) vectors."""
    settings = [prior.pymc_parameters() for prior in priors]
    vectors = {key: np.array([each[key] for each in settings]) for key in settings[0]}
    return getattr(pm, type(priors[0]).__name__), vectors


def add_group_effects(group: GroupPrior, rows: slice | NDArray[np.intp] = slice(None)) -> Any:
    """Add a term to the open model, and return its part of the linear predictor, along ``obs``.

    The effects are non-centred, so that an sd near zero makes no funnel. `rows` gives the row of
    the design for each observation.
    """
    model, name, k = pm.modelcontext(None), group.name, len(group.sd)
    model.add_coords(group.coords)
    level, column = group.dims[f"effect_{name}"]
    distribution, settings = stacked_scale_priors(group.sd)
    scale, chol_corr = distribution(group.scale_name, **settings, dims=column), np.eye(k)
    if group.eta is not None:
        model.add_coord(f"{column}_2", group.term.columns)
        chol_corr = lkj_factor(f"chol_corr_{name}", k, group.eta, (column, f"{column}_2"))
    z = pm.Normal(f"z_{name}", dims=(level, column))
    for label, value in _reported(pt, group, scale, chol_corr, z).items():
        pm.Deterministic(label, value, dims=group.dims[label])
    codes = pm.Data(f"level_{name}", group.term.codes[rows], dims="obs")
    Z = pm.Data(f"Z_{name}", group.term.matrix[rows], dims=("obs", column))
    return (Z * model[f"effect_{name}"][codes]).sum(axis=1)


def named_group_effects(group: GroupPrior, scale: Array, chol_corr: Array, z: Array) -> Draws:
    """Return the variables of `add_group_effects`, from (m, k), (m, k, k) and (m, L, k) draws."""
    free = {group.scale_name: scale, f"z_{group.name}": z}
    if group.eta is not None:
        free[f"chol_corr_{group.name}"] = chol_corr
    return free | _reported(np, group, scale, chol_corr, z)


def _reported(xp: Any, group: GroupPrior, scale: Any, chol_corr: Any, z: Any) -> dict[str, Any]:
    """Return the deterministics, in PyTensor or NumPy, whichever `xp` is."""
    root, reported = scale[..., None] * chol_corr, {}
    if (sd_name := f"sd_{group.name}") != group.scale_name:
        root = group.basis @ root
        scale = reported[sd_name] = xp.sqrt((root**2).sum(-1))
    if group.pairs:
        unit, (first, second) = root / scale[..., None], np.triu_indices(len(group.sd), 1)
        reported[f"corr_{group.name}"] = (unit @ unit.mT)[..., first, second]
    return reported | {f"effect_{group.name}": z @ root.mT}
