"""Maximum likelihood for logistic regression."""

import numpy as np
import pandas as pd

from exactbayes.models.data.design import Design
from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.logistic.exact import LINKS, check_has_odds, name_scale


class LogisticMLE(GLMMaximumLikelihood):
    """The maximum-likelihood fit. Coefficients are log odds or probits of the label `success`."""

    def __init__(self, link: str, rows: Rows, design: Design, success: str) -> None:
        super().__init__(LINKS[link], rows, design)
        self.link, self.success = link, success

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(coef) as ``odds_ratio``, with its Wald ``lower`` and ``upper``."""
        check_has_odds(self.link)
        return self._ratios("odds_ratio", prob)

    def __repr__(self) -> str:
        return f"{name_scale(self.link, self.success)}\n{super().__repr__()}"

    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.y > 0, self._rows.y < self._rows.trials

    def _cause_of_separation(self, columns: list[str]) -> str:
        has_success, has_failure = (side @ self._rows.weights > 0 for side in self._limited())
        if has_success and has_failure:
            return f"a combination of {columns} splits the successes from the failures"
        return f"every trial is a {'success' if has_success else 'failure'}"
