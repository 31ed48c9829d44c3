"""Climb Laplace's approximation to the posterior of θ, and look for rival modes of θ and of x."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from exactbayes.inference.marginal_likelihood.latent.chart import Chart, Peak
from exactbayes.inference.marginal_likelihood.latent.conditional import Conditional, Marginal
from exactbayes.inference.marginal_likelihood.proposal.hierarchy import PartialPooling
from exactbayes.models.core.types import Array

_STEPS = 5, 15, 100  # of BFGS, between which the coordinates are scaled by the curvature
_NEGLIGIBLE = np.log(0.003)  # share of the evidence: less than the standard error aimed for
_APART = 4.0  # standard deviations, beyond which a rule's nodes would miss a second mode of x


def find_peak(target: Marginal, drawn: Array, n_starts: int) -> tuple[Peak | None, bool]:
    """Return the heaviest peak, and whether it stands alone; `drawn` are points from the prior.

    It does if no other holds a share of the evidence, and if most climbs end there. Otherwise
    there may be more that no climb reached.
    """
    conditional = target.densities
    low, middle, high = np.quantile(drawn, [0.25, 0.5, 0.75], axis=0)
    found: dict[int, Array] = {}  # the mode of x at each peak
    peaks: list[Peak] = []

    def climb_from(start: Array) -> int:
        place = _climb(target, start, np.minimum(high - low, 1e6), peaks)
        found.setdefault(place, conditional.mode)
        return place

    ends = [climb_from(_tamed(conditional, target.centre, point)) for point in drawn[:n_starts]]
    if not peaks:
        return None, False
    best = max(peaks, key=lambda peak: peak.normal.log_mass)
    images = _mirror_images(target, best.centre, middle)
    conditional.mode = conditional.effects.start
    heights = target.log_joint(np.vstack([best.centre, images]))
    for image in images[heights[1:] > heights[0] - 10 - target.dim]:
        conditional.mode = conditional.effects.start
        climb_from(image)
    masses = np.array([peak.normal.log_mass for peak in peaks])
    best, conditional.mode = peaks[top := int(masses.argmax())], found[top]
    conditional.move_to(
        best.centre, best.chart.back(best.normal.centre + best.normal.axes) - best.centre
    )
    is_usual = 2 * ends.count(top) >= len(ends)
    return best, is_usual and np.count_nonzero(masses > masses.max() + _NEGLIGIBLE) == 1


def has_one_mode(conditional: Conditional, points: Array, rng: np.random.Generator) -> bool:
    """Climb in x from mirrored and shuffled modes, at a few posterior points."""
    effects, usual = conditional.effects, conditional.laplace(points, tolerance=1e-4)
    mode, height = usual.mean, effects.log_densities(points, usual.mean)[:, 2:]
    middle, shares = mode.mean(axis=1, keepdims=True), np.zeros(height.shape)
    shuffled = [middle + k * rng.permuted(mode - middle, axis=1) for k in (1, 2, 3)]
    for start in -mode, 2 * middle - mode, *shuffled:
        other = conditional.laplace(points, start, tolerance=1e-4)
        is_apart = effects.sums(np.abs(other.mean - mode) * usual.roots > _APART) > 0
        gain = effects.log_densities(points, other.mean)[:, 2:] - height
        gain += effects.sums(np.log(usual.roots / other.roots)).clip(max=3)
        shares = np.fmax(shares, np.where(is_apart, np.exp(gain), 0))
    return bool(shares.sum(axis=1).mean() < np.exp(_NEGLIGIBLE))


def _tamed(conditional: Conditional, centre: Array, point: Array) -> Array:
    """Draw a point towards the centre: under a vague prior it may lie where no mode is found."""
    tried = centre + np.outer([1, 0.2, 0.03, 1e-3, 1e-5, 1e-8], point - centre)
    conditional.mode = conditional.effects.start
    x = np.tile(conditional.mode, (len(tried), 1))
    heights = conditional.effects.log_densities(tried, x).sum(axis=1)
    tame = tried[heights > heights[-1] - 3 * abs(heights[-1])]
    return next((each for each in tame if conditional.move_to(each)), centre)


def _mirror_images(target: Marginal, centre: Array, middle: Array) -> Array:
    """Return where a change of sign, or of the labels of components, would put another peak."""
    owners = target.by_coordinate(target.kept.index)
    masks = [*(owners == np.unique(owners)[:, None]), owners >= 0]
    has_sign = target.by_coordinate(target.transform_name) != "log"
    flips = [(mask & has_sign, about) for mask in masks for about in (0, 2 * middle)]
    flipped = [np.where(mask, about - centre, centre) for mask, about in flips]
    relabelled = np.concatenate([centre[mask][::-1] for mask in masks[:-1]])
    return np.array([*flipped, relabelled])


def _climb(target: Marginal, point: Array, spread: Array, peaks: list[Peak]) -> int:
    """Climb by BFGS; return the peak's place in `peaks`, which gains it if it is new, or -1."""

    def place_of(point: Array) -> int:
        return next((k for k, peak in enumerate(peaks) if peak.holds(point)), -1)

    def is_known(point: Array) -> bool:
        return place_of(point) >= 0

    # In many dimensions a new chart costs more than a whole climb along a known peak's axes.
    if peaks and target.densities.gradient and not is_known(point):
        n_steps = 30 + 2 * target.dim
        point = _ascend(peaks[0].chart, peaks[0].normal.axes, point, n_steps, is_known)
    scale = spread
    for n_steps in _STEPS:
        if is_known(point):
            return place_of(point)
        chart, scale = _chart_at(target, point, scale, spread, is_near=n_steps != _STEPS[0])
        point = _ascend(chart, np.diag(chart.units), point, n_steps, is_known)
        if not (peaks or target.densities.rule):
            target.densities.correct_if_biased(point)
    if not is_known(point):
        chart, _ = _chart_at(target, point, scale, spread, is_near=True)
        for peak in chart.climb(point):
            if not is_known(point := peak.centre):
                peaks.append(peak)
    return place_of(point)


