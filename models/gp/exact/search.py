"""Where to look for the hyperparameters' modes: a survey for starts, then climbs from them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact.solver import SINGULAR, Solver, tolerable_rounding
from exactbayes.models.gp.layout import Setting
from exactbayes.models.gp.specification import FLOOR_POWER
from exactbayes.models.numerics.peaks import Peak, climb, local_maxima
from exactbayes.models.priors.scale import ScalePrior

_MAX_FREQUENCIES = 4000  # likelihoods in the scan of a period
_PERIODS_TRIED = 6  # the multiples of the true period score well too
_MAX_SWAPS = 24  # the orders of four terms
_RIVAL = 15.0  # nats below the best mode; anything lower has no weight


@dataclass(frozen=True, eq=False)
class LikelihoodSurface:
    """The log likelihood at points, (..., n_free), that are logarithms of the `free` settings.

    Settings that are not free are numbers. The others only guide the search, unless a subclass
    adds them in as priors. `plausible` is a typical, a low and a high value of each setting.
    """

    solver: Solver
    settings: tuple[Setting, ...]
    free: list[int]
    plausible: Array
    noise_floor: float = 0.0

    def values(self, points: Array) -> Array:
        """Turn points into what the solver takes, (..., n_settings)."""
        values = np.tile(self.plausible[0], (*points.shape[:-1], 1))
        values[..., self.free] = np.exp(points)
        if self.noise_floor:
            powers = FLOOR_POWER * points[..., -1], FLOOR_POWER * np.log(self.noise_floor)
            values[..., -1] = np.exp(np.logaddexp(*powers) / FLOOR_POWER)
        return values

    def log_priors(self, points: Array) -> Array:
        """Return what each coordinate of (m, n_free) points adds to the log likelihood."""
        return np.zeros(points.shape)

    def heights(self, points: Array) -> Array:
        """Return the height at (m, n_free) points; -inf where rounding leaves nothing of it."""
        with np.errstate(all="ignore"):
            log_likelihoods, roundings = self.solver.log_likelihoods(self.values(points))
            usable = roundings < 20 * tolerable_rounding(log_likelihoods)
            return np.where(usable, log_likelihoods + self.log_priors(points).sum(axis=1), -np.inf)

    def slope(self, point: Array) -> tuple[float, Array]:
        """Return the height and its gradient at one point."""
        values = self.values(point)
        log_likelihood, rounding, gradient = self.solver.gradient(values)
        if self.noise_floor:
            gradient[-1] *= (np.exp(point[-1]) / values[-1]) ** FLOOR_POWER
        below, at, above = self.log_priors(point + np.array([[-1e-5], [0], [1e-5]]))
        usable = rounding < tolerable_rounding(log_likelihood) / 10
        height = log_likelihood + at.sum() if usable else -np.inf
        return height, gradient[self.free] + (above - below) / 2e-5

    def modes(self, restarts: int, rng: np.random.Generator, surveyed: int = 8) -> list[Peak]:
        """Return the distinct modes, the highest first, reached from the typical values.

        There are also `restarts` other starts, each the best of `surveyed` random points.
        """
        starts = [self._centre]
        if restarts:
            starts += [*self._survey(restarts, surveyed, rng), *self._likely_periods()]
        modes: list[Peak] = []
        for start in starts:
            modes += self.climb(start, modes)
        if not modes:
            raise ValueError(SINGULAR)
        return sorted(modes, key=lambda mode: -mode.height)

    def with_swapped_terms(self, modes: list[Peak]) -> list[Peak]:
        """Add the modes in which two terms of a sum have exchanged their roles."""
        found = list(modes)
        rivals = (mode for mode in found if mode.height > modes[0].height - _RIVAL)  # grows with it
        starts = (mode.location[order] for mode in rivals for order in self._swaps())
        for start in itertools.islice(starts, _MAX_SWAPS):
            found += self.climb(start, found)
        return found

    def climb(self, start: Array, known: Sequence[Peak] = ()) -> list[Peak]:
        """Return the mode above `start`, or nothing if there is none or it is `known`."""
        units = np.ones(len(start))
        for axis, span in self._period_spans.items():  # the number of its cycles pins a period
            units[axis] = min(1.0, np.exp(start[axis]) / (5 * span))
        return climb(self.slope, start, units, known)

    def _survey(self, count: int, each: int, rng: np.random.Generator) -> Array:
        """Return the best of `each` random points in each of `count` bands of a length scale."""
        size = count * each
        points = np.tile(self._centre, (size, 1))
        for axis, position in enumerate(self.free):
            setting, (low, high) = self.settings[position], np.log(self.plausible[1:, position])
            levels = 0.01 + 0.98 * (rng.permutation(size) + 0.5) / size
            if axis not in self._period_spans or isinstance(setting, ScalePrior):
                points[:, axis] = low + (high - low) * levels
            if isinstance(setting, ScalePrior):  # the data and the prior may disagree: try both
                points[::3, axis] = np.log(setting.ppf(levels[::3]).clip(1e-100, 1e100))
        scales = {k for term in self.solver.terms for leaf in term.factors for k in leaf.scales}
        banded = next((axis for axis, position in enumerate(self.free) if position in scales), 0)
        points = points[np.argsort(points[:, banded])]
        return points[each * np.arange(count) + self.heights(points).reshape(-1, each).argmax(1)]

    def _likely_periods(self) -> Iterator[Array]:
        """Scan each unknown period, whose modes are too narrow for random points to meet."""
        for axis, span in self._period_spans.items():
            if isinstance(prior := self.settings[self.free[axis]], ScalePrior):
                low, high = 1 / prior.ppf([1 - 1e-4, 1e-4]).clip(1e-100, 1e100)
                high = min(high, low + _MAX_FREQUENCIES / (6 * span))
                frequencies = np.linspace(low, high, 10 + int(6 * span * (high - low)))
                points = np.tile(self._centre, (len(frequencies), 1))
                points[:, axis] = -np.log(frequencies)
                yield from points[local_maxima(self.heights(points))[:_PERIODS_TRIED]]

    def _swaps(self) -> Iterator[list[int]]:
        """Yield reorderings of a point that exchange the amplitude and lengths of two terms."""
        roles: list[tuple[int, ...]] = []
        seen: set[int] = set()
        for term in self.solver.terms:
            own = [position for position in term.amplitudes if position not in seen]
            seen.update(own)
            if own and term.factors and term.factors[0].scales:
                roles.append((own[0], *dict.fromkeys(term.factors[0].scales)))
        for one, other in itertools.combinations(roles, 2):
            order = list(range(len(self.free)))
            for pair in zip(one, other, strict=False):
                if set(pair) <= set(self.free):
                    first, second = map(self.free.index, pair)
                    order[first], order[second] = second, first
            if order != sorted(order):
                yield order

    @property
    def _centre(self) -> Array:
        return np.log(self.plausible[0, self.free])

    @cached_property
    def _period_spans(self) -> dict[int, float]:
        """By the axis of each free period, the range of the inputs that it repeats over."""
        ranges = np.ptp(self.solver.x, axis=0)
        return {
            self.free.index(leaf.shape[0]): np.hypot.reduce(ranges[[*leaf.columns]]) or 1.0
            for term in self.solver.terms
            for leaf in term.factors
            if leaf.kind == "Periodic" and leaf.shape[0] in self.free
        }
