"""Coordinates in which a likelihood oscillates, and angles, whose two ends meet.

A ridge that leaves the box of two angles on one side comes back on the other. The piece that it
cuts off in a corner looks like a distant mode, but on the circle it is next door.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from scipy.special import expit, log_expit, logit

from exactbayes.inference.graph.search import operation
from exactbayes.inference.marginal_likelihood.target.priors import distribution_of
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.types import Array

_END = 20.0  # log odds: within 1e-8 of the bound, and not yet rounded to it
_INSIDE = -0.7  # no simple fraction of a turn, at which a harmonic would repeat the ends' value
_CLOSED = 1e-4  # the change from end to end, over that from an end to the inside
_WAVES = ps.Sin, ps.Cos, ps.Tan, ps.Mod  # the periodic operations


class Angles(NamedTuple):
    """The `columns` that are periodic: as `log_odds` of their range, or else in [-π, π]."""

    columns: NDArray[np.intp]
    log_odds: NDArray[np.bool_]

    def shift(self, points: Array, first: Array, second: Array, factors: Array) -> Array:
        """Add `factors` (m, 1) times `first` - `second` to points (m, dim), round the circles."""
        moved = points + factors * (first - second)
        shortest = (self.turns(first) - self.turns(second) + 0.5) % 1 - 0.5
        moved[:, self.columns] = self.turned(points, factors * shortest)
        return moved

    def turned(self, points: Array, turns: Array) -> Array:
        """Return the angles' own coordinates (m, n_angles), moved round by these `turns`."""
        turns = (self.turns(points) + turns) % 1
        return np.where(self.log_odds, logit(turns), 2 * np.pi * (turns - 0.5))

    def log_jacobian(self, points: Array) -> Array:
        """Return the log derivative (m,) of the turns, up to a constant."""
        own = points[:, self.columns[self.log_odds]]
        return (log_expit(own) + log_expit(-own)).sum(axis=1)

    def turns(self, points: Array) -> Array:
        """Return the angles (m, n_angles) as fractions of their range."""
        own = points[:, self.columns]
        return np.where(self.log_odds, expit(own), own / (2 * np.pi) + 0.5)


def find_oscillating(target: Target) -> tuple[int, ...]:
    """Return the coordinates that enter a periodic operation in the likelihood."""
    waves = [x for x in ancestors(target.terms.likelihood) if isinstance(operation(x), _WAVES)]
    in_waves = set(ancestors(waves))
    found = target.by_coordinate(lambda rv: target.batched.values[rv] in in_waves)
    return tuple(np.flatnonzero(found).tolist())


def find_angles(target: Target) -> Angles | None:
    """Take von Mises variables, and bounded ones at whose two ends the likelihood is equal."""
    transforms = target.by_coordinate(target.transform_name)
    von_mises = target.by_coordinate(lambda x: isinstance(distribution_of(x.owner.op), pm.VonMises))
    closed = np.isin(transforms, ("interval", "logodds"))
    if (tried := np.flatnonzero(closed)).size:
        near = target.centre + np.random.default_rng(0).normal(size=(2, target.dim))
        probes = np.tile(near, (3, len(tried), 1, 1))
        probes[:, np.arange(len(tried)), :, tried] = np.array([-_END, _END, _INSIDE])[:, None]
        log_likelihood = target.densities(probes.reshape(-1, target.dim))[1]
        low, high, inside = log_likelihood.reshape(probes.shape[:3])
        # Ends that are equal by symmetry alone pass too, and cost only some needless moves.
        closed[tried] = (np.abs(high - low) < _CLOSED * np.abs(inside - low)).all(axis=1)
    columns = np.flatnonzero(closed | von_mises & (transforms == ""))
    return Angles(columns, closed[columns]) if columns.size else None
