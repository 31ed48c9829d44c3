"""The binomial likelihood with the logit or the probit link, and the posterior that it gives."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.result import GLMExact
from exactbayes.models.numerics.line import Transform
from exactbayes.models.numerics.mixture import Mixture

_NEAR = 10.0  # sds, within which the normal's tail is as accurate as erfcx, at half the cost


def _logistic_density(eta: Array) -> Array:
    return special.expit(eta) * special.expit(-eta)


def _normal_density(eta: Array) -> Array:
    return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


def _inverse_mills_ratios(distance: Array) -> tuple[Array, Array]:
    """Return the derivative of log Phi at -distance and at +distance, without underflow."""
    density, tail = _normal_density(distance), special.ndtr(-distance)
    if distance.max(initial=0) < _NEAR:
        return density / tail, density / (1 - tail)
    return np.sqrt(2 / np.pi) / special.erfcx(distance / np.sqrt(2)), density / (1 - tail)


class Binomial(Likelihood):
    """What y ~ Binomial(trials, p) has under any link."""

    def constant(self, y: Array, trials: Array) -> Array:
        logs, mixed = np.zeros(len(y)), (y > 0) & (y < trials)
        y, trials = y[mixed], trials[mixed]
        logs[mixed] = -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)
        return logs

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def outcome(self, latents: Sequence[Marginal], shares: Array) -> Mixture:
        return Mixture.bernoulli(np.clip(shares @ [each.mean() for each in latents], 0, 1))


class Logit(Binomial):
    """y ~ Binomial(trials, logistic(eta)), written so that neither tail loses digits."""

    inverse_link = Transform(special.expit, special.logit, _logistic_density)

    def kernel(self, eta: Array, y: Array, trials: Array) -> Array:
        above = np.maximum(eta, 0)
        below = eta - above
        return y * below - (trials - y) * above - trials * np.log1p(np.exp(below - above))

    def derivatives(self, eta: Array, y: Array, trials: Array) -> tuple[Array, Array]:
        odds = np.exp(-np.abs(eta))
        rarer = trials * odds / (1 + odds)  # the expected count of the rarer outcome
        return y - trials * ~np.signbit(eta) + np.copysign(rarer, eta), rarer / (1 + odds)


class Probit(Binomial):
    """y ~ Binomial(trials, Phi(eta)), for the standard normal distribution function Phi."""

    inverse_link = Transform(special.ndtr, special.ndtri, _normal_density)
    usual_scale = 1.5  # Phi(x) is close to logistic(1.7 x), so both links get about the same prior

    def kernel(self, eta: Array, y: Array, trials: Array) -> Array:
        rarer = special.log_ndtr(-np.abs(eta))
        count = np.where(eta < 0, y, trials - y)
        return count * rarer + (trials - count) * np.log1p(-np.exp(rarer))

    def derivatives(self, eta: Array, y: Array, trials: Array) -> tuple[Array, Array]:
        distance, count = np.abs(eta), y + (trials - 2 * y) * ~np.signbit(eta)
        rarer, commoner = _inverse_mills_ratios(distance)
        inward, outward = count * rarer, (trials - count) * commoner
        curvature = inward * np.maximum(rarer - distance, 0) + outward * (commoner + distance)
        return np.copysign(1, eta) * (outward - inward), curvature

    def expected_information(self, eta: Array, trials: Array) -> Array:
        return trials * np.multiply(*_inverse_mills_ratios(np.abs(eta)))


LINKS = {"logit": Logit(), "probit": Probit()}


class LogisticExact(GLMExact):
    """The posterior of the coefficients, which are log odds or probits of the label `success`."""

    @property
    def success(self) -> str:
        """The label whose probability is modelled."""
        return self.fitted_model().success
