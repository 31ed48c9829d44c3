"""The likelihood and the prior of the noise and the ridge penalty, with the coefficients gone.

Coefficients have the covariance ``σ² / penalty`` times a fixed matrix. Given the penalty everything
is in closed form, so at most one scale needs quadrature:

=============================  ====================  ===========================
prior                          penalty               σ² given the penalty
=============================  ====================  ===========================
normal, known noise            σ²                    the penalty
normal, unknown noise          σ², by quadrature     the penalty
normal-inverse-gamma, g-prior  1                     inverse gamma
JZS                            1 / g, by quadrature  inverse gamma
=============================  ====================  ===========================

The data enter through `log_det`, which is log det(Cov(y) / σ²), and `squares`, the least penalised
sum of squares. Array arguments broadcast.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.priors.coefficients import (
    ZELLNER_CONSTANT,
    JZSPrior,
    NormalInverseGamma,
    NormalPrior,
)
from exactbayes.models.priors.linear import LinearPrior, UnitInformationPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma, ScalePrior


@dataclass(frozen=True)
class Scales:
    """Given the penalty, σ² is scaled inverse χ² with `df` and ``noise_variance(...)``.

    Attributes
    ----------
    n
        The number of rows.
    noise
        The known noise sd; or the prior of the sd (of the variance if `on_variance`); or None for
        the improper density 1/σ² of the variance.
    conjugate
        Whether the coefficients' prior sd is proportional to sigma.
    mixing
        The prior of g. Without one, g is 1.
    n_flat
        The number of coefficients with a flat prior.
    """

    n: int
    noise: float | ScalePrior | None
    on_variance: bool = False
    conjugate: bool = False
    mixing: InverseGamma | None = None
    n_flat: int = 0

    @classmethod
    def of(cls, prior: LinearPrior, n: int, has_constant: bool) -> Self:
        """Read a prior whose settings are resolved."""
        match prior:
            case NormalPrior(noise_variance=None):
                return cls(n, prior.noise_sd)
            case NormalPrior(noise_variance=float(variance)):
                return cls(n, variance**0.5)
            case NormalPrior():
                return cls(n, prior.noise_variance, on_variance=True)
            case UnitInformationPrior():
                return cls(n, HalfNormal(prior.spread))
            case NormalInverseGamma():
                noise = InverseGamma(prior.shape, prior.scale)
                return cls(n, noise, on_variance=True, conjugate=True)
        # This prior on g makes the slopes multivariate Cauchy.
        mixing = InverseGamma(0.5, n * prior.scale**2 / 2) if isinstance(prior, JZSPrior) else None
        n_flat = int(has_constant)
        return cls(n, None, on_variance=True, conjugate=True, mixing=mixing, n_flat=n_flat)

    @property
    def arbitrary_constant(self) -> str | None:
        """Name the improper part of the prior, if there is one."""
        if self.noise is not None:
            return None
        return ZELLNER_CONSTANT if self.n_flat else "1/σ² on the noise variance"

    @property
    def known_noise(self) -> bool:
        """Whether sigma is a stated number."""
        return isinstance(self.noise, float)

    @property
    def fixed_penalty(self) -> float | None:
        """The penalty, or None where it is random."""
        if isinstance(self.noise, float):
            return self.noise**2
        return 1.0 if self.conjugate and self.mixing is None else None

    @property
    def df(self) -> float:
        """The degrees of freedom of the coefficients' t distribution; infinite for a normal."""
        return 2 * self._inverse_gamma[0] + self.n - self.n_flat if self.conjugate else np.inf

    @property
    def power(self) -> float:
        """A random penalty is this power of its scale, which is g or sigma."""
        return -1.0 if self.conjugate else 2.0

    def penalty_at(self, log_scale: Array) -> Array:
        """Return the penalty at log g or log sigma."""
        return np.exp(self.power * log_scale)

    def log_prior(self, log_scale: Array) -> Array:
        """Return the prior log density of log g or log sigma."""
        prior = self.mixing or self.noise
        assert isinstance(prior, ScalePrior)
        return prior.logpdf(np.exp(self._stated_power * log_scale)) + self.log_jacobian(log_scale)

    def log_jacobian(self, log_scale: Array) -> Array:
        """Return the log slope in `log_scale` of g, sigma or σ², whichever the prior is for."""
        return self._stated_power * log_scale + np.log(self._stated_power)

    def noise_variance(self, penalty: Array, squares: Array) -> Array:
        """Return the scale of σ² given the penalty."""
        return (2 * self._inverse_gamma[1] + squares) / self.df if self.conjugate else penalty

    def log_likelihood(self, penalty: Array, log_det: Array, squares: Array) -> Array:
        """Return log p(y | penalty)."""
        rows = self.n - self.n_flat
        shared = -(rows * np.log(2 * np.pi) + log_det) / 2
        if not self.conjugate:
            return shared - (rows * np.log(penalty) + squares / penalty) / 2
        (shape, scale), half = self._inverse_gamma, self.df / 2
        before = special.gammaln(shape) - shape * np.log(scale) if shape else 0.0
        return shared + (special.gammaln(half) - before) - half * np.log(scale + squares / 2)

    def log_noise_density(self, log_sd: Array, noise_variance: Array) -> Array:
        """Return the log density of log sigma given the penalty, under a conjugate prior."""
        half, log_ratio = self.df / 2, np.log(noise_variance) - 2 * log_sd
        constant = np.log(2) + half * (np.log(half) - 1) - special.gammaln(half)
        return constant + half * (log_ratio - np.expm1(log_ratio))

    def draw_variance(self, noise_variance: Array, rng: np.random.Generator) -> Array:
        """Draw σ² for each of (m,) values of `noise_variance`."""
        if not self.conjugate:
            return noise_variance
        return noise_variance * self.df / rng.chisquare(self.df, len(noise_variance))

    @property
    def _inverse_gamma(self) -> tuple[float, float]:
        noise = self.noise
        return (noise.shape, noise.scale) if isinstance(noise, InverseGamma) else (0.0, 0.0)

    @property
    def _stated_power(self) -> float:
        return 2.0 if self.on_variance and not self.conjugate else 1.0
