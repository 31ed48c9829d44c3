"""The posterior of all but the group effects, and its integral."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.group_quadrature import MAX_EFFECTS, Groups, Parameters
from exactbayes.models.glm.exact.laplace import Gaussian, Posterior
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.fisher_scale import TANH, log_cosh
from exactbayes.models.numerics.importance import importance_sample
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.line import EXP, IDENTITY, Transform
from exactbayes.models.numerics.peaks import LogDensity, Peak, find_peaks
from exactbayes.models.numerics.proposal import Proposal
from exactbayes.models.priors.groups import GroupPrior
from exactbayes.models.priors.scale import ScalePrior

_MAX_COEFFICIENTS = 100  # the search for the mode costs their square
_TOLERANCE, _ACCEPTABLE = 5e-3, 0.02  # 99% bounds on the log evidence: the aim, and the worst
_WORK = 5e9  # evaluations of a row, about a minute, after which the aim is given up
_MIN_BUDGET = 20_000  # points, however many rows there are
_PILOT_POINTS, _CHECKED_POINTS = 32, 256  # at which finer rules are tried, before and after
_SPREAD = 4e-3  # of a rule's error over the posterior: it moves no mean by more sds than this
_CONVERGED = 3e-4  # a change in the log likelihood from one rule to the next that ends the search
_LOMAX_SHAPE, _MODAL_SCORE = 20.0, 0.5  # near an exponential, but it can follow a heavy tail
_DEGREES = 10.0  # of the first proposal, a Student t
_UNIT = 0.3  # of eta: a first step in the search for the mode


def check_structure(terms: Sequence[GroupPrior], n_coefficients: int, method: str) -> None:
    """Refuse group terms whose likelihood is no product of small integrals."""
    if n_coefficients > _MAX_COEFFICIENTS:
        raise ValueError(
            f"with group terms {method} takes up to {_MAX_COEFFICIENTS} coefficients, not "
            f"{n_coefficients}: use sample(model) and evidence(model)"
        )
    factors = list(dict.fromkeys(each.term.factor for each in terms))
    effects = sum(len(each.sd) for each in terms)
    if len(factors) > 1 or effects > MAX_EFFECTS:
        found = f"the factors {', '.join(factors)}" if len(factors) > 1 else f"{effects} effects"
        raise ValueError(
            f"{method} cannot vouch for a model with {found}: it integrates one grouping factor "
            f"with up to {MAX_EFFECTS} effects for each group. Sample it instead: to_pymc(), "
            "sample(model) and evidence(model) take any group terms"
        )


class GroupedPosterior:
    """Prior times likelihood, with each group's effects integrated out.

    A point holds the coefficients' coordinates u, the log of each sd, Fisher's z of any
    correlation, and the log of any ``rate_cv``. `coefficients` maps u to beta.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        rows: Rows,
        prior: Gaussian,
        terms: Sequence[GroupPrior],
        rate_cv: ScalePrior | None,
    ) -> None:
        # A fit without the groups gives the axes, but it can be far too sure along them.
        fit = Posterior(likelihood, rows, prior)
        coefficients, scores = fit.coefficients, fit.scores
        moves = np.average((rows.matrix @ coefficients.root) ** 2, axis=0, weights=rows.weights)
        units = np.maximum(np.sqrt(moves) / _UNIT, np.linalg.norm(scores.root, axis=0))
        self.coefficients = Gaussian(coefficients.mean, coefficients.root / units)
        self._scores = Gaussian(scores.mean, scores.root / units)
        self.terms, self._rate_cv = terms, rate_cv
        self._sds = [sd for each in terms for sd in each.sd]
        counter = iter(range(len(self._sds)))
        self.places = {each: [next(counter) for _ in each.sd] for each in terms}
        self.basis = linalg.block_diag(*(each.basis for each in terms))
        columns = np.hstack([each.term.matrix for each in terms]) @ self.basis
        offset, matrix = rows.offset + rows.matrix @ coefficients.mean, rows.matrix
        rows = rows._replace(matrix=matrix @ self.coefficients.root, offset=offset)
        self.groups = Groups(likelihood, rows, columns, terms[0].term.codes)
        self._cuts = np.cumsum([len(units), len(self._sds), terms[0].eta is not None])
        self._scales = np.r_[self._cuts[0] : self._cuts[1], [self._cuts[2]] * bool(rate_cv)].astype(
            int
        )

    def parameters(self, points: Array) -> Parameters:
        """Return u, the roots of the covariance of the effects in `basis`, and any ``rate_cv``."""
        u, log_sd, fisher, log_cv = np.split(points, self._cuts, axis=1)
        roots = np.tile(np.eye(len(self._sds)), (len(points), 1, 1))
        if fisher.size:
            roots[:, 1] = np.hstack([np.tanh(fisher), 1 / np.cosh(fisher)])
        return Parameters(u, np.exp(log_sd)[..., None] * roots, np.exp(log_cv))

    def reported(self, points: Array) -> dict[str, tuple[Array, Transform]]:
        """Return all but the effects by name: values on an unbounded scale, and the map from it."""
        (mean, root), at = self.coefficients, self.parameters(points)
        found, roots = {"beta": (mean + at.beta @ root.T, IDENTITY)}, self.basis @ at.roots
        for term, places in self.places.items():
            found[f"sd_{term.name}"] = np.log(np.linalg.norm(roots[:, places], axis=2)), EXP
            if term.pairs:
                # The sinh of Fisher's z, which keeps its digits where the correlation is near ±1.
                area = abs(np.linalg.det(self.basis)) * at.roots[:, 0, 0] * at.roots[:, 1, 1]
                ratio = (roots[:, 0] * roots[:, 1]).sum(axis=1) / area
                found[f"corr_{term.name}"] = np.arcsinh(ratio)[:, None], TANH
        return found | ({"rate_cv": (points[:, -1], EXP)} if self._rate_cv else {})

    def log_joint(self, points: Array, order: int) -> Array:
        """Return the (m,) log densities of the data and the points."""
        u, log_sd, fisher, log_cv = np.split(points, self._cuts, axis=1)
        scores = self._scores.mean + u @ self._scores.root.T
        total = np.linalg.slogdet(self._scores.root)[1] - (scores**2 + np.log(2 * np.pi)).sum(1) / 2
        with np.errstate(all="ignore"):
            for prior, log in zip(self._scale_priors, [*log_sd.T, *log_cv.T], strict=True):
                total += prior.logpdf(np.exp(log)) + log
            if eta := self.terms[0].eta:
                total -= 2 * eta * log_cosh(fisher[:, 0]) + special.betaln(0.5, eta)
            total += self.groups.log_likelihood(self.parameters(points), order)
        return np.where(np.isfinite(total), total, -np.inf)

    def integrate(self, min_points: int = 0) -> Integral:
        """Integrate with as few nodes as serve, and correct the result by a converged rule."""
        peaks = self._peaks()
        self.groups.start_near(self.parameters(peaks[0].location[None]))
        normal = np.random.default_rng(0).standard_normal((_PILOT_POINTS, len(peaks[0].root)))
        pilot = peaks[0].location + normal @ peaks[0].root.T
        weights = special.softmax(self.log_joint(pilot, 5) + (normal**2).sum(axis=1) / 2)
        order = self._refine(pilot, weights, 0)[0]
        while True:
            cost = len(self.groups.rows.y) * (order ** len(self._sds) + 5)
            budget = max(int(_WORK / cost), _MIN_BUDGET)
            density = partial(self.log_joint, order=order)
            integral = _sample(density, peaks, self._scales, budget, min_points)
            points, weights = integral.rule(_CHECKED_POINTS)
            needed, misses, unsettled = self._refine(points, weights, order)
            spread = _sd(misses, weights)
            if needed == order or spread < 2 * _SPREAD:
                break
            order = needed
        correction = special.logsumexp(misses, b=weights)
        inner = np.hypot(np.linalg.norm(weights * (misses - correction)), unsettled)
        bound = np.hypot(integral.bound, 3 * inner)
        if not bound <= _ACCEPTABLE:
            raise ValueError(
                f"cannot vouch for the integral over the groups, whose error may be {bound:.2g}: "
                "the data leave a group sd or a coefficient almost unbounded. State narrower "
                "priors, or use sample(model) and evidence(model)"
            )
        log_integral, error = integral.log_integral + correction, np.hypot(integral.error, inner)
        return replace(integral, log_integral=log_integral, error=float(error), bound=bound)

    @property
    def _scale_priors(self) -> list[ScalePrior]:
        return self._sds + ([self._rate_cv] if self._rate_cv else [])

    def _peaks(self) -> list[Peak]:
        """Climb from the priors' medians and from sds that move eta by one, which may conflict."""
        medians = np.log([prior.ppf(0.5) for prior in self._scale_priors])
        starts = np.zeros((2, self._cuts[2] + bool(self._rate_cv)))
        starts[0, self._scales] = medians
        sizes = np.average(self.groups.columns**2, axis=0, weights=self.groups.rows.weights)
        starts[1, self._cuts[0] : self._cuts[1]] = -np.log(np.where(sizes > 0, sizes, 1)) / 2
        starts = starts[: 1 + (np.abs(starts[0] - starts[1]).max() > 1)]
        peaks = find_peaks(partial(self.log_joint, order=5), starts)
        if not peaks:
            raise ValueError("cannot find the posterior mode: the priors are far too wide")
        # The search leaves the root's axes to rounding, and Cholesky's are the same on every run.
        return [peak._replace(root=np.linalg.cholesky(peak.root @ peak.root.T)) for peak in peaks]

    def _refine(self, points: Array, weights: Array, least: int) -> tuple[int, Array, float]:
        """Raise the order from `least` until the log joint settles at some weighted points.

        Returns the lowest order whose error is all but constant, the (m,) amounts by which the
        first order falls short of the last, and the mean size of the last change.
        """
        values, change = {}, np.inf
        for order in self.groups.orders(min(least, self.groups.orders()[-2])):
            found = np.where(weights > 1e-12, self.log_joint(points, order), 0.0)
            change = weights @ np.abs(found - [*values.values()][-1]) if values else np.inf
            values[order] = found
            if change < _CONVERGED:
                break
        misses = {order: found - each for order, each in values.items() if order >= least}
        enough = (order for order, each in misses.items() if _sd(each, weights) < _SPREAD)
        return next(enough, order), misses[min(misses)], float(change)


