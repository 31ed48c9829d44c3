"""Integrate the posterior of a model with groups over all but their effects.

Importance sampling runs on a cheap likelihood: a rule with few nodes or, with many groups, a
polynomial fitted to it. That is a control variate. A converged rule at a sample of the posterior
corrects the result, and the noise of the correction and that rule's own error join the error.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.group_posterior import GroupedPosterior
from exactbayes.models.numerics.importance import importance_sample
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.peaks import LogDensity, Peak, differences
from exactbayes.models.numerics.polynomials import monomials
from exactbayes.models.numerics.proposal import Proposal

_TOLERANCE, _ACCEPTABLE = 5e-3, 0.02  # 99% bounds on the log evidence: the aim, and the worst
_WORK = 5e9  # evaluations of a row, about a minute, after which the aim is given up
_MIN_BUDGET, _MAX_BUDGET = 20_000, 300_000  # points, however many or few rows there are
_PILOT_POINTS, _CHECKED_POINTS = 24, 192  # at which finer rules are tried, before and after
_SPREAD = 8e-3  # of the cheap likelihood's error: it moves no mean by more sds than this
_CONVERGED = 5e-4  # a change in the log likelihood from one rule to the next that ends the search
_MAX_DEGREE, _MAX_TERMS = 6, 800  # a larger polynomial costs as much as it saves
_POINTS_PER_TERM = 3  # so that the residuals show how well it fits
_WIDENING = 1.3  # of the points to which it is fitted, so that they cover the tails
_LOMAX_SHAPE, _MODAL_SCORE = 20.0, 0.5  # near an exponential, but it can follow a heavy tail
_ARM_SCORE, _ARM_WIDTH = -1.0, 0.6  # cover scales below a third of the mode
_ARM_FALL, _ARM_SHARE = 12.0, 0.1  # in nats, past which an arm has no mass; and its first share
_ARM_EXCESS = 2.5  # nats: importance weights up to this need no component of their own
_FUNNEL_REACH = 3.0  # scores from the mode, past which the coefficients' spread levels off
_DEGREES = 10.0  # of the first proposal, a Student t


def integrate_groups(posterior: GroupedPosterior, min_points: int = 0) -> Integral:
    """Return the integral over the posterior's points; raise ValueError if it is not sure."""
    scores = _NormalScores(posterior.log_joint, posterior.peaks(), posterior.scales)
    for likelihood, order, budget in _cheap_likelihoods(posterior, scores):
        density = partial(posterior.log_joint, log_likelihood=likelihood)
        integral = scores.integrate(density, budget, min_points)
        points, weights = integral.rule(_CHECKED_POINTS)
        rough = likelihood(points)
        values, unsettled = _refine(posterior, points, weights, order)
        misses = np.where(weights > 1e-12, values[max(values)] - rough, 0.0)
        if _sd(misses, weights) < _SPREAD:
            break
    correction = special.logsumexp(misses, b=weights)
    inner = np.hypot(np.linalg.norm(weights * (misses - correction)), unsettled)
    if not (bound := np.hypot(integral.bound, 3 * inner)) <= _ACCEPTABLE:
        raise ValueError(
            f"cannot vouch for the integral over the groups, whose error may be {bound:.2g}: "
            "the data leave a group sd or a coefficient almost unbounded. State narrower "
            "priors, or use sample(model) and evidence(model)"
        )
    log_integral, error = integral.log_integral + correction, np.hypot(integral.error, inner)
    return replace(integral, log_integral=log_integral, error=float(error), bound=float(bound))


