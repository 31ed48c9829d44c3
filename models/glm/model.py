"""What every generalised linear model has, whatever its likelihood."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.data.design import Design
from exactbayes.models.data.term_test import term_test
from exactbayes.models.glm.exact.evidence import MAX_COEFFICIENTS, integrate_posterior
from exactbayes.models.glm.exact.laplace import Laplace, Posterior
from exactbayes.models.glm.exact.prior import as_gaussian, default_prior
from exactbayes.models.glm.priors import DesignScaledPrior, Prior
from exactbayes.models.priors.coefficients import NormalPrior
from exactbayes.models.regression import Regression

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood
    from exactbayes.models.glm.exact.likelihood import Likelihood
    from exactbayes.models.glm.rows import Rows
    from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GeneralisedLinearModel(Regression, ABC):
    """A regression with a normal prior on beta, whose y depends on ``offset + X @ beta`` alone.

    A subclass reads the response, and names its likelihood once for each side.
    """

    _stated_prior: Prior | None
    _likelihood: Likelihood

    @property
    @abstractmethod
    def _rows(self) -> Rows: ...

    @abstractmethod
    def _pymc_likelihood(self) -> PyMCLikelihood: ...

    @abstractmethod
    def mle(self) -> GLMMaximumLikelihood:
        """Return the maximum-likelihood fit."""

    @cached_property
    def prior(self) -> Prior:
        """The stated prior, or else a `DesignScaledPrior` that is wide enough for the data."""
        # Lazy, since the default costs a fit that `mle` does not need.
        return self._stated_prior or default_prior(self._likelihood, self._rows, self.design)

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        return super().with_observed(observed)._replace(_stated_prior=self.prior, prior=self.prior)

    def laplace(self) -> Laplace:
        """Return the posterior mode, and Laplace's approximation to posterior and evidence."""
        return self._posterior().laplace(self.design.columns)

    def bic(self) -> float:
        """Return -2 max log L + p log n, where n counts trials."""
        return self.mle().bic

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for a term, against the model with its coefficients zero.

        The terms that contain it, ``design.containing(term)``, are left out of both models, unless
        `marginality` is false.
        """
        self._check_size()
        is_intercept = self.design.locate(term)[1] == (self.design.intercept,)
        keep_constant = not is_intercept and not isinstance(self._stated_prior, NormalPrior)
        if keep_constant:
            self.design.check_powers()
        test = term_test(self.design, term, marginality=marginality, keep_constant=keep_constant)
        larger, smaller = (self._log_evidence_of(kept, test.add_ones) for kept in test[:2])
        return larger - smaller

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model, with the coefficients ``beta`` and the observed ``y``."""
        from exactbayes.models.glm.sampled.pymc_model import build

        return build(self._pymc_likelihood(), self._rows, self.design, self.prior)

    def sampling_form(self) -> SamplingForm:
        """Return the same density in coordinates that a pilot fit has whitened."""
        from exactbayes.models.glm.sampled.sampling_form import build

        return build(self._pymc_likelihood(), self._rows, self.design, self.prior)

    def _describe_prior(self) -> str:
        usual = DesignScaledPrior()
        widened = self._stated_prior is None and self.prior != usual
        return f"beta ~ {self.prior}" + widened * f" (the data reject the usual {usual.scale:g})"

    def _posterior(self) -> Posterior:
        prior = as_gaussian(self.prior, self._rows, self.design)
        return Posterior(self._likelihood, self._rows, prior)

    def _check_size(self) -> None:
        if (size := len(self.design.columns)) > MAX_COEFFICIENTS:
            raise ValueError(
                f"the posterior can be integrated for up to {MAX_COEFFICIENTS} coefficients, "
                f"not {size}: use laplace() for an approximation, or sample the model"
            )

    def _log_evidence_of(self, columns: NDArray[np.intp], add_ones: bool) -> float:
        rows, prior = self._rows, self._stated_prior
        matrix = np.hstack([np.ones((len(rows.y), int(add_ones))), rows.matrix[:, columns]])
        if matrix.size == 0:
            return float(self._likelihood.total(rows.offset, rows) + self._likelihood.fixed(rows))
        if isinstance(prior, NormalPrior):
            prior = replace(prior, mean=prior.mean[columns], sd=prior.sd[columns])
        rows, design = rows._replace(matrix=matrix), Design.from_array(matrix)
        gaussian = as_gaussian(prior or default_prior(self._likelihood, rows, design), rows, design)
        return integrate_posterior(Posterior(self._likelihood, rows, gaussian)).log_integral
