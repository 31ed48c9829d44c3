"""The exact result of a test: the Bayes factor, what it implies, and the decision.

    P(H0 | data) = π0 L(null) / (π0 L(null) + (1 - π0) ∫ L f),

for the slab f and the prior probability π0. An interval null has the slab, cut to the interval
and renormalised, in place of the point. Each term is averaged over the test's models of the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.bayes_factors import bayes_factor
from exactbayes.models.core.checks import as_positive
from exactbayes.models.core.result import Exact
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.line import LineDensity
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.point_null import printing
from exactbayes.models.point_null.exact.integrals import Integrals, LogValue
from exactbayes.models.point_null.settings import Region, SpikeAndSlab

_HUGE_FIT = 1e6  # beyond it, adding log L(null) back would cancel digits of the evidence


class Decision(NamedTuple):
    """The action with the smaller expected loss; a tie retains the null.

    Attributes
    ----------
    action
        ``"reject"`` or ``"retain"``.
    threshold
        The null is rejected when P(H0 | data) is below this.
    loss_if_rejected, loss_if_retained
        The posterior expected loss of each action.
    """

    action: str
    threshold: float
    loss_if_rejected: float
    loss_if_retained: float


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One model of the data with the slab cut to some regions, integrated on first use."""

    integrals: Integrals
    regions: tuple[Region, ...]
    support: Region

    @cached_property
    def pieces(self) -> list[LineDensity]:
        """The posterior on each region, with its integral."""
        return [self.integrals.posterior(region) for region in self.regions]

    @property
    def weights(self) -> Array:
        """The posterior probability of each region."""
        if len(self.regions) == 1:
            return np.ones(1)
        return special.softmax([piece.log_integral for piece in self.pieces])

    def posterior(self) -> Mixture:
        """Return the parameter's posterior."""
        if self.regions[0].is_point:
            return Mixture(self.regions[0].lower, 0.0)
        return Mixture.average(self.pieces, self.weights)

    @cached_property
    def fit(self) -> LogValue:
        """The log of L / L(null), averaged over the cut slab."""
        if self.regions[0].is_point:
            return LogValue(0.0)
        if self.regions == (self.support,) and (known := self.integrals.unrestricted_log_bf10()):
            return known
        above, below = _total(self.pieces), _total(list(map(self.integrals.prior, self.regions)))
        return LogValue(above.value - below.value, above.error + below.error, "quadrature")

    def log_evidence(self) -> tuple[float, float]:
        """Return the log evidence and its error."""
        integrals, fit = self.integrals, self.fit
        if fit.value > _HUGE_FIT:
            integrals = integrals.relative_to(float(self.posterior().ppf(0.5)))
            fit = Hypothesis(integrals, self.regions, self.support).fit
        rounding = integrals.rounding() + 4 * np.spacing(abs(fit.value))
        return integrals.log_likelihood_at_null() + fit.value, fit.error + rounding