class _NormalScores:
    """Coordinates in which the log scales, at the places `scales`, are more nearly normal.

    A scale that may well be zero has a log with a long left tail, which takes several times the
    points. It is replaced by its normal score under a Lomax distribution about the one mode.
    The coefficients' spread grows with a scale, and that growth is divided out.
    """

    def __init__(self, density: LogDensity, peaks: list[Peak], scales: np.ndarray) -> None:
        size = scales[0]  # the coefficients come first
        self._scales = scales = scales if len(peaks) == 1 else scales[:0]
        centre, root = peaks[0].location.copy(), peaks[0].root.copy()
        at_mode, log_slope = _log_lomax(np.array(_MODAL_SCORE))
        self._shift = centre[scales] - at_mode
        centre[scales], root[scales] = _MODAL_SCORE, root[scales] / np.exp(log_slope)
        shares = special.softmax([peak.height + peak.log_volume() for peak in peaks])
        degrees = np.full(len(peaks), _DEGREES)
        self._proposal = Proposal([Peak(centre, root), *peaks[1:]], shares, degrees)
        self._funnels: list[tuple[int, Array, Array]] = []
        self._funnels = [each for j in scales for each in self._funnel(density, j, size)]

    def scatter(self, count: int, width: float) -> tuple[Array, Array]:
        """Return normal points about the highest peak, and their log density up to a constant."""
        centre, root, _ = self._proposal.peaks[0]
        normal = np.random.default_rng(0).standard_normal((count, len(centre)))
        points, log_jacobian = self._to_points(centre + width * normal @ root.T)
        return points, -(normal**2).sum(axis=1) / 2 - log_jacobian

    def integrate(self, density: LogDensity, budget: int, min_points: int) -> Integral:
        """Integrate a density of the points, by importance sampling of the scores."""

        def moved(scores: Array) -> Array:
            points, log_jacobian = self._to_points(scores)
            return np.fmax(density(points) + log_jacobian, -np.inf)

        with np.errstate(all="ignore"):
            start, budget = self._with_arms(moved), min(budget, _MAX_BUDGET)
            integral = importance_sample(moved, start, _TOLERANCE, budget, min_points)
        part = integral.part * (len(self._proposal.peaks) > 1)  # an arm is no mode of its own
        return replace(integral, points=self._to_points(integral.points)[0], part=part)

    def _with_arms(self, density: LogDensity) -> Proposal:
        """Add a component where each scale is near zero, if the density reaches there.

        The likelihood is flat in a small scale, so an arm can stretch far beyond the peak's width.
        """
        peaks, shares, _ = self._proposal
        centre, root, _ = peaks[0]
        for j in self._scales:
            along = root @ root[j] / (root[j] @ root[j])
            location = centre + along * (_ARM_SCORE - centre[j])
            ends = np.array([location, centre])
            fall, foreseen = (np.diff(f(ends))[0] for f in (density, self._proposal.log_density))
            # Two scales can stand in for each other, and the arm then bends away from this point.
            missed = len(self._scales) > 1 or foreseen - fall > _ARM_EXCESS
            if missed and fall < _ARM_FALL and np.linalg.norm(root[j]) < _ARM_WIDTH:
                wide = root.copy()
                wide[j] *= _ARM_WIDTH / np.linalg.norm(root[j])
                peaks, shares = [*peaks, Peak(location, wide)], np.r_[shares, _ARM_SHARE]
        return Proposal(peaks, shares / shares.sum(), np.full(len(peaks), _DEGREES))

    def _to_points(self, scores: Array) -> tuple[Array, Array]:
        points, (logs, log_slopes) = scores.copy(), _log_lomax(scores[:, self._scales])
        points[:, self._scales], log_jacobian = self._shift + logs, log_slopes.sum(axis=1)
        for j, axes, rates in self._funnels:
            centre, u = self._proposal.peaks[0].location[: len(rates)], points[:, : len(rates)]
            growth = np.outer(
                _FUNNEL_REACH * np.tanh((scores[:, j] - _MODAL_SCORE) / _FUNNEL_REACH), rates
            )
            u[:] = centre + ((u - centre) @ np.linalg.inv(axes).T * np.exp(growth)) @ axes.T
            log_jacobian += growth.sum(axis=1)
        return points, log_jacobian

    def _funnel(self, density: LogDensity, j: int, size: int) -> list[tuple[int, Array, Array]]:
        """Find the axes along which the coefficients' log sds grow with score j, and the rates."""
        centre, root, _ = self._proposal.peaks[0]
        step = root @ root[j] / np.linalg.norm(root[j])
        curvatures = []
        for point in self._to_points(centre + np.array([step, -step]))[0]:

            def given(u: Array, rest: Array = point[size:]) -> Array:
                return density(np.column_stack([u, np.tile(rest, (len(u), 1))]))

            height = density(point[None])[0]
            curvatures.append(differences(given, point[:size], height, root[:size, :size])[1])
        if not (np.isfinite(curvatures).all() and np.linalg.eigvalsh(curvatures).min() > 0):
            return []
        ratios, axes = linalg.eigh(*curvatures)
        return [(j, root[:size, :size] @ axes, -np.log(ratios) / (4 * step[j]))]


