"""The spike-and-slab model in coordinates that NUTS and SMC can cross, however wide the slab.

A *case* is one setting of the indicators. Each parameter has one coordinate, which gives its value
in every case at once, through a map that a pilot fit chooses to make that case's posterior roughly
standard normal. At a point null the coordinate has a standard normal pseudo-prior (Carlin and Chib
1995). The sum over the cases is then one smooth hill, whatever their probabilities. The maps are
only a change of variables: a poor pilot would slow a sampler, but could not change its answer.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy import integrate, special

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.point_null.sampled.conjugate import BinomialLikelihood, NormalLikelihood
from exactbayes.models.point_null.sampled.coordinates import (
    add_coordinates,
    draw_case,
    observe_rest,
)
from exactbayes.models.point_null.sampled.correlation import PearsonLikelihood
from exactbayes.models.point_null.sampled.density import LogDensity, by_case
from exactbayes.models.point_null.sampled.likelihood import Likelihood
from exactbayes.models.point_null.sampled.slabs import (
    CutSlab,
    Line,
    enumerate_cases,
    log_side_probabilities,
)
from exactbayes.models.point_null.sampled.t_test import TLikelihood, TwoSampleLikelihood
from exactbayes.models.point_null.settings import SpikeAndSlab

# In the order of their numbers in `density`.
_KINDS = NormalLikelihood, BinomialLikelihood, PearsonLikelihood, TLikelihood, TwoSampleLikelihood
_OFFSETS = np.geomspace(1e-15, 1e15, 61)  # of the pilot's first grid: any width that floats hold
_ZOOMS = 8  # each narrows the grid up to thirty-fold; one or two are usual
_PILOT_SDS = 2.0  # the pilot matches the quantiles this many sds out, so as to span a second peak


def sampling_form(
    priors: Sequence[SpikeAndSlab], likelihood: Likelihood, is_null: bool | None = None
) -> SamplingForm:
    """Return the form of both hypotheses, or the form given the first prior's indicator."""
    cases, log_priors = enumerate_cases(priors)
    if is_null is not None:
        kept = (cases[:, 0] == 0) == is_null
        cases, log_priors = cases[kept], special.log_softmax(log_priors[kept])
    data: Array = np.array([_KINDS.index(type(likelihood)), *likelihood], float)
    maps = np.array([_pilot(priors, case, likelihood, data) for case in cases])
    with pm.Model() as model:
        z = add_coordinates(len(priors))
        given = pm.Data("data", data), pm.Data("maps", maps), pm.Data("log_priors", log_priors)
        observe_rest(z, LogDensity()(z, *given), data[1])
    complete = partial(_complete, priors, cases, log_priors, data, maps)
    indicators = tuple(prior.indicator for prior in priors if prior.prior_null)
    return SamplingForm(model, complete, by_algebra=indicators)


def _pilot(
    priors: Sequence[SpikeAndSlab], case: NDArray[np.intp], likelihood: Likelihood, data: Array
) -> Array:
    """Fit one case's maps, (n_priors, 13), each with the other parameters at their best so far."""
    lines = [Line.of(prior.slab) for prior in priors]
    estimates = [line.place(x) for line, (x, _) in zip(lines, likelihood.estimates(), strict=True)]
    regions = [prior.regions[k] for prior, k in zip(priors, case, strict=True)]
    ends = [line.place(np.array(region)) for line, region in zip(lines, regions, strict=True)]
    centres = np.array([np.clip(u, *each) for u, each in zip(estimates, ends, strict=True)])
    maps = np.array([[0, 1, 0, 1, -np.inf, np.inf, 0, 0, *line] for line in lines])
    identity = maps[None].copy()

    def log_density(i: int, u: Array) -> Array:
        points = np.tile(centres, (u.size, 1))
        points[:, i] = u
        return by_case(points, data, identity)[0][:, 0]

    for i, region in enumerate(regions):
        if region.is_point:
            maps[i, :2] = centres[i], 0
            continue
        low, high = _likely_interval(partial(log_density, i), estimates[i], *ends[i])
        maps[i, :8] = _fit_map(low, high, ends[i], CutSlab(priors[i].slab, region).log_mass)
        centres[i] = maps[i, 0]
    return maps


