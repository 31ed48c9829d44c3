"""Sum finite discrete latent variables out of a model's density.

Their joint states are enumerated. A vector of indicators, one for each observation as in a
mixture, has far too many of those; but if each term of the density involves only one indicator,
every indicator is summed on its own, which costs one evaluation per value.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from scipy.special import softmax

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.mixture_components import MAX_COMPONENTS
from exactbayes.inference.graph.model import BatchedModel, split, total
from exactbayes.inference.marginal_likelihood.weights import choose, log_sum
from exactbayes.models.core.types import Array

MAX_STATES = 4096  # each costs an evaluation at every point
MAX_VALUES = 2**21  # of a single variable, which is summed once if alone, and else sampled
_BATCH = 2**18  # numbers held at once, which stay in cache
_PROBES = 128  # a link between two positions escapes each probe with probability 7/8 or so


class SummedOut:
    """Maps points (m, dim) to the log prior and log likelihood of the continuous variables.

    A *site* is a set of discrete entries that are summed together: all of them, or those at one
    position of equally shaped variables.
    """

    gradient = None

    def __init__(
        self, batched: BatchedModel, prior: Sequence[Variable], likelihood: Sequence[Variable]
    ) -> None:
        self._shapes = batched.shapes
        self._discrete_shapes = batched.shapes_of(batched.discrete)
        ranges = [_values_of(rv, batched) for rv in batched.discrete]
        separate = _by_site(batched, prior, likelihood, ranges)
        sizes = [1 if separate else math.prod(shape) for shape in self._discrete_shapes]
        most = MAX_STATES if batched.dim or separate or sum(sizes) > 1 else MAX_VALUES
        if math.prod(len(each) ** n for each, n in zip(ranges, sizes, strict=True)) > most:
            names = ", ".join(repr(rv.name) for rv in batched.discrete)
            raise ValueError(
                f"the discrete variables {names} have more than {most} joint states and "
                "cannot be summed one entry at a time: sum them out in the model"
            )
        entries = [each for each, n in zip(ranges, sizes, strict=True) for _ in range(n)]
        states = np.indices(list(map(len, entries))).reshape(len(entries), -1).T
        states += [each.start for each in entries]
        self._states = np.split(states, np.cumsum(sizes)[:-1], axis=1)  # each (n_states, n)
        self._n_sites = math.prod(self._discrete_shapes[0]) if separate else 1
        self._function = separate or batched.function(
            [*(total(terms)[None] for terms in (prior, likelihood)), total([]), total([])]
        )
        self.cost = len(states) * (self._function.cost + 40 * self._n_sites)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        parts = []
        for batch in self._batches(points):
            site_prior, site_likelihood, log_prior, log_likelihood = self._by_state(batch)
            summed_prior = log_sum(site_prior).sum(axis=1)
            summed_joint = log_sum(site_prior + site_likelihood).sum(axis=1)
            parts.append(
                [log_prior[0] + summed_prior, log_likelihood[0] + summed_joint - summed_prior]
            )
        log_prior, log_likelihood = np.concatenate(parts, axis=1)
        return log_prior, log_likelihood

    @property
    def components(self) -> Callable[[Array], Array] | None:
        """A few states, such as those of an index over models, may each have their own mode."""
        few = self._n_sites == 1 and len(self._states[0]) <= MAX_COMPONENTS
        return self._log_shares if few else None

    def _log_shares(self, points: Array) -> Array:
        log_joint = np.add(*self._by_state(points)[:2])[..., 0]
        return (log_joint - log_sum(log_joint)).T

    def draw(self, points: Array, rng: np.random.Generator) -> tuple[Array, list[NDArray]]:
        """Return the points, and a draw of each discrete variable given them, (m, *its shape)."""
        if self._n_sites == 1 and not points.shape[1]:  # all the points are the same
            shares = softmax(np.add(*self._by_state(points[:1])[:2]).ravel())
            states = np.searchsorted(np.nan_to_num(shares.cumsum(), nan=1), rng.random(len(points)))
            return points, self._values(states, len(points))
        chosen = []
        for batch in self._batches(points):
            log_joint = np.add(*self._by_state(batch)[:2])
            chosen.append(choose(log_joint.reshape(len(log_joint), -1), rng))
        return points, self._values(np.concatenate(chosen), len(points))

    def completed(self, points: Array, rng: np.random.Generator) -> tuple[list[NDArray], Array]:
        """Add discrete values to points, and give the log joint that the sums assume for them.

        Every second point takes values from their posterior, and the others take any. The sites
        differ in their state, so a link between sites that was missed shows here.
        """
        site_prior, site_likelihood, *rest = self._by_state(points)
        by_site = site_prior + site_likelihood
        chosen = choose(by_site.reshape(len(by_site), -1), rng).reshape(len(points), -1)
        chosen[1::2] = rng.integers(len(by_site), size=chosen[1::2].shape)
        log_joint = np.take_along_axis(by_site, chosen[None], 0)[0].sum(axis=1) + np.add(*rest)[0]
        return split(points, self._shapes) + self._values(chosen, len(points)), log_joint

    def _values(self, chosen: NDArray, size: int) -> list[NDArray]:
        return [
            states[chosen].reshape(size, *shape)
            for states, shape in zip(self._states, self._discrete_shapes, strict=True)
        ]

    def _batches(self, points: Array) -> list[Array]:
        numbers = len(points) * len(self._states[0]) * (self._n_sites + points.shape[1])
        return np.array_split(points, min(len(points), 1 + numbers // _BATCH))

    def _by_state(self, points: Array) -> list[Array]:
        """Return each site's prior and likelihood (n_states, m, n_sites), then the other terms."""
        n_states, size = len(self._states[0]), len(self._states[0]) * len(points)
        # Every site is in the same state, and each state is taken at all the points.
        state = np.arange(n_states).repeat(len(points) * self._n_sites)
        discrete = self._values(state, size)
        continuous = split(np.tile(points, (n_states, 1)), self._shapes)
        return [
            np.where(np.isnan(x), -np.inf, x).reshape(n_states, len(points), *x.shape[1:])
            for x in self._function(size, *continuous, *discrete)
        ]


