"""Climb to the mode of the effects at many points at once, by Newton's method."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.latent.structure import Effects
from exactbayes.models.core.types import Array

_MAX_STEPS = 50  # the method gains only one unit a step on an exponential
_DIFFERENCE = 1e-5  # standard deviations: small for the curvature, and large for the rounding
_MISJUDGED = np.log(100)  # a factor in a standard deviation, beyond which differences mislead
_TRUSTED = 0.3  # the squared length of a step that needs no line search
_DAMPING = 1.5, 2.0, 5.0, 30.0, 1e3, 1e6, 1e12, 1e24, 1e48  # factors, each on top of those before


class Normal(NamedTuple):
    """The Laplace approximations at m points, and whether Newton's method reached each."""

    mean: Array  # (m, dim)
    factor: Array  # of the precision, one column for each point
    converged: NDArray[np.bool_]

    @property
    def roots(self) -> Array:
        """The factors' diagonals (m, dim), which are reciprocals of conditional sds."""
        return self.factor[: self.mean.shape[1]].T


def find_modes(effects: Effects, points: Array, x: Array, sds: Array, tolerance: float) -> Normal:
    """Climb from x (m, dim), whose conditional sds are roughly `sds` (dim,).

    The climb ends when each group's squared step is below `tolerance` times the root of its size.
    """
    cholesky, active = effects.pattern.cholesky, np.arange(len(x))
    found = Normal(x := x.copy(), np.empty((cholesky.size, len(x))), np.zeros(len(x), bool))
    sds, sizes = np.tile(sds, (len(x), 1)), np.sqrt(effects.sizes)
    for _ in range(_MAX_STEPS):
        slope, factor, finite = _expand(effects, points[active], x[active], used := sds[active])
        found.factor[:, active] = np.where(finite, factor, np.nan)
        whitened = cholesky.solve(factor, slope)
        step, lengths = cholesky.solve(factor, whitened, True), effects.sums(whitened**2) / sizes
        if (far := (lengths > _TRUSTED).any(axis=1)).any():
            step[far] = _shortened(effects, points[active[far]], x[active[far]], step[far])
        x[active] += step
        ratios = used * factor[: effects.dim].T
        again = finite & (np.abs(np.log(ratios)) > _MISJUDGED).any(axis=1)
        sds[active[again]] /= ratios[again]
        found.converged[active] = finite & ~again & (lengths < tolerance).all(axis=1)
        if not (active := active[~found.converged[active] & (again | step.any(axis=1))]).size:
            break
    return found


def _expand(effects: Effects, points: Array, x: Array, sds: Array) -> tuple[Array, Array, NDArray]:
    """Return the gradient and the precision's factor, and where they could be computed."""
    pattern, steps = effects.pattern, x + np.fmax(_DIFFERENCE * sds, np.spacing(np.abs(x))) - x
    slopes = effects.slopes(points, np.vstack([x[None], x + steps * pattern.probes[:, None]]))
    finite = (np.abs(slopes) < 1e100).all(axis=(0, 2))
    slopes[:, ~finite] = 0
    entries = pattern.read((slopes[0] - slopes[1:]).mT) / steps.T[pattern.columns]
    own = np.flatnonzero(pattern.rows == pattern.columns)
    # Where the change was lost to rounding, this makes the next one longer.
    entries[own] = np.where(entries[own] == 0, 1e-6 / sds.T**2, np.abs(entries[own]))
    factors = pattern.factorise(entries)
    for growth in _DAMPING:  # of the diagonal of a group that is not positive definite (Marquardt)
        if not (rows := np.flatnonzero(~(factors[: effects.dim] > 0).all(axis=0))).size:
            break
        failed = effects.sums(~(factors[: effects.dim, rows].T > 0)) > 0
        entries[own[:, None], rows] *= growth ** failed.T[effects.groups]
        factors[:, rows] = pattern.factorise(entries[:, rows])
    return slopes[0] + finite[:, None] * effects.pull(x), factors, finite


def _shortened(effects: Effects, points: Array, x: Array, step: Array) -> Array:
    """Shorten each group's step until it leads uphill."""
    before, rows = effects.log_densities(points, x)[:, 2:], np.arange(len(x))
    floor = before - 1e-9 * (1 + np.abs(before))
    for shrinking in 0.5, 0.3, 0.2, 0.1, 0.1, 0.01, 0.001, 0:
        after = effects.log_densities(points[rows], x[rows] + step[rows])[:, 2:]
        worse = ~(after >= floor[rows])
        step[rows] *= np.where(worse, shrinking, 1)[:, effects.groups]
        if not (rows := rows[worse.any(axis=1)]).size:
            break
    return step
