"""Linear regression with normal noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_vector
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.recipe import with_recipe
from exactbayes.models.data.term_test import term_test
from exactbayes.models.gaussian_linear.exact.prior import restrict_prior
from exactbayes.models.gaussian_linear.exact.reduction import Reduction, reduce_rows
from exactbayes.models.gaussian_linear.exact.ridge import RidgePosterior
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.linear.classical import LeastSquares
from exactbayes.models.linear.exact import LinearExact
from exactbayes.models.priors.coefficients import GPrior, JZSPrior
from exactbayes.models.priors.linear import (
    LinearPrior,
    StatedPrior,
    UnitInformationPrior,
    describe_prior,
    resolve_prior,
)
from exactbayes.models.regression import Regression

if TYPE_CHECKING:
    import pymc as pm

MAX_COLUMNS = 10_000  # the posterior holds a few p × p matrices, of 800 MB each at this size


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LinearRegression(Regression):
    """y[i] ~ N(X[i] @ beta, sigma²).

    Parameters
    ----------
    X
        (n, p) numbers, a frame or a `Design`. It is used as given: no intercept is added.
    y
        (n,) numbers.
    prior
        A `NormalPrior`, `NormalInverseGamma`, `GPrior` or `JZSPrior`. By default, the
        `UnitInformationPrior` scaled to `y`.
    features
        A map from rows of `X` to the columns to regress on. New rows go through it too.
    """

    _given_prior: LinearPrior | None
    _max_columns = MAX_COLUMNS

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        prior: LinearPrior | None = None,
        *,
        features: Callable[[Any], Any] | None = None,
    ) -> None:
        design, response = self._read_design(X, features, y=y), as_vector("y", y)
        if prior is not None:
            prior = resolve_prior(prior, design, response)
        vars(self).update(design=design, y=response, _given_prior=prior)

    @cached_property
    def prior(self) -> LinearPrior:
        """The prior with every default filled in. Least squares has no need of one."""
        return self._given_prior or UnitInformationPrior.scaled_to(self.y, self.design.has_constant)

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        return super().with_observed(observed)._replace(_given_prior=self.prior)

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        lines = [self._heading("Linear regression"), "y ~ Normal(X beta, sd sigma)"]
        lines += describe_prior(self.prior, self.design)
        if (rank := self._reduction.rank) < (p := len(self.design.columns)):
            lines.append(
                f"X has rank {rank}: the prior alone fixes {p - rank} direction(s) of beta"
            )
        return "\n".join(lines)

    def least_squares(self) -> LeastSquares:
        """Return the classical fit, which ignores the prior."""
        return LeastSquares(self.design, self.y, self._reduction)

    def mle(self) -> LeastSquares:
        """Return the maximum-likelihood fit, which is `least_squares`."""
        return self.least_squares()

    @with_recipe
    def exact(self) -> LinearExact:
        """Return the posterior and the evidence, in closed form or by 1-D quadrature."""
        return LinearExact.of(self.design, self.y, self._posterior)

    def bic(self) -> float:
        """Return -2 max log L + d log n, where d counts the noise unless it is known.

        ``-bic() / 2`` approximates the log evidence to within a term that stays bounded in n.
        """
        n, p = self.design.matrix.shape
        noise = self._given_prior and Scales.of(self._given_prior, n, False).noise
        if not isinstance(noise, float):
            if (fit := self.least_squares()).rss == 0:
                raise ValueError("BIC is not defined: an exact fit has an unbounded likelihood")
            return fit.bic
        self._reduction.check_full_rank(self.design.columns, "BIC")
        return n * np.log(2 * np.pi * noise**2) + self._reduction.rss / noise**2 + p * np.log(n)

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for `term`: a difference of two exact log evidences.

        `term` is a term of the formula, with all its columns, or the label of one column. The
        terms that contain it, ``design.containing(term)``, are left out of both models, unless
        `marginality` is false.
        """
        stated = isinstance(self.prior, StatedPrior)
        test = term_test(self.design, term, marginality=marginality, keep_constant=not stated)
        larger = self._posterior.log_evidence  # with the checks that the whole model must pass
        if marginality and self.design.containing(term):
            larger = self._log_evidence_of(test.larger, test.add_ones)
        return larger - self._log_evidence_of(test.smaller, test.add_ones)

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. ``pm.set_data({"X": design.transform(new)})`` predicts from it."""
        from exactbayes.models.linear.sampled.pymc_model import build_model

        self._check_columns()
        return build_model(self.design, self._statistics, self.prior)

    def sampling_form(self) -> SamplingForm:
        """Return the same density in a form whose cost does not depend on the number of rows."""
        from exactbayes.models.linear.sampled.sampling_form import build_form

        _ = self._posterior  # refuses a posterior that does not exist
        return build_form(self.design, self._statistics, self.prior)

    def __repr__(self) -> str:
        prior = type(self._given_prior).__name__ if self._given_prior else "default"
        return f"LinearRegression({self.design!r}, {prior} prior)"

    def _log_evidence_of(self, columns: NDArray[np.intp], add_ones: bool) -> float:
        reduction = self._reduction.of_columns(columns, self.design.constant if add_ones else None)
        constant = np.eye(1, len(columns) + 1)[0] if add_ones else None
        return RidgePosterior.of(
            reduction, restrict_prior(self.prior, columns), constant
        ).log_evidence

    @cached_property
    def _reduction(self) -> Reduction:
        return reduce_rows(self.design.matrix, self.y, self.design.intercept)

    @cached_property
    def _statistics(self) -> SufficientStatistics:
        """The PyMC side's own pass over the rows, which its model and its form share."""
        return SufficientStatistics(self.design.matrix, self.y, self.design.intercept)

    @cached_property
    def _posterior(self) -> RidgePosterior:
        self._check_columns()
        return RidgePosterior.of(self._reduction, self.prior, self.design.constant)

    def _check_columns(self) -> None:
        """Refuse collinear columns where the prior, which is built from them, cannot take them."""
        if isinstance(self.prior, StatedPrior) or self._reduction.rank == len(self.design.columns):
            return
        self.design.check_powers()
        if isinstance(self.prior, GPrior | JZSPrior):
            self._reduction.check_full_rank(self.design.columns, "Zellner's prior")
