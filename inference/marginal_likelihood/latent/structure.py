"""Find a model's latent effects: long arrays whose entries each meet only a few of the others."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Sum
from scipy.sparse import csr_array

from exactbayes.inference.graph.function import BatchedFunction, without_named_dims
from exactbayes.inference.graph.model import BatchedModel, gradients, join, split, total
from exactbayes.inference.graph.search import dependents, operation
from exactbayes.inference.marginal_likelihood.marginalise.sparse_cholesky import TooDense
from exactbayes.inference.marginal_likelihood.marginalise.sparsity import find_pattern
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.models.core.types import Array

type Slopes = Callable[[Array, Array, Array], Array]

_FEWEST = 10  # entries: a shorter array is as easily sampled
_FEWEST_ABOVE = 5  # but for a level above other effects, whose funnel then goes with it
_FEWEST_SINGLE = 20  # effects that meet no other, below which SMC standardises them as quickly
_MOST = 10_000  # effects: their draws fill 320 MB, and several copies are held
_MOST_OTHERS = 200  # coordinates beside the effects; their peak costs the square of this
_MOST_PROBES = 150  # each is a gradient in every Newton step
_MOST_WORK = 3e7  # of one factorisation: a minute or two in all
_OFFSETS = 1, 1e-2, 1e-4, 1e-6, 1e-8  # of θ; the last suits a covariate in the millions
_ROUNDING = 1e-10  # a relative change that is no sign of a link


class Effects:
    """The log density as a function of the `latent` variables, x, and the `kept` ones, θ.

    Methods take `points` (m, n_kept) and `x` (m, dim), or (..., m, dim) for several at each point.

    Attributes
    ----------
    log_jacobian
        Of the map from x to the model's values. It is not part of the log densities.
    leaves
        The places in x of a nested design's lowest level, which is independent given the rest.
    """

    def __init__(self, terms: Terms, latent: Sequence[Variable]) -> None:
        self.latent, self._batched = latent, (batched := terms.batched)
        self.kept = [rv for rv in batched.continuous if rv not in latent]
        self.dim = batched.size(latent)
        self._examples = [batched.examples[rv] for rv in [*self.kept, *latent]]
        self._shapes = batched.shapes_of(self.kept), batched.shapes_of(latent)
        every, values = [*terms.prior.values(), *terms.likelihood], batched.values_of(latent)
        varying = dependents(every, values)
        prior = total(x for rv, x in terms.prior.items() if rv not in latent)
        rest = total(x for x in terms.likelihood if x not in varying)
        parts = [prior, rest, *(_unsummed(x) for x in every if x in varying)]
        inputs, graphs = without_named_dims(batched.values_of(self.kept) + values, parts)
        old = inputs[len(self.kept) :]
        local = [_local_coordinates(*x, graphs, batched) for x in zip(latent, old, strict=True)]
        new, self._values, log_jacobians = zip(*local, strict=True)
        self._inputs, self.log_jacobian = [*inputs[: len(self.kept)], *new], sum(log_jacobians)
        changes = {a: b for a, b in zip(old, self._values, strict=True) if a is not b}
        graphs = graph_replace(graphs, changes) if changes else graphs
        self._outside, self._own = graphs[:2], graphs[2:]
        self._entries = self._function(self._own)
        tie, sparse = _sum_to_zero(latent, batched), total(self._own)
        if tie.any():
            sparse += (pt.concatenate([x.ravel() for x in new]) * tie).sum() ** 2 / 2
        self._slopes = self._function(gradients(sparse, new))
        self._near = self._ordinary_point()
        self.pattern = find_pattern(partial(self._changes, self._slopes), self.dim)
        self.groups, self.pattern.tie = self.pattern.groups, tie

    def __getstate__(self) -> dict[str, object]:
        """Leave the model's graph, which is deep and large, behind: an integral needs none."""
        public = "dim", "log_jacobian", "pattern", "groups", "leaves"
        private = "_members", "_near", "_shapes", "_slopes", "_by_group", "_by_leaf"
        return {name: vars(self)[name] for name in public + private}

    @property
    def start(self) -> Array:
        """A value of x near PyMC's initial point."""
        return self._near[-self.dim :]

    @property
    def cost(self) -> float:
        """Rough work for the density at one value of x."""
        return self._by_group.cost

    @property
    def sizes(self) -> NDArray[np.intp]:
        """The number of effects in each group."""
        return np.bincount(self.groups)

    def sums(self, values: NDArray, of_leaves: bool = False) -> Array:
        """Add up (..., dim) or (..., n_leaves) by group."""
        members = self._members[:, self.leaves] if of_leaves else self._members
        return (members @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], -1)

    def slopes(self, points: Array, x: Array) -> Array:
        """Return the gradient for x, (m, dim), less the `pull`."""
        return self._at(self._slopes, points, x)

    def pull(self, x: Array) -> Array:
        """Return the gradient of a soft constraint on a sum, which would link all its terms."""
        return -np.outer(x @ self.pattern.tie, self.pattern.tie)

    def all_slopes(self) -> Slopes | None:
        """Build the gradient for θ and then x, where there is one.

        Its third argument holds a weight for each column of `log_densities`.
        """
        weights, example = pt.vector(), np.ones(2 + len(self.sizes))
        columns = pt.concatenate([pt.stack(self._outside), self._sums])
        with suppress(NullTypeGradError, NotImplementedError):
            graphs = gradients((weights * columns).sum(), self._inputs)
            function = BatchedFunction([*self._inputs, weights], graphs, [*self._examples, example])
            return partial(self._at, function)
        return None

    def log_densities(self, points: Array, x: Array) -> Array:
        """Return (m, 2 + n_groups): the prior of θ, other terms free of x, and each group's."""
        return self._at(self._by_group, points, x)

    def leaf_densities(self, points: Array, x: Array) -> list[Array]:
        """Return `log_densities` without the terms of the leaves, and those, (m, n_leaves)."""
        return np.split(self._at(self._by_leaf, points, x), [-len(self.leaves)], axis=-1)

    def completed(self, points: Array, x: Array) -> Array:
        """Return points (m, batched.dim) that hold all the model's variables."""
        values = split(points, self._shapes[0])
        values += self._to_values(len(x), *values, *split(x, self._shapes[1]))
        by_variable = dict(zip([*self.kept, *self.latent], values, strict=True))
        return join(len(x), [by_variable[rv] for rv in self._batched.continuous])

    def group_terms(self) -> None:
        """Assign each entry of the density to its group, and to its leaf if it has one.

        If any entry has two groups all become one, and if any has two leaves there are none.
        """
        if (labels := self._owners(self.groups)) is None:
            self.groups = 0 * self.groups
            labels = np.zeros(sum(map(math.prod, self._entries.shapes)), np.intp)
        self._members = csr_array((np.ones(self.dim), (self.groups, np.arange(self.dim))))
        self._sums = self._summed(labels := np.maximum(labels, 0), n_groups := len(self.sizes))
        self._by_group = self._function([*self._outside, self._sums])
        first = self.pattern.cholesky.first
        self.leaves = leaves = first[self.pattern.tie[first] == 0]
        numbers = np.full(self.dim, -1)
        numbers[leaves] = np.arange(len(leaves))
        if 2 * len(leaves) < self.dim or (own := self._owners(numbers)) is None:
            self.leaves, self._by_leaf = leaves[:0], self._by_group
        else:
            sums = self._summed(np.where(own < 0, labels, n_groups + own), n_groups + len(leaves))
            self._by_leaf = self._function([*self._outside, sums])

    def _owners(self, labels: NDArray[np.intp]) -> NDArray[np.intp] | None:
        """Return the label of the effects that move each entry, or -1; None if an entry has two.

        The effects whose label has a given bit are moved, and then the others; those labelled -1
        stay.
        """
        bits = 1 << np.arange(max(1, int(labels.max()).bit_length()))
        has_bit = (labels & bits[:, None]) > 0
        changed = self._changes(self._entries, np.vstack([has_bit, ~has_bit]) & (labels >= 0))
        with_bit, without = np.split(changed, 2)
        owners = np.where(changed.any(axis=0), bits @ with_bit, -1)
        return None if (with_bit & without).any() or owners.max() > labels.max() else owners

    def _summed(self, labels: NDArray[np.intp], count: int) -> Variable:
        sums = pt.zeros(count)
        for term, own in zip(self._own, split(labels[None], self._entries.shapes), strict=True):
            sums = sums[own.ravel()].inc(term.ravel()) if own.any() else sums[0].inc(term.sum())
        return sums

    @cached_property
    def _to_values(self) -> BatchedFunction:
        return self._function(self._values)

    def _ordinary_point(self) -> Array:
        """Step off the initial point, whose zeros hide links, but not so far as to overflow."""
        centre = np.concatenate(self._examples, axis=None)
        lengths = np.ones((len(_OFFSETS), len(centre)))
        lengths[:, : -self.dim] = np.array(_OFFSETS)[:, None]
        points = centre + lengths * np.random.default_rng(0).uniform(0.05, 0.3, len(centre))
        sizes = np.abs(self._whole(self._entries, points)).sum(axis=1)
        return points[np.argmax(sizes < 2 * sizes[-1])]

    def _changes(self, function: BatchedFunction, moved: NDArray) -> NDArray:
        """Say which outputs change as sets (k, dim) of effects move."""
        steps = np.random.default_rng(1).uniform(0.1, 0.3, self.dim)
        points = np.tile(self._near, (1 + len(moved), 1))
        points[1:, -self.dim :] += moved * steps
        here, there = np.split(self._whole(function, points), [1])
        return ~(np.abs(there - here) <= _ROUNDING * (1 + np.abs(here)))

    def _whole(self, function: BatchedFunction, points: Array) -> Array:
        return self._at(function, *np.split(points, [-self.dim], axis=1))

    def _at(self, function: BatchedFunction, points: Array, x: Array, *more: Array) -> Array:
        own, m = split(x.reshape(-1, self.dim), self._shapes[1]), len(points)
        own += [each.reshape(-1, each.shape[-1]) for each in more]
        count = math.prod(x.shape[:-2])
        if function.cost_for_each(len(self._shapes[0]), count) < count * function.cost / 2:
            own = [each.reshape(count, m, *each.shape[1:]) for each in own]
            found = function.for_each(m, split(points, self._shapes[0]), own)
        else:  # there is too little to share to pay for the shorter batches
            found = function(count * m, *split(np.tile(points, (count, 1)), self._shapes[0]), *own)
        return join(count * m, found).reshape(*x.shape[:-1], -1)

    def _function(self, outputs: Sequence[Variable]) -> BatchedFunction:
        return BatchedFunction(self._inputs, outputs, self._examples)


