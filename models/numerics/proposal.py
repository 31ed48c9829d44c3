"""Mixtures of multivariate Student-t distributions, fitted to weighted points."""

import itertools
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.integral import log_sum
from exactbayes.models.numerics.peaks import Peak
from exactbayes.models.numerics.thinning import kish_size

_DEGREES = (4.0, 7.0, 12.0, 20.0, 40.0, 100.0, 400.0, 4000.0)  # from heavy tails to a normal
_SLOTS = 64  # shares are multiples of 1/64, so a Sobol' coordinate deals them out exactly


class Proposal(NamedTuple):
    """Components by centre and scale, with their shares (k,) and degrees of freedom (k,)."""

    peaks: list[Peak]
    shares: Array
    degrees: Array

    def log_parts(self, points: Array) -> Array:
        """Return the log of each component's share times its density, (k, m)."""
        parts = [
            _log_student(_squared_distance(peak, points), df, points.shape[1]) - peak.log_volume()
            for peak, df in zip(self.peaks, self.degrees, strict=True)
        ]
        return np.log(self.shares)[:, None] + parts

    def log_density(self, points: Array) -> Array:
        """Return the log density at (m, d) points."""
        return log_sum(self.log_parts(points))

    def responsibilities(self, points: Array) -> Array:
        """Return each component's part of the density, (k, m)."""
        return special.softmax(self.log_parts(points), axis=0)

    def transform(self, uniform: Array) -> Array:
        """Turn (m, d + 2) uniform numbers into (2m, d) draws, in mirrored pairs."""
        component = np.searchsorted(self.shares.cumsum()[:-1], uniform[:, 0])
        df = self.degrees[component]
        radius = np.sqrt(df / 2 / special.gammaincinv(df / 2, uniform[:, 1]))
        standard = special.ndtri(uniform[:, 2:]) * radius[:, None]
        points = np.empty((len(uniform), 2, standard.shape[1]))
        for k, peak in enumerate(self.peaks):
            offsets = standard[component == k] @ peak.root.T
            points[component == k] = peak.location + np.stack([offsets, -offsets], axis=1)
        return points.reshape(-1, standard.shape[1])

    def defended(self) -> Self:
        """Add a heavy-tailed copy of the whole, which bounds the weights; and round the shares."""
        locations = np.array([peak.location for peak in self.peaks])
        centre = self.shares @ locations
        spread = [
            share * (peak.root @ peak.root.T + np.outer(offset, offset))
            for share, peak, offset in zip(self.shares, self.peaks, locations - centre, strict=True)
        ]
        wide = Peak(centre, np.linalg.cholesky(np.sum(spread, axis=0)) * (1 + 1 / len(centre)))
        slots = np.r_[np.ceil(self.shares * (_SLOTS - 4 - len(self.shares)) + 1e-9), 0]
        slots[-1] = _SLOTS - slots.sum()
        return type(self)([*self.peaks, wide], slots / _SLOTS, np.r_[self.degrees, _DEGREES[0]])

    def refitted(self, points: Array, weights: Array) -> Self:
        """Take one step of weighted expectation-maximisation."""
        parts = self.responsibilities(points) * weights + 1e-300
        peaks = [
            _refit(peak, df, points, part / part.sum())
            for peak, df, part in zip(self.peaks, self.degrees, parts, strict=True)
        ]
        return type(self)(peaks, parts.sum(axis=1) / parts.sum(), self.degrees)

    def with_best_tails(self, points: Array, log_terms: Array) -> Self:
        """Choose the degrees of freedom, and widths to match, that make the weights most even.

        `log_terms` is the log of each point's importance weight times its target density. Divided
        by a proposal's density, the terms sum to the second moment of that proposal's weights.
        """
        size = points.shape[1]
        squared = np.array([_squared_distance(peak, points) for peak in self.peaks])
        constants = np.log(self.shares) - [peak.log_volume() for peak in self.peaks]
        # A pilot cannot see the ends of a bent ridge, so a mixture always keeps heavy tails.
        choices = [df for df in _DEGREES if len(self.peaks) == 1 or df <= max(7, 1.5 * size)]
        trials = []
        for df, widening in itertools.product(choices, (1.0, 1 + 0.5 / size)):
            scale = widening * _typical_radius(self.degrees[0]) / _typical_radius(df)
            parts = _log_student(squared / scale**2, df, size) - size * np.log(scale)
            log_proposal = log_sum(parts + constants[:, None])
            trials.append((log_sum(log_terms - log_proposal), df, scale))
        _, df, scale = min(trials)
        peaks = [Peak(peak.location, peak.root * scale) for peak in self.peaks]
        return type(self)(peaks, self.shares, np.full(len(peaks), df))

    def split(self, points: Array, weights: Array) -> Self:
        """Halve the largest component across the way its points bend or fan out most."""
        k = int(self.shares.argmax())
        peak, part = self.peaks[k], self.responsibilities(points)[k] * weights
        whitened = peak.whiten(points)
        whitened -= part @ whitened / part.sum()
        skew = (part * _squared_distance(peak, points)) @ whitened
        values, axes = np.linalg.eigh(whitened.T * (part * (whitened @ skew)) @ whitened)
        axis = axes[:, np.abs(values).argmax()]
        offset = peak.root @ axis
        root = peak.root - 0.2 * np.outer(offset, axis)
        halves = [Peak(peak.location + shift * offset, root) for shift in (-0.6, 0.6)]
        shares = np.r_[np.delete(self.shares, k), [self.shares[k] / 2] * 2]
        peaks = self.peaks[:k] + self.peaks[k + 1 :] + halves
        return type(self)(peaks, shares, np.full(len(peaks), self.degrees[0]))


def _typical_radius(df: float) -> float:
    """Return the geometric mean of the factor by which Student's t stretches a normal."""
    return np.exp((np.log(df / 2) - special.digamma(df / 2)) / 2)


def _squared_distance(peak: Peak, points: Array) -> Array:
    whitened = peak.whiten(points)
    return np.einsum("ij,ij->i", whitened, whitened)


def _log_student(squared: Array, df: float, size: int) -> Array:
    constant = special.gammaln((df + size) / 2) - special.gammaln(df / 2)
    return constant - size / 2 * np.log(df * np.pi) - (df + size) / 2 * np.log1p(squared / df)


def _refit(peak: Peak, df: float, points: Array, weights: Array) -> Peak:
    """Move a component towards the weighted points, as far as their number warrants."""
    size = points.shape[1]
    whitened = peak.whiten(points)
    pull = weights * (df + size) / (df + np.einsum("ij,ij->i", whitened, whitened))
    pull /= pull.sum()
    shift = pull @ whitened
    scatter = whitened.T * pull @ whitened - np.outer(shift, shift)
    count = kish_size(pull)
    # James-Stein shrinkage: a change no larger than its sampling noise is left out.
    shift *= _signal(shift @ shift, size / count)
    change = scatter - np.eye(size)
    diagonal = np.diag(np.diag(change))
    scatter = np.eye(size) + diagonal * _signal(np.sum(diagonal**2), 2 * size / count)
    scatter += (change - diagonal) * _signal(np.sum((change - diagonal) ** 2), size**2 / count)
    values, axes = np.linalg.eigh(scatter)
    root = (axes * np.sqrt(np.maximum(values, 0.05))) @ axes.T
    return Peak(peak.location + peak.root @ shift, peak.root @ root)


def _signal(observed: float, noise: float) -> float:
    return 1 - noise / observed if observed > noise else 0.0
