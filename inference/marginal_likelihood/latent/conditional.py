"""Integrate latent effects, x, given the other parameters, θ.

The Laplace approximation to p(x | y, θ) (Rue, Martino and Chopin 2009) serves only as an importance
density (Durbin and Koopman 1997), so the estimate of p(y | θ) is unbiased. Each independent group
has its own mean weight, and the estimate is their product: the groups' variances add, where those
of one joint weight would multiply.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.latent.banded import solve
from exactbayes.inference.marginal_likelihood.latent.lattice import Rule
from exactbayes.inference.marginal_likelihood.latent.structure import Effects
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.marginal_likelihood.weights import choose, log_sum
from exactbayes.models.core.types import Array

_MAX_STEPS = 50  # of Newton's method, which gains only one unit a step on an exponential
_DIFFERENCE = 1e-4  # standard deviations: small for the curvature, and large for the rounding
_SMOOTH = 1e-10  # the squared length of a last step that leaves the result fit for differences
_ROUGH = 0.05  # and of one that is near enough for an importance density
_TRUSTED = 0.3  # and of one that needs no line search
_FINEST = 1e12  # standard deviations from zero, at which rounding moves a node by 1e-4 of one
_BATCH = 2**18  # numbers held at once, which stay in cache


class Normal(NamedTuple):
    """The Laplace approximations at m points, and whether Newton's method reached each."""

    mean: Array  # (m, dim)
    factor: Array  # of the precision, (m, dim, width)
    converged: NDArray[np.bool_]


class Integrals(NamedTuple):
    """At m points: the log estimates, and one node of each group chosen by its weight."""

    log_joint: Array  # of θ and the data, (m,)
    by_group: Array  # (m, n_groups)
    x: Array  # (m, dim)
    at_x: Array  # the log density of θ, x and the data, if the groups are indeed independent
    sound: NDArray[np.bool_]