def _sample(
    density: LogDensity, peaks: list[Peak], scales: np.ndarray, budget: int, min_points: int
) -> Integral:
    """Integrate by importance sampling, with the log scales at `scales` made more nearly normal.

    A scale that may well be zero has a log with a long left tail, which takes several times the
    points. So the sampler moves its normal score under a Lomax distribution about the mode.
    """
    if len(peaks) > 1:
        shares = special.softmax([peak.height + peak.log_volume() for peak in peaks])
        proposal = Proposal(peaks, shares, np.full(len(peaks), _DEGREES))
        return importance_sample(density, proposal, _TOLERANCE, budget, min_points)
    centre, root = peaks[0].location.copy(), peaks[0].root.copy()
    at_mode, log_slope = _log_lomax(np.array(_MODAL_SCORE))
    shift = centre[scales] - at_mode
    centre[scales], root[scales] = _MODAL_SCORE, root[scales] / np.exp(log_slope)

    def unwarp(scores: Array) -> tuple[Array, Array]:
        points, (logs, log_slopes) = scores.copy(), _log_lomax(scores[:, scales])
        points[:, scales] = shift + logs
        return points, log_slopes.sum(axis=1)

    def warped(scores: Array) -> Array:
        points, log_jacobian = unwarp(scores)
        return np.nan_to_num(density(points) + log_jacobian, nan=-np.inf, neginf=-np.inf)

    proposal = Proposal([Peak(centre, root)], np.ones(1), np.array([_DEGREES]))
    with np.errstate(all="ignore"):
        integral = importance_sample(warped, proposal, _TOLERANCE, budget, min_points)
    return replace(integral, points=unwarp(integral.points)[0])


def _log_lomax(scores: Array) -> tuple[Array, Array]:
    """Return the log of the Lomax quantile at these normal scores, and the log of its slope."""
    log_above = special.log_ndtr(-scores)
    logs = np.log(_LOMAX_SHAPE * np.expm1(-log_above / _LOMAX_SHAPE))
    log_normal = -(scores**2 + np.log(2 * np.pi)) / 2
    return logs, log_normal - (1 + 1 / _LOMAX_SHAPE) * log_above - logs


def _sd(values: Array, weights: Array) -> float:
    return float(np.sqrt(weights @ (values - weights @ values) ** 2))
