"""The posterior of a linear model with one ridge penalty: in closed form, or by one quadrature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import special

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.prior import CoefficientPrior
from exactbayes.models.gaussian_linear.exact.reduction import Reduction
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.gaussian_linear.exact.spectrum import Spectrum, decompose
from exactbayes.models.numerics.line import LineDensity, integrate_log_scale
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.peaks import LOG_RANGE, scan_peaks
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.numerics.thinning import Rule, thinner_rules
from exactbayes.models.priors.linear import LinearPrior

_PROBE_LEVELS = np.array([1e-4, 0.02, 0.3, 0.7, 0.98, 1 - 1e-4])  # the bulk and both tails


@dataclass(frozen=True, eq=False)
class RidgePosterior:
    """Its methods take (K,) penalties, and the points of its rules are penalties."""

    spectrum: Spectrum
    scales: Scales

    def __post_init__(self) -> None:
        if self.scales.noise is None and not self.spectrum.response_varies:
            raise ValueError(
                "y is constant or has one row, so the posterior under the improper 1/σ² prior "
                "does not exist: use a proper prior such as NormalInverseGamma"
            )
        exact_fit = self.spectrum.rss == 0 and self.spectrum.rank < self.scales.n
        if exact_fit and self.scales.fixed_penalty is None and self._piles_up_at_zero():
            raise ValueError(
                "the predictors fit y exactly, so under this prior the posterior piles up at zero "
                "noise: state the noise, or use a prior such as NormalInverseGamma"
            )

    @classmethod
    def of(
        cls,
        reduction: Reduction,
        prior: LinearPrior,
        constant: Array | None,
        stretch: Stretch | None = None,
    ) -> Self:
        """Combine the rows with a resolved prior; `constant` is that of the `Design`."""
        spectrum = decompose(reduction, CoefficientPrior.of(prior, reduction, constant, stretch))
        return cls(spectrum, Scales.of(prior, reduction.n, constant is not None))

    @cached_property
    def line(self) -> LineDensity | None:
        """The posterior of log sigma, or of log g; None where the penalty is fixed."""
        if self.scales.fixed_penalty is not None:
            return None
        return integrate_log_scale(self._log_joint, self._landmarks())

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        if self.line is None:
            return float(self._log_likelihood(self.rule().points)[0])
        return self.line.log_integral

    def rule(self) -> Rule:
        """Return the nodes of the quadrature, or the one fixed penalty."""
        if self.line is None:
            return Rule(np.array([self.scales.fixed_penalty]), np.ones(1))
        points, weights = self.line.rule(1e-30)
        return Rule(self.scales.penalty_at(points), weights)

    def short_rules(self) -> Iterator[Rule]:
        """Yield ever longer rules that agree with the full one, and last of all that one."""
        full = self.rule()
        if self.line is not None:
            # 1 / g is nearly gamma distributed; σ² has heavy tails, but its logarithm has not.
            onto, back = (np.positive, np.positive) if self.scales.conjugate else (np.log, np.exp)
            probes = self.scales.penalty_at(self.line.line_quantile(_PROBE_LEVELS))
            test = partial(self._log_integrals, probes)
            for rule in thinner_rules(
                onto(full.points), full.weights, lambda x, w: test(back(x), w)
            ):
                if len(rule.weights) < len(full.weights):
                    yield Rule(back(rule.points), rule.weights)
        yield full

    def noise_variance(self, penalty: Array) -> Array:
        """Return the scale of σ² at each penalty."""
        return self.scales.noise_variance(penalty, self.spectrum.penalised_squares(penalty))

    def predictive(self, rows: Array, rule: Rule, offset: Array | float = 0.0) -> Predictive:
        """Return the distributions of ``offset + rows @ beta``, without the noise and with it."""
        (penalty, weights), spectrum = rule, self.spectrum
        rotated, noise = rows @ spectrum.basis, self.noise_variance(penalty)
        loc = (offset + rows @ spectrum.centre)[:, None] + rotated @ spectrum.means(penalty)
        leverage = rotated**2 @ spectrum.variances(penalty)
        return Predictive(
            Mixture(loc, np.sqrt(noise * leverage), self.scales.df, weights),
            Mixture(loc, np.sqrt(noise * (leverage + 1)), self.scales.df, weights),
        )

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Draw beta (size, p), σ² (size,) and the penalty (size,)."""
        spectrum, penalty = self.spectrum, self.rule().points
        if self.line is not None:
            penalty = self.scales.penalty_at(self.line.line_quantile(rng.random(size)))
        variance = self.scales.draw_variance(self.noise_variance(penalty) * np.ones(size), rng)
        w = rng.standard_normal((len(spectrum.centre), size))
        w *= np.sqrt(variance * spectrum.variances(penalty))
        w += spectrum.means(penalty)
        return spectrum.centre + w.T @ spectrum.basis.T, variance, penalty * np.ones(size)

    def log_density(self, beta: Array, variance: Array, penalty: Array) -> Array:
        """Return the (m,) log posterior of beta and of the scales as stated: σ or σ², and g."""
        spectrum, scales = self.spectrum, self.scales
        w = np.linalg.solve(spectrum.basis, (beta - spectrum.centre).T)
        variances = variance * spectrum.variances(penalty)
        terms = (w - spectrum.means(penalty)) ** 2 / variances + np.log(2 * np.pi * variances)
        density = -terms.sum(axis=0) / 2 - np.linalg.slogdet(spectrum.basis).logabsdet
        if self.line is not None:
            log_scale = np.log(penalty) / scales.power
            density += self._log_joint(log_scale) - self.log_evidence
            density -= scales.log_jacobian(log_scale)
        if scales.conjugate:
            density += scales.log_noise_density(np.log(variance) / 2, self.noise_variance(penalty))
            density -= np.log(2 * variance)
        return density

    @cached_property
    def mode(self) -> tuple[Array, Array]:
        """beta (p,) and σ² (1,) where `log_density` is highest."""
        spectrum, penalty = self.spectrum, self.rule().points
        if self.line is not None:
            places, _, _ = scan_peaks(self._log_profile, self._landmarks(), fall=0.0)
            penalty = self.scales.penalty_at(places[:1])
        beta = spectrum.centre + spectrum.basis @ spectrum.means(penalty)[:, 0]
        # The density of the coefficients and that of σ² add to the power of σ² in the posterior.
        return beta, self.noise_variance(penalty) / (1 + (len(beta) + 2) / self.scales.df)

    def _log_likelihood(self, penalty: Array) -> Array:
        log_det = self.spectrum.log_determinant(penalty)
        return self.scales.log_likelihood(
            penalty, log_det, self.spectrum.penalised_squares(penalty)
        )

    def _log_joint(self, log_scale: Array) -> Array:
        penalty = self.scales.penalty_at(log_scale)
        return self.scales.log_prior(log_scale) + self._log_likelihood(penalty)

    def _log_profile(self, log_scale: Array) -> Array:
        """Return, up to a constant, the highest joint density that each scale allows."""
        penalty = self.scales.penalty_at(log_scale)
        variance = self.noise_variance(penalty)
        log_height = -np.log(variance * self.spectrum.variances(penalty)).sum(axis=0) / 2
        if self.scales.conjugate:
            log_height -= np.log(variance)
        return self._log_joint(log_scale) - self.scales.log_jacobian(log_scale) + log_height

    def _log_integrals(self, probes: Array, penalties: Array, weights: Array) -> Array:
        """Integrate σ², and the density of beta and a row's noise at each probe's typical point.

        Any marginal varies more slowly with the penalty than these do.
        """
        both = np.r_[probes, penalties]
        means = np.vstack([self.spectrum.means(both), np.zeros_like(both)])
        variances = np.vstack([self.spectrum.variances(both), np.ones_like(both)])
        variances *= self.noise_variance(both)
        nodes, logs = slice(len(probes), None), [np.log(variances[-1, len(probes) :])]
        for j in range(len(probes)):
            squares = (means[:, nodes] - means[:, [j]]) ** 2 + variances[:, [j]]
            terms = squares / variances[:, nodes] + np.log(variances[:, nodes] / variances[:, [j]])
            logs.append(-terms.sum(axis=0) / 2)
        return special.logsumexp(logs, b=weights, axis=1)

    def _landmarks(self) -> Array:
        """Return log scales beyond which the likelihood only falls."""
        spectrum = self.spectrum
        total = spectrum.rss + spectrum.signal @ spectrum.signal
        squares = np.r_[spectrum.rss / max(self.scales.n, 1), total]
        unit = total if self.scales.conjugate else 1.0
        penalties = np.r_[squares / unit, spectrum.strength**2]
        return np.log(penalties[penalties > 0]) / self.scales.power

    def _piles_up_at_zero(self) -> bool:
        towards_zero = -np.sign(self.scales.power) * LOG_RANGE
        with np.errstate(over="ignore"):
            far, nearer = self._log_joint(towards_zero * np.array([1.0, 0.8]))
        return bool(far > nearer - 1)
