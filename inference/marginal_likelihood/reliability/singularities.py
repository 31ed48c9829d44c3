"""Notice a likelihood that grows without bound as a scale shrinks.

A component of a mixture whose mean sits on m tied values has a likelihood of order scale^-m, over
a range of means as wide as the scale. Under a half-normal prior, two ties make the integral
infinite (Fernández and Steel 1999). The spike is far too narrow for any draw to meet, so each
coordinate is pushed beyond the draws, with each set of ties fitted exactly, and the mass followed.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable

from exactbayes.inference.marginal_likelihood.marginalise.normal import NotIntegrable
from exactbayes.inference.marginal_likelihood.modes.peaks import climb
from exactbayes.inference.marginal_likelihood.record import SCALES, Check, Estimate
from exactbayes.inference.marginal_likelihood.reliability.residuals import exact_fits
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.types import Array

_DEPTHS = np.arange(2.0, 21, 2)  # in log scale; deeper, the rounding of the mean would show
_SHALLOW_DEPTHS = 0.6 * _DEPTHS  # a normal integral squares the scale, and rounds sooner
_MOST_PROBES = 1000  # pairs of a coordinate and a set of ties: a small part of a run's work
_MOST_FOLLOWED = 8  # spikes whose mass is measured, each at the cost of a climb
_MOST_CLIMBED = 30  # coordinates, beyond which differences cost too much
_WIDEST_LOG = 30.0  # an unconstrained coordinate whose draws span more is not the log of a scale
_GROWTH = 0.2  # nats for each unit of depth; a single point gives 0.5 to a variance
_LEVEL = 0.02  # nats for each unit of depth, within which the measured mass is constant
_NOTABLE = 0.02  # share of the evidence: about the largest standard error that is accepted
_LOG_OFFSETS = np.arange(-34.0, 4, 0.4)  # of the mean, from rounding to beyond any spike


class _Spike(NamedTuple):
    """A way out of the posterior: from `start`, push `scale`, while `mean` fits some ties."""

    start: Array
    scale: int
    sign: float
    mean: int  # -1 where no coordinate is needed for the fit

    def at(self, depths: Array) -> Array:
        return self.start + np.outer(self.sign * depths, np.arange(len(self.start)) == self.scale)


def check_scales(target: Target, points: Array, estimate: Estimate) -> Check:
    """Look for infinite or overlooked mass beyond the posterior points (m, dim)."""
    graphs = _unbounded_terms(target)
    if not graphs:
        return Check(SCALES, "passed")  # probabilities are at most one
    with suppress(NotIntegrable, IndexError):  # the latter where shapes change with the point
        few = points[:: len(points) // 16 + 1]
        start, ends = few[target.log_joint(few).argmax()], (points.min(0), points.max(0))
        is_sound = all(check.outcome != "failed" for check in estimate.checks)
        # Without a sound estimate to compare with, only an infinite mass means anything.
        fault = _search(target, graphs, start, ends, estimate.log_value if is_sound else np.inf)
        if not (fault or is_sound):  # the draws may be so deep in a spike that all is rounding
            centre = target.centre + 0.1 * np.random.default_rng(0).normal(size=target.dim)
            fault = _search(target, graphs, centre, (centre, centre), np.inf)
        if fault or is_sound:
            return Check.that(SCALES, not fault, fault)
    return Check(SCALES, "not run")


def _unbounded_terms(target: Target) -> list[Variable]:
    observed, likelihood = target.batched.model.observed_RVs, target.terms.likelihood
    is_count = [not rv.dtype.startswith("float") for rv in observed]
    return [term for k, term in enumerate(likelihood) if k >= len(observed) or not is_count[k]]


def _search(
    target: Target,
    graphs: list[Variable],
    start: Array,
    ends: tuple[Array, Array],
    log_evidence: float,
) -> str:
    """Return the fault of the first spike that matters, or an empty string."""
    is_whole = target.dim == target.batched.dim
    depths = _DEPTHS if is_whole else _SHALLOW_DEPTHS
    is_scale = target.by_coordinate(target.transform_name) != ""
    if np.isfinite(log_evidence):
        is_scale |= ends[1] - ends[0] < _WIDEST_LOG
    if not is_scale.any():
        return ""
    fits = [(start, -1)]
    if is_whole:  # otherwise the means are integrated out, which fits the ties by itself
        most = max(4, _MOST_PROBES // (2 * int(is_scale.sum())))
        fits += zip(*exact_fits(target, graphs, start, most), strict=True)
    spikes = [
        _Spike(np.where(np.arange(target.dim) == scale, end, point), scale, sign, mean)
        for point, mean in fits
        for sign, end in zip((-1.0, 1.0), ends, strict=True)
        for scale in np.flatnonzero(is_scale).tolist()
        if scale != mean
    ]
    for spike in _growing(target, spikes, depths):
        log_mass = _log_mass(target, spike, depths)
        if log_mass == np.inf:
            return (
                f"the evidence is infinite: the scale set by {target.name_of(spike.scale)} can "
                "reach zero where the model fits tied or single values exactly. Keep it from "
                "zero, as an inverse gamma prior does, or model the rounding of the data"
            )
        if log_mass > log_evidence + np.log(_NOTABLE):
            return (
                f"the draws miss a spike of the posterior, where the scale set by "
                f"{target.name_of(spike.scale)} is near zero and the model fits tied or single "
                "values exactly: keep it further from zero, or model the rounding of the data"
            )
    return ""


def _growing(target: Target, spikes: list[_Spike], depths: Array) -> list[_Spike]:
    """Return the spikes along which the likelihood grows fastest, at most two a scale."""
    if not spikes:
        return []
    pair = depths[[2, 4]]
    shallow = target.densities(np.vstack([spike.at(pair[:1]) for spike in spikes]))
    alive = np.flatnonzero(np.isfinite(np.add(*shallow)))
    if not alive.size:
        return []
    deep = target.densities(np.vstack([spikes[k].at(pair[1:]) for k in alive]))
    growth = (deep[1] - shallow[1][alive]) / np.ptp(pair)
    # The prior of a bounded scale stops its growth early, so a high density counts as well.
    heights = np.add(*shallow)[alive] - target.log_joint(spikes[0].start[None])
    promise = np.nan_to_num(np.fmax(growth, heights / pair[0]), nan=0.0, posinf=0.0)
    best: dict[tuple[int, bool], _Spike] = {}
    for k in np.argsort(-promise)[: np.sum(promise > _GROWTH)]:
        spike = spikes[alive[k]]
        best.setdefault((spike.scale, spike.mean < 0), spike)
    return list(best.values())[:_MOST_FOLLOWED]


def _log_mass(target: Target, spike: _Spike, depths: Array) -> float:
    """Return the rough log mass of a spike: inf if it diverges, -inf if it only dwindles."""
    points = spike.at(depths)
    # A coordinate that only undoes the harm of moving the mean leaves the width as it is.
    if spike.mean >= 0 and not np.diff(_log_widths(target, points[[0, 2]], spike.mean)) < -0.5:
        return -np.inf
    log_widths = _log_widths(target, points, spike.mean)
    profile = np.fmax(target.log_joint(points) + log_widths, -np.inf)  # NaN too
    spacing, top = depths[1] - depths[0], int(profile.argmax())
    before, last = np.diff(profile[-3:]) / spacing
    gain = np.diff(target.densities(points[-2:])[1] + log_widths[-2:])[0] / spacing
    beyond = 0.0
    if gain > _GROWTH and last > -_LEVEL:
        if before - last < _LEVEL:
            return np.inf if last - before < 1 else -np.inf  # a jump is rounding
        beyond = last**2 * spacing / (before - last) / 2  # the top of a log-normal's parabola
    if not top:
        return -np.inf
    others = np.setdiff1d(np.arange(target.dim), [spike.scale, spike.mean])
    return _log_integral(target, points[top], others) + log_widths[top] + beyond


def _log_widths(target: Target, points: Array, mean: int) -> Array:
    """Return the log of the range of the `mean` coordinate that each point's spike spans."""
    if mean < 0:
        return np.zeros(len(points))
    offsets = np.exp(_LOG_OFFSETS) * max(1.0, abs(points[0, mean]))
    along = np.outer(offsets, np.arange(target.dim) == mean)
    heights = target.log_joint((points[:, None] + along).reshape(-1, target.dim))
    ratios = np.exp(heights.reshape(len(points), -1) - target.log_joint(points)[:, None])
    # Only the spike's top counts: further out, other observations and components take over.
    tops = np.minimum.accumulate(np.clip(ratios - 0.05, 0, 1), axis=1)
    return np.log(2 * (_LOG_OFFSETS[1] - _LOG_OFFSETS[0]) * tops @ offsets)


def _log_integral(target: Target, point: Array, others: np.ndarray) -> float:
    """Integrate over the other coordinates by Laplace's method, once they have adjusted."""

    def log_density(free: Array) -> Array:
        points = np.tile(point, (len(free), 1))
        points[:, others] = free
        return target.log_joint(points)

    scale = np.full(len(others), 0.1)
    if not 0 < len(others) <= _MOST_CLIMBED:  # they stay, and each gets a small width
        return float(target.log_joint(point[None])[0] + np.log(scale).sum())
    peaks = climb(log_density, None, point[None, others], scale)
    return peaks[0].log_mass if peaks else -np.inf
