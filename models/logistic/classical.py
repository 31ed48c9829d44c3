"""Maximum likelihood for logistic regression."""

import numpy as np

from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood


class LogisticMLE(GLMMaximumLikelihood):
    """The maximum-likelihood fit. Coefficients are log odds or probits of the label `success`."""

    success: str

    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.y > 0, self._rows.y < self._rows.trials

    def _cause_of_separation(self, columns: list[str]) -> str:
        has_success, has_failure = (side @ self._rows.weights > 0 for side in self._limited())
        if has_success and has_failure:
            return f"a combination of {columns} splits the successes from the failures"
        return f"every trial is a {'success' if has_success else 'failure'}"
