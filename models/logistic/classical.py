"""Maximum likelihood for logistic regression."""

import numpy as np
import pandas as pd

from exactbayes.models.data.design import Design
from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows


class LogisticMLE(GLMMaximumLikelihood):
    """The maximum-likelihood fit. Coefficients are log odds of the label `success`."""

    def __init__(self, likelihood: Likelihood, rows: Rows, design: Design, success: str) -> None:
        super().__init__(likelihood, rows, design)
        self.success = success

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(coef) as ``odds_ratio``, with its Wald ``lower`` and ``upper``."""
        table = self.summary(prob)[["coef", "lower", "upper"]]
        with np.errstate(over="ignore"):
            return np.exp(table.rename(columns={"coef": "odds_ratio"}))

    def __repr__(self) -> str:
        return f"log odds of {self.success!r}\n{super().__repr__()}"

    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.y > 0, self._rows.y < self._rows.trials

    def _cause_of_separation(self, columns: list[str]) -> str:
        has_success, has_failure = (side.any() for side in self._limited())
        if has_success and has_failure:
            return f"a combination of {columns} splits the successes from the failures"
        return f"every trial is a {'success' if has_success else 'failure'}"