def _chart_at(
    target: Marginal, point: Array, scale: Array, spread: Array, is_near: bool
) -> tuple[Chart, Array]:
    """Return coordinates that suit the curvature at a point, and its conditional sds."""
    target.densities.move_to(point)
    steps = np.diag(step := 0.03 * scale)
    heights = target.log_joint(point + np.vstack([0 * step, steps, -steps]))
    here, ahead, behind = np.split(heights, [1, 1 + target.dim])
    curvature = np.fmin(np.abs(2 * here - ahead - behind), 1e5).clip(1e-7) / step**2
    units = (scale := np.minimum(curvature**-0.5, spread)).copy()
    if not (hierarchy := target.layout.hierarchy):
        return Chart(target, (), units), scale
    columns, (factor, location, precision) = hierarchy.columns, hierarchy.prior(point[None])
    effects, slope = factor * point[columns], ((ahead - behind) / (2 * step))[columns] / factor
    of_data = np.fmax(curvature[columns] / factor**2 - precision, 0)
    pull = np.nan_to_num(slope + precision * (effects - location)) * is_near
    units[columns] = 1
    pooling = PartialPooling(hierarchy, effects[0], of_data[0], pull[0])
    return Chart(target, (pooling,), units), scale


def _ascend(
    chart: Chart, axes: Array, point: Array, n_steps: int, is_known: Callable[[Array], bool]
) -> Array:
    conditional, start = chart.target.densities, chart.forward(point[None])

    def at(u: Array) -> Array:
        return chart.back(start + u @ axes)[0]

    def descent(u: Array) -> tuple[float, Array]:
        before = conditional.mode
        conditional.move_to(at(u))
        (height,), (slope,) = chart.heights_and_slopes(start + u @ axes)
        if not np.isfinite(height + slope).all():
            conditional.mode = before
            return 1e100, 0 * u
        return -height, -axes @ slope

    def stop(intermediate_result: OptimizeResult) -> None:
        if is_known(at(intermediate_result.x)):
            raise StopIteration

    options = {"maxiter": n_steps, "gtol": 0.05, "maxcor": 50, "ftol": 1e-12}
    found = minimize(descent, 0 * point, (), "L-BFGS-B", jac=True, callback=stop, options=options)
    return at(found.x)
