"""The constants that PyMC leaves out of its ``CAR`` and ``ICAR`` priors."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import splu

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.inference.marginal_likelihood.target.priors import ImproperPriorError

_N_ALPHAS = 2000  # draws: they show a prior that loses 0.2% of its mass


def log_masses(batched: BatchedModel) -> dict[Variable, float]:
    """Return the log integral of PyMC's density for each such prior where that is a constant."""
    masses = {}
    for rv in (rv for rv in batched.continuous if rv.ndim == 1 and not batched.transforms[rv]):
        if isinstance(rv.owner.op, pm.ICAR):
            masses[rv] = _icar_log_mass(rv, batched)
        elif isinstance(rv.owner.op, pm.CAR):
            # It leaves out |D|^½ (2π)^(-n/2), where the diagonal D counts each area's neighbours.
            _, links, alpha, *_ = rv.owner.op.dist_params(rv.owner)
            counts = batched.constants(batched.in_values([links.sum(axis=0)]))
            with suppress(NotImplementedError, ValueError):  # alpha cannot be drawn
                drawn = BatchedFunction([], [alpha], [])(_N_ALPHAS, rng=np.random.default_rng(0))
                if counts and (np.abs(drawn) <= 1).all():  # beyond that, the density is cut
                    masses[rv] = float(np.log(2 * np.pi / counts[0]).sum() / 2)
    return masses


def icar_draw(rv: Variable) -> Variable:
    """Return the graph of a draw from an ``ICAR`` prior, which PyMC cannot make."""
    links, sigma, sum_sd = rv.owner.op.dist_params(rv.owner)
    links = pt.eq(pt.tril(links), 1) * 1.0
    links, size = links + links.T, links.shape[0]
    # Hold the last area at zero, then shift all the areas to the mean that is drawn for them.
    upper = pt.linalg.cholesky((pt.diag(links.sum(axis=0)) - links)[:-1, :-1], lower=False)
    rest = pt.linalg.inv(upper) @ pm.Normal.dist(0, sigma, size=size - 1)
    field = pt.concatenate([rest, pt.zeros(1)])
    return field - field.mean() + pm.Normal.dist(0, sum_sd)


def _icar_log_mass(rv: Variable, batched: BatchedModel) -> float:
    """The differences are normal with the map's Laplacian for precision, and so is the sum."""
    if not (fixed := batched.constants(batched.in_values(rv.owner.op.dist_params(rv.owner)))):
        raise ImproperPriorError(
            f"PyMC's density for {rv.name!r} lacks a factor that depends on its parameters, so it "
            "is not the prior that it seems: write sigma * pm.ICAR(name, W=W)"
        )
    links = sparse.csr_array(np.tril(fixed[0]) == 1, dtype=float)
    if (n_parts := connected_components(links, directed=False)[0]) > 1:
        raise ImproperPriorError(
            f"the prior of {rv.name!r} is improper, because its map falls into {n_parts} parts and "
            "only one sum is held to zero: give each part its own ICAR, and an island a Normal"
        )
    size, minor = links.shape[0], laplacian(links + links.T).tocsc()[:-1, :-1]
    log_determinant = np.log(np.abs(splu(minor).U.diagonal())).sum()
    log_volume = (size - 1) * np.log(2 * np.pi * float(fixed[1]) ** 2) - log_determinant
    return float(log_volume / 2 - np.log(size))
