"""The posterior of the fixed effects, in one model or averaged over several: a mixture of t's."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.anova.exact.integral import ModelIntegral
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.distributions import InverseChi
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import thin_mixture

_KEPT = 256  # components that keep a marginal's distribution function to about 1e-5


@dataclass(frozen=True, eq=False)
class Posterior:
    """K components over all the p fixed effects and, last, mu, in the units of the response.

    Attributes
    ----------
    weights, means, covariances
        (K,), (K, p + 1), and (K, p + 1, p + 1) in units of σ². A term that is out has zeros.
    spreads, df
        In each component, σ is the (K,) `spreads` over a chi variate with `df` degrees of freedom.
    """

    weights: Array
    means: Array
    covariances: Array
    spreads: Array
    df: float

    @classmethod
    def of(
        cls, integral: ModelIntegral, size: int, kept: NDArray[np.bool_], origin: float, unit: float
    ) -> Self:
        """Take `size` values of the g's of one model, whose columns the (p + 1,) `kept` marks."""
        points, log_weights = integral.sample(size)
        weights = special.softmax(log_weights)
        points, weights = points[weights > 1e-12], weights[weights > 1e-12]
        mean, covariance, squares = integral.conditional(points)
        means = np.zeros((len(mean), len(kept)))
        covariances = np.zeros((len(mean), len(kept), len(kept)))
        means[:, kept], covariances[:, *np.ix_(kept, kept)] = unit * mean, covariance
        means[:, -1] += origin
        return cls(weights, means, covariances, unit * np.sqrt(squares), integral.scales.df)

    @classmethod
    def average(cls, members: list[Self], probabilities: Array) -> Self:
        """Pool several models."""
        shares = zip(members, probabilities, strict=True)
        parts = [(x.weights * p, x.means, x.covariances, x.spreads) for x, p in shares]
        weights, means, covariances, spreads = map(np.concatenate, zip(*parts, strict=True))
        return cls(weights / weights.sum(), means, covariances, spreads, members[0].df)

    def sigma(self) -> Mixture:
        """Return the marginal of the noise sd."""
        widths = self.spreads / np.sqrt(2 * self.df)  # in proportion to each component's sd
        spreads, _, weights = thin_mixture(self.spreads, widths, self.weights, _KEPT)
        return Mixture.of(InverseChi(self.df, spreads), weights)

    def marginal(self, combination: Array) -> Mixture:
        """Return the marginal of a (p + 1,) combination that is not exactly zero in any model."""
        used = np.flatnonzero(combination)
        inner, weights = self.covariances[:, *np.ix_(used, used)], combination[used]
        scales = self.spreads * np.sqrt(inner @ weights @ weights / self.df)
        loc, scale, mass = thin_mixture(self.means @ combination, scales, self.weights, _KEPT)
        return Mixture(loc, scale, self.df, mass)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coefficients (size, p + 1) and σ (size,), in a model that has every term."""
        picks = rng.choice(len(self.weights), size, p=self.weights / self.weights.sum())
        sigma = self.spreads[picks] / np.sqrt(rng.chisquare(self.df, size))
        noise = rng.standard_normal((size, self.means.shape[1]))
        roots = np.linalg.cholesky(self.covariances)
        for start in range(0, size, len(roots)):  # so as never to hold more roots than these
            rows = slice(start, start + len(roots))
            noise[rows] = np.matvec(roots[picks[rows]], noise[rows])
        return self.means[picks] + sigma[:, None] * noise, sigma
