"""The optimal bridge (Meng and Wong 1996) between draws from a density and from a proposal.

Importance sampling needs the proposal to cover the density's tails. With draws from both, the two
need only overlap. The standard error is that of Frühwirth-Schnatter (2004).
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from exactbayes.inference.marginal_likelihood.modes.peaks import AtPoints, LaplacePeak
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture, fit_proposal
from exactbayes.inference.nuts.convergence import effective_size
from exactbayes.models.core.types import Array

_BATCH = 2**19  # numbers held at once
_SEARCHED = 200  # dimensions, beyond which the draws are too few to show clusters or curves
_MANY_CHAINS = 50  # their spread then gives a standard error to within a tenth


class Bridge:
    """Fits a proposal to the first half of each chain, and bridges from the second half.

    Using the same draws for both would bias the estimate downwards. `chains` is
    (chain, draw, dim), and `log_density` never returns NaN.
    """

    def __init__(
        self,
        log_density: AtPoints,
        chains: Array,
        layout: FlowLayout,
        gradient: AtPoints | None = None,
    ) -> None:
        n_chains, n_draws, dim = chains.shape
        early, late = (half.reshape(-1, dim) for half in np.split(chains, [n_draws // 2], axis=1))
        self._log_density = log_density
        self.proposal = fit_proposal(early, np.ones(len(early)), layout, dim <= _SEARCHED)
        if gradient and (normal := _normal_from_slopes(early, gradient(early))):
            self.proposal = max(self.proposal, normal, key=lambda x: x.log_density(late).mean())
        self.given = self._log_weights(late).reshape(n_chains, -1)
        self.drawn = np.empty(0)

    def estimate(self, size: int, rng: np.random.Generator) -> tuple[float, float]:
        """Bring the number of draws from the proposal up to `size`, and estimate."""
        rows = max(1, _BATCH // self.proposal.dim)
        batches = [min(rows, size - start) for start in range(len(self.drawn), size, rows)]
        added = [self._log_weights(self.proposal.draw(n, rng)) for n in batches]
        self.drawn = np.concatenate([self.drawn, *added])
        return solve_bridge(self.given, self.drawn)

    def _log_weights(self, points: Array) -> Array:
        log_density = self._log_density(points)
        log_weights = log_density - self.proposal.log_density(points)
        return np.where(log_density > -np.inf, log_weights, -np.inf)


def _normal_from_slopes(points: Array, slopes: Array) -> FlowMixture | None:
    """Fit the normal whose gradient is closest to the density's at the points (Hyvärinen 2005).

    The noise in a sample covariance costs dim² / 4m nats. In this one it cancels, as far as the
    density is normal: the precision P solves P cov(points) P = cov(slopes).
    """
    if not np.isfinite(slopes).all():
        return None
    root = np.linalg.qr(points - (centre := points.mean(axis=0)), mode="r")
    values, vectors = np.linalg.eigh(np.cov((slopes @ root.T).T) * (len(points) - 1))
    normal = LaplacePeak(centre, (vectors / values**0.25).T @ root, np.nan, False)
    return normal.as_proposal() if values.min() > 0 and root.diagonal().all() else None


def solve_bridge(given: Array, drawn: Array) -> tuple[float, float]:
    """Return the log integral that solves the fixed-point equation, and its standard error.

    `given`, (chain, draw), and `drawn` are the log weights of draws from the density and from the
    proposal.
    """
    every = np.append(given, drawn)
    if not (finite := every[np.isfinite(every)]).size:
        return np.nan, np.inf
    n_given = min(given.size, effective_size(expit(given - np.median(finite))))
    log_odds = np.log(n_given / drawn.size)

    def terms(log_value: float) -> tuple[Array, Array]:
        return expit(log_value - given - log_odds), expit(drawn - log_value + log_odds)

    def balance(log_value: float) -> float:
        from_given, from_drawn = terms(log_value)
        return float(from_drawn.sum() - n_given * from_given.mean())

    low, high = np.maximum(finite.min(), finite.max() - 1e6) - 50, finite.max() + 50
    if not balance(low) > 0 > balance(high):  # the two sets of draws do not overlap at all
        return np.nan, np.inf
    log_value = brentq(balance, low, high, xtol=1e-9)
    from_given, from_drawn = terms(log_value)
    variance = from_drawn.var() / from_drawn.mean() ** 2 / drawn.size
    variance += _variance_of_mean(from_given) / from_given.mean() ** 2
    return log_value, float(np.sqrt(variance))


def _variance_of_mean(values: Array) -> float:
    """Many chains show it directly; when they are short, their ESS overlooks slow memory."""
    if len(values) >= _MANY_CHAINS:
        return float(values.mean(axis=1).var(ddof=1)) / len(values)
    return float(values.var()) / effective_size(values)
