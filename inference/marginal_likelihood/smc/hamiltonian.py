"""Many short Hamiltonian chains (Neal 2011), which owe nothing to a fitted proposal.

Particles that move by a proposal fitted to themselves stay out of the tails that it neglects.
These chains follow the gradient into them.
"""

from collections.abc import Iterator

import numpy as np

from exactbayes.inference.marginal_likelihood.modes.peaks import AtPoints
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.target.path import Particles, concatenate
from exactbayes.models.core.types import Array

N_CHAINS = 256  # enough for the spread between chains to show their error, and whether they mix
_LENGTH = 16  # kept states in a segment: with all the chains, about the draws of a result
_MEMORY = 8  # kept states in which a chain must forget its start
_THINNINGS = 1, 2, 4  # trajectories between kept states; chains that need more are too slow
_MAX_LEAPS = 24  # bounds the cost where the step is tiny
_ACCEPTANCE = 0.85  # above the optimal 0.65, as the tails need shorter steps than the bulk
_DIVERGENT = 50  # nats of energy, which a stable trajectory never loses
_MAX_DIVERGENT = 0.003  # share of the trajectories: more mark a region that the chains cannot enter
_FORGOTTEN = 0.35  # a correlation; its noise alone reaches 0.25 among hundreds of coordinates
_DRIFT = 4.5  # standard errors: one false alarm in 300 among 500 coordinates


def segments(mover: ParticleMover, gradient: AtPoints, particles: Particles) -> Iterator[Particles]:
    """Yield segments of each chain, chain by chain, from the time that they are seen to mix.

    `particles`, roughly from the posterior, give the metric and the starts. Nothing is yielded if
    the chains do not mix, or diverge as they do in a funnel.
    """
    chains = _Chains(mover, gradient, particles)
    if thinning := _warm_up(chains, mover):
        by_chain = np.arange(N_CHAINS * _LENGTH).reshape(_LENGTH, -1).T.ravel()
        while True:
            yield concatenate([chains.run(thinning) for _ in range(_LENGTH)]).take(by_chain)


def _warm_up(chains: "_Chains", mover: ParticleMover) -> int | None:
    """Return the number of trajectories between kept states at which the chains mix."""
    chains.run(_MEMORY)  # tunes the step size
    for thinning in _THINNINGS:
        if mover.spent >= mover.budget or np.mean(chains.divergent) > _MAX_DIVERGENT:
            break
        if _has_mixed(chains.state, chains.run(_MEMORY * thinning)):
            return thinning if np.mean(chains.divergent) <= _MAX_DIVERGENT else None
    return None


def _has_mixed(start: Particles, end: Particles) -> bool:
    """Say whether the chains forgot where they began, while their distribution stayed the same."""
    before, after = (np.column_stack([each.points, each.log_density()]) for each in (start, end))
    ranks = np.vstack([before, after]).argsort(axis=0).argsort(axis=0)
    scores = (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)
    first, last = np.split(scores, 2)
    drift = np.abs((last - first).mean(axis=0)) * np.sqrt(N_CHAINS / 2)
    return bool((first * last).mean(axis=0).max() < _FORGOTTEN and drift.max() < _DRIFT)


class _Chains:
    def __init__(self, mover: ParticleMover, gradient: AtPoints, particles: Particles) -> None:
        self._walker, self._gradient = mover, gradient
        centred = particles.points - particles.points.mean(axis=0)
        self._axes = np.linalg.qr(centred / np.sqrt(len(centred)), mode="r")
        self._step = len(self._axes) ** -0.25
        self.state = particles.take(mover.rng.integers(len(centred), size=N_CHAINS))
        self.divergent: list[float] = []  # the share of the chains, for each trajectory

    def run(self, n_trajectories: int) -> Particles:
        """Move on, and return where the chains then are."""
        self.divergent += [self._move() for _ in range(n_trajectories)]
        return self.state

    def _move(self) -> float:
        rng, old = self._walker.rng, self.state
        momenta = rng.standard_normal(old.points.shape)
        points, kicked = self._leapfrog(old.points, momenta)
        new = self._walker.evaluate(points)
        gain = new.log_density() - old.log_density() + (momenta**2 - kicked**2).sum(axis=1) / 2
        accepted = gain > -rng.standard_exponential(N_CHAINS)
        self._step *= np.exp(accepted.mean() - _ACCEPTANCE)
        self.state = concatenate([old, new]).take(np.arange(N_CHAINS) + N_CHAINS * accepted)
        return float(np.mean(~(gain > -_DIVERGENT)))

    def _leapfrog(self, points: Array, momenta: Array) -> tuple[Array, Array]:
        """Go about a quarter of the way round; the steps vary, for where the curvature does."""
        steps = self._step * self._walker.rng.uniform(0.25, 1.25, (N_CHAINS, 1))
        n_leaps = min(_MAX_LEAPS, int(np.ceil(2 / self._step)))
        self._walker.spent += 2 * N_CHAINS * n_leaps  # a gradient counts as two evaluations
        momenta = momenta + steps / 2 * self._gradient(points) @ self._axes.T
        for left in range(n_leaps, 0, -1):
            points = points + steps * momenta @ self._axes
            momenta += steps / (1 if left > 1 else 2) * self._gradient(points) @ self._axes.T
        return points, momenta
