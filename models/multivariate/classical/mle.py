"""The maximum-likelihood normal: the sample mean, and (n - 1) S / n."""

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import as_probability
from exactbayes.models.multivariate.classical.distributions import JointNormal
from exactbayes.models.multivariate.classical.moments import SampleMoments


class NormalFit(JointNormal):
    """The fitted distribution, with the maximum `log_likelihood` and the `moments` behind it."""

    def __init__(self, moments: SampleMoments) -> None:
        _require_full_rank(moments)
        self.moments = moments
        self.columns, self.location = moments.columns, moments.centre
        self.root = moments.scatter_root / np.sqrt(moments.n)
        self.log_likelihood = moments.log_likelihood(self.location, self.root)

    @property
    def coef(self) -> pd.Series:
        """The estimate of the mean, under the name that every family's fit has."""
        return self.mean

    @property
    def se(self) -> pd.Series:
        """The standard errors of the mean, from the unbiased variances."""
        return self.sd / np.sqrt(self.moments.n - 1)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each column's mean with its standard error and t interval, and its sd."""
        level = (1 + as_probability("prob", prob)) / 2
        margin = special.stdtrit(self.moments.n - 1, level) * self.se
        bounds = {"lower": self.mean - margin, "upper": self.mean + margin}
        return pd.DataFrame({"mean": self.mean, "se": self.se, **bounds, "sd": self.sd})

    def __repr__(self) -> str:
        return f"{self.summary().to_string()}\nlog likelihood {self.log_likelihood:.6f}"


def _require_full_rank(moments: SampleMoments) -> None:
    n, k = moments.n, len(moments.columns)
    consequence = (
        "the sample covariance is singular, the likelihood is unbounded and the MLE does not exist"
    )
    if n <= k:
        raise ValueError(f"data has no more rows ({n}) than columns ({k}), so {consequence}")
    moments.require_spread(consequence)
    rank, involved = moments.dependence()
    if rank < k:
        raise ValueError(f"the columns {involved} of data are collinear, so {consequence}")
