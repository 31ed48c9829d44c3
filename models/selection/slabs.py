"""What each slab makes of one subset: its evidence, and the posterior of its scales.

Given the scales, the working coefficients of a subset with triangle R and least-squares fit b are
Student-t with location ``shrink * b`` and scale matrix ``shrink * variance * (R'R)⁻¹``. A conjugate
slab has one such component. The others are integrated over one scale by the trapezoid rule, which
converges geometrically for these analytic, fast-decaying integrands, and give one for each node.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.zellner import g_prior_log_bf, jzs_mixing, zellner_null_log_evidence

_DEPTH = 34.0  # nats below its peak at which an integrand is cut off
_UNSHRUNK = np.full((1, 1), np.inf)  # for a slab whose rows are already in the triangle


class Conditionals(NamedTuple):
    """The components of m subsets; each field broadcasts to (n_nodes, m)."""

    log_evidence: Array
    g: Array  # the slab's variance over the noise's, so that shrink = g / (1 + g)
    variance: Array


class Slab(ABC):
    """A slab's view of subsets, each known by three (m,) statistics from the walk."""

    df: float
    flat_intercept = False  # whether the intercept's variance escapes shrinkage
    unseen_variance = 0.0  # of working coefficients along a direction that no row informs

    @abstractmethod
    def conditionals(self, rank: Array, residual: Array, log_det: Array) -> Conditionals:
        """Return the components of each subset; their evidences add up to that of the subset."""

    def averages(self, rank: Array, residual: Array, log_det: Array) -> list[Array]:
        """Return six (m,) arrays for the subsets.

        They are the log evidence, the mean and variance of `shrink`, and the means of
        ``shrink * variance``, of `variance` and of its square root.
        """
        log_evidence, g, variance = self.conditionals(rank, residual, log_det)
        shrink, lost = 1 / (1 + 1 / g), 1 / (1 + g)
        if len(log_evidence) == 1:
            parts = [log_evidence, shrink, 0 * lost, shrink * variance, variance, np.sqrt(variance)]
            return [np.broadcast_to(part, log_evidence.shape)[0] for part in parts]
        peak = log_evidence.max(axis=0)
        weights = np.exp(log_evidence - peak)
        total = weights.sum(axis=0)
        weights /= total
        # 1 - shrink has the same variance, and keeps its digits when the fit is nearly exact.
        spread = (lost - (weights * lost).sum(axis=0)) ** 2
        parts = [shrink, spread, shrink * variance, variance, np.sqrt(variance)]
        return [peak + np.log(total), *((weights * part).sum(axis=0) for part in parts)]

    def log_noise_densities(self, log_sd: Array, components: NDArray) -> Array:
        """Return the (k, m) log densities of log σ at (k, 1) points, for each component."""
        half = self.df / 2
        log_ratio = np.log(components["variance"]) - 2 * log_sd
        constant = np.log(2) + half * (np.log(half) - 1) - special.gammaln(half)
        return constant + half * (log_ratio - np.expm1(log_ratio))

    def draw_scales(self, components: NDArray, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw g and σ², each (m,), for m components."""
        ratio = self.df / rng.chisquare(self.df, len(components)) if self.df < np.inf else 1.0
        return components["g"], components["variance"] * ratio


@dataclass
class KnownNoiseSlab(Slab):
    """Normal coefficients, with a known noise sd."""

    n: int
    noise_sd: float
    df = np.inf

    def conditionals(self, rank: Array, residual: Array, log_det: Array) -> Conditionals:
        """Return the one normal component of each subset."""
        variance = np.full((1, 1), self.noise_sd**2)
        log_likelihood = -(self.n * np.log(2 * np.pi * variance) + residual / variance) / 2
        return Conditionals(log_likelihood - log_det, _UNSHRUNK, variance)


@dataclass
class InverseGammaSlab(Slab):
    """Normal coefficients that scale with the noise, whose variance is inverse-gamma."""

    n: int
    shape: float
    scale: float

    def __post_init__(self) -> None:
        self.df = 2 * self.shape + self.n

    def conditionals(self, rank: Array, residual: Array, log_det: Array) -> Conditionals:
        """Return the one Student-t component of each subset."""
        constant = special.gammaln(self.df / 2) - special.gammaln(self.shape)
        constant -= self.n / 2 * np.log(2 * np.pi * self.scale)
        log_evidence = constant - log_det - self.df / 2 * np.log1p(residual / (2 * self.scale))
        variance = (2 * self.scale + residual) / self.df
        return Conditionals(log_evidence[None], _UNSHRUNK, variance[None])


@dataclass
class ZellnerSlab(Slab):
    """The g-prior; `total` is the sum of squares about the mean, or zero with no intercept."""

    n: int
    total: float
    g: float
    flat_intercept: bool = True

    def __post_init__(self) -> None:
        self.df = self.n - self.flat_intercept

    def conditionals(self, rank: Array, residual: Array, log_det: Array) -> Conditionals:
        """Return the one Student-t component of each subset."""
        return _given_g(self, np.full((1, 1), self.g), rank, residual)


@dataclass
class MixedSlab(Slab):
    """A slab with a scale to integrate over, which sees a subset only by its rank and residual."""

    n: int
    total: float  # the sum of squares about the prior mean


@dataclass
class JZSSlab(MixedSlab):
    """The g-prior, with g inverse-gamma."""

    scale: float
    flat_intercept: bool = True

    def __post_init__(self) -> None:
        self.df = self.n - self.flat_intercept

    def conditionals(self, rank: Array, residual: Array, log_det: Array) -> Conditionals:
        """Return a Student-t component for each node in log g."""
        mixing, powers = jzs_mixing(self.n, self.scale), (rank - self.flat_intercept + 1) / 2
        # Above its peak the integrand falls as g^-power, and below it as exp(-scale / g).
        beyond = np.maximum(mixing.scale, self.n * self.total / residual.min())
        lowest = np.log(mixing.scale / (3 * powers.max() + 2 * _DEPTH))
        highest = np.log(beyond) + 2 + _DEPTH / powers.min()
        step = _step(powers.max())
        g = np.exp(np.arange(lowest, highest, step))[:, None]
        log_evidence, _, variance = _given_g(self, g, rank, residual)
        return Conditionals(log_evidence + (mixing.logpdf(g) + np.log(g * step)), g, variance)


@dataclass
class UnitInformationSlab(MixedSlab):
    """The default: a g-type covariance scaled by `spread`, and a half-normal noise sd."""

    spread: float
    df = np.inf

    def __post_init__(self) -> None:
        self.unseen_variance = self.n * self.spread**2

    def conditionals(self, rank: Array, residual: Array, log_det: Array) -> Conditionals:
        """Return a normal component for each node in log σ², which each subset places itself."""
        log_ratio, steps = self._nodes(rank, residual)
        ratio = np.exp(log_ratio)
        log_evidence = self._log_joint(log_ratio, rank, residual) + np.log(steps)
        return Conditionals(log_evidence, self.n / ratio, self.spread**2 * ratio)

    def log_noise_densities(self, log_sd: Array, components: NDArray) -> Array:
        """Return the (k, m) log densities of log σ under the subset of each component."""
        log_ratio = 2 * (log_sd - np.log(self.spread))
        log_joint = self._log_joint(log_ratio, components["rank"], components["residual"])
        return np.log(2) + log_joint - components["log_evidence"]

    def draw_scales(self, components: NDArray, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw g and σ² afresh for the subset of each component."""
        # The rule's total does not depend on its offset, so a random one gives continuous draws.
        rank, residual = components["rank"], components["residual"]
        log_ratio, steps = self._nodes(rank, residual)
        log_ratio += steps * rng.uniform(-0.5, 0.5, len(rank))
        scores = self._log_joint(log_ratio, rank, residual) + rng.gumbel(size=log_ratio.shape)
        ratio = np.exp(log_ratio[scores.argmax(axis=0), np.arange(len(rank))])
        return self.n / ratio, self.spread**2 * ratio

    def _nodes(self, rank: Array, residual: Array) -> tuple[Array, Array]:
        """Return (n_nodes, m) values of log(σ² / spread²), and their (m,) spacings."""
        lowest, highest = self._range(rank, residual / self.spread**2)
        widest = (highest - lowest).max() / _step(self.n / 2 + np.sqrt(self.total) / self.spread)
        nodes = np.linspace(lowest, highest, int(widest) + 2)
        return nodes, (highest - lowest) / (len(nodes) - 1)

    def _log_joint(self, log_ratio: Array, rank: Array, residual: Array) -> Array:
        """Return the log density of the data and of log(σ² / spread²)."""
        ratio, unit = np.exp(log_ratio), self.spread**2
        squares = residual / unit / ratio + (self.total - residual) / unit / (ratio + self.n)
        log_det = (self.n - rank) * log_ratio + rank * np.log(ratio + self.n)
        log_prior = (log_ratio - ratio - np.log(2 * np.pi)) / 2
        return log_prior - (squares + log_det + self.n * np.log(2 * np.pi * unit)) / 2

    def _range(self, rank: Array, residual: Array) -> tuple[Array, Array]:
        """Bracket the integrand by its concave part, allowing for all that the rest can add."""
        power = (self.n - rank - 1) / 2
        root = np.sqrt(power**2 + residual)
        mode = np.where(power > 0, residual / (root + np.abs(power)), root - power)
        rest = rank * np.log1p(mode / self.n) + self.total / self.spread**2 / (mode + self.n)
        depth = _DEPTH + rest / 2
        ends = []
        for towards, away in ((residual / mode, mode), (mode, residual / mode)):
            # Newton's method on a convex fall, started beyond the root, stays beyond it.
            reach = np.minimum(np.sqrt(4 * depth / towards), 2 * np.log(2 + 2 * depth / towards))
            for _ in range(5):
                up, down = np.expm1(reach), np.expm1(-reach)
                fall = towards * (up - reach) + away * (down + reach)
                reach -= (fall - 2 * depth) / (towards * up - away * down)
            ends.append(reach)
        return np.log(mode) - ends[0], np.log(mode) + ends[1]


def _given_g(slab: ZellnerSlab | JZSSlab, g: Array, rank: Array, residual: Array) -> Conditionals:
    # With no intercept the formulas are those for one more row, less the intercept's 1/sqrt(n).
    n = slab.n + (not slab.flat_intercept)
    null = zellner_null_log_evidence(slab.total, n) + (not slab.flat_intercept) * np.log(n) / 2
    log_bf = g_prior_log_bf(residual / slab.total, n, rank - slab.flat_intercept, g)
    return Conditionals(null + log_bf, g, (slab.total + g * residual) / ((1 + g) * slab.df))


def _step(curvature: float | np.floating) -> float:
    """Return a step at which the rule errs by 1e-12 on a log-gamma peak of this curvature."""
    return 0.3 / np.sqrt(1 + curvature / 5)
