"""Poisson and negative binomial regressions of the same counts, weighed by their evidence."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.counts.model import NegativeBinomialRegression, PoissonRegression
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.questions.sensitivity import EvidenceByScale, against_null, by_scale


class WeighedFamilies:
    """Regressions with one design and equal prior probabilities, by name.

    Attributes
    ----------
    results
        Each one's exact result.
    table
        Each one's ``log_evidence``, its ``error``, and the posterior ``probability``.
    best
        The name of the most probable.
    """

    def __init__(
        self, models: Mapping[str, PoissonRegression | NegativeBinomialRegression]
    ) -> None:
        self.models, self.design = models, next(iter(models.values())).design
        self.results = {name: model.exact() for name, model in models.items()}
        rows = [[each.log_evidence, each.error] for each in self.results.values()]
        self.table = pd.DataFrame(rows, list(models), ["log_evidence", "error"])
        self.table["probability"] = special.softmax(self.table["log_evidence"].to_numpy())
        self.best = str(self.table["probability"].idxmax())

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for a term, with the family unknown both with and without it.

        The best family alone would mislead: without a real effect, Poisson counts look
        overdispersed, and the negative binomial is then the stronger rival.
        """
        return against_null(self._term_evidence(term, marginality))(1.0)

    def bayes_factor_by_scale(
        self, term: str, scales: ArrayLike | None = None, *, marginality: bool = True
    ) -> pd.DataFrame:
        """Tabulate that Bayes factor at multiples of the term's prior scale in both families."""
        log_bf10 = against_null(self._term_evidence(term, marginality))
        return by_scale(log_bf10, scales, f"the prior scale of {term}")

    def _term_evidence(self, term: str, marginality: bool) -> EvidenceByScale:
        each = [model._term_evidence(term, marginality) for model in self.models.values()]
        return lambda scale: float(special.logsumexp([evidence(scale) for evidence in each]))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the predictions, averaged over the families."""
        parts = [each.predictive(new) for each in self.results.values()]
        averaged = Predictive.average(parts, self.table["probability"].tolist())
        return indexed_like(new, averaged.table(prob))
