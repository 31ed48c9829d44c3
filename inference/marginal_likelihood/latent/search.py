"""Climb Laplace's approximation to the posterior of θ, and look for rival modes of θ and of x."""

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from exactbayes.inference.marginal_likelihood.latent.conditional import Conditional
from exactbayes.inference.marginal_likelihood.modes.peaks import AtPoints, LaplacePeak, climb
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.models.core.types import Array

_N_STARTS = 6  # from the prior, beside the mirror images of the first peak
_DIFFERENCE = 1e-3  # in rough standard deviations
_STEPS = 5, 15, 100  # of BFGS, between which the coordinates are scaled by the curvature
_SAME_PEAK = 2.0  # squared standard deviations for each coordinate, within which a climb ends
_NEGLIGIBLE = np.log(0.003)  # share of the evidence: less than the standard error aimed for
_APART = 4.0  # standard deviations, beyond which a rule's nodes would miss a second mode of x


def find_peak(
    target: Target, conditional: Conditional, drawn: Array
) -> tuple[LaplacePeak | None, bool]:
    """Return the heaviest peak, and whether it stands alone; `drawn` are points from the prior.

    It does if no other holds a share of the evidence, and if most climbs end there. Otherwise
    there may be more that no climb reached.
    """
    low, middle, high = np.quantile(drawn, [0.25, 0.5, 0.75], axis=0)
    found: dict[int, Array] = {}  # the mode of x at each peak
    peaks: list[LaplacePeak] = []

    def climb_from(start: Array) -> int:
        conditional.mode = conditional.effects.start
        place = _climb(conditional, target.log_joint, start, np.minimum(high - low, 1e6), peaks)
        found.setdefault(place, conditional.mode)
        return place

    ends = [climb_from(_tamed(conditional, target.centre, point)) for point in drawn[:_N_STARTS]]
    if not peaks:
        return None, False
    best = max(peaks, key=lambda peak: peak.log_mass)
    images = _mirror_images(target, best.centre, middle)
    conditional.mode = conditional.effects.start
    for image in images[target.log_joint(images) > best.log_height - 10 - target.dim]:
        climb_from(image)
    masses = np.array([peak.log_mass for peak in peaks])
    best, conditional.mode = peaks[top := int(masses.argmax())], found[top]
    conditional.move_to(best.centre, best.axes)
    is_usual = 2 * ends.count(top) >= len(ends)
    return best, is_usual and np.sum(masses > masses.max() + _NEGLIGIBLE) == 1


def has_one_mode(conditional: Conditional, points: Array, rng: np.random.Generator) -> bool:
    """Climb in x from mirrored and shuffled modes, at a few posterior points."""
    band, (mode, factor, _) = conditional.band, conditional.laplace(points, tolerance=1e-4)
    height = conditional.effects.log_densities(points, mode)[:, 2:]
    middle, shares = mode.mean(axis=1, keepdims=True), np.zeros(height.shape)
    shuffled = [middle + k * rng.permuted(mode - middle, axis=1) for k in (1, 2, 3)]
    for start in -mode, 2 * middle - mode, *shuffled:
        other, other_factor, _ = conditional.laplace(points, start, tolerance=1e-4)
        is_apart = band.sums(np.abs(other - mode) * factor[..., 0] > _APART) > 0
        gain = conditional.effects.log_densities(points, other)[:, 2:] - height
        gain += band.sums(np.log(factor[..., 0] / other_factor[..., 0])).clip(max=3)
        shares = np.fmax(shares, np.where(is_apart, np.exp(gain), 0))
    return bool(shares.sum(axis=1).mean() < np.exp(_NEGLIGIBLE))


def _tamed(conditional: Conditional, centre: Array, point: Array) -> Array:
    """Draw a point towards the centre: under a vague prior it may lie where all overflows."""
    tried = centre + np.outer([1, 0.2, 0.03, 1e-3, 1e-5, 1e-8], point - centre)
    x = np.tile(conditional.effects.start, (len(tried), 1))
    heights = conditional.effects.log_densities(tried, x).sum(axis=1)
    return tried[np.argmax(heights > heights[-1] - 3 * abs(heights[-1]))]


def _mirror_images(target: Target, centre: Array, middle: Array) -> Array:
    """Return where a change of sign, or of the labels of components, would put another peak."""
    owners = target.by_coordinate(target.kept.index)
    masks = [*(owners == np.unique(owners)[:, None]), owners >= 0]
    flipped = [
        np.where(mask, about - centre, centre) for mask in masks for about in (0, 2 * middle)
    ]
    relabelled = np.concatenate([centre[mask][::-1] for mask in masks[:-1]])
    return np.array([*flipped, relabelled])


def _climb(
    conditional: Conditional,
    log_density: AtPoints,
    point: Array,
    spread: Array,
    peaks: list[LaplacePeak],
) -> int:
    """Climb by BFGS; return the peak's place in `peaks`, which gains it if it is new, or -1."""
    dim, scale = len(point), spread
    around = np.vstack([np.zeros(dim), np.eye(dim), -np.eye(dim)])

    def place_of(point: Array) -> int:
        near = (peak.squared_distances(point[None])[0] < _SAME_PEAK * dim for peak in peaks)
        return next((k for k, is_near in enumerate(near) if is_near), -1)

    def descent(u: Array) -> tuple[float, Array]:
        before = conditional.mode
        conditional.move_to(here := point + scale * u)
        heights = log_density(here + _DIFFERENCE * scale * around[: 1 + dim])
        if not np.isfinite(heights).all():
            conditional.mode = before
            return 1e100, 0 * u
        return -heights[0], (heights[0] - heights[1:]) / _DIFFERENCE

    def stop_if_known(intermediate_result: OptimizeResult) -> None:
        if place_of(point + scale * intermediate_result.x) >= 0:
            raise StopIteration

    for n_steps in _STEPS:
        if (place := place_of(point)) >= 0:
            return place
        conditional.move_to(point)
        here, ahead, behind = np.split(log_density(point + 0.03 * scale * around), [1, 1 + dim])
        curvature = np.fmin(np.abs(2 * here - ahead - behind) / 0.03**2, 1e8)
        scale = np.minimum(scale / np.sqrt(np.maximum(curvature, 1e-4)), spread)
        options = {"maxiter": n_steps, "gtol": 0.05, "maxcor": 50, "ftol": 1e-12}
        result = minimize(
            descent, 0 * point, jac=True, method="L-BFGS-B", callback=stop_if_known, options=options
        )
        point = point + scale * result.x
    if place_of(point) < 0:
        conditional.move_to(point)
        for peak in climb(log_density, None, point[None], 10 * scale):  # for its curvature
            peaks += [peak] if place_of(point := peak.centre) < 0 else []
    return place_of(point)
