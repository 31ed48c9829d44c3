"""One model's integral over its g's, for any design, by randomised quasi-Monte Carlo."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from exactbayes.models.anova.exact.balanced import log_prior
from exactbayes.models.anova.exact.proposal import Proposal
from exactbayes.models.anova.layout import Layout, Term
from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.gaussian_linear.exact.variance_components import VarianceComponents
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.numerics.peaks import find_peaks

_REPLICATES = 16  # independent shifts of the points, whose spread is the standard error
_FIRST, _LAST = 64, 2**16  # points in each replicate
_BATCH = 2**20  # points times matrix entries, up to which replicates are evaluated together
_FINE = 1e-4  # the error to go on towards while that is cheap
_MAX_LOG_G = 60.0  # the prior has 1e-13 above this
_MAX_LOSS = 1e-3  # nats that rounding may cost the likelihood at its mode


class Sample(NamedTuple):
    """Values of log g, (K, d), with their log importance weights, (K,)."""

    points: Array
    log_weights: Array


class ModelIntegral:
    """The model with these `fixed` terms and the layout's random ones, for the standardised `y`."""

    _cheap = 2**17  # points in a replicate times matrix entries: about a tenth of a second
    _failure = "the noise is too small beside the effects to integrate accurately"

    def __init__(self, layout: Layout, y: Array, fixed: Sequence[Term]) -> None:
        self.scales = Scales(len(y), None, on_variance=True, conjugate=True, n_flat=1)
        terms = [*layout.random, *fixed]
        # The axes go in an order that the data set, so that no name or order changes the points.
        order = sorted(range(len(terms)), key=lambda j: _rank(terms[j], layout, y))
        self._prior_scales = np.array([terms[j].scale for j in order])
        axes = np.argsort(order)

        def of_group(name: str | None) -> tuple[Array, list[int]]:
            own = [
                (term, axis) for term, axis in zip(terms, axes, strict=True) if term.group == name
            ]
            columns = np.hstack([np.empty((len(y), 0)), *(term.columns for term, _ in own)])
            return columns, [axis for term, axis in own for _ in term.columns.T]

        X, self._fixed_axes = of_group(None)
        groupings, self._random_axes = [], []
        for name, group in layout.groups.items():
            columns, own_axes = of_group(name)
            groupings.append(Grouping(group.codes, columns, len(group.levels)))
            self._random_axes.append(own_axes)
        self.engine = VarianceComponents(np.c_[X, np.ones(len(y))], y, groupings, n_flat=1)

    def log_evidence(self, tolerance: float) -> tuple[float, float]:
        """Return the log evidence and its standard error, with points enough for `tolerance`."""
        if not self._prior_scales.size:
            return float(self._log_density(np.empty((1, 0)))[0]), 0.0
        entries = self.engine.levels.within.size + self.engine.levels.factors.size
        sums, heaviest, count = np.full(_REPLICATES, -np.inf), -np.inf, 0
        start, stop = 0, _FIRST
        while True:
            n_batches = min((stop - start) * entries * _REPLICATES // _BATCH + 1, _REPLICATES)
            batches = np.array_split(range(_REPLICATES), n_batches)
            parts = [self.sample(stop, start, each.tolist()).log_weights for each in batches]
            new = np.concatenate(parts).reshape(_REPLICATES, -1)
            sums = np.logaddexp(sums, special.logsumexp(new, axis=1))
            total, count = special.logsumexp(sums), count + new.size
            heaviest = max(heaviest, float(new.max()))
            # Skewed weights make the spread too small by about the heaviest that are not yet seen.
            spread = np.exp(sums - total).std(ddof=1) * np.sqrt(_REPLICATES)
            error = np.hypot(spread, np.exp(heaviest - total))
            if error <= (_FINE if stop * entries < self._cheap else tolerance) or stop >= _LAST:
                return float(total - np.log(count)), float(error)
            start, stop = stop, 2 * stop

    def sample(self, stop: int, start: int = 0, replicates: Sequence[int] = (0,)) -> Sample:
        """Return a stretch of each replicate's points. They are the same on every run."""
        if not self._prior_scales.size:
            return Sample(np.empty((1, 0)), np.zeros(1))
        points, log_proposal = self._proposal.sample(start, stop, replicates)
        return Sample(points, self._log_density(points) - log_proposal)

    def conditional(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the means (K, p + 1) of theta and, last, mu; covariances over σ²; and squares."""
        # The engine keeps a matrix over the other random factors' effects for each point.
        n_blocks = min(len(points), len(points) * self.engine.levels.within.size // 2**20 + 1)
        blocks = np.array_split(points, n_blocks)
        fits = (self.engine.posterior(*self._settings(each)) for each in blocks)
        parts = zip(*((*fit.coefficients(), fit.squares) for fit in fits), strict=True)
        means, covariances, squares = map(np.concatenate, parts)
        return means, covariances, squares

    def check_noise(self) -> None:
        """Refuse an exact fit, whose evidence is infinite: the squares then fall as 1 / g."""
        points = np.log([[1e8], [1e10]]).repeat(self._prior_scales.size, axis=1)
        before, after = self.engine.integrate(*self._settings(points)).squares
        if not after > before / 50:
            raise ValueError(
                "the terms fit the response exactly, or to five digits, so nothing measures the "
                "noise: leave out the highest term, or look for repeated rows"
            )

    def _settings(self, points: Array) -> tuple[Array, list[Array]]:
        sd = np.exp(points / 2)
        roots: list[Array] = [sd[:, axes, None] * np.eye(len(axes)) for axes in self._random_axes]
        return sd[:, self._fixed_axes], roots

    def _log_density(self, points: Array) -> Array:
        inside = np.clip(points, -_MAX_LOG_G, _MAX_LOG_G)
        with np.errstate(all="ignore"):
            fit = self.engine.integrate(*self._settings(inside))
            values = self._log_likelihood(inside, fit.log_det, fit.squares)
            values += log_prior(points, self._prior_scales).sum(axis=1)
        # Far out, rounding can make a false peak.
        usable = (fit.rounding * self.scales.n < 1) & (points == inside).all(axis=1)
        return np.where(usable & np.isfinite(values), values, -np.inf)

    def _log_likelihood(self, points: Array, log_det: Array, squares: Array) -> Array:
        return self.scales.log_likelihood(np.ones(1), log_det, squares)

    @cached_property
    def _proposal(self) -> Proposal:
        peaks = find_peaks(self._log_density, np.zeros(self._prior_scales.size))
        at_mode = [self.engine.integrate(*self._settings(p.location[None])) for p in peaks]
        if not peaks or at_mode[0].rounding[0] * self.scales.n > _MAX_LOSS:
            raise ValueError(self._failure)
        return Proposal.around(peaks[0], self._log_density)


def _rank(term: Term, layout: Layout, y: Array) -> tuple:
    """Order the random terms first, then by size, then by how much of y and y² they explain."""
    codes = layout.groups[term.group].codes if term.group else np.zeros(len(y), np.intp)
    explained = [
        round(sum((np.bincount(codes, x * column) ** 2).sum() for column in term.columns.T), 4)
        for x in (y / len(y) ** 0.5, y**2 / len(y) ** 0.5)
    ]
    return term.group is None, len(term.variables), term.columns.shape[1], *explained
