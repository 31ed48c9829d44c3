"""Adaptive quadrature of a log density in one dimension, and the distribution that it defines.

The line is cut into panels, and on each the density is the polynomial through its Gauss-Legendre
nodes. The polynomial's last coefficients measure the error, and its antiderivative is the
distribution function. SciPy's integrators return the total alone, and can step over a narrow peak.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.peaks import LOG_RANGE, scan_peaks
from exactbayes.models.numerics.roots import invert_cdf

_ORDER = 20  # one panel then holds a standard deviation or two of a normal to rounding
NODES, WEIGHTS = legendre.leggauss(_ORDER)
_STOPS = np.linspace(-1, 1, 257)  # where each panel's distribution function is tabulated
_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(NODES, _ORDER - 1))
_NEGLIGIBLE = 100.0  # nats below the peak; deep enough for the moments of a heavy tail
_TOLERANCE = 1e-11  # of the integral, for each panel: a little above the rounding of its terms
_MAX_PANELS = 2000  # a smooth density needs tens
_MAX_DOUBLINGS = 200  # 1e60 widths from the centre


class Transform(NamedTuple):
    """An increasing map from the line to a parameter, its inverse, and its derivative."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]


IDENTITY = Transform(np.positive, np.positive, np.ones_like)
EXP = Transform(np.exp, np.log, np.exp)