def find_effects(terms: Terms) -> Effects | None:
    """Take the arrays as effects, longest first, as long as they stay sparse together."""
    batched = terms.batched
    found: Effects | None = None
    graphs = [*terms.prior.values(), *terms.likelihood]
    if batched.discrete or any(isinstance(operation(x), Scan) for x in ancestors(graphs)):
        return None  # the gradient of a scan would have to be compiled
    for rv in sorted(batched.continuous, key=lambda rv: -batched.size([rv])):
        latent, size = [*(found.latent if found else ()), rv], batched.size([rv])
        if size < (_FEWEST_ABOVE if found else _FEWEST) or len(latent) == len(batched.continuous):
            break
        too_many = batched.size(latent) > _MOST
        if too_many or not terms.has_unit_mass(rv) or terms.parents_of_the_rest(latent):
            continue
        with suppress(NullTypeGradError, NotImplementedError, TooDense):
            trial = Effects(terms, latent)
            found = trial if _is_worth_adding(rv, trial, batched) else found
    if not found or batched.dim - found.dim > min(_MOST_OTHERS, found.dim):
        return None
    if found.sizes.max() == 1 and found.dim < _FEWEST_SINGLE:
        return None
    found.group_terms()
    return found


def _is_worth_adding(rv: Variable, trial: Effects, batched: BatchedModel) -> bool:
    """Say whether the effects are still cheap to integrate with `rv`, the last of them."""
    size, n_probes = batched.size([rv]), len(trial.pattern.probes)
    # A short array that joins many groups into one is better sampled.
    joins_few = size > _MOST_OTHERS or _FEWEST <= size >= trial.sizes.max() / 3
    is_nested = len(trial.sizes) >= size and not batched.transforms[rv]
    is_sparse = n_probes <= 0.8 * size or len(trial.latent) == 1
    is_cheap = n_probes <= _MOST_PROBES and trial.pattern.cholesky.cost < _MOST_WORK
    return bool((joins_few or is_nested) and is_sparse and is_cheap)


