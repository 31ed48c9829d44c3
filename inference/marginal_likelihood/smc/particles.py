"""Particles on the path from an easy density to the posterior, and the moves that mix them."""

import threading
from concurrent.futures import CancelledError
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.proposal.mixture import Proposal
from exactbayes.inference.marginal_likelihood.smc.weights import log_sum
from exactbayes.inference.marginal_likelihood.target.paths import Path
from exactbayes.models.core.protocol import Array

_MEMORY = 0.35  # moving stops once the particles keep about this correlation with their start
_FRESH_ENOUGH = 0.3  # below this acceptance rate, independent proposals need local moves' help
_WELL_FITTED = 0.5  # and below this one, the particles also roam
_ROAMING_SWEEPS, _ROAMING_WORK = 32, 1.5e8  # the most of each
_WRAPPING_SWEEPS = 8  # at each stage, and three times as many at the posterior
_MAX_ROAMING_DIM = 16  # in more, a random walk gets nowhere in that time


class Particles(NamedTuple):
    """Points (m, dim) with both log densities of a `Path`: usually log prior and log likelihood."""

    points: Array
    log_start: Array
    log_ratio: Array

    def take(self, rows: NDArray | slice) -> "Particles":
        return Particles(*(field[rows] for field in self))

    def log_density(self, power: float = 1.0) -> Array:
        return self.log_start + power * self.log_ratio


def concatenate(groups: list[Particles]) -> Particles:
    """Join groups of particles into one."""
    return Particles(*map(np.concatenate, zip(*groups, strict=True)))


def evaluate(path: Path, points: Array) -> Particles:
    """Attach the log densities; where either is undefined, the density is zero."""
    log_start, log_ratio = path.log_densities(points)
    inside = np.isfinite(log_start)
    return Particles(
        points,
        np.where(inside, log_start, -np.inf),
        np.where(inside & np.isfinite(log_ratio), log_ratio, -np.inf),
    )


class Walker:
    """Evaluates and moves particles for one run, and counts the evaluations against a budget."""

    def __init__(
        self, path: Path, budget: int, rng: np.random.Generator, stop: threading.Event | None
    ) -> None:
        self.path, self.budget, self.rng, self._stop = path, budget, rng, stop
        self.spent = 0
        self.acceptance = 0.0  # of the latest independent proposals
        self._step_size = 0.5

    def evaluate(self, points: Array) -> Particles:
        if self._stop is not None and self._stop.is_set():
            raise CancelledError
        self.spent += len(points)
        return evaluate(self.path, points)

    def mix(
        self, particles: Particles, proposal: Proposal, power: float, sweeps: int = 8
    ) -> Particles:
        """Make Metropolis–Hastings moves until the particles have mostly forgotten their start."""
        chains = _Chains(self, particles, proposal, power)
        memory, size = np.ones(len(particles.points)), len(particles.points)
        for _ in range(sweeps):
            accepted = chains.try_points(proposal.draw(size, self.rng))
            memory[accepted], self.acceptance = 0, accepted.mean()
            if self.acceptance < _FRESH_ENOUGH:
                memory *= self._move_locally(chains)
            if memory.mean() < _MEMORY or self.spent > self.budget:
                break
        moved = chains.particles if self.acceptance > _WELL_FITTED else self._roam(chains)
        return self.wrap_round(moved, power)

    def wrap_round(self, particles: Particles, power: float) -> Particles:
        """Step along differences of random pairs, in place, across the ends of any angles."""
        if (angles := self.path.layout.angles) is None:
            return particles
        points, size = particles.points, len(particles.points)
        for _ in range(_WRAPPING_SWEEPS * (3 if power == 1 else 1)):
            first, second = points[self.rng.integers(size, size=(2, size))]
            factors = np.exp(-self.rng.exponential(1.0, (size, 1)))
            new = self.evaluate(angles.shift(points, first, second, factors))
            gain = new.log_density(power) - particles.log_density(power)
            gain += angles.log_jacobian(points) - angles.log_jacobian(new.points)
            _accept(particles, new, gain, self.rng)
        return particles

    def _roam(self, chains: "_Chains") -> Particles:
        """Take random steps that owe nothing to the proposal.

        Moves from a proposal that was fitted to the particles keep them out of whatever it
        neglects, such as the thin ridges of a model with more terms than the data need.
        """
        particles, (size, dim) = chains.particles, chains.particles.points.shape
        affordable = int(_ROAMING_WORK / (size * self.path.densities.cost + 1))
        spread = particles.points.std(axis=0)
        for sweep in range(min(_ROAMING_SWEEPS, affordable) * (dim <= _MAX_ROAMING_DIM)):
            if self.spent > self.budget:
                break
            old = particles.points
            new = self.evaluate(self._differences(old) if sweep % 2 else self._nudges(old, spread))
            gain = new.log_density(chains.power) - particles.log_density(chains.power)
            _accept(particles, new, gain, self.rng)
        return particles

    def _nudges(self, points: Array, spread: Array) -> Array:
        """Change one coordinate of each point, by steps of many sizes."""
        size, dim = points.shape
        columns, moved = self.rng.integers(dim, size=size), points.copy()
        factors = self.rng.standard_normal(size) * np.exp(self.rng.uniform(-2.5, 0.7, size))
        moved[np.arange(size), columns] += factors * spread[columns]
        return moved

    def _move_locally(self, chains: "_Chains") -> Array:
        """Return the correlation that each particle keeps."""
        step, points = self._step_size, chains.particles.points
        accepted = chains.try_points(chains.proposal.step(points, chains.log_parts, step, self.rng))
        self._step_size = min(1.0, step * np.exp(2 * (accepted.mean() - 0.3)))
        chains.try_points(self._differences(chains.particles.points), symmetric=True)
        return np.where(accepted, np.sqrt(1 - step**2), 1)

    def _differences(self, points: Array) -> Array:
        """Step along the differences of random pairs, which needs no fit (ter Braak)."""
        size, dim = points.shape
        first, second = self.rng.integers(size, size=(2, size))
        factors = 2 / np.sqrt(dim) * np.exp(-self.rng.exponential(1.5, (size, 1)))
        return points + factors * (points[first] - points[second])


class _Chains:
    """One Markov chain per particle, with the proposal's density kept beside it."""

    def __init__(self, walker: Walker, particles: Particles, proposal: Proposal, power: float):
        self.walker, self.proposal, self.power = walker, proposal, power
        self.particles = Particles(*(field.copy() for field in particles))
        self.log_parts = proposal.log_parts(particles.points)

    def try_points(self, points: Array, symmetric: bool = False) -> NDArray[np.bool_]:
        """Accept or reject moves that are symmetric, or else reversible for the proposal."""
        new, log_parts = self.walker.evaluate(points), self.proposal.log_parts(points)
        log_odds = new.log_density(self.power) - self.particles.log_density(self.power)
        if not symmetric:
            log_odds += log_sum(self.log_parts) - log_sum(log_parts)
        accepted = _accept(self.particles, new, log_odds, self.walker.rng)
        self.log_parts[:, accepted] = log_parts[:, accepted]
        return accepted


def _accept(
    particles: Particles, new: Particles, log_odds: Array, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Move the particles, in place, by Metropolis's rule, and return which of them moved."""
    accepted = log_odds > -rng.standard_exponential(len(log_odds))
    for old_field, new_field in zip(particles, new, strict=True):
        old_field[accepted] = new_field[accepted]
    return accepted
