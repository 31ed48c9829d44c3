"""The exact result of a two-sample t-test that does not assume equal variances.

Four models are weighed: H0 and H1, each with equal and with unequal variances (Maier et al. 2025,
"Model-averaged Bayesian t tests"). The Bayes factor is that of both H1 against both H0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.bayes_factors import tabulate
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.point_null.exact.integrals import Integrals
from exactbayes.models.point_null.exact.result import Hypothesis, PointNullExact, average
from exactbayes.models.point_null.exact.t_test import TIntegrals
from exactbayes.models.point_null.exact.unequal_variances import UnequalIntegrals
from exactbayes.models.point_null.settings import Region, SpikeAndSlab


@dataclass(frozen=True)
class EqualIntegrals(TIntegrals):
    """The pooled t-test, as a model of the data that `unequal` describes."""

    unequal: UnequalIntegrals

    def log_likelihood(self, value: Array) -> Array:
        return super().log_likelihood(value) + self.unequal.log_fisher_z(np.zeros(()))

    def draw(self, region: Region, size: int, rng: np.random.Generator) -> Draws:
        unused = self.unequal.ratio_scale * rng.standard_cauchy(size)
        ratio = {"log_sd_ratio_h1": unused, "is_equal_variance": np.ones(size, int)}
        return {**super().draw(region, size, rng), **ratio}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TwoSampleExact(PointNullExact):
    """A t-test's result, averaged over what it allows of the variances."""

    @classmethod
    def of(cls, prior: SpikeAndSlab, models: Sequence[Integrals]) -> Self:
        """Weigh the hypotheses under equal variances, if those are given, and unequal ones."""
        result = super().of(prior, models)
        weighed = result._hypotheses, result._probabilities
        more: dict[str, Any] = {"log_sd_ratio": Lazy(partial(average, _ratio_posterior, *weighed))}
        if len(models) == 2:
            more["is_equal_variance"] = Mixture([0, 1], 0, weights=result._model_weights[::-1])
        return replace(result, marginals={**result.marginals, **more})

    @property
    def prob_equal_variance(self) -> float:
        """P(the two variances are equal | data), over both hypotheses."""
        return float(self._model_weights[:-1].sum())

    @property
    def by_variance(self) -> pd.DataFrame:
        """The posterior `probability` of equal and unequal variances, and the test given each."""
        fits = np.array([each.fit.value for each in self._hypotheses])
        names = pd.Index(["equal", "unequal"][-len(fits) // 2 :], name="variances")
        table = tabulate(names, fits[1::2] - fits[::2], self.prior_null)
        table.insert(0, "probability", self._model_weights)
        return table

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the variables of ``to_pymc()``."""
        draws = dict(super().joint_draws(size, rng))
        draws["log_sd_ratio"] = np.where(draws["is_equal_variance"], 0.0, draws["log_sd_ratio_h1"])
        if "is_equal_variance" not in self.marginals:
            del draws["is_equal_variance"]
        return draws

    @property
    def _model_weights(self) -> Array:
        weights = self._probabilities.reshape(-1, 2).sum(axis=1)
        return weights / weights.sum()

    def _log_likelihood(self, value: Array, draws: Draws) -> Array:
        unequal: Any = self._hypotheses[-1].integrals
        ratio = np.asarray(draws["log_sd_ratio_h1"], float)
        given_unequal = unequal.log_joint(value, ratio)
        if "is_equal_variance" not in self.marginals:
            return given_unequal
        given_equal = super()._log_likelihood(value, draws) + unequal.log_ratio_prior(ratio)
        return np.where(draws["is_equal_variance"], given_equal, given_unequal) - np.log(2)


def _ratio_posterior(hypothesis: Hypothesis) -> Mixture:
    if not isinstance(model := hypothesis.integrals, UnequalIntegrals):
        return Mixture(0.0, 0.0)
    return Mixture.average(list(map(model.ratio_posterior, hypothesis.regions)), hypothesis.weights)