def _sum_to_zero(latent: Sequence[Variable], batched: BatchedModel) -> Array:
    """Return v, where the first ``ICAR`` adds -(v · x)² / 2 to the log density; else zeros."""
    owners = np.repeat(np.arange(len(latent)), [batched.size([rv]) for rv in latent])
    for k, rv in enumerate(latent):
        is_icar = isinstance(op := rv.owner.op, pm.ICAR)
        if is_icar and (sd := batched.constants(batched.in_values(op.dist_params(rv.owner)[2:]))):
            return (owners == k) / (sd[0] * batched.size([rv]))
    return np.zeros(len(owners))


def _unsummed(term: Variable) -> Variable:
    return _unsummed(term.owner.inputs[0]) if isinstance(operation(term), Sum) else term


def _local_coordinates(
    rv: Variable, value: Variable, graphs: Sequence[Variable], batched: BatchedModel
) -> tuple[Variable, Variable, float]:
    """Return new coordinates, the graph of `value` in them, and the log Jacobian.

    The steps of a non-centred random walk all meet, as do effects that sum to zero. Their
    cumulative sums meet only their neighbours.
    """
    if not isinstance(value.type, pt.TensorType):  # it has named dimensions
        return value, value, 0.0
    transform, sums = batched.transforms[rv], value.type()
    if value.ndim == 1 and getattr(transform, "name", None) == "zerosum":
        entries = pt.diff(pt.concatenate([[0.0], sums, [0.0]]))
        graph, size = transform.forward(entries), batched.size([rv])
        return sums, pt.specify_shape(graph, size), np.log(size + 1) / 2
    if value.ndim and not transform:
        for x in dependents(graphs, [value]):
            if isinstance(op := operation(x), CumOp) and x.ndim == value.ndim:
                axis = op.axis or 0
                first = sums[(slice(None),) * axis + (slice(1),)]
                graph = pt.concatenate([first, pt.diff(sums, axis=axis)], axis=axis)
                return sums, pt.specify_shape(graph, batched.examples[rv].shape), 0.0
    return value, value, 0.0