def _fit_map(low: float, high: float, ends: Array, log_mass: float) -> list[float]:
    """Return the soft clip to `ends` that takes ±`_PILOT_SDS` to `low` and `high`."""
    centre, width = (low + high) / 2, (high - low) / (2 * _PILOT_SDS)
    lower, upper = (ends - centre) / width
    sds = np.array([-_PILOT_SDS, _PILOT_SDS])
    gaps = np.maximum([sds - lower, upper - sds], np.finfo(float).eps)
    left, right = sds + np.subtract(*np.log(-np.expm1(-gaps)))
    shift, stretch = (left + right) / 2, (right - left) / (2 * _PILOT_SDS)
    log_factor = np.log(width * stretch * -np.expm1(lower - upper))
    return [centre, width, shift, stretch, lower, upper, log_factor, log_mass]


def _likely_interval(
    log_density: Callable[[Array], Array], estimate: float, start: float, end: float
) -> Array:
    """Find roughly where a density lies between two ends, on a grid that zooms in on it."""
    anchors = np.array([0.0, estimate, start, end])
    grid = np.clip(anchors[np.isfinite(anchors), None] + np.r_[-_OFFSETS, _OFFSETS], start, end)
    u, height = np.empty((2, 0))
    for _ in range(_ZOOMS):
        grid = np.unique(grid)
        u, order = np.unique(np.r_[u, grid], return_index=True)
        height = np.r_[height, log_density(grid)][order]
        u, height = u[np.isfinite(height)], height[np.isfinite(height)]
        mass = integrate.cumulative_trapezoid(np.exp(height - height.max()), u, initial=0)
        if np.diff(mass).max() < 0.1 * mass[-1]:
            break
        first, last = mass.searchsorted(mass[-1] * np.array([1e-3, 1 - 1e-3]))
        grid = np.linspace(u[first - 1], u[last], 60)
    low, high = np.interp(mass[-1] * special.ndtr([-_PILOT_SDS, _PILOT_SDS]), mass, u)
    if not start < low < high < end:
        raise ValueError("the posterior is too narrow for its place to be sampled in floats")
    return np.array([low, high])


def _complete(
    priors: Sequence[SpikeAndSlab],
    cases: NDArray[np.intp],
    log_priors: Array,
    data: Array,
    maps: Array,
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    """Draw the case, and from its prior every variable that the case leaves unused."""
    log_cases, log_extra, values = by_case(np.array(draws["coordinates"], order="C"), data, maps)
    case, log_ratio = draw_case(log_priors + log_cases, log_extra, rng)
    completed, values = {}, values[np.arange(case.size), case]
    for prior, value, index in zip(priors, values.T, cases[case].T, strict=True):
        parameter = np.full(case.size, prior.null.lower)
        for k, name in prior.slab_variables.items():
            cut, is_used = CutSlab(prior.slab, prior.regions[k]), index == k
            completed[name] = x = cut.inside(value)
            x[~is_used], log_idle = cut.draw(rng, np.sum(~is_used))
            log_ratio[~is_used] += log_idle
            parameter[is_used] = x[is_used]
        completed[prior.name] = parameter
        if prior.prior_null:
            completed[prior.indicator] = 1 * (index == 0)
        if len(prior.alternatives) == 2:
            log_sides = log_side_probabilities(prior)
            side = np.where(index, index - 1, rng.random(case.size) < np.exp(log_sides[1]))
            completed["is_above"] = side
            log_ratio += np.where(index, 0.0, log_sides[side])
    return Completion(completed, log_ratio)
