"""Find every mode of the covariance's posterior under the LKJ prior.

There is one unless a prior conflicts with the data. A prior for the mean that is far off can be
explained by a covariance stretched towards it. Priors that force several sds up are met most
cheaply by one long axis, and each pattern of signs along that axis can be a mode.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.classical.roots import unit_rows
from exactbayes.models.multivariate.exact.lkj_chart import Chart
from exactbayes.models.multivariate.exact.lkj_density import LKJDensity, log_log_slope
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.numerics.peaks import Peak, find_peaks, local_maxima

type Mask = NDArray[np.bool_]

_MAX_FORCED = 4  # columns whose 2³ sign patterns are all tried
_NEGLIGIBLE = 15.0  # nats of mass below the greatest mode
_STRETCHED = 3.0  # times the sample variance along some axis
_INFLATIONS = np.logspace(0, 24, 481)  # steps of 12%, to a prior mean 1e12 standard errors away


def find_modes(moments: SampleMoments, prior: LKJPrior) -> tuple[LKJDensity, list[Peak]]:
    """Return the density in the chart that suits its greatest mode, and the modes there."""
    climbs = [_climb(moments, prior, residual) for residual in _mean_residuals(moments, prior)]
    climbs.sort(key=lambda climb: -_log_mass(climb[1]))
    found = [each.roots(peak.location[None])[0] for each, peak in climbs]
    density, best = climbs[0]
    forced = _forced_columns(moments, prior)
    _require_few_modes(moments, forced, found[0])
    if not (others := found[1:] + _stretched_starts(moments, prior, forced)):
        return density, [best]
    peaks = find_peaks(density, [best.location, *map(density.chart.locate, others)])
    masses = np.array(list(map(_log_mass, peaks)))
    peaks = list(itertools.compress(peaks, masses > masses.max() - _NEGLIGIBLE))
    for root in density.roots(np.array([peak.location for peak in peaks])):
        _require_few_modes(moments, forced, root)
    return density, peaks


def _climb(moments: SampleMoments, prior: LKJPrior, residual: Array) -> tuple[LKJDensity, Peak]:
    scatter_root = np.c_[moments.scatter_root, np.sqrt(moments.n) * residual]
    density = LKJDensity(moments, prior, Chart(scatter_root, moments.n - 1, prior))
    return density, find_peaks(density, np.zeros(density.chart.size))[0]


def _log_mass(peak: Peak) -> float:
    return peak.height + peak.log_volume()


def _mean_residuals(moments: SampleMoments, prior: LKJPrior) -> list[Array]:
    """Return the sample mean less each rough mode of mu, taking its likelihood as a Student t.

    Every mode of a t times a normal is the normal update for some inflation of the t's scale.
    """
    n, root = moments.n, _filled_scatter_root(moments, prior)
    axes, lengths, _ = np.linalg.svd(root / prior.mean_sd[:, None] / n)
    shift = axes.T @ ((moments.centre - prior.mean) / prior.mean_sd)
    ratios = _INFLATIONS[:, None] * lengths**2
    met = shift / (1 + ratios)
    squared_distance = (_INFLATIONS[:, None] * ratios * met**2).sum(axis=1)
    profile = -n * np.log1p(squared_distance / n) - (met**2).sum(axis=1)
    # Rounding ripples on a flat stretch are not modes.
    first = np.flatnonzero(np.diff(np.round(profile, 2), prepend=np.inf))
    tops = first[local_maxima(profile[first])]
    return list((ratios * met)[tops] @ axes.T * prior.mean_sd)


def _filled_scatter_root(moments: SampleMoments, prior: LKJPrior) -> Array:
    """Return a root of the scatter, with any directions that too few rows leave out filled in."""
    root = moments.scatter_root
    if moments.n > len(root):
        return root
    medians = [each.ppf(0.5) for each in prior.sd]
    return np.c_[root, np.diag(np.linalg.norm(root, axis=1) if moments.n > 1 else medians)]


def _forced_columns(moments: SampleMoments, prior: LKJPrior) -> Mask:
    """Flag the columns whose prior, times the LKJ's own power of the sd, rises at the sample sd.

    Without any, those terms are concave along geodesics, as the likelihood is, and add no mode.
    """
    k = len(moments.columns)
    if moments.n == 1:
        return np.zeros(k, dtype=bool)
    sample_sd = np.linalg.norm(moments.scatter_root, axis=1) / np.sqrt(moments.n - 1)
    return np.array(list(map(log_log_slope, prior.sd, sample_sd))) > 2 * prior.eta - 2 + k


def _stretched_starts(moments: SampleMoments, prior: LKJPrior, forced: Mask) -> list[Array]:
    """Return roots of the sample covariance with a long axis through the forced columns added.

    A few columns get every pattern of signs. Many get the pattern that the data favour.
    """
    count = int(forced.sum())
    if count < 2:
        return []
    if count <= _MAX_FORCED:
        patterns = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=count - 1)])
    else:
        patterns = np.sign(np.linalg.svd(unit_rows(moments.scatter_root[forced]))[0].T[:1])
    medians = np.array([each.ppf(0.5) for each in prior.sd])
    axes = np.zeros((len(patterns), len(forced)))
    axes[:, forced] = patterns * medians[forced]
    root = _filled_scatter_root(moments, prior) / np.sqrt(moments.n)
    return [np.c_[root, axis] for axis in axes]


def _require_few_modes(moments: SampleMoments, forced: Mask, root: Array) -> None:
    """Refuse a mode with a long axis through so many columns that its mirror images abound."""
    if forced.sum() <= _MAX_FORCED:
        return
    least_filled = np.linalg.svdvals(np.linalg.solve(root, moments.scatter_root)).min() ** 2
    if least_filled < moments.n / _STRETCHED:
        names = list(itertools.compress(moments.columns, forced))
        raise ValueError(
            f"the priors of the sds of {names} lie far above the spread of the data, which gives "
            "the posterior too many modes to integrate: check the priors' units, or widen them"
        )
