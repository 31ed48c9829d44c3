"""The posterior of a regression for counts."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from exactbayes.models.counts.exact.likelihoods import pearson_dispersion
from exactbayes.models.glm.exact.result import GLMExact
from exactbayes.models.glm.exact.span import span

# Overdispersion is pointed out where chance is an unlikely cause and sds are 5% too small.
_UNLIKELY, _NOTABLE = 0.01, 1.1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CountExact(GLMExact):
    """The posterior of coefficients that are logs of rates and of their ratios."""

    def rate_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the median and the equal-tailed interval of exp(beta), by column."""
        return self._ratios(prob)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PoissonExact(CountExact):
    """The posterior of a Poisson regression, with a measure of how well that law fits."""

    @property
    def dispersion(self) -> float:
        """Pearson's statistic per residual degree of freedom at the mode; about 1 if it fits."""
        return self._pearson[0]

    def __repr__(self) -> str:
        return f"log rate\n{super().__repr__()}\n{describe_dispersion(*self._pearson)}"

    @cached_property
    def _pearson(self) -> tuple[float, float]:
        rows, rank = self._posterior.rows, span(self._rows, self.design.intercept)[1]
        return pearson_dispersion(rows, rows.offset, rank)


def describe_dispersion(dispersion: float, p_value: float) -> str:
    """State a Poisson fit's dispersion, and what follows if it is too large."""
    if pd.isna(dispersion):
        return "dispersion unknown: no degree of freedom is left"
    text = f"dispersion {dispersion:.3g} (Pearson; 1 for Poisson counts)"
    if p_value < _UNLIKELY and dispersion > _NOTABLE:
        text += (
            ": the counts are overdispersed, so intervals are too narrow and Bayes factors too "
            "large. Use the negative binomial"
        )
    return text