def _cheap_likelihoods(
    posterior: GroupedPosterior, scores: _NormalScores
) -> Iterator[tuple[LogDensity, int, int]]:
    """Yield ever better log likelihoods, each with an order to check it by and its budget."""
    pilot, log_proposal = scores.scatter(_PILOT_POINTS, 1.0)
    weights = special.softmax(posterior.log_joint(pilot) - log_proposal)
    values, groups = _refine(posterior, pilot, weights, 0)[0], posterior.groups
    best = values[max(values)]
    least = next(order for order, x in values.items() if not _sd(best - x, weights) > _SPREAD / 2)
    for order in groups.orders(least):
        cost = len(groups.rows.y) * (order ** groups.columns.shape[1] + 5)
        rule, finer = partial(posterior.log_likelihood, order=order), max(order, [*values][-2])
        if order == least and (fit := _polynomial(posterior, rule, scores, min(cost, _MAX_TERMS))):
            yield fit, finer, max(int(10 * _WORK / cost), _MIN_BUDGET)
        yield rule, finer, max(int(_WORK / cost), _MIN_BUDGET)


def _polynomial(
    posterior: GroupedPosterior, rule: LogDensity, scores: _NormalScores, most_terms: int
) -> LogDensity | None:
    """Fit the log likelihood by the lowest degree that serves. Far points are left to the rule."""
    values, size = np.empty(0), scores.scatter(1, 1.0)[0].size
    for degree in itertools.count(3):
        if degree > _MAX_DEGREE or (terms := math.comb(size + degree, degree)) > most_terms:
            return None
        points = scores.scatter(_POINTS_PER_TERM * terms + _PILOT_POINTS, _WIDENING)[0]
        values = np.r_[values, rule(points[len(values) :])]
        if not np.isfinite(values).all():
            return None
        natural = posterior.natural(points)
        centred = (natural - natural.mean(axis=0)) / np.sqrt(len(points))
        frame = Peak(natural.mean(axis=0), np.linalg.qr(centred, "r").T)
        if not np.isfinite(frame.log_volume()):
            return None
        x, top = frame.whiten(natural), values.max()
        basis = monomials(x, degree).T
        coefficients = np.linalg.lstsq(basis, values - top)[0]
        if np.std(basis @ coefficients + top - values) < _SPREAD:
            break
    reach = (x**2).sum(axis=1).max()

    def fitted(points: Array) -> Array:
        x = frame.whiten(posterior.natural(points))
        found, far = top + coefficients @ monomials(x, degree), ~((x**2).sum(axis=1) < reach)
        found[far] = rule(points[far])
        return found

    return fitted


def _refine(
    posterior: GroupedPosterior, points: Array, weights: Array, least: int
) -> tuple[dict[int, Array], float]:
    """Raise the order from `least` until the log likelihood at some weighted points settles.

    Returns its values by order, and the mean size of the last change.
    """
    values: dict[int, Array] = {}
    change, groups = np.inf, posterior.groups
    for order in groups.orders(min(least, groups.orders()[-2])):
        found = np.where(weights > 1e-12, posterior.log_likelihood(points, order), 0.0)
        change = float(weights @ np.abs(found - values[max(values)])) if values else np.inf
        values[order] = found
        if change < _CONVERGED:
            break
    return values, change


def _log_lomax(scores: Array) -> tuple[Array, Array]:
    """Return the log of the Lomax quantile at these normal scores, and the log of its slope."""
    log_above = special.log_ndtr(-scores)
    logs = np.log(_LOMAX_SHAPE * np.expm1(-log_above / _LOMAX_SHAPE))
    log_normal = -(scores**2 + np.log(2 * np.pi)) / 2
    return logs, log_normal - (1 + 1 / _LOMAX_SHAPE) * log_above - logs


def _sd(values: Array, weights: Array) -> float:
    return float(np.sqrt(weights @ (values - weights @ values) ** 2))
