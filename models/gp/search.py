"""Find the hyperparameters' modes: a survey for starting points, then climbs along the gradient."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import optimize

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp import kernels
from exactbayes.models.gp.default_priors import (
    FLOOR_SHARPNESS,
    floored,
    spacing_and_span,
    survey_ranges,
    typical_values,
)
from exactbayes.models.gp.kernels import Setting
from exactbayes.models.gp.solver import SINGULAR, Solver, tolerable_rounding
from exactbayes.models.priors.scale import ScalePrior

_MAX_FREQUENCIES = 4000
_PERIODS_TRIED = 6
_MAX_SWAPS = 24
_RIVAL = 15.0  # nats below the best mode
_FARTHEST = 50.0  # from the start, in log units


class Mode(NamedTuple):
    """Where a climb ended, as logarithms of the free hyperparameters, and the height there."""

    height: float
    point: Array


@dataclass(frozen=True, eq=False)
class Surface:
    """The log likelihood over the logarithms of the `free` hyperparameters.

    `settings` has an entry for each of the kernel's hyperparameters and for the noise sd. Those
    that are not free are numbers. The others only guide the search, unless a subclass adds them
    in as priors. The likelihood takes a free noise sd below `noise_floor` as that floor.
    """

    solver: Solver
    settings: tuple[Setting, ...]
    free: list[int]
    noise_floor: float = 0.0
    _surveyed_per_start: ClassVar[int] = 8

    def values(self, points: Array) -> Array:
        """Turn (..., n_free) points into (..., n_settings) hyperparameters."""
        numbers = [each if isinstance(each, float) else np.nan for each in self.settings]
        values = np.tile(numbers, (*points.shape[:-1], 1))
        values[..., self.free] = np.exp(points)
        if self.noise_floor:
            values[..., -1] = floored(values[..., -1], self.noise_floor)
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

    def modes(self, restarts: int, rng: np.random.Generator) -> list[Mode]:
        """Return the distinct modes, the highest first, reached from the centre and `restarts`."""
        starts = [self._centre]
        if restarts:
            starts += [*self._surveyed(restarts, rng), *self._likely_periods()]
        modes: list[Mode] = []
        for start in starts:
            modes += self.climb(start, modes)
        if not modes:
            raise ValueError(SINGULAR)
        return sorted(modes, key=lambda mode: -mode.height)

    def with_swapped_terms(self, modes: list[Mode]) -> list[Mode]:
        """Add the modes in which two terms of a sum have exchanged their roles."""
        found = list(modes)
        rivals = (mode for mode in found if mode.height > modes[0].height - _RIVAL)  # grows with it
        starts = (mode.point[order] for mode in rivals for order in self._swaps())
        for start in itertools.islice(starts, _MAX_SWAPS):
            found += self.climb(start, found)
        return found

    def climb(self, start: Array, known: Sequence[Mode] = ()) -> list[Mode]:
        """Return the mode that L-BFGS reaches, or nothing if it fails or nears a `known` one."""
        units, best = self._units(start), Mode(-np.inf, start)

        def descent(step: Array) -> tuple[float, Array]:
            nonlocal best
            point = start + units * step
            height, gradient = self._slope(point)
            if not np.isfinite(height + gradient.sum()) or np.abs(point - start).max() > _FARTHEST:
                # A finite wall makes the line search step back, where infinity would end it.
                return (10 - best.height if best.height > -np.inf else 0.0), np.zeros(len(step))
            best = Mode(height, point) if height > best.height else best
            return -height, -gradient * units

        def is_known() -> bool:
            return any(
                np.abs((mode.point - best.point) / units).max() < 0.25
                and -0.01 < mode.height - best.height < 3
                for mode in known
            )

        def stop_if_known(_: Array) -> None:
            if is_known():
                raise StopIteration

        with np.errstate(all="ignore"):
            optimize.minimize(
                descent,
                np.zeros(len(start)),
                jac=True,
                method="L-BFGS-B",
                callback=stop_if_known,
                options={"ftol": 1e-11, "gtol": 1e-5, "maxcor": 30, "maxfun": 1000},
            )
        return [] if best.height == -np.inf or is_known() else [best]

    def _slope(self, point: Array) -> tuple[float, Array]:
        values = self.values(point)
        log_likelihood, rounding, gradient = self.solver.gradient(values)
        if self.noise_floor:
            gradient[-1] *= (np.exp(point[-1]) / values[-1]) ** FLOOR_SHARPNESS
        if not rounding < tolerable_rounding(log_likelihood) / 10:
            return -np.inf, point
        below, at, above = self.log_priors(point + np.array([[-1e-5], [0], [1e-5]]))
        return log_likelihood + at.sum(), gradient[self.free] + (above - below) / 2e-5

    def _units(self, point: Array) -> Array:
        """Return each coordinate's natural step: a period is pinned by the number of its cycles."""
        units = np.ones(len(point))
        for axis, span in self._period_spans.items():
            units[axis] = min(1.0, np.exp(point[axis]) / (5 * span))
        return units

    def _surveyed(self, count: int, rng: np.random.Generator) -> Array:
        """Return the best of some random points in each of `count` bands of a length scale."""
        size, solver = count * self._surveyed_per_start, self.solver
        ranges = survey_ranges(solver.layout, solver.x, solver.y)
        points = np.tile(self._centre, (size, 1))
        for axis, position in enumerate(self.free):
            setting, (low, high) = self.settings[position], ranges[position]
            levels = 0.01 + 0.98 * (rng.permutation(size) + 0.5) / size
            if axis not in self._period_spans or isinstance(setting, ScalePrior):
                points[:, axis] = low + (high - low) * levels
            if isinstance(setting, ScalePrior):  # the data and the prior may disagree: try both
                points[::3, axis] = _log_quantiles(setting, levels[::3])
        scales = {scale for factor in self.solver.layout.factors for scale in factor.scales}
        banded = next((axis for axis, position in enumerate(self.free) if position in scales), 0)
        bands = points[np.argsort(points[:, banded])].reshape(count, -1, len(self.free))
        best = self.heights(bands.reshape(size, -1)).reshape(count, -1).argmax(axis=1)
        return bands[np.arange(count), best]

    def _likely_periods(self) -> Iterator[Array]:
        """Scan each unknown period, whose modes are too narrow for random points to meet."""
        for axis, span in self._period_spans.items():
            prior = self.settings[self.free[axis]]
            if not isinstance(prior, ScalePrior):
                continue
            low, high = np.exp(-_log_quantiles(prior, np.array([1 - 1e-4, 1e-4])))
            high = min(high, low + _MAX_FREQUENCIES / (6 * span))
            frequencies = np.linspace(low, high, 10 + int(6 * span * (high - low)))
            points = np.tile(self._centre, (len(frequencies), 1))
            points[:, axis] = -np.log(frequencies)
            heights = np.r_[-np.inf, self.heights(points), -np.inf]
            tops = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:]))
            yield from points[tops[np.argsort(-heights[tops + 1])[:_PERIODS_TRIED]]]

    def _swaps(self) -> Iterator[list[int]]:
        """Yield reorderings of a point that exchange the amplitude and lengths of two terms."""
        roles = [
            (carrier, *term.factors[0].scales)
            for carrier, term in self.solver.layout.carriers.items()
            if term.factors and term.factors[0].scales
        ]
        for one, other in itertools.combinations(roles, 2):
            order = list(range(len(self.free)))
            for pair in zip(one, other, strict=False):
                if set(pair) <= set(self.free):
                    first, second = map(self.free.index, pair)
                    order[first], order[second] = second, first
            if order != sorted(order):
                yield order

    @cached_property
    def _centre(self) -> Array:
        """The numbers that were given, and for a prior a value that suits both it and the data."""
        solver = self.solver
        return np.log(typical_values(solver.layout, self.settings, solver.x, solver.y)[self.free])

    @cached_property
    def _period_spans(self) -> dict[int, float]:
        """By the axis of each free period, the range of the inputs that it repeats over."""
        return {
            self.free.index(shape[0]): spacing_and_span(self.solver.x, columns)[1] or 1.0
            for kernel, columns, _, shape in self.solver.layout.factors
            if isinstance(kernel, kernels.Periodic) and shape[0] in self.free
        }


def _log_quantiles(prior: ScalePrior, levels: Array) -> Array:
    return np.log(prior.ppf(levels).clip(1e-100, 1e100))
