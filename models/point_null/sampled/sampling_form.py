"""The spike-and-slab model in coordinates that NUTS and SMC can cross, however wide the slab.

A *case* is one setting of the indicators. Each parameter has one coordinate, which gives its value
in every case at once, through a map that a pilot fit chooses to make that case's posterior roughly
standard normal. At a point null the coordinate has a standard normal pseudo-prior (Carlin and Chib
1995). The sum over the cases is then one smooth hill, whatever their probabilities. The maps are
only a change of variables: a poor pilot would slow a sampler, but could not change its answer.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import Mode
from scipy import integrate, special

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.point_null.sampled.likelihood import Likelihood, Tensor, as_tensors, log_sum
from exactbayes.models.point_null.sampled.slabs import (
    CutSlab,
    Line,
    enumerate_cases,
    line_of,
    log_side_probabilities,
)
from exactbayes.models.point_null.settings import SpikeAndSlab

_FAR = 1e100  # stands for an infinite end, which would put NaN into gradients
_OFFSETS = np.geomspace(1e-15, 1e15, 61)  # of the pilot's first grid: any width that floats hold
_ZOOMS = 8  # each narrows the grid up to thirty-fold; one or two are usual
_PILOT_SDS = 2.0  # the pilot matches the quantiles this many sds out, so as to span a second peak
_START_DF = 4.0  # SMC starts from a Student t, whose tails cover what the pilot misjudged


def sampling_form(
    priors: Sequence[SpikeAndSlab], likelihood: Likelihood, is_null: bool | None = None
) -> SamplingForm:
    """Return the form of both hypotheses, or the form given the first prior's indicator."""
    cases, log_priors = enumerate_cases(priors)
    if is_null is not None:
        kept = (cases[:, 0] == 0) == is_null
        cases, log_priors = cases[kept], special.log_softmax(log_priors[kept])
    lines = tuple(line_of(prior.slab) for prior in priors)
    records: list[Any] = [likelihood, *lines]
    numbers = [float(number) for record in records for number in record]
    evaluate = partial(_numeric_densities(*map(type, records)), *numbers)
    maps = np.stack([_pilot(priors, lines, case, likelihood, evaluate) for case in cases], axis=-1)
    with pm.Model() as model:
        data = as_tensors(likelihood, "{}_data")
        slabs = [
            as_tensors(line, f"{prior.name}_slab_{{}}")
            for prior, line in zip(priors, lines, strict=True)
        ]
        z = [pm.StudentT(f"{prior.name}_coordinate", nu=_START_DF) for prior in priors]
        log_cases = _densities(data, slabs, pm.Data("maps", maps), z)[0]
        # The Student t stands in for the prior, and the likelihood makes up for it.
        log_start = sum(pm.logp(pm.StudentT.dist(nu=_START_DF), each) for each in z)
        rest = log_sum(pm.Data("log_priors", log_priors) + log_cases) - log_start
        pm.CustomDist("statistic", rest, logp=lambda _, rest: rest, observed=data[0])
    complete = partial(_complete, priors, cases, log_priors, partial(evaluate, maps))
    indicators = tuple(prior.indicator for prior in priors if prior.prior_null)
    return SamplingForm(model, complete, by_algebra=indicators)


def _densities(likelihood: Likelihood, lines: Sequence[Line], maps: Tensor, z: list) -> list:
    """Return log p(z, data | case), the part of it that is not the model's, and the parameters.

    Each z is (...), `maps` is (n_priors, 8, n_cases), and each result is (..., n_cases). The second
    is the sum of the log pseudo-priors and the log Jacobians from z to the parameters.
    """
    log_prior, log_extra, values, arguments = 0, 0, [], []
    for i, line in enumerate(lines):
        centre, width, shift, stretch, lower, upper, log_factor, log_mass = (
            maps[i, row] for row in range(8)
        )
        free = shift + stretch * z[i][..., None]
        below, above = pt.softplus(lower - free), pt.softplus(free - upper)
        u = centre + width * (free + below - above)  # a soft clip to the case's region
        value, log_slope, argument = line.parameter(u)
        log_map, log_pseudo = log_factor - below - above, -(free**2 + np.log(2 * np.pi)) / 2
        log_prior += pt.switch(width > 0, log_map + line.log_density(u) - log_mass, log_pseudo)
        log_extra += pt.switch(width > 0, log_map + log_slope, log_pseudo)
        values.append(value)
        arguments.append(argument)
    return [log_prior + likelihood.log_likelihood(arguments), log_extra, *values]


