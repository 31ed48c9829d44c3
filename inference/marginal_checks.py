"""Rows that hold draws against exact marginals and against exact joint draws."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.inference.convergence import MIN_ESS
from exactbayes.inference.z_scores import (
    ROUNDING,
    Row,
    Shape,
    mean_row,
    number_row,
    probability_row,
    square_root,
)
from exactbayes.models.exact import Marginal
from exactbayes.models.protocol import Array

_NORMAL_GRID = np.linspace(-6, 6, 81)
_TAILS = (0.05, 0.95)
# Past the first kurtosis, moments lose their power to a few extreme draws, so normal scores join
# them. Past the second, the tails of a numerical reference are too uncertain to use moments at all.
_HEAVY, _VERY_HEAVY = 4.0, 10.0
_RARE = 20.0  # kurtosis of an indicator with probability near 0.05
_PAIRS_SCREENED, _PAIRS_SHOWN = 10, 3


class Reference:
    """An exact marginal, cut into bins at its own quantiles.

    A draw's normal score is that of its bin. The bins' probabilities are exact, so the scores have
    known moments whether the marginal has heavy tails, atoms or only discrete values.
    """

    def __init__(self, name: str, marginal: Marginal, effective_draws: float = np.inf) -> None:
        self.marginal, self.effective_draws = marginal, effective_draws
        self.quantiles = np.asarray(marginal.ppf(special.ndtr(_NORMAL_GRID)), dtype=float)
        if np.isnan(self.quantiles).any():
            raise ValueError(f"the marginal of {name} has NaN quantiles: check its parameters")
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
        weights = np.exp(-(_NORMAL_GRID**2) / 2)
        shape = Shape(self.quantiles, weights / weights.sum())
        mean, sd = float(self.marginal.mean()), float(self.marginal.std())
        kurtosis = shape.kurtosis if np.isfinite(sd) else np.inf
        rows = {}
        if kurtosis < _VERY_HEAVY or sd == 0:
            rows["mean"], rows["sd"] = self._moment_rows(values, mean, sd, shape)
        if kurtosis > _HEAVY and sd != 0:
            rows |= self.score_rows(values)
        return rows | {f"{tail:.0%} quantile": self._quantile_row(values, tail) for tail in _TAILS}

    def score_rows(self, values: NDArray) -> dict[str, Row]:
        """Compare location and spread on the scale of normal scores, where both always exist."""
        centred = Shape(self.bins.points - self.bins.mean, self.bins.weights)
        rows = self._moment_rows(self.scores(values), 0.0, centred.sd, centred)
        return dict(zip(("score mean", "score sd"), rows, strict=True))

    def _moment_rows(self, values: NDArray, mean: float, sd: float, shape: Shape) -> list[Row]:
        squares = Shape((shape.points - mean) ** 2, shape.weights)
        # About the draws' own mean, a shift is blamed on the mean alone. For few draws, or for a
        # lumpy marginal whose variance moves with its mean, only the exact centre is valid.
        centre = values.mean() if self.is_smooth and values.size >= MIN_ESS else mean
        return [
            mean_row(values, mean, shape, self.effective_draws),
            square_root(mean_row((values - centre) ** 2, sd**2, squares, self.effective_draws)),
        ]

    def _quantile_row(self, values: NDArray, level: float) -> Row:
        exact = float(self.marginal.ppf(level))
        mass = float(np.clip(self.marginal.cdf(exact), 0, 1))
        below = probability_row(values <= exact, mass, self.effective_draws)
        levels = np.clip([level - below.error, level + below.error], 0, 1)
        low, high = np.interp(special.ndtri(levels), _NORMAL_GRID, self.quantiles)
        estimate = np.quantile(values, level, method="inverted_cdf")
        return Row(exact, float(estimate), float(high - low) / 2, -below.z)


def dependence_rows(
    references: Mapping[str, Reference],
    draws: Mapping[str, NDArray],
    exact_draws: Mapping[str, NDArray],
) -> tuple[dict[str, Row], int]:
    """Compare the correlations of normal scores with those of independent exact draws.

    Returns the rows of the pairs that differ most, and the number of pairs looked at.
    """
    names = [n for n, ref in references.items() if n in exact_draws and ref.bins.kurtosis < _RARE]
    if len(names) < 2:
        return {}, 0
    sampled, exact = (
        np.array([references[n].unit_scores(source[n]) for n in names])
        for source in (draws, exact_draws)
    )
    first, second = np.triu_indices(len(names), 1)
    correlation, found = (_correlations(scores)[first, second] for scores in (exact, sampled))
    fisher = np.arctanh(np.clip([correlation, found], ROUNDING - 1, 1 - ROUNDING))
    size = 1 / (1 / exact[0].size + 1 / references[names[0]].effective_draws)
    rows = {}
    for pair in np.argsort(-np.abs(fisher[1] - fisher[0]))[:_PAIRS_SCREENED]:
        both = [first[pair], second[pair]]
        label = " and ".join(names[index] for index in both)
        rows[label] = _correlation_row(sampled[both], exact[both], correlation[pair], size)
    worst = sorted(rows, key=lambda label: -abs(rows[label].z))[:_PAIRS_SHOWN]
    return {label: rows[label] for label in worst}, len(first)


def _correlations(scores: Array) -> Array:
    flat = scores.reshape(len(scores), -1)
    return flat @ flat.T / flat.shape[1]


def _correlation_row(sampled: Array, exact: Array, correlation: float, size: float) -> Row:
    """Test through the correlation's influence function, which is precise even near 1."""
    found, expected = (
        correlation + a * b - correlation * (a**2 + b**2) / 2 for a, b in (sampled, exact)
    )
    # Pooled, the shape includes rare values that one of the two samples happened to miss.
    pooled = Shape.of_sample(np.r_[found.ravel(), expected.ravel()])
    row = mean_row(found, correlation, pooled, size)
    return row if row.error > ROUNDING else number_row(row.exact, row.estimate, row.error)
