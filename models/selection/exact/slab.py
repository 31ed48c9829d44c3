"""What the slab makes of each subset: its evidence, and the posterior of its scales.

Given the scales, the working coefficients of a subset with triangle R and least-squares fit b are
Student-t with location ``shrink * b`` and scale matrix ``shrink * variance * (R'R)⁻¹``. A fixed
penalty gives one such component. A random one is integrated by the trapezoid rule, which converges
geometrically for these analytic, fast-decaying integrands, and gives a component for each node.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.scales import Scales

_DEPTH = 34.0  # nats below its peak at which an integrand is lost in rounding, and is cut off

type Fit = Any  # records, or a dict of (m,) arrays, with "rank", "residual" and "log_det"


class Conditionals(NamedTuple):
    """The components of m subsets; each field broadcasts to (n_nodes, m)."""

    log_evidence: Array
    g: Array  # the slab's variance over the noise's, so that shrink = g / (1 + g)
    variance: Array


@dataclass(frozen=True)
class Slab:
    """A prior's view of m subsets, each known by its rank, residual and log determinant.

    Attributes
    ----------
    multiple
        The multiple of (X'X)⁻¹ that is the covariance. It is infinite for a stated prior, whose
        rows are already in the triangle and leave nothing to shrink.
    total
        The sum of squares about the prior mean.
    """

    scales: Scales
    multiple: float = np.inf
    total: float = np.nan

    @property
    def has_nodes(self) -> bool:
        """Whether a scale is integrated numerically."""
        return self.scales.fixed_penalty is None

    @property
    def unseen_variance(self) -> float:
        """The variance of working coefficients along a direction that no row informs."""
        return self.multiple if self._random_sigma else 0.0

    def conditionals(self, subsets: Fit, least: Array | None = None) -> Conditionals:
        """Return the components of each subset; their evidences add up to that of the subset.

        With `least`, the nodes also serve leaving out a row, whose loss may bring the residuals
        down to those (m,) values and make the tail of g heavier.
        """
        if not self.has_nodes:
            return self._given(np.full((1, 1), self.scales.fixed_penalty), subsets)
        return self._at_nodes(*self._nodes(subsets, least), subsets)

    def averages(self, subsets: Fit) -> list[Array]:
        """Return six (m,) arrays for the subsets.

        They are the log evidence, the mean and variance of `shrink`, and the means of
        ``shrink * variance``, of `variance` and of its square root.
        """
        log_evidence, g, variance = self.conditionals(subsets)
        shrink, lost = 1 / (1 + 1 / g), 1 / (1 + g)
        noise = [shrink * variance, variance, np.sqrt(variance)]
        if not self.has_nodes:
            return [part[0] for part in np.broadcast_arrays(log_evidence, shrink, 0 * lost, *noise)]
        peak = log_evidence.max(axis=0)
        weights = np.exp(log_evidence - peak)
        total = weights.sum(axis=0)
        weights /= total
        # 1 - shrink has the same variance, and keeps its digits when the fit is nearly exact.
        spread = (lost - (weights * lost).sum(axis=0)) ** 2
        means = ((weights * x).sum(axis=0) for x in [shrink, spread, *noise])
        return [peak + np.log(total), *means]

    def formula(self, most: int, least: float) -> Array:
        """Return (n_nodes, 6) numbers a to f, for ranks up to `most` and residuals from `least`.

        With ``s = c + d * residual``, the log density of the data and the node is, but for a
        constant, ``a - b * rank - log_det - e * log(s) - f * s``.
        """
        scales, penalty = self.scales, np.array([self.scales.fixed_penalty])
        a: Any = 0.0
        if self.has_nodes:
            ranks, residuals = np.meshgrid([scales.n_flat, most], [least, self.total])
            nodes, steps = self._nodes({"rank": ranks.ravel(), "residual": residuals.ravel()}, None)
            log_scale = np.arange(nodes.min(), nodes.max(), np.min(steps))
            penalty, a = scales.penalty_at(log_scale), scales.log_prior(log_scale)
        g = self.multiple / penalty
        b, c = (np.log1p(g) / 2, self.total / (1 + g)) if self.multiple < np.inf else (0.0, 0.0)
        tail: list[Any]
        if scales.conjugate:
            c = c + scales.df * scales.noise_variance(penalty, 0 * penalty)
            tail = [scales.df / 2, 0]
        else:
            a, tail = a - scales.n / 2 * np.log(penalty), [0, 1 / (2 * penalty)]
        a = a + b * scales.n_flat
        return np.column_stack(np.broadcast_arrays(a, b, c, 1 / (1 + 1 / g), *tail))

    def log_noise_densities(self, log_sd: Array, components: Fit) -> Array:
        """Return the (k, m) log densities of log σ at (k, 1) points, for each component."""
        if self.scales.conjugate:
            return self.scales.log_noise_density(log_sd, components["variance"])
        return self._at_nodes(log_sd, 1.0, components).log_evidence - components["log_evidence"]

    def draw_scales(self, components: Fit, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw g and σ², each (m,), for m components."""
        if not self._random_sigma:
            return components["g"], self.scales.draw_variance(components["variance"], rng)
        # The rule's total does not depend on its offset, so a random one gives continuous draws.
        nodes, steps = self._nodes(components, None)
        nodes += steps * rng.uniform(-0.5, 0.5, len(components))
        log_evidence, g, variance = self._at_nodes(nodes, steps, components)
        best = (log_evidence + rng.gumbel(size=nodes.shape)).argmax(axis=0)
        chosen = best, range(len(components))
        return g[chosen], variance[chosen]

    @property
    def _random_sigma(self) -> bool:
        return self.has_nodes and not self.scales.conjugate

    def _given(self, penalty: Array, subsets: Fit) -> Conditionals:
        scales, g = self.scales, self.multiple / penalty
        squares, log_det = subsets["residual"][None], 2 * subsets["log_det"][None]
        if self.multiple < np.inf:  # the prior shrinks every direction of the fit alike
            squares = squares + (self.total - squares) / (1 + g)
            shrunk = subsets["rank"] - scales.n_flat
            log_det = shrunk * np.log1p(g) + scales.n_flat * np.log(scales.n)
        log_likelihood = scales.log_likelihood(penalty, log_det, squares)
        return Conditionals(log_likelihood, g, scales.noise_variance(penalty, squares))

    def _at_nodes(self, log_scale: Array, steps: Array | float, subsets: Fit) -> Conditionals:
        log_likelihood, g, variance = self._given(self.scales.penalty_at(log_scale), subsets)
        log_likelihood += self.scales.log_prior(log_scale) + np.log(steps)
        return Conditionals(log_likelihood, g, variance)

    def _nodes(self, subsets: Fit, least: Array | None) -> tuple[Array, Array | float]:
        """Return (n_nodes, 1) values of log g, or (n_nodes, m) of log σ, and their spacings."""
        n, rank, residual = self.scales.n, subsets["rank"], subsets["residual"]
        if mixing := self.scales.mixing:
            # Above its peak the integrand falls as g^-power, and below it as exp(-scale / g).
            powers = (rank - self.scales.n_flat + 1) / 2
            beyond = max(
                mixing.scale, n * self.total / (residual if least is None else least).min()
            )
            lowest = np.log(mixing.scale / (3 * powers.max() + 2 * _DEPTH))
            slowest = powers.min() if least is None else max(powers.min() - 1.5, 0.5)
            highest, step = np.log(beyond) + 2 + _DEPTH / slowest, _step(powers.max())
            return np.arange(lowest, highest, step)[:, None], step
        unit = self.scales.noise.sd**2  # type: ignore[union-attr]  # the default prior's spread
        total, multiple = self.total / unit, self.multiple / unit
        lowest, highest = _log_variance_range(n, rank, residual / unit, total, multiple)
        if least is not None:
            lowest = np.minimum(
                lowest, _log_variance_range(n, rank, least / unit, total, multiple)[0]
            )
        count = int((highest - lowest).max() / _step(n / 2 + np.sqrt(total))) + 2
        nodes = (np.linspace(lowest, highest, count) + np.log(unit)) / 2
        return nodes, (highest - lowest) / (2 * count - 2)


def _log_variance_range(
    n: int, rank: Array, residual: Array, total: float, multiple: float
) -> tuple[Array, Array]:
    """Bracket the posterior of log σ² under the default prior with a spread of one.

    The bracket is that of the integrand's concave part, allowing for all that the rest can add.
    """
    power = (n - rank - 1) / 2
    root = np.sqrt(power**2 + residual)
    mode = np.where(power > 0, residual / (root + np.abs(power)), root - power)
    depth = _DEPTH + (rank * np.log1p(mode / multiple) + total / (mode + multiple)) / 2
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


def _step(curvature: float | np.floating) -> float:
    """Return a step at which the rule errs by 1e-12 on a log-gamma peak of this curvature."""
    return 0.3 / np.sqrt(1 + curvature / 5)
