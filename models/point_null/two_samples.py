"""The exact result of a two-sample t-test that does not assume equal variances.

Four models are weighed: H0 and H1, each with equal and with unequal variances (Maier et al. 2025,
"Model-averaged Bayesian t tests"). The Bayes factor is that of both H1 against both H0.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.numerics.line import LineDensity
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.point_null.conjugate import log_logit_beta_density
from exactbayes.models.point_null.exact import PointNullExact, hypothesis_probabilities, solve
from exactbayes.models.point_null.integrals import Integrals, LogValue
from exactbayes.models.point_null.noncentral import TIntegrals
from exactbayes.models.point_null.panels import blend
from exactbayes.models.point_null.posterior import Integrated, Parameter
from exactbayes.models.point_null.printing import bayes_factor
from exactbayes.models.point_null.slabs import Region
from exactbayes.models.point_null.unequal_variances import UnequalIntegrals

if TYPE_CHECKING:
    from exactbayes.models.point_null.base import PointNullTest


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TwoSampleExact(PointNullExact):
    """A t-test's result, averaged over what it allows of the variances.

    Attributes
    ----------
    prob_equal_variance
        P(the two variances are equal | data), over both hypotheses.
    """

    prob_equal_variance: float
    _prob_unequal_variance: float
    _equal: PointNullExact | None
    _unequal: PointNullExact
    _unequal_integrals: UnequalIntegrals
    _hypotheses: tuple[tuple[Region, ...], tuple[Region, ...]]

    @property
    def by_variance(self) -> pd.DataFrame:
        """The posterior `probability` of equal and unequal variances, and the test given each."""
        models = {
            "equal": (self.prob_equal_variance, self._equal),
            "unequal": (self._prob_unequal_variance, self._unequal),
        }
        rows = {
            name: (probability, test.log_bf10, bayes_factor(test.log_bf10), test.prob_null)
            for name, (probability, test) in models.items()
            if test is not None
        }
        columns = ["probability", "log_bf10", "bf10", "prob_null"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("variances")

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the two indicators, then delta and the log sd ratio of the model that they name."""
        is_equal = rng.random(size) < self.prob_equal_variance
        is_null = rng.random(size) < self._unequal.prob_null
        delta, ratio = np.empty(size), np.zeros(size)
        for regions, under in zip(self._hypotheses, (is_null, ~is_null), strict=True):
            here = under & ~is_equal
            delta[here], ratio[here] = self._unequal_integrals.draw(regions, int(here.sum()), rng)
        draws = {"delta": delta, "is_null": is_null.astype(np.int64), "log_sd_ratio": ratio}
        if self._equal is None:
            return draws
        for name, values in self._equal.joint_draws(int(is_equal.sum()), rng).items():
            draws[name][is_equal] = values
        return draws | {"is_equal_variance": is_equal.astype(np.int64)}


@dataclass(frozen=True, eq=False)
class AveragedIntegrals(Integrals):
    """Equal and unequal variances, each with prior probability ½."""

    equal: TIntegrals
    unequal: UnequalIntegrals

    @cached_property
    def log_equal_ratio(self) -> float:
        """The log density of the samples' log sd ratio under equal variances: Fisher's z."""
        data = self.unequal
        shapes = (data.n - 1) / 2, (data.n_other - 1) / 2
        return float(
            np.log(2) + log_logit_beta_density(*shapes, np.array(2 * data.sample_log_ratio))
        )

    def log_likelihood_at_null(self) -> float:
        return float(np.logaddexp(*self._at_null) - np.log(2))

    def prior(self, region: Region) -> LineDensity:
        return self.equal.prior(region)

    def posterior(self, region: Region) -> LineDensity:
        lines = self.equal.posterior(region), self.unequal.posterior(region)
        return blend(lines, self._log_shares + [line.log_integral for line in lines])

    def unrestricted_log_bf10(self) -> LogValue | None:
        equal, unequal = self.equal.unrestricted_log_bf10(), self.unequal.unrestricted_log_bf10()
        if equal is None or unequal is None:
            return None
        value = np.logaddexp(*(self._log_shares + np.array([equal.value, unequal.value])))
        rounding = 4 * np.spacing(abs(equal.value))
        return LogValue(value, max(equal.error, unequal.error) + rounding, "quadrature")

    @cached_property
    def _at_null(self) -> Array:
        equal = self.equal.log_likelihood_at_null() + self.log_equal_ratio
        return np.array([equal, self.unequal.log_likelihood_at_null()])

    @property
    def _log_shares(self) -> Array:
        """The log probabilities of equal and unequal variances, given delta = 0 and the data."""
        return special.log_softmax(self._at_null)


def solve_two_samples(
    test: PointNullTest, equal: TIntegrals | None, unequal: UnequalIntegrals
) -> TwoSampleExact:
    """Weigh the hypotheses under unequal variances, and under equal ones too if they are given."""
    overall = given_unequal = solve(test, unequal)
    given_equal, log_odds = None, -np.inf
    if equal is not None:
        both = AveragedIntegrals(equal, unequal)
        overall, given_equal = solve(test, both), solve(test, equal)
        log_odds = given_equal.log_evidence + both.log_equal_ratio - given_unequal.log_evidence
    prob_equal, prob_unequal = map(float, special.expit([log_odds, -log_odds]))
    hypotheses = (test.null_region,), test.alternative_regions
    with np.errstate(divide="ignore"):
        log_weights = np.log(hypothesis_probabilities(given_unequal.log_bf10, test.prior_null))
    ratio = blend([unequal.ratio_posterior(regions) for regions in hypotheses], log_weights)
    marginals = dict(overall.marginals)
    atoms = {} if equal is None else {0.0: prob_equal}
    marginals["log_sd_ratio"] = Parameter(((prob_unequal, Integrated(ratio)),), atoms)
    if equal is not None:
        marginals["is_equal_variance"] = Mixture(
            [0.0, 1.0], 0.0, weights=[prob_unequal, prob_equal]
        )
    shared = {each.name: getattr(overall, each.name) for each in fields(overall)}
    shared["marginals"] = marginals
    return TwoSampleExact(
        **shared,
        prob_equal_variance=prob_equal,
        _prob_unequal_variance=prob_unequal,
        _equal=given_equal,
        _unequal=given_unequal,
        _unequal_integrals=unequal,
        _hypotheses=hypotheses,
    )
