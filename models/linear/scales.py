"""The posterior of the noise and of the ridge penalty, with the coefficients integrated out.

Given the penalty everything is in closed form, so at most one dimension needs quadrature:

=============================  ====================  ===========================
prior                          penalty               σ² given the penalty
=============================  ====================  ===========================
normal, known noise            σ²                    the penalty
normal, unknown noise          σ², by quadrature     the penalty
normal-inverse-gamma, g-prior  1                     inverse gamma
JZS                            1 / g, by quadrature  inverse gamma
=============================  ====================  ===========================
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.hierarchy import Hierarchy
from exactbayes.models.linear.peaks import LOG_RANGE, find_peaks, integrate_peaks
from exactbayes.models.linear.spectrum import Spectrum
from exactbayes.models.numerics.line import LineDensity
from exactbayes.models.priors.scale import InverseGamma, ScalePrior


class Rule(NamedTuple):
    """Penalties and their posterior probabilities, each (K,)."""

    penalties: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Scales:
    """Given the penalty, σ² is scaled inverse χ² with `df` and ``noise_variance(penalty)``."""

    spectrum: Spectrum
    prior: Hierarchy

    def __post_init__(self) -> None:
        if self.prior.noise is None and not self._varies:
            raise ValueError(
                "y is constant or has one row, so the posterior under the improper 1/σ² prior "
                "does not exist: use a proper prior such as NormalInverseGamma"
            )
        exact_fit = self.spectrum.rss == 0 and self.spectrum.rank < self.spectrum.n
        if exact_fit and self._fixed_penalty is None and self._piles_up_at_zero():
            raise ValueError(
                "the predictors fit y exactly, so under this prior the posterior piles up at zero "
                "noise: state the noise, or use a prior such as NormalInverseGamma"
            )

    @cached_property
    def line(self) -> LineDensity | None:
        """The posterior of log sigma, or of log g; None where the penalty is fixed."""
        if self._fixed_penalty is not None:
            return None
        return integrate_peaks(self._log_joint, self._landmarks())

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        if self.line is None:
            return float(self.log_likelihood(self.rule().penalties)[0])
        return self.line.log_integral

    @property
    def df(self) -> float:
        """The degrees of freedom of the coefficients' t distribution; infinite for a normal."""
        if not self.prior.conjugate:
            return np.inf
        return 2 * self._variance_prior[0] + self.spectrum.n - self.spectrum.n_flat

    def penalty_at(self, log_scale: Array) -> Array:
        """Return the penalties at points of `line`."""
        return np.exp(self._power * log_scale)

    def noise_variance(self, penalty: Array) -> Array:
        """Return the scale of σ² at each penalty."""
        if not self.prior.conjugate:
            return penalty
        return (2 * self._variance_prior[1] + self.spectrum.penalised_squares(penalty)) / self.df

    def log_likelihood(self, penalty: Array) -> Array:
        """Return log p(y | penalty) for (K,) penalties."""
        rows = self.spectrum.n - self.spectrum.n_flat
        shared = -(rows * np.log(2 * np.pi) + self.spectrum.log_determinant(penalty)) / 2
        if not self.prior.conjugate:
            squares = self.spectrum.penalised_squares(penalty)
            return shared - (rows * np.log(penalty) + squares / penalty) / 2
        shape, scale = self._variance_prior
        before = special.gammaln(shape) - shape * np.log(scale) if shape else 0.0
        half = self.df / 2
        after = special.gammaln(half) - half * np.log(half * self.noise_variance(penalty))
        return shared + after - before

    def log_density(self, penalty: Array, variance: Array) -> Array:
        """Return the log posterior of the scales as the prior states them: σ or σ², and g."""
        density = np.zeros_like(penalty)
        if self.line is not None:
            prior, power = self._hyperprior
            density += prior.logpdf(penalty ** (power / self._power))
            density += self.log_likelihood(penalty) - self.log_evidence
        if self.prior.conjugate:
            scale = self.df / 2 * self.noise_variance(penalty)
            density += InverseGamma(self.df / 2, 1).logpdf(variance / scale) - np.log(scale)
        return density

    def rule(self) -> Rule:
        """Return the nodes of the quadrature, or the one fixed penalty."""
        if self.line is None:
            return Rule(np.array([self._fixed_penalty]), np.ones(1))
        points, weights = self.line.rule(1e-30)
        return Rule(self.penalty_at(points), weights)

    def fit_at(self, rows: Array, penalty: Array) -> tuple[Array, Array]:
        """Return the mean of ``rows @ beta``, and its variance in units of σ², each (m, K)."""
        rotated = rows @ self.spectrum.basis
        mean = (rows @ self.prior.mean)[:, None] + rotated @ self.spectrum.means(penalty)
        return mean, rotated**2 @ self.spectrum.variances(penalty)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return (size,) draws of the penalty and of σ²."""
        penalty = self.rule().penalties
        if self.line is not None:
            penalty = self.penalty_at(self.line.line_quantile(rng.random(size)))
        variance = self.noise_variance(penalty)
        if self.prior.conjugate:
            variance = variance * self.df / rng.chisquare(self.df, size)
        return np.broadcast_to(penalty, size), np.broadcast_to(variance, size)

    def mode(self) -> tuple[Array, Array]:
        """Return the (1,) penalty and σ² at the joint mode of the PyMC model's free variables."""
        penalty = self.rule().penalties
        if self.line is not None:
            peaks = find_peaks(self._log_profile, self._landmarks(), fall=0.0)
            penalty = self.penalty_at(peaks.places[:1])
        # The density of the coefficients and that of σ² add to the power of σ² in the posterior.
        return penalty, self.noise_variance(penalty) / (1 + (len(self.prior.mean) + 2) / self.df)

    @property
    def _fixed_penalty(self) -> float | None:
        if isinstance(self.prior.noise, float):
            return self.prior.noise**2
        return 1.0 if self.prior.conjugate and self.prior.mixing is None else None

    @property
    def _variance_prior(self) -> tuple[float, float]:
        noise = self.prior.noise
        return (noise.shape, noise.scale) if isinstance(noise, InverseGamma) else (0.0, 0.0)

    @property
    def _varies(self) -> bool:
        signal, n_flat = self.spectrum.signal, self.spectrum.n_flat
        rounding = np.spacing(np.abs(signal[:n_flat])).sum()
        return self.spectrum.rss > 0 or np.linalg.norm(signal[n_flat:]) > rounding

    @property
    def _power(self) -> float:
        """The penalty is this power of the scale on `line`."""
        return -1.0 if self.prior.conjugate else 2.0

    @property
    def _hyperprior(self) -> tuple[ScalePrior, float]:
        """The prior behind a random penalty, and the power of the scale that it is stated for."""
        if self.prior.mixing is not None:
            return self.prior.mixing, 1.0
        assert isinstance(self.prior.noise, ScalePrior)
        return self.prior.noise, 2.0 if self.prior.on_variance else 1.0

    def _log_joint(self, log_scale: Array) -> Array:
        prior, power = self._hyperprior
        log_prior = prior.logpdf(np.exp(power * log_scale)) + power * log_scale + np.log(power)
        return log_prior + self.log_likelihood(self.penalty_at(log_scale))

    def _log_profile(self, log_scale: Array) -> Array:
        """Return, up to a constant, the highest joint density that each scale allows."""
        penalty = self.penalty_at(log_scale)
        variance = self.noise_variance(penalty)
        log_height = -np.log(variance * self.spectrum.variances(penalty)).sum(axis=0) / 2
        if self.prior.conjugate:
            log_height -= np.log(variance)
        return self._log_joint(log_scale) - self._hyperprior[1] * log_scale + log_height

    def _landmarks(self) -> Array:
        """Return log scales beyond which the likelihood only falls."""
        spectrum = self.spectrum
        total = spectrum.rss + spectrum.signal @ spectrum.signal
        squares = np.r_[spectrum.rss / max(spectrum.n, 1), total]
        penalties = np.r_[
            squares / total if self.prior.conjugate else squares, spectrum.strength**2
        ]
        return np.log(penalties[penalties > 0]) / self._power

    def _piles_up_at_zero(self) -> bool:
        towards_zero = -np.sign(self._power) * LOG_RANGE
        with np.errstate(over="ignore"):
            far, nearer = self._log_joint(towards_zero * np.array([1.0, 0.8]))
        return bool(far > nearer - 1)