def too_many_to_sum(batched: BatchedModel) -> dict[Variable, range]:
    """Return the values of each single discrete variable that must be sampled instead."""
    ranges = {rv: _values_of(rv, batched) for rv in batched.discrete if batched.size([rv]) == 1}
    many = {rv: each for rv, each in ranges.items() if MAX_STATES < len(each) <= MAX_VALUES}
    return many if len(batched.examples) > 1 else {}


def _values_of(rv: Variable, batched: BatchedModel) -> range:
    """Return the integers that cover a discrete variable's support."""
    op = rv.owner.op
    parameters = op.dist_params(rv.owner) if hasattr(op, "dist_params") else []
    bounds = {
        "bernoulli": lambda: (0, 1),
        "categorical": lambda: (0, parameters[0].shape[-1] - 1),
        "discrete_uniform": lambda: (parameters[0].min(), parameters[1].max()),
        "binomial": lambda: (0, parameters[0].max()),
        "beta_binomial": lambda: (0, parameters[0].max()),
        "hypergeometric": lambda: (0, parameters[2].max()),
    }.get(op.name)
    if bounds is not None:
        ends = batched.in_values([pt.as_tensor(end) for end in bounds()])
        if fixed := batched.constants(ends):
            return range(int(fixed[0]), int(fixed[1]) + 1)
    raise ValueError(
        f"the discrete variable {rv.name!r} has no fixed, finite set of values, so it cannot be "
        "summed out: sum it out in the model, or make it Categorical or DiscreteUniform"
    )


def _by_site(
    batched: BatchedModel,
    prior: Sequence[Variable],
    likelihood: Sequence[Variable],
    ranges: list[range],
) -> BatchedFunction | None:
    """Return the terms position by position, if entry i of each depends only on position i."""
    shape, *others = set(batched.shapes_of(batched.discrete))
    if others or math.prod(shape) == 1:
        return None
    values = set(batched.values_of(batched.discrete))
    linked = [
        [t for t in terms if values.intersection(ancestors([t]))] for terms in (prior, likelihood)
    ]
    shapes = batched.constants([term.shape for terms in linked for term in terms])
    if not shapes or any(tuple(each[: len(shape)]) != shape for each in shapes):
        return None
    n_sites = math.prod(shape)
    by_site = [
        sum((term.reshape((n_sites, -1)).sum(axis=1) for term in terms), pt.zeros(n_sites))
        for terms in linked
    ]
    rest = [
        total([term for term in terms if term not in own])
        for terms, own in zip((prior, likelihood), linked, strict=True)
    ]
    function = batched.function([*by_site, *rest])
    return function if _sites_are_separate(function, batched, ranges, shape) else None


def _sites_are_separate(
    function: BatchedFunction, batched: BatchedModel, ranges: list[range], shape: tuple[int, ...]
) -> bool:
    """Redraw a random half of the positions: the terms of the other half must not change."""
    rng, size = np.random.default_rng(0), _PROBES
    continuous = split(batched.centre + rng.standard_normal((size, batched.dim)), batched.shapes)
    before = [rng.choice(each, (size, *shape)) for each in ranges]
    kept = rng.random((size, *shape)) < 0.5
    after = [
        np.where(kept, z, rng.choice(each, z.shape)) for z, each in zip(before, ranges, strict=True)
    ]
    first, second = (np.array(function(size, *continuous, *z)[:2]) for z in (before, after))
    kept = kept.reshape(size, -1)
    informative = bool(np.isfinite(first.sum(axis=0)).any(axis=0).all())
    return informative and np.allclose(first[:, kept], second[:, kept], 1e-13, 0, equal_nan=True)
