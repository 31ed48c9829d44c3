"""Gibbs sampling of binary indicators and one scale, where PyMC's loop would take most of the time.

Each bit takes a Metropolised Gibbs step (Liu 1996), and the scale a slice step (Neal 2003).
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pymc as pm
import xarray as xr

from exactbayes.inference.graph.model import BatchedModel, split
from exactbayes.inference.nuts.native_gradient import log_density_of
from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array, Draws

_FLIP = 0.8  # the chance of proposing a flip: at one, a bit with even odds would only alternate


def suits(model: pm.Model) -> bool:
    """Say whether the free variables are Bernoulli, but for at most one continuous scalar."""
    others = [rv for rv in model.free_RVs if not isinstance(rv.owner.op, pm.Bernoulli)]
    scalars = all(rv.ndim == 0 and rv.dtype.startswith("float") for rv in others)
    return scalars and len(others) < min(2, len(model.free_RVs))


def run(
    model: pm.Model, draws: int, chains: int, tune: int, rng: np.random.Generator
) -> tuple[Draws, xr.Dataset]:
    """Return the draws of all the chains in a row, and the sampler's statistics."""
    batched = BatchedModel(model)
    free = batched.continuous + batched.discrete
    state = np.zeros(batched.size(free))
    views = dict(zip(free, split(state[None], batched.shapes_of(free)), strict=True))
    log_density = log_density_of(model, [views[rv][0, ...] for rv in model.free_RVs])
    states, heights = np.empty((chains * draws, len(state))), np.empty((chains, draws))
    with progress("Gibbs sampling") as advance:
        for chain in range(chains):
            sweeps = _sweeps(log_density, state, batched.dim, tune, rng)
            for k, height in enumerate(islice(sweeps, tune, tune + draws), chain * draws):
                states[k], heights.flat[k] = state, height
                advance((k + 1) / len(states))
    if not np.isfinite(heights).all():
        raise ValueError("Gibbs sampling cannot run on this model: its density is not finite")
    bits = split(states[:, batched.dim :].astype(np.int64), batched.shapes_of(batched.discrete))
    dims, coords = ("chain", "draw"), {"chain": range(chains), "draw": range(draws)}
    stats = {"lp": (dims, heights), "diverging": (dims, np.zeros(heights.shape, bool))}
    return batched.variables(states[:, : batched.dim], bits), xr.Dataset(stats, coords)


def _sweeps(
    log_density: Callable[[], float], state: Array, dim: int, tune: int, rng: np.random.Generator
) -> Iterator[float]:
    """Move `state`, `dim` scalars and then bits, from a random start; yield each log density."""
    state[:dim], state[dim:] = rng.uniform(-1, 1, dim), rng.integers(2, size=len(state) - dim)
    height, width = log_density(), 1.0
    while True:
        if dim:
            before = state[0]
            height = _slice_step(log_density, state, height - rng.exponential(), width, rng)
            if (tune := tune - 1) > 0:  # a slice is about three moves wide
                width += (3 * abs(state[0] - before) - width) / 20
        for bit in rng.permutation(range(dim, len(state))).tolist():
            if rng.random() < _FLIP:
                state[bit] = 1 - state[bit]
                if (proposed := log_density()) >= height - rng.exponential():
                    height = proposed
                else:
                    state[bit] = 1 - state[bit]
        yield height


def _slice_step(
    log_density: Callable[[], float], x: Array, level: float, width: float, rng: np.random.Generator
) -> float:
    """Draw ``x[0]`` uniformly where the log density is above `level`; return it there."""

    def at(value: float) -> float:
        x[0] = value
        return log_density()

    start = x[0]
    low = start - width * rng.random()
    high = low + width
    while at(low) > level:
        low -= width
    while at(high) > level:
        high += width
    while (height := at(low + (high - low) * rng.random())) < level:
        low, high = (x[0], high) if x[0] < start else (low, x[0])
    return height
