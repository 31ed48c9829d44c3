"""Maximum likelihood for counts, as R's ``glm`` and ``MASS::glm.nb`` report it."""

import numpy as np
import pandas as pd

from exactbayes.models.counts.exact.likelihoods import pearson_dispersion
from exactbayes.models.counts.exact.result import describe_dispersion
from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood


class CountMLE(GLMMaximumLikelihood):
    """A maximum-likelihood fit whose coefficients are logs of rates and of their ratios."""

    def rate_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(coef) as ``rate_ratio``, with its Wald ``lower`` and ``upper``."""
        return self._ratios("rate_ratio", prob)

    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.y > 0, np.ones(len(self._rows.y), bool)

    def _cause_of_separation(self, columns: list[str]) -> str:
        if not self._rows.y @ self._rows.weights:
            return "every count is zero"
        return f"a combination of {columns} picks out rows, such as a level, with only zero counts"


class PoissonMLE(CountMLE):
    """The maximum-likelihood fit of a Poisson regression."""

    @property
    def dispersion(self) -> float:
        """Pearson's statistic per residual degree of freedom, as R's quasi-Poisson fit has it."""
        return self._pearson()[0]

    def __repr__(self) -> str:
        return f"log rate\n{super().__repr__()}\n{describe_dispersion(*self._pearson())}"

    def _pearson(self) -> tuple[float, float]:
        return pearson_dispersion(self._rows, self._top.eta, len(self.design.columns))