class Conditional:
    """Maps points (m, dim) to their log prior and Laplace's approximation to their likelihood.

    Attributes
    ----------
    anchor, mode, drift
        Newton's method starts from ``mode + (points - anchor) @ drift``.
    shift
        From the mode to the mean, in standard deviations.
    """

    gradient = components = None

    def __init__(self, effects: Effects, anchor: Array) -> None:
        self.effects, self.band = effects, effects.band
        self.anchor, self.mode = anchor, effects.start
        self.drift, self.shift = np.zeros((len(anchor), effects.dim)), np.zeros(effects.dim)
        self.cost = effects.cost * 4 * (2 + self.band.n_colours)
        self._steps = np.full(effects.dim, _DIFFERENCE / 100)
        self._places = np.arange(effects.dim) - self.band.spread(self.band.starts)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        parts = []
        for batch in self.batches(points, Rule(1)):
            mean, factor, _ = self.laplace(batch, tolerance=_SMOOTH)
            terms = self.effects.log_densities(batch, mean)
            log_volume = np.log(np.sqrt(2 * np.pi) / factor[..., 0]).sum(axis=1)
            parts.append(
                [terms[:, 0], terms[:, 1:].sum(axis=1) + log_volume + self.effects.log_jacobian]
            )
        log_prior, log_likelihood = np.concatenate(parts, axis=1)
        return log_prior, log_likelihood

    def draw(self, points: Array, rng: np.random.Generator) -> tuple[Array, list[NDArray]]:
        """Complete points with draws from the Laplace approximation, which will do for checks."""
        return self.effects.completed(points, self.integrate(points, Rule(1), rng).x), []

    def batches(self, points: Array, rule: Rule) -> Iterator[Array]:
        """Cut points into batches that are small enough to integrate at once."""
        size = max(1, _BATCH // (self.effects.dim * max(rule.size, 1 + self.band.n_colours)))
        return (points[start : start + size] for start in range(0, len(points), size))

    def move_to(self, point: Array, axes: Array | None = None) -> None:
        """Start from the mode at `point`, and follow its changes along `axes`, if given."""
        mean, factor, converged = self.laplace(point[None], tolerance=_SMOOTH)
        if converged[0]:
            self.anchor, self.mode, self._steps = point, mean[0], _DIFFERENCE / factor[0, :, 0]
        if axes is not None:
            ahead, behind = (self.laplace(point + side * axes).mean for side in (1, -1))
            self.drift = np.linalg.solve(axes, (ahead - behind) / 2)

    def fit_shift(self, rng: np.random.Generator) -> None:
        """Move the mean to where the expected gradient is zero, as variational inference does."""
        mean, factor, _ = self.laplace(self.anchor[None], tolerance=_SMOOTH)
        noise = rng.standard_normal((64, 1, self.effects.dim))
        noise, points = np.concatenate([noise, -noise]), np.tile(self.anchor, (128, 1))
        for _ in range(3):
            x = mean + solve(factor, self.shift + noise, transposed=True)
            slope = np.nan_to_num(self.effects.slopes(points, x[:, 0]).mean(axis=0))
            self.shift += 0.7 * solve(factor, slope[None])[0].clip(-0.5, 0.5)

    def laplace(self, points: Array, x: Array | None = None, tolerance: float = _ROUGH) -> Normal:
        """Climb to the mode of x by Newton's method, each group with its own step length."""
        band, active = self.band, np.arange(len(points))
        x = self.mode + (points - self.anchor) @ self.drift if x is None else x.copy()
        factors, converged = np.empty((*x.shape, band.width)), np.zeros(len(x), bool)
        for _ in range(_MAX_STEPS):
            slope, factors[active], finite = self._expand(points[active], x[active])
            whitened = solve(factor := factors[active], slope)
            step, lengths = solve(factor, whitened, transposed=True), band.sums(whitened**2)
            if (far := (lengths > _TRUSTED * np.sqrt(band.sizes)).any(axis=1)).any():
                step[far] = self._shortened(points[active[far]], x[active[far]], step[far])
            x[active] += step
            converged[active] = finite & (lengths < tolerance * np.sqrt(band.sizes)).all(axis=1)
            if not (active := active[~converged[active] & step.any(axis=1)]).size:
                break
        return Normal(x, factors, converged)

    def integrate(self, points: Array, rule: Rule, rng: np.random.Generator) -> Integrals:
        """Estimate the integral over x at each point, without bias."""
        parts = [self._integrate(batch, rule, rng) for batch in self.batches(points, rule)]
        return Integrals(*map(np.concatenate, zip(*parts, strict=True)))

    def _integrate(self, points: Array, rule: Rule, rng: np.random.Generator) -> Integrals:
        band, size = self.band, len(points)
        mean, factor, converged = self.laplace(points)
        z, log_density = rule.draw(size, self._places, rng)
        x = mean + solve(factor, self.shift + z, transposed=True)
        terms = self.effects.log_densities(np.tile(points, (rule.size, 1)), np.concatenate(x))
        terms = np.where(terms < np.inf, terms, -np.inf).reshape(rule.size, size, -1)
        outside, own = terms[0, :, :2].sum(axis=1), terms[..., 2:]
        log_weights = own - band.sums(log_density) - band.sums(np.log(factor[..., 0]))
        by_group = log_sum(log_weights) - np.log(rule.size)
        chosen = choose(log_weights.reshape(rule.size, -1), rng).reshape(1, size, -1)
        at_x = outside + np.take_along_axis(own, chosen, 0)[0].sum(axis=1)
        # PyMC answers one invalid parameter with -inf for all entries, and so for all groups.
        is_spoilt = np.isinf(own).all(axis=2).any(axis=0) & (own.shape[2] > 1)
        # Nodes that round to the mode would all get its density, and far too much weight.
        is_lost = (np.abs(mean) * factor[..., 0] > _FINEST).any(axis=1)
        by_group[is_lost] = -np.inf
        sound = (converged & ~is_spoilt & ~is_lost) | np.isinf(outside)
        x = np.take_along_axis(x, band.spread(chosen), 0)[0]
        log_joint = outside + by_group.sum(axis=1) + self.effects.log_jacobian
        return Integrals(log_joint, by_group, x, at_x, sound)

    def _expand(self, points: Array, x: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """Return the gradient and the precision's factor, and where they could be computed."""
        count = 1 + self.band.n_colours
        probes = self._steps * (self.band.colours == np.arange(-1, count - 1)[:, None])
        slopes = self.effects.slopes(points.repeat(count, 0), np.concatenate(x[:, None] + probes))
        slopes = slopes.reshape(len(x), count, -1)
        finite = (np.abs(slopes) < 1e100).all(axis=(1, 2))
        slopes[~finite] = 0  # NaN would run down the band into the other points
        products = slopes[:, :1] - slopes[:, 1:]
        return slopes[:, 0], self.band.factorise(products, self._steps), finite

    def _shortened(self, points: Array, x: Array, step: Array) -> Array:
        """Shorten each group's step until it leads uphill."""
        before, rows = self.effects.log_densities(points, x)[:, 2:], np.arange(len(x))
        floor = before - 1e-9 * (1 + np.abs(before))
        for shrinking in 0.5, 0.3, 0.2, 0.1, 0.1, 0.01, 0.001, 0:
            after = self.effects.log_densities(points[rows], x[rows] + step[rows])[:, 2:]
            worse = ~(after >= floor[rows])
            step[rows] *= self.band.spread(np.where(worse, shrinking, 1))
            if not (rows := rows[worse.any(axis=1)]).size:
                break
        return step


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
