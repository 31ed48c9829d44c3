"""Integrate a density over R^d: by quadrature in low dimensions, else by importance sampling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.emulation import emulated_sample
from exactbayes.models.numerics.importance import importance_sample
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.lattice import lattice_quadrature
from exactbayes.models.numerics.peaks import LogDensity, Peak, find_peaks
from exactbayes.models.numerics.proposal import Proposal

# By dimension, about the fewest evaluations in which a lattice covers even a normal density.
_LATTICE_COST = {1: 50, 2: 300, 3: 2000, 4: 12_000, 5: 70_000, 6: 400_000}
MAX_QUADRATURE_DIMENSIONS = max(_LATTICE_COST)
_BATCH = 8192  # points in one call, which bounds the memory that a density needs
_NEGLIGIBLE_PEAK = 25.0  # nats of mass below the greatest
_MAX_PEAKS = 16  # each gets a lattice, or a few of the proposal's 64 slots
_WELL_ABOVE = 3.0  # nats: more than a roughly placed peak can fall short of its top


def integrate(
    log_density: LogDensity,
    starts: ArrayLike | Sequence[Peak],
    *,
    tolerance: float = 1e-4,
    budget: int = 1_000_000,
    acceptable: float = 0.05,
    min_points: int = 0,
    costly: bool = False,
    advance: Callable[[float], None] = lambda _: None,
) -> Integral:
    """Integrate ``exp(log_density)`` over R^d. The same call always gives the same result.

    Parameters
    ----------
    log_density
        Maps (m, d) points to (m,) values. NaN counts as zero density.
    starts
        (k, d) points, one below each mode that there may be; or the modes themselves, as `Peak`s.
        A mode that no start leads to is found only if enough density joins it to another.
    tolerance, min_points
        Work stops once the error of the log integral is within this `bound`, with 99% confidence,
        and this many points have been used.
    budget
        Work also stops before it would take more than about this many evaluations.
    acceptable
        A larger bound at that point raises ValueError.
    costly
        Whether the budget would take over ten seconds, so that sampling should try an emulator.
    advance
        Is told the share of the budget that has been spent.
    """
    density = _CountedDensity(log_density, lambda count: advance(min(count / budget, 1.0)))
    given: Any = starts
    peaks = list(given) if isinstance(given[0], Peak) else find_peaks(density, given)
    if not peaks:
        raise ValueError("cannot integrate: no mode of the density was found from the starts")

    def around(peaks: list[Peak]) -> Integral:
        """Try a lattice where the budget could pay for one, and sample if that does not serve."""
        heights = density(np.array([peak.location for peak in peaks]))
        density.ceiling = float(heights.max()) + _WELL_ABOVE
        mixture, reference = _laplace_mixture(peaks, heights)
        left, tried = budget - density.evaluations, []
        if left >= _LATTICE_COST.get(len(peaks[0].location), np.inf):
            tried = [lattice_quadrature(density, mixture, reference, tolerance, left, min_points)]
            if tried[0].bound <= max(acceptable, tolerance) and np.isfinite(tried[0].bound):
                return tried[0]
        left = budget - density.evaluations
        sampled = emulated_sample(density, mixture, left) if costly and not tried else None
        sampled = sampled or importance_sample(density, mixture, tolerance, left, min_points)
        return min([sampled, *tried], key=lambda result: result.bound)

    result = None
    while result is None:
        try:
            result = around(peaks)
        except _MissedMode as higher:
            density.ceiling = np.inf
            found = find_peaks(density, higher.point, peaks)
            if not found or len(peaks) > 2 * _MAX_PEAKS:
                raise ValueError("cannot integrate: the density rises without a peak") from None
            peaks += found
    if not result.bound <= max(acceptable, tolerance):
        finite = np.isfinite(result.bound)
        reason = f"its error is still {result.bound:.2g}" if finite else "a few points dominate it"
        raise ValueError(
            f"cannot vouch for this {len(peaks[0].location)}-dimensional integral: after "
            f"{density.evaluations:,} evaluations {reason}, as the density is far from normal"
        )
    return replace(result, evaluations=density.evaluations)


class _MissedMode(Exception):
    """A point was met that is well above every known peak, so the work must start again."""

    def __init__(self, point: Array) -> None:
        self.point = point


class _CountedDensity:
    """A log density that counts its evaluations, takes bounded batches and never returns NaN."""

    def __init__(self, log_density: LogDensity, report: Callable[[int], None]) -> None:
        self._log_density, self._report = log_density, report
        self.evaluations = 0
        self.ceiling = np.inf

    def __call__(self, points: Array) -> Array:
        self.evaluations += len(points)
        batches = (points[start : start + _BATCH] for start in range(0, len(points), _BATCH))
        with np.errstate(all="ignore"):
            values = np.concatenate([self._log_density(batch) for batch in batches])
        self._report(self.evaluations)
        values = np.where(np.isnan(values), -np.inf, values)
        if values.max() == np.inf:
            raise ValueError("cannot integrate: the density is infinite at some points")
        if values.max() > self.ceiling:
            raise _MissedMode(points[values.argmax()])
        return values


def _laplace_mixture(peaks: list[Peak], heights: Array) -> tuple[Proposal, float]:
    """Return the peaks that matter, weighted by Laplace's method, and its log integral."""
    size = len(peaks[0].location)
    log_masses = heights + [peak.log_volume() for peak in peaks] + size / 2 * np.log(2 * np.pi)
    order = np.argsort(-log_masses)[:_MAX_PEAKS]
    order = order[log_masses[order] > log_masses.max() - _NEGLIGIBLE_PEAK]
    if not order.size:
        raise ValueError("cannot integrate: the density is zero at every peak")
    degrees = np.full(len(order), max(7.0, size))
    mixture = Proposal([peaks[k] for k in order], special.softmax(log_masses[order]), degrees)
    return mixture, float(special.logsumexp(log_masses))
