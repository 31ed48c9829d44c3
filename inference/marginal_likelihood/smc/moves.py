"""Metropolis–Hastings moves that mix the particles, and leave a tempered density as it is.

The first choice is an independent draw from a proposal fitted to the particles (Chopin 2002).
Where few are accepted, local moves follow: Crank–Nicolson steps within the proposal, differential
evolution (ter Braak 2006), and a random walk.
"""

import threading
from concurrent.futures import CancelledError

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.clock import Clock, SoFar
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.inference.marginal_likelihood.target.path import Particles, TemperingPath
from exactbayes.inference.marginal_likelihood.weights import log_sum
from exactbayes.models.core.types import Array

_MEMORY = 0.35  # moving stops once the particles keep about this correlation with their start
_FRESH_ENOUGH = 0.3  # below this acceptance rate, independent proposals need local moves' help
_WELL_FITTED = 0.5  # and below this one, the particles also take a random walk
_WALK_SWEEPS, _WALK_WORK = 32, 1.5e8  # the most of each: work is as in effort.py
_WRAPPING_SWEEPS = 8  # at each stage, and three times as many at the posterior
_MAX_WALK_DIM = 16  # in more, a random walk gets nowhere in that time


class ParticleMover:
    """Evaluates and moves particles for one run, and counts the evaluations against a budget."""

    def __init__(
        self,
        path: TemperingPath,
        budget: int,
        rng: np.random.Generator,
        stop: threading.Event | None,
        clock: Clock | None = None,
    ) -> None:
        self.path, self.budget, self.rng, self._stop = path, budget, rng, stop
        self.spent, self.clock = 0, clock or Clock(SoFar())
        self.acceptance = 0.0  # of the latest independent proposals
        self._step_size = 0.5

    def evaluate(self, points: Array) -> Particles:
        if self._stop is not None and self._stop.is_set():
            raise CancelledError
        if self.clock.is_up():
            self.budget = 0
        self.spent += len(points)
        return self.path.evaluate(points)

    def mix(
        self, particles: Particles, proposal: FlowMixture, power: float, sweeps: int = 8
    ) -> Particles:
        """Make Metropolis–Hastings moves until the particles have mostly forgotten their start."""
        particles = Particles(*(field.copy() for field in particles))
        memory, size = np.ones(len(particles.points)), len(particles.points)
        log_parts = proposal.log_parts(particles.points)

        def attempt(points: Array, symmetric: bool = False) -> NDArray[np.bool_]:
            new_parts = proposal.log_parts(points)
            log_ratio = 0.0 if symmetric else log_sum(log_parts) - log_sum(new_parts)
            accepted = self._accept(particles, points, power, log_ratio)
            log_parts[:, accepted] = new_parts[:, accepted]
            return accepted

        for _ in range(sweeps):
            accepted = attempt(proposal.draw(size, self.rng))
            memory[accepted], self.acceptance = 0, accepted.mean()
            if self.acceptance < _FRESH_ENOUGH:
                step = self._step_size
                accepted = attempt(proposal.step(particles.points, log_parts, step, self.rng))
                memory[accepted] *= np.sqrt(1 - step**2)
                self._step_size = min(1.0, step * np.exp(2 * (accepted.mean() - 0.3)))
                attempt(self._differences(particles.points), symmetric=True)
            if memory.mean() < _MEMORY or self.spent > self.budget:
                break
        if self.acceptance <= _WELL_FITTED and self.path.dim <= _MAX_WALK_DIM:
            self._random_walk(particles, power)
        return self.wrap_round(particles, power)

    def wrap_round(self, particles: Particles, power: float) -> Particles:
        """Step along differences of random pairs, in place, across the ends of any angles."""
        if (angles := self.path.angles) is None:
            return particles
        points, size = particles.points, len(particles.points)
        for _ in range(_WRAPPING_SWEEPS * (3 if power == 1 else 1)):
            first, second = points[self.rng.integers(size, size=(2, size))]
            factors = np.exp(-self.rng.exponential(1.0, (size, 1)))
            new = angles.shift(points, first, second, factors)
            log_ratio = angles.log_jacobian(points) - angles.log_jacobian(new)
            self._accept(particles, new, power, log_ratio)
        return particles

    def _accept(
        self, particles: Particles, points: Array, power: float, log_ratio: Array | float = 0.0
    ) -> NDArray[np.bool_]:
        """Move particles to `points`, in place, given Hastings's ratio; return which moved."""
        new = self.evaluate(points)
        log_odds = new.log_density(power) - particles.log_density(power) + log_ratio
        accepted = log_odds > -self.rng.standard_exponential(len(points))
        for old_field, new_field in zip(particles, new, strict=True):
            old_field[accepted] = new_field[accepted]
        return accepted

    def _random_walk(self, particles: Particles, power: float) -> None:
        """Take steps, in place, that owe nothing to the proposal.

        Moves from a proposal that was fitted to the particles keep them out of whatever it
        neglects, such as the thin ridges of a model with more terms than the data need.
        """
        points, spread = particles.points, particles.points.std(axis=0)
        affordable = int(_WALK_WORK / (len(points) * self.path.densities.cost + 1))
        for sweep in range(min(_WALK_SWEEPS, affordable)):
            if self.spent > self.budget:
                break
            new = self._differences(points) if sweep % 2 else self._nudges(points, spread)
            self._accept(particles, new, power)

    def _nudges(self, points: Array, spread: Array) -> Array:
        """Change one coordinate of each point, by steps of many sizes."""
        size, dim = points.shape
        columns, moved = self.rng.integers(dim, size=size), points.copy()
        factors = self.rng.standard_normal(size) * np.exp(self.rng.uniform(-2.5, 0.7, size))
        moved[np.arange(size), columns] += factors * spread[columns]
        return moved

    def _differences(self, points: Array) -> Array:
        """Step along the differences of random pairs, which needs no fit."""
        size, dim = points.shape
        first, second = self.rng.integers(size, size=(2, size))
        factors = 2 / np.sqrt(dim) * np.exp(-self.rng.exponential(1.5, (size, 1)))
        return points + factors * (points[first] - points[second])