def _total(pieces: list[LineDensity]) -> LogValue:
    logs = np.array([piece.log_integral for piece in pieces])
    total = np.logaddexp.reduce(logs)
    error = np.exp(logs - total) @ [piece.error for piece in pieces]
    return LogValue(total, error + np.spacing(abs(total)))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class HypothesisTestExact(Exact):
    """The posterior of a test. `log_evidence` is that of the mixture of both hypotheses.

    Attributes
    ----------
    log_bf10
        Natural log of p(data | H1) / p(data | H0). Its numerical error is `error` too, plus
        rounding in its last digits.
    prior_null
        P(H0) before the data.
    """

    log_evidence: float
    log_bf10: float
    prior_null: float

    @property
    def log_bf01(self) -> float:
        """The log Bayes factor with the hypotheses swapped."""
        return -self.log_bf10

    @property
    def bf10(self) -> float:
        """The Bayes factor itself: infinite above 1e308, where `log_bf10` is still exact."""
        return bayes_factor(self.log_bf10)

    @property
    def bf01(self) -> float:
        """The Bayes factor with the hypotheses swapped."""
        return bayes_factor(self.log_bf01)

    @property
    def prob_null(self) -> float:
        """P(H0 | data)."""
        return hypothesis_probabilities(self.log_bf10, self.prior_null)[0]

    def estimates(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the parameter under H1, then averaged over H0 and H1, as `summary` does."""
        return printing.estimates(self, prob)

    def decide(self, *, false_rejection: float = 1.0, false_retention: float = 1.0) -> Decision:
        """Choose an action, given the losses of rejecting a true null and retaining a false one."""
        rejection = as_positive("false_rejection", false_rejection)
        retention = as_positive("false_retention", false_retention)
        null, alternative = hypothesis_probabilities(self.log_bf10, self.prior_null)
        if_rejected, if_retained = rejection * null, retention * alternative
        action = "reject" if if_rejected < if_retained else "retain"
        return Decision(action, retention / (rejection + retention), if_rejected, if_retained)

    _estimates = estimates


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PointNullExact(HypothesisTestExact):
    """The posterior of a test of one parameter.

    Attributes
    ----------
    slab
        The parameter's posterior given H1.
    averaged
        Its posterior over both hypotheses; ``averaged.atoms`` holds the mass at a point null.
    """

    slab: Lazy
    averaged: Lazy
    _prior: SpikeAndSlab
    _hypotheses: list[Hypothesis]  # H0 and H1 of the first model, then of the next
    _probabilities: Array  # of each, given the data

    @classmethod
    def of(cls, prior: SpikeAndSlab, models: Sequence[Integrals]) -> Self:
        """Weigh the two hypotheses, averaging over equally probable models of the data."""
        sides = (prior.null,), prior.alternatives
        hypotheses = [Hypothesis(m, each, prior.slab.support) for m in models for each in sides]
        fits = np.reshape([each.fit.value for each in hypotheses], (-1, 2))
        logs, errors = np.reshape([each.log_evidence() for each in hypotheses], (-1, 2, 2)).T
        log_shares = special.log_softmax(logs, axis=1)  # of the models, given H0 and given H1
        log_bf10 = float(np.logaddexp.reduce(log_shares[0] + (fits[:, 1] - fits[:, 0])))
        null, slab = hypothesis_probabilities(log_bf10, prior.prior_null)
        probabilities = (np.exp(log_shares.T) * [null, slab]).ravel()
        log_priors = np.array([[np.log(prior.prior_null)], [np.log1p(-prior.prior_null)]])
        log_evidence = np.logaddexp.reduce((logs + log_priors).ravel()) - np.log(len(models))
        averaged = Lazy(partial(average, Hypothesis.posterior, hypotheses, probabilities))
        given_h1 = hypotheses[1::2], np.exp(log_shares[1])
        return cls(
            marginals={prior.name: averaged, "is_null": Mixture([0, 1], 0, weights=[slab, null])},
            log_evidence=log_evidence,
            method=hypotheses[-1].fit.method,
            error=float(errors.sum(axis=0).max() + np.spacing(abs(log_evidence))),
            log_bf10=log_bf10,
            prior_null=prior.prior_null,
            slab=Lazy(partial(average, Hypothesis.posterior, *given_h1)),
            averaged=averaged,
            _prior=prior,
            _hypotheses=hypotheses,
            _probabilities=probabilities,
        )

    @property
    def slab_prior(self) -> Mixture:
        """The parameter's prior given H1."""
        sides = [cut for k, cut in self._cut_slabs.items() if k]
        return Mixture.average(sides, np.exp(self._log_sides))

    @property
    def null_region(self) -> pd.Series:
        """The ``lower`` and ``upper`` end of the parameter's values under H0."""
        return pd.Series(self._prior.null._asdict(), dtype=float)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the variables of ``to_pymc()``; one that the indicators leave out has its prior."""
        prior, parts, order = self._prior, [], rng.permutation(size)
        counts = rng.multinomial(size, self._probabilities / self._probabilities.sum())
        for each, count in zip(self._hypotheses, counts, strict=True):
            for region, n in zip(each.regions, rng.multinomial(count, each.weights), strict=True):
                index = np.full(n, prior.regions.index(region))
                parts.append({**each.integrals.draw(region, n, rng), "index": index})
        draws = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        value, index = draws.pop("value"), draws.pop("index")
        draws |= {prior.name: value, "is_null": 1 * (index == 0)}
        for k, name in prior.slab_variables.items():
            draws[name] = np.where(index == k, value, self._cut_slabs[k].ppf(rng.random(size)))
        if len(prior.alternatives) == 2:
            unused = rng.random(size) < np.exp(self._log_sides[1])
            draws["is_above"] = np.where(index, index - 1, unused)
        return draws

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) joint log posterior at values of the free variables of ``to_pymc()``."""
        prior, index = self._prior, self._prior.region_index(draws)
        value = np.full(np.shape(index), prior.null.lower)
        total = np.where(index, np.log1p(-self.prior_null), np.log(self.prior_null))
        total += self._log_sides[draws["is_above"] if len(prior.alternatives) == 2 else 0]
        for k, name in prior.slab_variables.items():
            x = np.asarray(draws[name], float)
            log_slab = self._hypotheses[0].integrals.log_slab(x) - self._cut_slabs[k].log_integral
            total += np.where(np.clip(x, *prior.regions[k]) == x, log_slab, -np.inf)
            value = np.where(index == k, x, value)
        return total + self._log_likelihood(value, draws) - self.log_evidence

    def _log_likelihood(self, value: Array, draws: Draws) -> Array:
        """Return the log density of the data and of any other variables, given the parameter."""
        return self._hypotheses[0].integrals.log_likelihood(value)

    @cached_property
    def _cut_slabs(self) -> dict[int, LineDensity]:
        integrals, prior = self._hypotheses[0].integrals, self._prior
        return {k: integrals.prior(prior.regions[k]) for k in prior.slab_variables}

    @property
    def _log_sides(self) -> Array:
        """The log prior probability of each region of H1, given H1."""
        return special.log_softmax([cut.log_integral for k, cut in self._cut_slabs.items() if k])


def average(posterior: Any, hypotheses: Sequence[Hypothesis], weights: Array) -> Mixture:
    """Mix ``posterior(hypothesis)`` over the hypotheses."""
    return Mixture.average([posterior(each) for each in hypotheses], weights)


def hypothesis_probabilities(log_bf10: float, prior_null: float) -> tuple[float, float]:
    """Return P(H0 | data) and P(H1 | data), each with full relative precision."""
    log_odds = special.logit(prior_null) - log_bf10
    return float(special.expit(log_odds)), float(special.expit(-log_odds))
