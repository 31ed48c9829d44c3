"""Integrate a density over R^d: by quadrature in low dimensions, else by importance sampling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.numerics.importance import importance_sample
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.lattice import lattice_quadrature
from exactbayes.models.numerics.peaks import LogDensity, Peak, find_peaks
from exactbayes.models.numerics.proposal import Proposal
from exactbayes.models.protocol import Array

# By dimension, about the fewest evaluations in which a lattice covers even a normal density.
_LATTICE_COST = {1: 50, 2: 300, 3: 2000, 4: 10_000, 5: 50_000, 6: 250_000}
MAX_QUADRATURE_DIMENSIONS = max(_LATTICE_COST)
_BATCH = 8192
_NEGLIGIBLE_PEAK = 25.0  # nats of mass below the greatest
_MAX_PEAKS = 16


def integrate(
    log_density: LogDensity,
    starts: ArrayLike | Sequence[Peak],
    *,
    tolerance: float = 1e-4,
    budget: int = 1_000_000,
    acceptable: float = 0.05,
    min_points: int = 0,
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
        Work stops once the log integral has this error and this many points have been used.
    budget
        Work also stops before it would take more than about this many evaluations.
    acceptable
        A larger error at that point raises ValueError.
    """
    density = _Counted(log_density)
    mixture, reference = _laplace_mixture(density, starts)
    size = len(mixture.peaks[0].location)
    results = []
    # Where cliffs spoil a lattice of over three dimensions, sampling does better with the rest.
    share = budget if size <= 3 else budget // 2
    if share >= _LATTICE_COST.get(size, np.inf):
        left = share - density.evaluations
        results.append(lattice_quadrature(density, mixture, reference, tolerance, left, min_points))
    if not results or not results[0].error <= (tolerance if size > 3 else acceptable):
        left = budget - density.evaluations
        results.append(importance_sample(density, mixture, tolerance, left, min_points))
    best = min(results, key=lambda result: np.nan_to_num(result.error, nan=np.inf))
    if not best.error <= max(acceptable, tolerance):
        finite = np.isfinite(best.error)
        reason = f"its error is still {best.error:.2g}" if finite else "a few points dominate it"
        raise ValueError(
            f"cannot vouch for this {size}-dimensional integral: after {density.evaluations:,} "
            f"evaluations {reason}, as the density is far from normal"
        )
    return replace(best, evaluations=density.evaluations)


class _Counted:
    """A log density that counts its evaluations, takes bounded batches and never returns NaN."""

    def __init__(self, log_density: LogDensity) -> None:
        self._log_density = log_density
        self.evaluations = 0

    def __call__(self, points: Array) -> Array:
        self.evaluations += len(points)
        batches = (points[start : start + _BATCH] for start in range(0, len(points), _BATCH))
        with np.errstate(all="ignore"):
            values = np.concatenate([self._log_density(batch) for batch in batches])
        if np.isposinf(values).any():
            raise ValueError("cannot integrate: the density is infinite at some points")
        return np.where(np.isnan(values), -np.inf, values)


def _laplace_mixture(density: LogDensity, starts: Any) -> tuple[Proposal, float]:
    """Return the peaks that matter, weighted by Laplace's method, and its log integral."""
    peaks = list(starts) if isinstance(starts[0], Peak) else find_peaks(density, starts)
    log_masses = density(np.array([peak.location for peak in peaks]))
    log_masses += [peak.log_volume() + len(peak.location) / 2 * np.log(2 * np.pi) for peak in peaks]
    order = np.argsort(-log_masses)[:_MAX_PEAKS]
    order = order[log_masses[order] > log_masses.max() - _NEGLIGIBLE_PEAK]
    if not order.size:
        raise ValueError("cannot integrate: the density is zero at every peak")
    degrees = np.full(len(order), max(7.0, len(peaks[0].location)))
    mixture = Proposal([peaks[k] for k in order], special.softmax(log_masses[order]), degrees)
    return mixture, float(special.logsumexp(log_masses))
