"""Rows that hold draws against exact marginals."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.inference.checks.z_scores import (
    ROUNDING,
    Row,
    Shape,
    mean_row,
    number_row,
    probability_row,
    square_root,
    worst_of,
)
from exactbayes.inference.nuts.convergence import MIN_ESS
from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array

_NORMAL_GRID = np.linspace(-6, 6, 81)  # as far as a numerical distribution function is reliable
_TAILS = (0.05, 0.95)  # the most extreme levels that 400 effective draws still resolve
_BODY = np.abs(_NORMAL_GRID) < 1.5  # the quantiles between those tails
# Past the first kurtosis, moments lose their power to a few extreme draws, so normal scores join
# them. Past the second, the tails of a numerical reference are too uncertain to use moments at all.
_HEAVY, _VERY_HEAVY = 4.0, 10.0
_LEAST_LEFT = 0.1  # beside an atom: less would leave too few draws to estimate a moment
_ULPS = 4096  # floats; a marginal that spans fewer is a constant, and its spread is rounding
_MOST_ENTRIES = 200  # of a variable without a marginal: its entries share their arithmetic
_INNER = np.abs(_NORMAL_GRID) < 4  # a moment that owes much to what lies outside has no usable sum
_SUM_ERROR, _MOST_OUTSIDE = 0.01, 0.1  # in sds
_SLACK = 1e-3  # between a numerical cdf and its inverse; far below what draws can show


def two_sample_row(values: NDArray, exact: NDArray, effective_draws: float) -> Row:
    """Compare (chain, draw, ...) `values` with (m, ...) exact draws where the cdfs differ most."""
    entries = slice(None, None, -(-exact[0].size // _MOST_ENTRIES))
    values = values.reshape(*values.shape[:2], -1)[..., entries]
    exact = exact.reshape(len(exact), -1)[:, entries].astype(float)
    cuts = np.quantile(exact, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0)
    cuts += _ULPS * np.spacing(np.abs(cuts))  # the two sides round a constant differently
    found = np.array([(values <= cut).mean(axis=(0, 1)) for cut in cuts])
    # Half a draw on each side, since what the exact draws never met need not be impossible.
    shares = np.array([(exact <= cut).sum(axis=0) + 0.5 for cut in cuts]) / (len(exact) + 1)
    gaps = np.abs(np.arcsin(np.sqrt(found)) - np.arcsin(np.sqrt(shares)))
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    size = 1 / (1 / len(exact) + 1 / effective_draws)
    row = probability_row(values[..., worst[1]] <= cuts[worst], shares[worst], size)
    return worst_of(gaps.size, row)


class Reference:
    """An exact marginal, cut into bins at its own quantiles.

    A draw's normal score is that of its bin. The bins' probabilities are exact, so the scores have
    known moments whether the marginal has heavy tails, atoms or only discrete values.
    """

    def __init__(
        self, name: str, marginal: Marginal, effective_draws: float = np.inf, source: str = ""
    ) -> None:
        self.marginal, self.effective_draws, self.source = marginal, effective_draws, source
        self.quantiles = np.asarray(marginal.ppf(special.ndtr(_NORMAL_GRID)), dtype=float)
        if np.isnan(self.quantiles).any():
            raise ValueError(f"the marginal of {name} has NaN quantiles: check its parameters")
        self._rounding = _ULPS * np.spacing(np.abs(np.median(self.quantiles)))
        self.is_constant = np.ptp(self.quantiles) <= self._rounding
        self.edges = np.unique(self.quantiles)
        self.is_smooth = len(self.edges) == len(self.quantiles)
        below = np.maximum.accumulate(np.r_[0.0, np.clip(marginal.cdf(self.edges), 0, 1), 1.0])
        middles = np.clip((below[:-1] + below[1:]) / 2, 1e-12, 1 - 1e-12)
        self.bins = Shape(special.ndtri(middles), np.diff(below))

    def scores(self, values: NDArray) -> Array:
        """Return the centred normal score of each value."""
        return self.bins.points[np.searchsorted(self.edges, values)] - self.bins.mean

    def unit_scores(self, values: NDArray) -> Array:
        """Return standardised scores, interpolated so that they resolve a correlation near 1."""
        smooth = self.is_smooth
        scores = np.interp(values, self.quantiles, _NORMAL_GRID) if smooth else self.scores(values)
        return (scores - scores.mean()) / (scores.std() or 1.0)

    def rows(self, values: NDArray) -> dict[str, Row]:
        """Compare (chain, draw) `values` with the marginal, by statistic."""
        if np.isin(self.edges, (0, 1)).all() and np.isin(values, (0, 1)).all():
            probability = float(self.marginal.mean())
            return {"probability": probability_row(values == 1, probability, self.effective_draws)}
        if self.is_constant:
            level = number_row(float(self.marginal.mean()), values.mean(), self._rounding)
            return {"mean": level, "sd": number_row(0.0, values.std(), self._rounding)}
        shape, mean, sd = self._shape(), float(self.marginal.mean()), float(self.marginal.std())
        kurtosis = shape.kurtosis if np.isfinite(sd) else np.inf
        rows = {}
        # An atom divides the kurtosis by the mass that it leaves, and makes no tail heavier.
        left = 1.0 if self.is_smooth else max(1 - float(self.bins.weights.max()), _LEAST_LEFT)
        if kurtosis * left < _VERY_HEAVY or sd == 0:
            rows["mean"], rows["sd"] = self._moment_rows(values, mean, sd, shape)
        if kurtosis > _HEAVY and sd != 0:
            rows |= self.score_rows(values)
        return rows | {f"{tail:.0%} quantile": self._quantile_row(values, tail) for tail in _TAILS}

    def shape_row(self, values: NDArray) -> Row:
        """Compare the distribution function where it differs most, which moments could hide."""
        if self.is_constant:
            return Row(1.0, 1.0, 0.0, 0.0)
        points, first = np.unique(self.quantiles[_BODY], return_index=True)
        exact = self._mass_up_to(points, special.ndtr(_NORMAL_GRID[_BODY][first]))
        found = np.searchsorted(np.sort(values, axis=None), points, side="right") / values.size
        worst = np.abs(np.arcsin(np.sqrt(found)) - np.arcsin(np.sqrt(exact))).argmax()
        row = probability_row(values <= points[worst], float(exact[worst]), self.effective_draws)
        return worst_of(len(points), row)

    def score_rows(self, values: NDArray) -> dict[str, Row]:
        """Compare location and spread on the scale of normal scores, where both always exist."""
        centred = Shape(self.bins.points - self.bins.mean, self.bins.weights)
        rows = self._moment_rows(self.scores(values), 0.0, centred.sd, centred)
        return dict(zip(("score mean", "score sd"), rows, strict=True))

    def quantile_sum_rows(self) -> dict[str, Row]:
        """Hold the stated mean and sd against sums over the quantiles, where those converge."""
        if np.array_equal(self.edges, (0, 1)):
            sd = np.sqrt(self.bins.weights[:2].prod())
            return {"sd from exact quantiles": number_row(float(self.marginal.std()), sd, _SLACK)}
        if self.is_constant or not self.is_smooth:
            return {}
        shapes = self._shape(), self._shape(_INNER), *(self._shape(np.s_[k::2]) for k in (0, 1))
        whole, inner, even, odd = (np.array([shape.mean, shape.sd]) for shape in shapes)
        outside, sd = np.abs(whole - inner), whole[1]
        if not outside[1] < _MOST_OUTSIDE * sd:
            return {}
        errors = _SUM_ERROR * sd + outside + np.abs(even - odd)
        stated = float(self.marginal.mean()), float(self.marginal.std())
        rows = dict(zip(("mean", "sd"), map(number_row, stated, whole, errors), strict=True))
        if np.isnan(stated[1]):  # whatever has a mean has an sd, if only an infinite one
            rows["sd"] = rows["sd"]._replace(z=np.inf)
        return {
            f"{moment} from exact quantiles": row
            for moment, row in rows.items()
            if np.isfinite(stated[0]) and not np.isinf(row.exact)
        }

    def _shape(self, nodes: slice | NDArray = np.s_[:]) -> Shape:
        weights = np.exp(-(_NORMAL_GRID[nodes] ** 2) / 2)
        return Shape(self.quantiles[nodes], weights / weights.sum())

    def _moment_rows(self, values: NDArray, mean: float, sd: float, shape: Shape) -> list[Row]:
        squares = Shape((shape.points - mean) ** 2, shape.weights)
        # About the draws' own mean, a shift is blamed on the mean alone. For few draws, or for a
        # lumpy marginal whose variance moves with its mean, only the exact centre is valid.
        centre = values.mean() if self.is_smooth and values.size >= MIN_ESS else mean
        return [
            mean_row(values, mean, shape, self.effective_draws),
            square_root(mean_row((values - centre) ** 2, sd**2, squares, self.effective_draws)),
        ]

    def _mass_up_to(self, quantiles: Array, levels: Array) -> Array:
        """Return `levels`, or more at an atom. Taking the cdf's word would hide a wrong ppf."""
        step = 8 * np.spacing(np.abs(quantiles)) + ROUNDING * np.ptp(self.quantiles[_BODY])
        before, at = (self.marginal.cdf(x) for x in (quantiles - step, quantiles))
        holds = (before - _SLACK <= levels) & (levels <= at + _SLACK)
        return np.where(holds, np.clip(at, 0, 1), levels)

    def _quantile_row(self, values: NDArray, level: float) -> Row:
        exact = float(self.marginal.ppf(level))
        mass = float(self._mass_up_to(np.array(exact), np.array(level)))
        below = probability_row(values <= exact, mass, self.effective_draws)
        levels = np.clip([level - below.error, level + below.error], 0, 1)
        low, high = np.interp(special.ndtri(levels), _NORMAL_GRID, self.quantiles)
        estimate = np.quantile(values, level, method="inverted_cdf")
        return Row(exact, float(estimate), float(high - low) / 2, -below.z)