@dataclass(frozen=True, eq=False)
class LineDensity:
    """A normalised density on panels, with SciPy's methods for ``transform.forward`` of it."""

    edges: Array  # (n_panels + 1,)
    density: Array  # (n_panels, _ORDER), at the nodes
    log_integral: float
    error: float  # of log_integral
    transform: Transform = IDENTITY

    def mapped(self, transform: Transform) -> Self:
        """Return the distribution of ``transform.forward(u)``, where u is the point on the line."""
        return replace(self, transform=transform)

    def rule(self, negligible: float = 1e-18) -> tuple[Array, Array]:
        """Return points on the line and weights, each (n_nodes,), for taking expectations."""
        kept = self._weights > negligible
        return panel_nodes(self.edges[:-1], self.edges[1:])[kept], self._weights[kept]

    def mean(self) -> float:
        """Return the mean; infinite where the tail is too heavy."""
        return self._expect(lambda x: x)

    def std(self) -> float:
        """Return the standard deviation; infinite where the tail is too heavy."""
        mean = self.mean()
        return np.sqrt(self._expect(lambda x: (x - mean) ** 2)) if np.isfinite(mean) else np.inf

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at `x`, of any shape."""
        u, inside = self._on_line(x)
        density = np.maximum(self._evaluate(self._coefficients, *self._locate(u)), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(inside, density / self.transform.slope(u), 0.0)[()]

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x) for `x` of any shape."""
        return np.clip(self._evaluate(self._integrals, *self._locate(self._on_line(x)[0])), 0, 1)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles at levels `q`, of any shape."""
        return self.transform.forward(self.line_quantile(q))

    def line_quantile(self, q: ArrayLike) -> Array:
        """Return quantiles before the transform; at uniform levels they are draws."""
        q = np.asarray(q, float)
        # Bracket each level between two neighbouring stops, from where Newton needs few steps.
        stop = np.clip(np.searchsorted(self._mass_at_stops, q) - 1, 0, self._mass_at_stops.size - 1)
        panel, stop = np.divmod(stop, len(_STOPS) - 1)
        half = self._half_widths[panel]
        integrals, densities = self._integrals[:, panel], self._coefficients[:, panel]
        local = invert_cdf(
            lambda t: legendre.legval(t, integrals, tensor=False),
            lambda t: legendre.legval(t, densities, tensor=False) * half,
            q,
            _STOPS[stop],
            _STOPS[stop + 1],
        )
        return self.edges[panel] + half * (local + 1)

    @cached_property
    def _half_widths(self) -> Array:
        return np.diff(self.edges) / 2

    @cached_property
    def _weights(self) -> Array:
        return self.density * WEIGHTS * self._half_widths[:, None]

    @cached_property
    def _mass_below(self) -> Array:
        return np.r_[0.0, self._weights.sum(axis=1).cumsum()[:-1]]

    @cached_property
    def _coefficients(self) -> Array:
        return _TO_COEFFICIENTS @ self.density.T

    @cached_property
    def _integrals(self) -> Array:
        integrals = legendre.legint(self._coefficients, lbnd=-1) * self._half_widths
        integrals[0] += self._mass_below
        return integrals

    @cached_property
    def _mass_at_stops(self) -> Array:
        return np.maximum.accumulate(legendre.legval(_STOPS[:-1], self._integrals).ravel())

    def _on_line(self, x: ArrayLike) -> tuple[Array, NDArray[np.bool_]]:
        x = np.asarray(x, float)
        with np.errstate(divide="ignore", over="ignore"):
            low, high = self.transform.forward(self.edges[[0, -1]])
            u = self.transform.inverse(np.clip(x, low, high))
        return np.clip(u, self.edges[0], self.edges[-1]), (low <= x) & (x <= high)

    def _locate(self, u: Array) -> tuple[NDArray[np.intp], Array]:
        panel = np.clip(np.searchsorted(self.edges, u) - 1, 0, len(self.density) - 1)
        return panel, (u - self.edges[panel]) / self._half_widths[panel] - 1

    @staticmethod
    def _evaluate(series: Array, panel: NDArray[np.intp], local: Array) -> Array:
        return legendre.legval(local, series[:, panel], tensor=False)

    def _expect(self, function: Callable[[Array], Array]) -> float:
        points, weights = self.rule(0.0)
        with np.errstate(over="ignore"):
            terms = weights * function(self.transform.forward(points))
        # Where terms of negligible probability still carry the sum, the integral diverges.
        far = weights < np.exp(-0.8 * _NEGLIGIBLE)
        if not np.abs(terms[far]).sum() <= 1e-3 * np.abs(terms[~far]).sum():
            return float(np.copysign(np.inf, terms[far].sum()))
        return float(terms.sum())


def integrate_line(
    log_density: Callable[[Array], Array],
    centres: ArrayLike,
    widths: ArrayLike,
    lower: float = -np.inf,
    upper: float = np.inf,
) -> LineDensity:
    """Integrate ``exp(log_density)`` from `lower` to `upper`.

    Parameters
    ----------
    log_density
        Maps (n,) points to (n,) values. It must be bounded, and should decay at least
        exponentially: integrate a scale over its logarithm.
    centres, widths
        A rough place and size for each peak that there may be. A lone peak is found from afar.
    """
    edges = _initial_edges(log_density, centres, widths, lower, upper)
    values = _at_nodes(log_density, edges[:-1], edges[1:])
    while len(values) <= _MAX_PANELS:
        peak = values.max()
        if not np.isfinite(peak):
            break
        density, half = np.exp(values - peak), np.diff(edges) / 2
        total = density @ WEIGHTS @ half
        errors = np.abs(density @ _TO_COEFFICIENTS[-2:].T).sum(axis=1) * half / total
        rounding = 50 * np.spacing(abs(peak))
        split = (errors > max(_TOLERANCE, rounding)) | _hides_peak(values)
        if not split.any():
            error = float(errors.sum() + np.spacing(abs(peak)))
            return LineDensity(edges, density / total, float(peak + np.log(total)), error)
        edges, values = _bisect(log_density, edges, values, split)
    raise ValueError("quadrature did not converge: the density is too irregular or not finite")


def integrate_log_scale(log_density: Callable[[Array], Array], landmarks: Array) -> LineDensity:
    """Integrate over a log scale a density whose peaks lie among or near the `landmarks`."""
    places, widths, heights = scan_peaks(log_density, landmarks)
    matters = heights >= heights[0] - 1.5 * _NEGLIGIBLE
    line = integrate_line(log_density, places[matters], widths[matters], -LOG_RANGE, LOG_RANGE)
    if line.pdf([-LOG_RANGE, LOG_RANGE]).max() > 1e-12:
        raise ValueError(
            "the posterior of a scale reaches past the range of floats: its prior is too vague "
            "for data that say so little about it"
        )
    return line


def panel_nodes(left: Array, right: Array) -> Array:
    """Return the nodes, (n_panels, _ORDER), of the panels with these ends."""
    return left[:, None] + (right - left)[:, None] * (NODES + 1) / 2


def _at_nodes(log_density: Callable[[Array], Array], left: Array, right: Array) -> Array:
    with np.errstate(over="ignore", divide="ignore"):
        return log_density(panel_nodes(left, right).ravel()).reshape(-1, _ORDER)


def _initial_edges(
    log_density: Callable[[Array], Array],
    centres: ArrayLike,
    widths: ArrayLike,
    lower: float,
    upper: float,
) -> Array:
    """Walk outwards from each centre in doubling steps until the density has died away."""
    edges = []
    for centre, width in np.broadcast(np.clip(centres, lower, upper), widths):
        edges.append(centre)
        for direction in (-1, 1):
            best = -np.inf
            for doubling in range(_MAX_DOUBLINGS):
                edges.append(np.clip(centre + direction * width * 2.0**doubling, lower, upper))
                if edges[-1] in (lower, upper):
                    break
                with np.errstate(over="ignore", divide="ignore"):
                    value = log_density(np.array(edges[-1:]))[0]
                best = max(best, value)
                if not value >= best - _NEGLIGIBLE:
                    break
            else:
                raise ValueError("the density does not decay, so it cannot be normalised")
    return np.unique(edges)


def _hides_peak(values: Array) -> NDArray[np.bool_]:
    """Flag the panels around any local maximum that is too sharp for its nodes to bound it."""
    flat = values.ravel()
    padded = np.r_[flat[0], flat, flat[-1]]
    with np.errstate(invalid="ignore"):
        left, right = flat - padded[:-2], flat - padded[2:]
        fall = np.maximum(left, right)
        # The nodes are unevenly spaced, so a peak can rise several times the fall between them.
        matters = flat + 10 * fall > flat.max() - _NEGLIGIBLE
        sharp = (left >= 0) & (right >= 0) & (fall > 2) & matters
    around = sharp | np.r_[sharp[1:], False] | np.r_[False, sharp[:-1]]
    return around.reshape(values.shape).any(axis=1)


def _bisect(
    log_density: Callable[[Array], Array], edges: Array, values: Array, split: NDArray[np.bool_]
) -> tuple[Array, Array]:
    """Halve the flagged panels, keeping the values of the others."""
    where = np.flatnonzero(split)
    edges = np.insert(edges, where + 1, (edges[where] + edges[where + 1]) / 2)
    values, fresh = np.repeat(values, split + 1, axis=0), np.repeat(split, split + 1)
    values[fresh] = _at_nodes(log_density, edges[:-1][fresh], edges[1:][fresh])
    return edges, values
