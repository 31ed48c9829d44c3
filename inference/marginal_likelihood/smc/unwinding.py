"""Fit a proposal in coordinates in which the phase of a wave does not wind round its circle.

Far from the origin of time, a small change of frequency is undone by a large change of phase. The
posterior is then a helix, which the ends of the phase's range cut into thin pieces. Subtracting a
multiple of the frequency from the phase, round the circle, leaves one compact mode.
"""

from typing import Any, NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture, fit_proposal
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath
from exactbayes.inference.marginal_likelihood.target.periodic import Angles
from exactbayes.models.core.types import Array

_BINS, _SPAN = 4096, 16  # of the periodogram, over this many interquartile ranges
_COMPACT = 0.5  # the mean resultant length of a phase that is worth unwinding; chance gives 0.1
_CLEARLY = 1.05  # the gain in that length for which a frequency is subtracted


class _Unwound(NamedTuple):
    """A flow that is preceded by turning the angles by ``points @ slopes + offsets``."""

    flow: Any
    angles: Angles
    slopes: Array
    offsets: Array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.flow, name)

    def turned(self, points: Array, sign: int) -> Array:
        moved, turns = points.copy(), sign * (points @ self.slopes + self.offsets)
        moved[:, self.angles.columns] = self.angles.turned(points, turns)
        return moved

    def to_latent(self, points: Array) -> tuple[Array, Array]:
        latent, log_jacobian = self.flow.to_latent(moved := self.turned(points, 1))
        log_jacobian += self.angles.log_jacobian(points) - self.angles.log_jacobian(moved)
        return latent, log_jacobian

    def to_points(self, latent: Array) -> Array:
        return self.turned(self.flow.to_points(latent), -1)


def fit_unwound(
    path: TemperingPath, points: Array, weights: Array, layout: FlowLayout, search: bool
) -> FlowMixture:
    """Do as `fit_proposal` does, after unwinding any phase that is then compact."""
    # A von Mises coordinate is bounded, so a flow on it does not keep to one turn.
    every = path.angles.columns[path.angles.log_odds] if path.angles else np.empty(0, np.intp)
    frequencies = sorted(set(path.oscillating).difference(every.tolist()))
    found = {}
    for column in np.intersect1d(every, path.oscillating).tolist():
        waves = weights / weights.sum() * np.exp(2j * np.pi / (1 + np.exp(-points[:, column])))
        slopes = _slopes(points, waves, frequencies)
        if abs(mean := waves @ np.exp(2j * np.pi * points @ slopes)) > _COMPACT:
            found[column] = np.append(slopes, 0.5 - np.angle(mean) / (2 * np.pi))
    if not found:
        return fit_proposal(points, weights, layout, search)
    turning = np.column_stack(list(found.values()))
    angles = Angles(np.array(list(found)), np.ones(len(found), bool))
    unwound = _Unwound(None, angles, turning[:-1], turning[-1])
    fitted = fit_proposal(unwound.turned(points, 1), weights, layout, search)
    flows: list[Any] = [unwound._replace(flow=flow) for flow in fitted.flows]
    return fitted._replace(flows=flows)


def _slopes(points: Array, waves: Array, frequencies: list[int]) -> Array:
    """Return the slopes (dim,), zero but for one of the `frequencies`, that align `waves` best."""
    slopes, best = np.zeros(points.shape[1]), _CLEARLY * abs(waves.sum())
    for column in frequencies:
        low, middle, high = np.quantile(points[:, column], [0.25, 0.5, 0.75])
        width, binned = _SPAN * (high - low), np.zeros(_BINS, complex)
        bins = np.nan_to_num((points[:, column] - middle) / width * _BINS) % _BINS
        np.add.at(binned, bins.astype(int) % _BINS, waves)
        if (lengths := np.abs(np.fft.fft(binned))).max() > best and width > 0:
            slopes[:], best = 0, lengths.max()
            slopes[column] = -_BINS * np.fft.fftfreq(_BINS)[lengths.argmax()] / width
    return slopes
