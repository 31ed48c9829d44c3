"""The exact result of a test: the Bayes factor, what it implies, and the decision.

    P(H0 | data) = π0 L(null) / (π0 L(null) + (1 - π0) ∫ L f),

for the slab f and the prior probability π0. An interval null has the slab, cut to the interval
and renormalised, in place of the point.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import as_positive
from exactbayes.models.core.exact import Exact
from exactbayes.models.core.protocol import Draws
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.point_null import printing
from exactbayes.models.point_null.integrals import Integrals, LogValue
from exactbayes.models.point_null.posterior import Parameter, Posterior
from exactbayes.models.point_null.slabs import Region

if TYPE_CHECKING:
    from exactbayes.models.point_null.base import PointNullTest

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


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PointNullExact(Exact):
    """The posterior of a test. `log_evidence` is that of the mixture of both hypotheses.

    Attributes
    ----------
    log_bf10
        Natural log of p(data | H1) / p(data | H0). Its numerical error is `error` too, plus
        rounding in its last digits.
    prior_null
        P(H0) before the data.
    slab
        The parameter's posterior given H1.
    averaged
        Its posterior over both hypotheses; ``averaged.atoms`` holds the mass at a point null.
    """

    log_evidence: float
    log_bf10: float
    prior_null: float
    slab: Parameter
    averaged: Parameter
    _parameter: str
    _under_null: Parameter | float

    @property
    def log_bf01(self) -> float:
        """The log Bayes factor with the hypotheses swapped."""
        return -self.log_bf10

    @property
    def bf10(self) -> float:
        """The Bayes factor itself: infinite above 1e308, where `log_bf10` is still exact."""
        return printing.bayes_factor(self.log_bf10)

    @property
    def bf01(self) -> float:
        """The Bayes factor with the hypotheses swapped."""
        return printing.bayes_factor(self.log_bf01)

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

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the indicator, then the parameter under the hypothesis that it names."""
        is_null, level = rng.random(size) < self.prob_null, rng.random(size)
        values, null = np.empty(size), self._under_null
        values[is_null] = null.ppf(level[is_null]) if isinstance(null, Parameter) else null
        values[~is_null] = self.slab.ppf(level[~is_null])
        return {self._parameter: values, "is_null": is_null.astype(np.int64)}

    def __repr__(self) -> str:
        return printing.describe_result(self)


def solve(test: PointNullTest, integrals: Integrals) -> PointNullExact:
    """Weigh the two hypotheses of a test."""
    null = test.null_region
    under_null = Posterior(integrals, (null,))
    under_slab = Posterior(integrals, test.alternative_regions)
    null_fit, slab_fit = _fit(under_null, test.support), _fit(under_slab, test.support)
    log_bf10 = float(slab_fit.value - null_fit.value)
    prob_null, prob_slab = hypothesis_probabilities(log_bf10, test.prior_null)
    if null.is_point:
        averaged = Parameter(((prob_slab, under_slab),), {null.lower: prob_null})
    else:
        averaged = Parameter(((prob_slab, under_slab), (prob_null, under_null)), {})
    null_evidence = _log_evidence(under_null, null_fit, test.support)
    slab_evidence = _log_evidence(under_slab, slab_fit, test.support)
    log_evidence = np.logaddexp(
        np.log(test.prior_null) + null_evidence.value,
        np.log1p(-test.prior_null) + slab_evidence.value,
    )
    return PointNullExact(
        marginals={
            test.parameter: averaged,
            "is_null": Mixture([0.0, 1.0], 0.0, weights=[prob_slab, prob_null]),
        },
        log_evidence=log_evidence,
        method=slab_fit.method,
        error=float(null_evidence.error + slab_evidence.error + np.spacing(abs(log_evidence))),
        log_bf10=log_bf10,
        prior_null=test.prior_null,
        slab=Parameter(((1.0, under_slab),), {}),
        averaged=averaged,
        _parameter=test.parameter,
        _under_null=null.lower if null.is_point else Parameter(((1.0, under_null),), {}),
    )


def _fit(posterior: Posterior, support: Region) -> LogValue:
    """Return the log of L / L(null), averaged over the slab on the posterior's regions."""
    if posterior.regions[0].is_point:
        return LogValue(0.0)
    shortcut = posterior.regions == (support,) and posterior.integrals.unrestricted_log_bf10()
    return shortcut or _fit_by_quadrature(posterior)


def _fit_by_quadrature(posterior: Posterior) -> LogValue:
    priors = [posterior.integrals.prior(region) for region in posterior.regions]
    value = error = 0.0
    for sign, pieces in (1, posterior.pieces), (-1, priors):
        logs = np.array([piece.log_integral for piece in pieces])
        total = np.logaddexp.reduce(logs)
        value += sign * total
        error += np.exp(logs - total) @ [piece.error for piece in pieces] + np.spacing(abs(total))
    return LogValue(value, error, "quadrature")


def _log_evidence(posterior: Posterior, fit: LogValue, support: Region) -> LogValue:
    """Return the log evidence of one hypothesis."""
    integrals = posterior.integrals
    if fit.value > _HUGE_FIT:
        integrals = integrals.relative_to(float(Parameter(((1.0, posterior),), {}).ppf(0.5)))
        fit = _fit(Posterior(integrals, posterior.regions), support)
    rounding = integrals.rounding() + 4 * np.spacing(abs(fit.value))
    return LogValue(integrals.log_likelihood_at_null() + fit.value, fit.error + rounding)


def hypothesis_probabilities(log_bf10: float, prior_null: float) -> tuple[float, float]:
    """Return P(H0 | data) and P(H1 | data), each with full relative precision."""
    log_odds = special.logit(prior_null) - log_bf10
    return float(special.expit(log_odds)), float(special.expit(-log_odds))
