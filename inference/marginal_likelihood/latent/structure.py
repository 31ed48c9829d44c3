"""Find a model's latent effects: long arrays whose entries each meet only a few of the others."""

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

type Slopes = Callable[[Array, Array], Array]

_FEWEST = 10  # entries: a shorter array is as easily sampled
_FEWEST_SINGLE = 50  # effects that meet no other, below which SMC standardises them as quickly
_MOST = 10_000  # effects: their draws fill 320 MB, and several copies are held
_MOST_OTHERS = 200  # coordinates beside the effects; their peak costs the square of this
_MOST_PROBES = 60  # each is a gradient in every Newton step
_MOST_WORK = 3e7  # of one factorisation: a minute or two in all
_OFFSETS = 1, 1e-2, 1e-4, 1e-6, 1e-8  # of θ; the last suits a covariate in the millions
_ROUNDING = 1e-10  # a relative change that is no sign of a link


class Effects:
    """The log density as a function of the `latent` variables, x, and the `kept` ones, θ.

    Methods take `points` (m, n_kept) and `x` (m, dim). `log_jacobian` is that of the map from x to
    the model's values, and is not part of the log densities.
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
        needed = "dim log_jacobian pattern groups _members _shapes _slopes _by_group"
        return {name: vars(self)[name] for name in needed.split()}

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

    def sums(self, values: NDArray) -> Array:
        """Add up (..., dim) by group."""
        return (self._members @ values.reshape(-1, self.dim).T).T.reshape(*values.shape[:-1], -1)

    def slopes(self, points: Array, x: Array) -> Array:
        """Return the gradient for x, (m, dim), less the `pull`."""
        return self._at(self._slopes, points, x)

    def pull(self, x: Array) -> Array:
        """Return the gradient of a soft constraint on a sum, which would link all its terms."""
        return -np.outer(x @ self.pattern.tie, self.pattern.tie)

    def all_slopes(self) -> Slopes | None:
        """Build the gradient for θ and then x, where there is one."""
        with suppress(NullTypeGradError, NotImplementedError):
            graphs = gradients(total([*self._outside, *self._own]), self._inputs)
            return partial(self._at, self._function(graphs))
        return None

    def log_densities(self, points: Array, x: Array) -> Array:
        """Return (m, 2 + n_groups): the prior of θ, other terms free of x, and each group's."""
        return self._at(self._by_group, points, x)

    def completed(self, points: Array, x: Array) -> Array:
        """Return points (m, batched.dim) that hold all the model's variables."""
        values = split(points, self._shapes[0])
        values += self._to_values(len(x), *values, *split(x, self._shapes[1]))
        by_variable = dict(zip([*self.kept, *self.latent], values, strict=True))
        return join(len(x), [by_variable[rv] for rv in self._batched.continuous])

    def group_terms(self) -> None:
        """Assign each entry of the density to its group; make all one group if any has two.

        The groups whose number has a given bit are moved, and then the others.
        """
        entries, n_groups = self._entries, int(self.groups.max()) + 1
        bits = 1 << np.arange((n_groups - 1).bit_length())
        has_bit = (self.groups & bits[:, None]) > 0
        changed = self._changes(entries, np.vstack([has_bit, ~has_bit]))
        with_bit, without = np.split(changed, 2)
        labels = bits @ with_bit
        if (with_bit & without).any() or labels.max() >= n_groups:
            self.groups, labels = 0 * self.groups, 0 * labels
        self._members = csr_array((np.ones(self.dim), (self.groups, np.arange(self.dim))))
        sums = pt.zeros(len(self.sizes))
        for term, own in zip(self._own, split(labels[None], entries.shapes), strict=True):
            sums = sums[own.ravel()].inc(term.ravel()) if own.any() else sums[0].inc(term.sum())
        self._by_group = self._function([*self._outside, sums])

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

    def _at(self, function: BatchedFunction, points: Array, x: Array) -> Array:
        values = split(points, self._shapes[0]) + split(x, self._shapes[1])
        return join(len(x), function(len(x), *values))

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
        if size < _FEWEST or len(latent) == len(batched.continuous):
            break
        too_many = batched.size(latent) > _MOST
        if too_many or not terms.has_unit_mass(rv) or terms.parents_of_the_rest(latent):
            continue
        with suppress(NullTypeGradError, NotImplementedError, TooDense):
            trial = Effects(terms, latent)
            # A short array that joins many groups into one is better sampled.
            joins_few = size > _MOST_OTHERS or trial.sizes.max() <= 3 * size
            if joins_few and len(trial.pattern.probes) <= min(_MOST_PROBES, 0.8 * size):
                found = trial if trial.pattern.cholesky.cost < _MOST_WORK else found
    if not found or batched.dim - found.dim > min(_MOST_OTHERS, found.dim):
        return None
    if found.sizes.max() == 1 and found.dim < _FEWEST_SINGLE:
        return None
    found.group_terms()
    return found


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
