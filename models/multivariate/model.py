"""The multivariate normal model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_table
from exactbayes.models.core.exact import Exact
from exactbayes.models.core.protocol import Array, SamplingForm
from exactbayes.models.data import labelled
from exactbayes.models.data.frames import as_frame, has_names
from exactbayes.models.multivariate.conjugate import known_covariance_exact, wishart_exact
from exactbayes.models.multivariate.mle import NormalFit
from exactbayes.models.multivariate.moments import SampleMoments
from exactbayes.models.multivariate.priors import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    MultivariatePrior,
    NormalInverseWishart,
)

if TYPE_CHECKING:
    import pymc as pm

MAX_COLUMNS = 1000
MAX_SAMPLED_COLUMNS = 50  # where the covariance is unknown: 1275 parameters for it alone


@dataclass(frozen=True, eq=False, init=False, repr=False)
class MultivariateNormal:
    """Independent rows from one normal distribution: x[i] ~ N(mu, cov).

    Parameters
    ----------
    data
        An (n, k) array or table of at least two columns, whose names label the results.
    prior
        `LKJPrior` (the default), `LKJPrecisionPrior`, `NormalInverseWishart` or `KnownCovariance`.

    Attributes
    ----------
    moments
        The sample mean, unbiased covariance and correlation.
    """

    data: Array  # (n, k)
    columns: labelled.Columns
    moments: SampleMoments
    prior: MultivariatePrior

    def __init__(self, data: Any, prior: MultivariatePrior | None = None) -> None:
        array, columns = as_table("data", as_frame("data", data) if has_names(data) else data)
        if not 2 <= len(columns) <= MAX_COLUMNS:
            raise ValueError(f"data must have 2 to {MAX_COLUMNS} columns, not {len(columns)}")
        prior = LKJPrior() if prior is None else prior
        kinds = get_args(MultivariatePrior.__value__)
        if not isinstance(prior, kinds):
            names = ", ".join(kind.__name__ for kind in kinds)
            raise ValueError(f"prior must be one of {names}, not {prior!r}")
        moments = SampleMoments.of(array, columns)
        resolved = prior.reordered(columns).resolved(moments).laid_out_for(columns)
        vars(self).update(data=array, columns=columns, moments=moments, prior=resolved)

    def exact(self) -> Exact:
        """Return the posterior and the evidence, without sampling and without PyMC."""
        match prior := self._stated_prior():
            case KnownCovariance():
                return known_covariance_exact(self.moments, prior)
            case NormalInverseWishart():
                return wishart_exact(self.moments, prior)
        from exactbayes.models.multivariate.lkj import lkj_exact

        self._require_finite_evidence()
        return lkj_exact(self.moments, prior)

    def mle(self) -> NormalFit:
        """Return the maximum-likelihood mean and covariance, whatever the prior."""
        return NormalFit(self.moments)

    def bic(self) -> float:
        """Return -2 max log L + d log n; a known covariance is held fixed and not counted in d."""
        n, k = self.data.shape
        if isinstance(self.prior, KnownCovariance):
            root = np.linalg.cholesky(self.prior.cov)
            return -2 * self.moments.log_likelihood(self.moments.centre, root) + k * np.log(n)
        return -2 * self.mle().log_likelihood + k * (k + 3) / 2 * np.log(n)

    def to_pymc(self) -> pm.Model:
        """Return the model as a PyMC user would write it."""
        from exactbayes.models.multivariate.pymc_model import build

        return build(self.data, self.columns, self._stated_prior())

    def sampling_form(self) -> SamplingForm:
        """Return the same density in coordinates that sample well, at a cost free of n."""
        k = len(self.columns)
        if k > MAX_SAMPLED_COLUMNS and not isinstance(self.prior, KnownCovariance):
            raise ValueError(
                f"data has {k} columns, and the samplers take at most {MAX_SAMPLED_COLUMNS}: "
                "exact() needs no sampler under LKJPrecisionPrior or NormalInverseWishart"
            )
        self._require_finite_evidence()
        from exactbayes.models.multivariate.lkj_sampling_form import lkj_form
        from exactbayes.models.multivariate.sampling_form import (
            inverse_wishart_form,
            known_covariance_form,
        )

        match prior := self._stated_prior():
            case KnownCovariance():
                return known_covariance_form(self.data, prior)
            case NormalInverseWishart():
                return inverse_wishart_form(self.data, prior)
        return lkj_form(self.data, prior)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The data whose probability the evidence is."""
        return {"x": self.data}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of other rows under the very same prior."""
        rows = np.atleast_2d(labelled.by_column("x", observed["x"], self.columns))
        return type(self)(pd.DataFrame(rows, columns=self.columns), prior=self.prior)

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        rows = f"({', '.join(self.columns)}) ~ MvNormal(mu, cov), {len(self.data)} rows"
        return "\n".join([rows, *self.prior.statements(self.columns)])

    def __repr__(self) -> str:
        n, k = self.data.shape
        return f"MultivariateNormal({n} rows, {k} columns, prior={type(self.prior).__name__})"

    def _stated_prior(self) -> LKJPrior | NormalInverseWishart | KnownCovariance:
        prior = self.prior
        return prior.as_inverse_wishart() if isinstance(prior, LKJPrecisionPrior) else prior

    def _require_finite_evidence(self) -> None:
        """Refuse data that send the LKJ posterior to a singular covariance.

        With centred data of rank r < k, the density of the smallest eigenvalue goes to zero as its
        power eta - 1 - (n - 1 - r) / 2. Having n <= k is harmless, since then r = n - 1.
        """
        n, k = self.data.shape
        if n == 1 or not isinstance(self.prior, LKJPrior):
            return
        remedy = "drop a column, or use LKJPrecisionPrior or NormalInverseWishart"
        self.moments.require_spread(f"LKJPrior cannot be used: {remedy}")
        rank, involved = self.moments.dependence()
        if rank < k and n - 1 - rank >= 2 * self.prior.eta:
            raise ValueError(
                f"the columns {involved} of data are collinear, so under LKJPrior the evidence is "
                f"infinite and there is no posterior: {remedy}"
            )