@cache
def _numeric_densities(*kinds: Any) -> Callable[..., list]:
    """Return `_densities` as a function of (*fields, maps, *z), which waits for no compiler."""
    records = [kind._make(pt.dscalar() for _ in kind._fields) for kind in kinds]
    maps, z = pt.dtensor3(), [pt.dvector() for _ in kinds[1:]]
    inputs = [*(field for record in records for field in record), maps, *z]
    outputs = _densities(records[0], records[1:], maps, z)
    function = pytensor.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore")
    return np.errstate(all="ignore")(function.__call__)  # the ends of the pilot's grid overflow


def _pilot(
    priors: Sequence[SpikeAndSlab],
    lines: Sequence[Line],
    case: NDArray[np.intp],
    likelihood: Likelihood,
    evaluate: Callable[..., list],
) -> Array:
    """Fit one case's maps, (n_priors, 8), each with the other parameters at their best so far."""
    estimates = [line.place(x) for line, (x, _) in zip(lines, likelihood.estimates(), strict=True)]
    regions = [prior.regions[k] for prior, k in zip(priors, case, strict=True)]
    ends = [line.place(np.array(region)) for line, region in zip(lines, regions, strict=True)]
    centres = np.array([np.clip(u, *each) for u, each in zip(estimates, ends, strict=True)])
    identity = np.tile([[0], [1], [0], [1], [-_FAR], [_FAR], [0], [0]], (len(priors), 1, 1))

    def log_density(i: int, u: Array) -> Array:
        points = np.repeat(centres[:, None], u.size, axis=1)
        points[i] = u
        return evaluate(identity, *points)[0][:, 0]

    maps = []
    for i, region in enumerate(regions):
        if region.is_point:
            maps.append([centres[i], 0, 0, 1, -_FAR, _FAR, 0, 0])
            continue
        low, high = _likely_interval(partial(log_density, i), estimates[i], *ends[i])
        centres[i], width = (low + high) / 2, (high - low) / (2 * _PILOT_SDS)
        lower, upper = np.clip((ends[i] - centres[i]) / width, -_FAR, _FAR)
        # Invert the soft clip at the two quantiles.
        sds = np.array([-_PILOT_SDS, _PILOT_SDS])
        gaps = np.maximum([sds - lower, upper - sds], np.finfo(float).eps)
        left, right = sds + np.subtract(*np.log(-np.expm1(-gaps)))
        shift, stretch = (left + right) / 2, (right - left) / (2 * _PILOT_SDS)
        log_factor = np.log(width * stretch * -np.expm1(lower - upper))
        log_mass = CutSlab(priors[i].slab, region).log_mass
        maps.append([centres[i], width, shift, stretch, lower, upper, log_factor, log_mass])
    return np.array(maps)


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
    evaluate: Callable[..., list],
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    """Draw the case, and from its prior every variable that the case leaves unused."""
    log_cases, log_extra, *values = evaluate(*(draws[f"{p.name}_coordinate"] for p in priors))
    log_shares = special.log_softmax(log_priors + log_cases, axis=1)
    case = np.argmax(log_shares + rng.gumbel(size=log_shares.shape), axis=1)
    chosen = np.arange(case.size), case
    completed, log_ratio = {}, log_shares[chosen] - log_extra[chosen]
    for prior, value, index in zip(priors, values, cases[case].T, strict=True):
        parameter = np.full(case.size, prior.null.lower)
        for k, name in prior.slab_variables.items():
            cut, is_used = CutSlab(prior.slab, prior.regions[k]), index == k
            completed[name] = x = cut.inside(value[chosen])
            x[~is_used] = cut.draw(rng, np.sum(~is_used))
            log_ratio[~is_used] += cut.whole.logpdf(x[~is_used]) - cut.log_mass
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
