"""Integrate latent effects, x, given the other parameters, θ.

The Laplace approximation to p(x | y, θ) (Rue, Martino and Chopin 2009) serves only as an importance
density (Durbin and Koopman 1997), so the estimate of p(y | θ) is unbiased. Each independent group
has its own mean weight, and the estimate is their product: the groups' variances add, where those
of one joint weight would multiply.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from exactbayes.inference.marginal_likelihood.latent.lattice import Rule
from exactbayes.inference.marginal_likelihood.latent.newton import Normal, find_modes
from exactbayes.inference.marginal_likelihood.latent.structure import Effects, Slopes
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.marginal_likelihood.weights import choose, log_sum
from exactbayes.models.core.types import Array

_SMOOTH = 1e-10  # the squared length of a last step that leaves the result fit for differences
_ROUGH = 0.05  # and of one that is near enough for an importance density
_FINEST = 1e12  # standard deviations from zero, at which rounding moves a node by 1e-4 of one
_PROBE = 0.01  # standard deviations, for second differences of the gradient
_GRADIENT_PAYS = 10  # in fewer dimensions, differences cost less than building its graph
_FAR = 2.0  # standard deviations by which a mode moves, beyond which its drift is in doubt
_BIASED = 3.0  # nats of error in Laplace's approximation, from which its peak may be misplaced
_BATCH = 2**20  # numbers held at once; with fewer, the slowest climb of each batch sets the time


class Integrals(NamedTuple):
    """At m points: the log estimates, and one node of each group chosen by its weight."""

    log_joint: Array  # of θ and the data, (m,)
    by_group: Array  # (m, n_groups)
    x: Array  # (m, dim)
    at_x: Array  # the log density of θ, x and the data, if the groups are indeed independent
    sound: NDArray[np.bool_]


class _Nodes(NamedTuple):
    """A rule's k nodes around the Laplace approximations at m points."""

    normal: Normal
    x: Array  # (k, m, dim)
    terms: Array  # (k, m, 2 + n_groups), as `Effects.log_densities` gives them
    log_weights: Array  # (k, m, n_groups)
    is_spoilt: NDArray[np.bool_]


