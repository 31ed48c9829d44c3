"""Find every mode of the covariance's posterior under the LKJ prior.

There is one unless a prior conflicts with the data. A prior for the mean that is far off can be
explained by a covariance stretched towards it. Priors that force several sds up are met most
cheaply by one long axis, and each pattern of signs along that axis can be a mode.
"""

import itertools

import numpy as np

from exactbayes.models.multivariate.lkj_chart import Chart
from exactbayes.models.multivariate.lkj_density import LKJDensity, log_log_slope
from exactbayes.models.multivariate.moments import SampleMoments
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.numerics.peaks import Peak, find_peaks
from exactbayes.models.protocol import Array

_MAX_FORCED = 4  # columns whose 2³ sign patterns are all tried
_NEGLIGIBLE = 15.0  # nats of mass below the greatest mode
_INFLATIONS = np.logspace(0, 24, 481)


def find_modes(moments: SampleMoments, prior: LKJPrior) -> tuple[LKJDensity, list[Peak]]:
    """Return the density in the chart that suits its greatest mode, and the modes there."""
    climbs = [_climb(moments, prior, residual) for residual in _mean_residuals(moments, prior)]
    climbs.sort(key=lambda climb: -_log_mass(*climb))
    found = [each.roots(peak.location[None])[0] for each, peak in climbs]
    density, best = climbs[0]
    forced = _forced_columns(prior, found[0])
    sample_root = moments.scatter_root / np.sqrt(moments.n)
    mirrored = [np.c_[signs[:, None] * found[0], sample_root] for signs in _sign_patterns(forced)]
    if not (others := found[1:] + mirrored):
        return density, [best]
    peaks = find_peaks(density, [best.location, *map(density.chart.locate, others)])
    masses = np.array([_log_mass(density, peak) for peak in peaks])
    if forced.sum() > _MAX_FORCED and (masses > masses.max() - _NEGLIGIBLE).sum() > 1:
        names = [moments.columns[i] for i in np.flatnonzero(forced)]
        raise ValueError(
            f"the priors of the sds of {names} lie far above the spread of the data, which gives "
            "the posterior too many modes to integrate: check the priors' units, or widen them"
        )
    return density, peaks


def _climb(moments: SampleMoments, prior: LKJPrior, residual: Array) -> tuple[LKJDensity, Peak]:
    scatter_root = np.c_[moments.scatter_root, np.sqrt(moments.n) * residual]
    density = LKJDensity(moments, prior, Chart(scatter_root, moments.n - 1, prior))
    return density, find_peaks(density, np.zeros(density.chart.size))[0]


def _log_mass(density: LKJDensity, peak: Peak) -> float:
    return float(density(peak.location[None])[0]) + peak.log_volume()


def _mean_residuals(moments: SampleMoments, prior: LKJPrior) -> list[Array]:
    """Return the sample mean less each rough mode of mu, taking its likelihood as a Student t.

    Every mode of a t times a normal is the normal update for some inflation of the t's scale.
    """
    n, k = moments.n, len(moments.columns)
    root = moments.scatter_root
    if n <= k:  # the scatter is singular, and the prior fills in the other directions
        filler = np.linalg.norm(root, axis=1) if n > 1 else [each.ppf(0.5) for each in prior.sd]
        root = np.c_[root, np.diag(filler)]
    axes, lengths, _ = np.linalg.svd(root / prior.mean_sd[:, None] / n)
    shift = axes.T @ ((moments.centre - prior.mean) / prior.mean_sd)
    ratios = _INFLATIONS[:, None] * lengths**2
    met = shift / (1 + ratios)
    squared_distance = (_INFLATIONS[:, None] * ratios * met**2).sum(axis=1)
    profile = -n * np.log1p(squared_distance / n) - (met**2).sum(axis=1)
    # Rounding ripples on a flat stretch are not modes.
    levels, first = _distinct_levels(np.round(profile, 2))
    padded = np.r_[-np.inf, levels, -np.inf]
    tops = first[(levels > padded[:-2]) & (levels > padded[2:])]
    return list((ratios * met)[tops] @ axes.T * prior.mean_sd)


def _distinct_levels(values: Array) -> tuple[Array, Array]:
    first = np.flatnonzero(np.r_[True, np.diff(values) != 0])
    return values[first], first


def _forced_columns(prior: LKJPrior, root: Array) -> Array:
    """Flag the columns whose prior, with the LKJ's own factor in the sd, still rises at `root`.

    Without any, those terms are concave along geodesics, as the likelihood is, and add no mode.
    """
    slopes = list(map(log_log_slope, prior.sd, np.linalg.norm(root, axis=1)))
    return np.array(slopes) > 2 * prior.eta - 2 + len(root)


def _sign_patterns(forced: Array) -> list[Array]:
    """Return the (k,) ways to mirror forced columns: all if they are few, else one at a time."""
    columns = np.flatnonzero(forced)
    flips = [(column,) for column in columns]
    if len(columns) <= _MAX_FORCED:
        sizes = range(1, len(columns))
        flips = [flip for size in sizes for flip in itertools.combinations(columns[1:], size)]
    return [np.where(np.isin(np.arange(len(forced)), flip), -1.0, 1.0) for flip in flips]
