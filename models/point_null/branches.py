"""Lay every hypothesis along one coordinate, so that a sampler can pass freely between them.

A branch is the null, or a stretch of the alternative. A single variable, the *position*, gives the
parameter's value on every branch at once, through a map that a pilot fit chooses to make each
branch's posterior roughly standard normal. Under a point null the position has no effect, and gets
a standard normal pseudo-prior (Carlin and Chib). The sum over branches is then one smooth hill,
whatever their probabilities. The maps are only a change of variables: a poor pilot would slow the
sampler down, but could not change the prior, the posterior or the evidence.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import integrate, special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.point_null.arrays import Tensor, library, log_sum, softplus
from exactbayes.models.point_null.slabs import Region
from exactbayes.models.point_null.statements import Statement

if TYPE_CHECKING:
    from exactbayes.models.point_null.base import PointNullTest

_FAR = 1e100  # stands for an infinite end, which would put NaN into gradients
_OFFSETS = np.geomspace(1e-15, 1e15, 160)
_ZOOMS = 5
_PILOT_SDS = 2.0  # the pilot matches the quantiles this many sds out, so as to span a second peak


class Maps(NamedTuple):
    """For each branch, u = centre + width * soft_clip(shift + stretch * position, lower, upper)."""

    centre: Tensor  # (n_branches,), like every field
    width: Tensor  # zero at a point null
    shift: Tensor
    stretch: Tensor
    lower: Tensor
    upper: Tensor
    log_constant: Tensor  # of the position's prior density, the branch's probability included


@dataclass(frozen=True, eq=False)
class Branches:
    """The branches of a test, the null first. Methods map positions (...) to (..., n_branches)."""

    statement: Statement
    maps: Maps
    log_weights: Array  # (n_branches,), prior probabilities
    limits: Array  # (2, n_branches), of the parameter
    slabs: tuple[LineDensity | None, ...]  # on the line; None at a point null

    def parameter(self, position: Tensor) -> Tensor:
        """Return the parameter's value on each branch."""
        values = self.statement.to_parameter(self._place(position)[0])
        return library(position).clip(values, *self.limits)

    def log_densities(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p(branch, position) and log p(branch, position, data)."""
        u, log_prior = self._place_and_prior(position)
        return log_prior, log_prior + self.statement.log_likelihood(u)

    def prior_and_parameter(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p(branch, position) and the parameter, for a likelihood stated elsewhere."""
        u, log_prior = self._place_and_prior(position)
        return log_prior, self.statement.to_parameter(u)

    def log_prior(self, position: Tensor) -> Tensor:
        """Return the position's log prior density, (...), summed over the branches."""
        return log_sum(self.log_densities(position)[0])

    def draw_prior(self, rng: np.random.Generator, size: tuple[int, ...] | None) -> Array:
        """Draw positions from their prior."""
        return self.draw_on(
            rng.choice(len(self.slabs), size, p=np.exp(self.log_weights)), rng, size
        )

    def draw_on(self, branch: Tensor, rng: np.random.Generator, size: Tensor) -> Array:
        """Draw positions from their prior on the given branches."""
        branch = np.broadcast_to(branch, np.shape(branch) if size is None else size)
        position = np.array(rng.standard_normal(branch.shape))
        for index, slab in enumerate(self.slabs):
            if slab is not None and (here := branch == index).any():
                centre, width, shift, stretch, lower, upper, _ = (x[index] for x in self.maps)
                clipped = (slab.ppf(rng.random(here.sum())) - centre) / width
                position[here] = (_unclip(clipped, lower, upper) - shift) / stretch
        return position

    def _place_and_prior(self, position: Tensor) -> tuple[Tensor, Tensor]:
        u, log_slope = self._place(position)
        on_slab = self.statement.log_slab(u) + log_slope
        pseudo_prior = -(position[..., None] ** 2) / 2
        shape = library(position).where(self.maps.width > 0, on_slab, pseudo_prior)
        return u, self.maps.log_constant + shape

    def _place(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the point on the line, and the log of the map's slope up to a constant."""
        maps = self.maps
        free = maps.shift + maps.stretch * position[..., None]
        below, above = softplus(maps.lower - free), softplus(free - maps.upper)
        return maps.centre + maps.width * (free + below - above), -below - above


def branches_of(test: PointNullTest, prior_null: float, pilot: Statement | None = None) -> Branches:
    """Lay out a test's hypotheses; a `prior_null` of 0 or 1 leaves just one of them.

    The maps are fitted to the likelihood of `pilot`, by default the test's own.
    """
    statement = pilot or test._statement()
    hypotheses = (prior_null, (test.null_region,)), (1 - prior_null, test.alternative_regions)
    rows = [row for each in hypotheses if each[0] > 0 for row in _lay_out(statement, *each)]
    regions, slabs, log_weights, maps = zip(*rows, strict=True)
    # The likelihood's gradient does not exist at the very ends of the parameter's range.
    lowest, highest = np.nextafter(test.support, test.support[::-1])
    limits = np.clip(np.transpose(regions), lowest + 1 / _FAR, highest)
    return Branches(
        statement, Maps(*np.transpose(maps).copy()), np.array(log_weights), limits, slabs
    )


def _lay_out(
    statement: Statement, probability: float, regions: tuple[Region, ...]
) -> list[tuple[Region, LineDensity | None, float, Maps]]:
    """Return the region, slab, log probability and map of each branch of one hypothesis."""
    with np.errstate(divide="ignore"):
        ends = statement.to_line(np.array(regions))
    log_probability = np.log(probability)
    if regions[0].is_point:
        log_constant = log_probability - np.log(2 * np.pi) / 2
        maps = Maps(ends[0, 0], 0.0, 0.0, 1.0, -_FAR, _FAR, log_constant)
        return [(regions[0], None, log_probability, maps)]
    slabs = [integrate_line(statement.log_slab, 0.0, 1.0, *each) for each in ends]
    log_factor = log_probability - special.logsumexp([slab.log_integral for slab in slabs])
    return [
        (region, slab, log_factor + slab.log_integral, _fit_map(statement, log_factor, *each))
        for region, slab, each in zip(regions, slabs, ends, strict=True)
    ]


def _fit_map(statement: Statement, log_factor: float, start: float, end: float) -> Maps:
    low, high = _pilot_interval(statement, start, end)
    centre, width = (low + high) / 2, (high - low) / (2 * _PILOT_SDS)
    lower, upper = np.clip((np.array([start, end]) - centre) / width, -_FAR, _FAR)
    left, right = _unclip(np.array([-_PILOT_SDS, _PILOT_SDS]), lower, upper)
    shift, stretch = (left + right) / 2, (right - left) / (2 * _PILOT_SDS)
    log_constant = log_factor + np.log(width * stretch * -np.expm1(lower - upper))
    return Maps(centre, width, shift, stretch, lower, upper, log_constant)


def _pilot_interval(statement: Statement, start: float, end: float) -> Array:
    """Find roughly where the posterior lies between two ends, on a grid that zooms in on it."""
    anchors = np.array([0.0, statement.to_line(np.array(statement.estimate())), start, end])
    grid = anchors[np.isfinite(anchors), None] + np.r_[-_OFFSETS, _OFFSETS]
    for _ in range(_ZOOMS):
        u = np.unique(np.clip(grid, start, end))
        with np.errstate(all="ignore"):  # the ends of the grid overflow
            height = np.fmax(statement.log_slab(u) + statement.log_likelihood(u), -np.inf)
        u, height = u[np.isfinite(height)], height[np.isfinite(height)]
        mass = integrate.cumulative_trapezoid(np.exp(height - height.max()), u, initial=0)
        first, last = mass.searchsorted(mass[-1] * np.array([1e-3, 1 - 1e-3]))
        grid = np.r_[u, np.linspace(u[first - 1], u[last], 100)]
    low, high = np.interp(mass[-1] * special.ndtr([-_PILOT_SDS, _PILOT_SDS]), mass, u)
    if not start < low < high < end:
        raise ValueError(
            "the posterior is too narrow for its place to be sampled in floating point"
        )
    return np.array([low, high])


def _unclip(clipped: Array, lower: float, upper: float) -> Array:
    """Invert x + softplus(lower - x) - softplus(x - upper)."""
    gaps = np.maximum([clipped - lower, upper - clipped], np.finfo(float).eps)
    above_lower, below_upper = np.log(-np.expm1(-gaps))
    return clipped + above_lower - below_upper
