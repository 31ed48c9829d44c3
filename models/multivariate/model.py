"""The multivariate normal model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.answer import Answer, describe_samples, listed, priors_in, rows_used
from exactbayes.models.core.checks import as_table, index_of, shared_index
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array
from exactbayes.models.data import labelled
from exactbayes.models.data.frames import as_frame, has_names
from exactbayes.models.data.missing import Missing, complete_rows
from exactbayes.models.multivariate.classical.mle import NormalFit
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.default_priors import resolve
from exactbayes.models.multivariate.exact.given_covariance import known_covariance_exact
from exactbayes.models.multivariate.exact.lkj import lkj_exact, require_finite_evidence
from exactbayes.models.multivariate.exact.result import MultivariateExact
from exactbayes.models.multivariate.exact.wishart import wishart_exact
from exactbayes.models.multivariate.priors import (
    KnownCovariance,
    LKJPrior,
    MultivariatePrior,
)

if TYPE_CHECKING:
    import pymc as pm

MAX_COLUMNS = 1000  # a million marginals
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
    missing
        Rows with missing values are an error unless this is ``"drop"``.

    Attributes
    ----------
    moments
        The sample mean, unbiased covariance and correlation.
    """

    data: Array  # (n, k)
    columns: labelled.Columns
    index: pd.Index | None
    n_dropped: int
    moments: SampleMoments
    prior: MultivariatePrior

    def __init__(
        self,
        data: Any,
        prior: MultivariatePrior | None = None,
        *,
        missing: Missing = "raise",
    ) -> None:
        given = as_frame("data", data) if has_names(data) else data
        (table,), kept = complete_rows(missing, data=given)
        array, columns = as_table("data", table)
        if not 2 <= len(columns) <= MAX_COLUMNS:
            raise ValueError(f"data must have 2 to {MAX_COLUMNS} columns, not {len(columns)}")
        prior = LKJPrior() if prior is None else prior
        kinds = get_args(MultivariatePrior.__value__)
        if not isinstance(prior, kinds):
            names = ", ".join(kind.__name__ for kind in kinds)
            raise ValueError(f"prior must be one of {names}, not {prior!r}")
        moments = SampleMoments.of(array, columns)
        vars(self).update(
            data=array,
            columns=columns,
            index=index_of(given) if kept is None else shared_index(data=given)[kept],
            n_dropped=len(given) - len(array),
            moments=moments,
            prior=resolve(prior, array, columns),
        )

    @with_model
    def exact(self) -> MultivariateExact:
        """Return the posterior and the evidence, without sampling and without PyMC."""
        data = pd.DataFrame(self.data, self.index, self.columns, copy=False)
        match self.prior:
            case LKJPrior():
                return lkj_exact(data, self.moments, self.prior)
            case KnownCovariance():
                return known_covariance_exact(data, self.moments, self.prior)
        return wishart_exact(data, self.moments, self.prior)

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
        from exactbayes.models.multivariate.sampled.pymc_model import build

        return build(self.data, self.columns, self.prior)

    def sampling_form(self) -> SamplingForm:
        """Return the same density in coordinates that sample well, at a cost free of n."""
        k = len(self.columns)
        if k > MAX_SAMPLED_COLUMNS and not isinstance(self.prior, KnownCovariance):
            raise ValueError(
                f"data has {k} columns, and the samplers take at most {MAX_SAMPLED_COLUMNS}: "
                "exact() needs no sampler under LKJPrecisionPrior or NormalInverseWishart"
            )
        from exactbayes.models.multivariate.sampled import conjugate_forms, lkj_form

        match self.prior:
            case LKJPrior():
                require_finite_evidence(self.moments, self.prior)
                return lkj_form.lkj_form(self.data, self.prior)
            case KnownCovariance():
                return conjugate_forms.known_covariance_form(self.data, self.prior)
        return conjugate_forms.inverse_wishart_form(self.data, self.prior)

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
        rows += f" ({self.n_dropped} dropped)" if self.n_dropped else ""
        return "\n".join([rows, *self.prior.statements(self.columns)])

    def _facts(self, exact: MultivariateExact, bayes_factors: Any) -> Answer:
        leading = self.columns[:100]  # with more, no correlation is among the estimates shown
        pairs = {f"corr[{a}, {b}]": f"{a} and {b}" for a, b in combinations(leading, 2)}
        shown = {k: f"the correlation of {x}" for k, x in pairs.items() if k in exact.marginals}
        return Answer(
            question=f"How do {listed(self.columns)} vary together?",
            analysis=f"a Bayesian multivariate normal model of {len(self.data)} rows",
            prior=priors_in(self.describe()),
            data=[rows_used(len(self.data), self.n_dropped)],
            samples=describe_samples(self.columns, self.data.T),
            headline=shown,
        )

    def __repr__(self) -> str:
        n, k = self.data.shape
        return f"MultivariateNormal({n} rows, {k} columns, prior={type(self.prior).__name__})"
