"""The maximum of the marginal likelihood, with standard errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from exactbayes.models.gp.exact.search import LikelihoodSurface
from exactbayes.models.numerics.peaks import Peak

_STEP = 1e-3  # of the peak's natural units, for differences of the gradient
_FLAT = 0.01  # information about a logarithm; this little leaves it open by a factor of e¹⁰


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcessMLE:
    """The free hyperparameters that maximise the marginal likelihood.

    Attributes
    ----------
    coef
        Their values, by name.
    sigma
        The noise sd, estimated or given.
    """

    coef: pd.Series
    sigma: float
    log_likelihood: float
    _surface: LikelihoodSurface
    _peak: Peak

    @cached_property
    def se(self) -> pd.Series:
        """Standard errors from the observed information.

        They are NaN where the maximum lies at 0 or infinity, or the likelihood is flat.
        """
        point, slope, steps = self._peak.location, self._surface.slope, _STEP * self._peak.root
        changes = [slope(point - step)[1] - slope(point + step)[1] for step in steps]
        information = np.linalg.solve(2 * steps, changes)
        inner = np.diag(information) > _FLAT
        variances = np.full(len(point), np.nan)
        variances[inner] = np.diag(np.linalg.inv(information[np.ix_(inner, inner)]))
        determined = (variances > 0) & (variances < 1 / _FLAT)
        return (self.coef * np.sqrt(np.where(determined, variances, np.nan))).rename("se")

    def __repr__(self) -> str:
        table = pd.concat([self.coef, self.se], axis=1)
        return f"{table.to_string()}\nlog likelihood {self.log_likelihood:.6f}"