class Conditional:
    """Maps points (m, dim) to their log prior and a smooth approximation to their likelihood.

    Attributes
    ----------
    anchor, mode, drift
        Newton's method starts from ``mode + (points - anchor) @ drift``.
    shift
        From the mode to the mean, in standard deviations.
    rule
        None for Laplace's approximation. Else it is corrected by this rule, with the same random
        shift at every point (simulated likelihood).
    gradient
        Of the sum of the two; None where differences are cheaper.
    """

    components = None

    def __init__(self, effects: Effects, anchor: Array) -> None:
        self.effects, self._cholesky = effects, effects.pattern.cholesky
        self._solve = self._cholesky.solve
        n_probes, order = len(effects.pattern.probes), self._cholesky.order[::-1]
        self.anchor, self.mode = anchor, effects.start
        self.drift, self.shift = np.zeros((len(anchor), effects.dim)), np.zeros(effects.dim)
        self.cost = 3 * (effects.cost * (1 + n_probes) + self._cholesky.cost)
        self._sds, self.rule = np.full(effects.dim, 0.1), cast(Rule | None, None)
        # Each effect's place in its group, counted from the one that the others depend on.
        self._places, sizes = np.empty(effects.dim, np.intp), effects.sizes
        in_groups = order[np.argsort(effects.groups[order], kind="stable")]
        self._places[in_groups] = np.arange(effects.dim) - np.repeat(sizes.cumsum() - sizes, sizes)
        pays = len(anchor) >= max(_GRADIENT_PAYS, sizes.max() / n_probes)
        slopes = effects.all_slopes() if pays else None
        self.gradient = slopes and partial(self._gradient, slopes)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        parts = [self._approximate(batch) for batch in self.batches(points, self.rule or Rule(1))]
        log_prior, log_likelihood = np.concatenate(parts, axis=1)
        return log_prior, log_likelihood + self.effects.log_jacobian

    def correct_if_biased(self, point: Array) -> None:
        """Take up a `rule` if it shows Laplace's approximation to be far off at this point.

        The error adds up over groups with few data each, such as the answers to a short test. It
        can move the peak by many standard deviations, or make a false one.
        """
        sizes, plain = self.effects.sizes, self(point[None])[1]
        self.rule = Rule(11, 1.0, logistic=int(sizes.max()) <= 2)
        if len(sizes) == 1 or not np.abs(self(point[None])[1] - plain) > _BIASED:
            self.rule = None

    def draw(self, points: Array, rng: np.random.Generator) -> tuple[Array, list[NDArray]]:
        """Complete points with draws from the Laplace approximation, which will do for checks."""
        return self.effects.completed(points, self.integrate(Rule(1), points, rng).x), []

    def batches(self, points: Array, rule: Rule) -> Iterator[Array]:
        """Cut points into batches that are small enough to integrate at once."""
        held = self.effects.dim * max(rule.n_nodes, 1 + len(self.effects.pattern.probes))
        size = max(1, _BATCH // max(held, self._cholesky.n_held))
        return (points[start : start + size] for start in range(0, len(points), size))

    def move_to(self, point: Array, axes: Array | None = None) -> bool:
        """Start from the mode at `point`, if that is found; follow its changes along any `axes`."""
        if (at := self.laplace(point[None], tolerance=_SMOOTH)).converged[0]:
            self.anchor, self.mode, self._sds = point, at.mean[0], 1 / at.roots[0]
        if axes is not None:
            ahead, behind = (self.laplace(point + side * axes).mean for side in (1, -1))
            self.drift = np.linalg.solve(axes, (ahead - behind) / 2)
        return bool(at.converged[0])

    def fit_shift(self, rng: np.random.Generator) -> None:
        """Move the mean to where the expected gradient is zero, as variational inference does."""
        mean, factor, _ = self.laplace(self.anchor[None], tolerance=_SMOOTH)
        noise = rng.standard_normal((64, 1, self.effects.dim))
        noise = np.concatenate([noise, -noise])
        for _ in range(3):
            x = mean + self._solve(factor, self.shift + noise, transposed=True)
            slope = np.nan_to_num(self.effects.slopes(self.anchor[None], x)[:, 0].mean(axis=0))
            slope += self.effects.pull(x.mean(axis=0))[0]
            self.shift += 0.7 * self._solve(factor, slope[None])[0].clip(-0.5, 0.5)

    def laplace(self, points: Array, x: Array | None = None, tolerance: float = _ROUGH) -> Normal:
        """Return the Laplace approximations, climbing from x or else from the expected mode."""
        x = self._expected_modes(points) if x is None else x
        return find_modes(self.effects, points, x, self._sds, tolerance)

    def _expected_modes(self, points: Array) -> Array:
        """Follow the `drift`, unless a group is higher at a plain start.

        Far out the drift overshoots, and Newton's method descends an exponential slowly.
        """
        x, effects = self.mode + (moves := (points - self.anchor) @ self.drift), self.effects
        if (far := (np.abs(moves) > _FAR * self._sds).any(axis=1)).any():
            tried = np.stack(np.broadcast_arrays(x[far], self.mode, effects.start))
            best = _defined(effects.log_densities(points[far], tried)[..., 2:]).argmax(axis=0)
            x[far] = np.take_along_axis(tried, best[None, :, effects.groups], 0)[0]
        return x

    @np.errstate(all="ignore")  # each thread has its own setting
    def integrate(self, rule: Rule, points: Array, rng: np.random.Generator) -> Integrals:
        """Estimate the integral over x at each point, without bias."""
        parts = [self._integrate(batch, rule, rng) for batch in self.batches(points, rule)]
        return Integrals(*map(np.concatenate, zip(*parts, strict=True)))

    def _approximate(self, points: Array) -> tuple[Array, Array]:
        if self.rule:
            _, _, (terms, *_), log_weights, _ = self._nodes(points, self.rule)
            own = log_sum(log_weights).sum(axis=1)
        else:
            normal = self.laplace(points, tolerance=_SMOOTH)
            terms = self.effects.log_densities(points, normal.mean)
            own = terms[:, 2:].sum(axis=1) + np.log(np.sqrt(2 * np.pi) / normal.roots).sum(axis=1)
        return terms[:, 0], terms[:, 1] + own

    def _nodes(self, points: Array, rule: Rule, rng: np.random.Generator | None = None) -> _Nodes:
        """Without a generator the nodes are a smooth function of the point."""
        normal, size = self.laplace(points, tolerance=_ROUGH if rng else _SMOOTH), len(points)
        (mean, factor, _), n_shifts = normal, size if rng else 1
        z, log_density = rule.draw(n_shifts, self._places, rng := rng or np.random.default_rng(0))
        if rule.inner > 1:
            z[..., self.effects.leaves] = log_density[..., self.effects.leaves] = 0
        x = self._solve(factor, np.broadcast_to(z, (len(z), *mean.shape)), transposed=True)
        log_density = self.effects.sums(log_density) + self.effects.sums(np.log(normal.roots))
        if not rule.logistic:
            x, log_density = np.concatenate([x, -x]), np.concatenate([log_density] * 2)
        x += mean + self._solve(factor, np.tile(self.shift, (size, 1)), transposed=True)
        if rule.inner > 1:
            terms, own, is_spoilt = self._over_leaves(points, x, normal, rule.inner, rng)
        else:
            own = (terms := _defined(self.effects.log_densities(points, x)))[..., 2:]
            is_spoilt = _is_spoilt(own)
        return _Nodes(normal, x, terms, own - log_density - np.log(len(x)), is_spoilt)

    def _over_leaves(
        self, points: Array, x: Array, normal: Normal, size: int, rng: np.random.Generator
    ) -> tuple[Array, Array, NDArray[np.bool_]]:
        """Integrate each leaf around its value in x (k, m, dim), and put one of its nodes there.

        Return the terms at that x, each group's integral over its standardised leaves, and which
        points are spoilt.
        """
        leaves, (k, m, _) = self.effects.leaves, x.shape
        drawn = Rule(size, logistic=True).draw(k * m, 0 * leaves, rng)
        z, log_density = (each.reshape(size, k, m, -1) for each in drawn)
        nodes = np.tile(x, (size, 1, 1, 1))
        nodes[..., leaves] = values = x[..., leaves] + z / normal.roots[:, leaves]
        (terms, *_), own = map(_defined, self.effects.leaf_densities(points, nodes))
        log_weights = own - log_density - np.log(size)
        chosen = choose(log_weights.reshape(size, -1), rng).reshape(1, k, m, -1)
        x[..., leaves] = np.take_along_axis(values, chosen, 0)[0]
        integrals = terms[..., 2:] + self.effects.sums(log_sum(log_weights), of_leaves=True)
        terms[..., 2:] += self.effects.sums(np.take_along_axis(own, chosen, 0)[0], of_leaves=True)
        return terms, integrals, _is_spoilt(own).any(axis=0)

    def _integrate(self, points: Array, rule: Rule, rng: np.random.Generator) -> Integrals:
        normal, x, terms, log_weights, is_spoilt = self._nodes(points, rule, rng)
        outside, own, by_group = terms[0, :, :2].sum(axis=1), terms[..., 2:], log_sum(log_weights)
        chosen = choose(log_weights.reshape(len(x), -1), rng).reshape(1, len(points), -1)
        at_x = outside + np.take_along_axis(own, chosen, 0)[0].sum(axis=1)
        # Nodes that round to the mode would all get its density, and far too much weight.
        is_lost = (np.abs(normal.mean) * normal.roots > _FINEST).any(axis=1)
        by_group[is_lost] = -np.inf
        sound = (normal.converged & ~is_spoilt & ~is_lost) | np.isinf(outside)
        x = np.take_along_axis(x, chosen[..., self.effects.groups], 0)[0]
        log_joint = outside + by_group.sum(axis=1) + self.effects.log_jacobian
        return Integrals(log_joint, by_group, x, at_x, sound)

    def _gradient(self, slopes: Slopes, points: Array) -> Array:
        """Average the gradient for θ over x given θ (Fisher's identity)."""
        average = partial(self._over_nodes, self.rule) if self.rule else self._to_second_order
        return np.vstack([average(slopes, x) for x in self.batches(points, self.rule or Rule(1))])

    def _over_nodes(self, rule: Rule, slopes: Slopes, points: Array) -> Array:
        _, x, terms, log_weights, _ = self._nodes(points, rule)
        shares, groups = np.full(terms.shape, 1 / len(x)), self.effects.groups
        shares[..., 2:] = softmax(log_weights, axis=0)
        # A node of no weight may have no gradient, so the heaviest stands in for it.
        heaviest = np.take_along_axis(x, log_weights.argmax(axis=0)[None, :, groups], 0)
        x = np.where(shares[..., 2 + groups] > 1e-9, x, heaviest)
        return slopes(points, x, shares)[..., : points.shape[1]].sum(axis=0)

    def _to_second_order(self, all_slopes: Slopes, points: Array) -> Array:
        """Return the gradient of Laplace's approximation. All groups take their steps at once."""
        mean, factor, _ = self.laplace(points, tolerance=_SMOOTH)
        ones, dim = np.ones((len(points), 2 + len(self.effects.sizes))), points.shape[1]

        def slopes(x: Array) -> Array:
            return all_slopes(points, x, ones)

        curvature = 0 * (here := slopes(mean))
        for place in range(self.effects.sizes.max()):
            unit = np.tile(self._places == place, (len(mean), 1))
            step = self._solve(factor, _PROBE * unit, transposed=True)
            curvature += (slopes(mean + step) + slopes(mean - step) - 2 * here) / (2 * _PROBE**2)
        for_others, for_x = np.split(here + curvature, [dim], axis=1)
        to_mean = self._solve(factor, self._solve(factor, for_x), transposed=True)
        return for_others + (slopes(mean + _PROBE**2 * to_mean) - here)[:, :dim] / _PROBE**2


def _defined(log_densities: Array) -> Array:
    return np.where(log_densities < np.inf, log_densities, -np.inf)


def _is_spoilt(own: Array) -> NDArray[np.bool_]:
    """PyMC answers one invalid parameter with -inf for all entries; `own` has the nodes first."""
    return np.isinf(own).all(axis=-1).any(axis=0) & (own.shape[-1] > 1)


class Marginal(Target):
    """The parameters beside the effects, with Laplace's approximation as their likelihood."""

    densities: Conditional  # type: ignore[assignment]

    def __init__(self, terms: Terms, effects: Effects) -> None:
        self._effects = effects
        super().__init__(terms, effects.latent)

    def _model_densities(self) -> Conditional:  # type: ignore[override]
        return Conditional(self._effects, self.centre)

    def confirm(self, points: Array) -> bool:
        return True  # the draws are held against PyTensor instead
