"""Find the coordinates in which a model's likelihood is periodic, or oscillates."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pytensor import scalar as ps
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from exactbayes.inference.marginal_likelihood.proposal.layout import Layout
from exactbayes.inference.marginal_likelihood.target.angles import Angles
from exactbayes.inference.marginal_likelihood.target.graph_search import operation
from exactbayes.inference.marginal_likelihood.target.priors import distribution_of
from exactbayes.inference.marginal_likelihood.target.target import Target

_END = 20.0  # log odds: within 1e-8 of the bound, and not yet rounded to it
_INSIDE = -0.7  # no simple fraction of a turn, at which a harmonic would repeat the ends' value
_CLOSED = 1e-4  # the change from end to end, over that from an end to the inside
_WAVES = ps.Sin, ps.Cos, ps.Tan, ps.Mod


def periodic_layout(target: Target) -> Layout:
    """Return the target's layout, with its angles and its oscillating coordinates marked."""
    waves = [x for x in ancestors(target.terms.likelihood) if isinstance(operation(x), _WAVES)]
    in_waves = set(ancestors(waves))
    oscillating = _coordinates(target, lambda rv: target.batched.values[rv] in in_waves)
    return target.layout._replace(
        angles=_find_angles(target), oscillating=tuple(np.flatnonzero(oscillating).tolist())
    )


def _find_angles(target: Target) -> Angles | None:
    """Take von Mises variables, and bounded ones at whose two ends the likelihood is equal."""

    def transform(rv: Variable) -> str | None:
        return getattr(target.batched.transforms[rv], "name", None)

    def is_circular(rv: Variable) -> bool:
        return getattr(distribution_of(rv.owner.op), "name", "") == "vonmises" and not transform(rv)

    closed = _coordinates(target, lambda rv: transform(rv) in ("interval", "logodds"))
    if (tried := np.flatnonzero(closed)).size:
        near = target.centre + np.random.default_rng(0).normal(size=(2, target.dim))
        probes = np.tile(near, (3, len(tried), 1, 1))
        probes[:, np.arange(len(tried)), :, tried] = np.array([-_END, _END, _INSIDE])[:, None]
        log_likelihood = target.densities(probes.reshape(-1, target.dim))[1]
        low, high, inside = log_likelihood.reshape(probes.shape[:3])
        # Ends that are equal by symmetry alone pass too, and cost only some needless moves.
        closed[tried] = (np.abs(high - low) < _CLOSED * np.abs(inside - low)).all(axis=1)
    columns = np.flatnonzero(closed | _coordinates(target, is_circular))
    return Angles(columns, closed[columns]) if columns.size else None


def _coordinates(target: Target, holds: Callable[[Variable], bool]) -> NDArray[np.bool_]:
    sizes = [target.terms.size([rv]) for rv in target.kept]
    return np.repeat([holds(rv) for rv in target.kept], sizes)
