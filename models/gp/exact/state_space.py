"""Sums of Markov kernels in one input, in O(n) time and memory, through the Kalman filter."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact import kalman
from exactbayes.models.gp.exact.covariance import Term, Terms, covariance_matrix
from exactbayes.models.gp.exact.markov_paths import markov_paths
from exactbayes.models.gp.exact.solver import Solver

_NO_RECORD = np.empty((0, 0, 0))  # a likelihood alone needs no smoothing
_MATERN_G = np.array([1, 1, 2 / 3])  # the derivatives at 0 of its polynomial, up to its order


class _Series(NamedTuple):
    """Rows in order of time. `order` holds their places among the data followed by new rows."""

    order: NDArray[np.intp] | slice
    t: Array
    y: Array
    noise_shape: Array

    def unsorted(self, rows: Array) -> Array:
        restored = np.empty_like(rows)
        restored[self.order] = rows
        return restored


class StateSpace(Solver):
    """White noise joins the observation noise; every other term is a block of states."""

    @property
    def cost(self) -> float:
        return 5e-6 + len(self.x) * (1.5e-8 + 2e-9 * len(self._states) ** 2)

    def log_likelihoods(self, values: Array) -> tuple[Array, Array]:
        _, t, y, noise_shape = self._series
        whites = _white(self.terms, values)
        parts = zip(self._systems(values), values[:, -1] ** 2, whites, strict=True)
        results = [
            kalman.run_filter(self._states, system, t, y, noise * noise_shape + white, _NO_RECORD)
            for system, noise, white in parts
        ]
        log_likelihoods, roundings = np.array(results).reshape(-1, 2).T
        return log_likelihoods, roundings

    def gradient(self, values: Array) -> tuple[float, float, Array]:
        log_likelihood, rounding, rows, by_state = self._smooth(values, self._series)
        by_noise = rows[:, kalman.SOLVED] ** 2 - rows[:, kalman.INVERSE_DIAGONAL]
        gradient = np.zeros(len(values))
        for term, states in self._blocks:
            by_variance, by_rate = by_state[:, states].sum(axis=1)
            gradient[term.amplitudes] += 2 * by_variance
            gradient[[scale for factor in term.factors for scale in factor.scales]] -= by_rate
        for term in (term for term in self.terms if term.kind == "WhiteNoise"):
            gradient[term.amplitudes] += term.variance(values) * by_noise.sum()
        gradient[-1] = values[-1] ** 2 * (by_noise * self._series.noise_shape).sum()
        return log_likelihood, rounding, gradient

    def inverse_parts(self, values: Array) -> tuple[Array, Array]:
        rows = self._series.unsorted(self._smooth(values, self._series)[2])
        return rows[:, kalman.SOLVED], rows[:, kalman.INVERSE_DIAGONAL]

    def moments(self, values: Array, new: Array, terms: Terms) -> tuple[Array, Array]:
        hidden = [term for term in self.terms if term not in terms]
        rows = self._at_new(values, self._merged(new), self.y, hidden)
        return rows[:, kalman.MEAN], rows[:, kalman.VARIANCE] + _white(terms, values)

    def covariance(self, values: Array, new: Array) -> Array:
        merged, joint = self._merged(new), covariance_matrix(self.terms, values, new)
        for row, place in zip(joint, new[:, None], strict=True):
            with_data = covariance_matrix(self.terms, values, place, self.x)[0]
            row -= self._at_new(values, merged, with_data)[:, kalman.MEAN]
        return (joint + joint.T) / 2

    def paths(self, values: Array, new: Array, count: int, rng: np.random.Generator) -> Array:
        """Correct prior paths by the posterior mean of what they miss (Matheron's rule)."""
        n, merged, times = len(self.x), self._merged(new), np.r_[self.x[:, 0], new[:, 0]]
        noise_sd = values[-1] * np.sqrt(self.noise_shape)
        paths = np.empty((count, len(new)))
        for batch in np.array_split(paths, min(count, 1 + count * len(times) // 2_000_000)):
            priors = markov_paths(self.terms, values, times, len(batch), rng)
            for path, prior in zip(batch, priors, strict=True):
                miss = self.y - prior[:n] - noise_sd * rng.standard_normal(n)
                path[:] = prior[n:] + self._at_new(values, merged, miss)[:, kalman.MEAN]
        return paths

    def _at_new(self, values: Array, merged: _Series, y: Array, hidden: Terms = ()) -> Array:
        """Return the smoother's rows at the new inputs, had `y` been observed."""
        padded = np.r_[y, np.zeros(len(merged.t) - len(y))]
        rows = self._smooth(values, merged._replace(y=_frozen(padded[merged.order])), hidden)[2]
        return merged.unsorted(rows)[len(y) :]

    def _smooth(
        self, values: Array, series: _Series, hidden: Terms = ()
    ) -> tuple[float, float, Array, Array]:
        with np.errstate(invalid="ignore"):
            noise = values[-1] ** 2 * series.noise_shape + _white(self.terms, values)
        noise[np.isinf(series.noise_shape)] = np.inf
        size = len(self._states)
        record = np.empty((len(series.t), size + 1, size))
        (system,) = self._systems(values[None], hidden)
        arguments = self._states, system, series.t, series.y, noise, record
        return *kalman.run_filter(*arguments), *kalman.run_smoother(*arguments)

    def _merged(self, new: Array) -> _Series:
        """Put the new inputs among the data, as rows with infinite noise."""
        shape = np.r_[np.broadcast_to(self.noise_shape, len(self.y)), np.full(len(new), np.inf)]
        return _sorted(np.r_[self.x[:, 0], new[:, 0]], np.r_[self.y, np.zeros(len(new))], shape)

    def _systems(self, values: Array, hidden: Terms = ()) -> Array:
        """Return the filter's table for each row of `values`, (m, n_states, n_columns)."""
        systems = np.zeros((len(values), len(self._states), kalman.N_COLUMNS))
        for term, states in self._blocks:
            _fill_block(systems[:, states], term, values)
            systems[:, states, kalman.HIDDEN] = term in hidden
        return systems

    @cached_property
    def _series(self) -> _Series:
        return _sorted(self.x[:, 0], self.y, self.noise_shape)

    @cached_property
    def _blocks(self) -> list[tuple[Term, slice]]:
        blocks, start = [], 0
        for term in self.terms:
            if term.kind != "WhiteNoise":
                size = int(term.factors[0].nu + 0.5) if term.kind == "Matern" else 1
                blocks.append((term, slice(start, start := start + size)))
        return blocks

    @cached_property
    def _states(self) -> kalman.States:
        return (0,) * max((states.stop for _, states in self._blocks), default=1)


def _white(terms: Terms, values: Array) -> Array:
    white = (term.variance(values) for term in terms if term.kind == "WhiteNoise")
    return sum(white, 0 * values[..., 0])


def _fill_block(block: Array, term: Term, values: Array) -> None:
    variance = term.variance(values)[:, None]
    block[:, 0, kalman.H_SLOPE if term.kind == "Linear" else kalman.H] = 1
    if term.kind == "Constant":
        block[..., kalman.G] = variance
    elif term.kind == "Matern":
        block[..., kalman.RATE] = (
            np.sqrt(2 * term.factors[0].nu) / values[:, term.factors[0].scales]
        )
        block[:, :-1, kalman.LINK_1] = block[:, :-2, kalman.LINK_2] = 1
        block[..., kalman.G] = variance * _MATERN_G[: block.shape[1]]
    else:
        block[..., kalman.ORIGIN], block[..., kalman.G_SLOPE] = term.factors[0].origin, variance


def _sorted(t: Array, y: Array, noise_shape: Array) -> _Series:
    order = slice(None) if (t[1:] >= t[:-1]).all() else np.argsort(t)
    per_row = noise_shape[order] if len(noise_shape) > 1 else noise_shape
    return _Series(order, _frozen(t[order]), _frozen(y[order]), per_row)


def _frozen(array: Array) -> Array:
    """Give numba one type of array, as it would compile again for a writable or strided one."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
