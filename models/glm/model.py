"""What every generalised linear model has, whatever its likelihood."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.progress import progress
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frequencies import repeated
from exactbayes.models.data.term_test import term_test
from exactbayes.models.glm.classical.group_mle import GroupedMLE
from exactbayes.models.glm.exact.evidence import MAX_COEFFICIENTS, integrate_posterior
from exactbayes.models.glm.exact.group_integral import integrate_groups
from exactbayes.models.glm.exact.group_posterior import GroupedPosterior, check_structure
from exactbayes.models.glm.exact.group_result import GroupedExact
from exactbayes.models.glm.exact.laplace import Gaussian, Laplace, Posterior
from exactbayes.models.glm.exact.prior import as_gaussian, centred, default_prior
from exactbayes.models.glm.exact.result import GLMExact
from exactbayes.models.glm.priors import DesignScaledPrior, Prior, check_prior
from exactbayes.models.glm.rows import Rows, as_counts
from exactbayes.models.glm.scale import CoefficientScale
from exactbayes.models.mixed.identifiability import check_identified
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.priors.coefficients import NormalPrior
from exactbayes.models.priors.groups import (
    GroupPrior,
    GroupSD,
    is_group_term,
    resolve_groups,
    scale_groups,
)
from exactbayes.models.questions.sensitivity import EvidenceByScale
from exactbayes.models.regression import Regression

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood
    from exactbayes.models.glm.exact.likelihood import Likelihood
    from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GeneralisedLinearModel(Regression, ABC):
    """A regression with a normal prior on beta, whose y depends on ``offset + X @ beta`` alone,
    or on that plus the effects of the formula's group terms.

    A subclass reads the response, and names its likelihood once for each side.
    """

    weights: Array  # (n,): how many equal observations each row stands for
    group_priors: tuple[GroupPrior, ...]
    _stated_prior: Prior | None
    _likelihood: Likelihood
    _results: ClassVar[tuple[type[GLMExact], type[GroupedExact]]]
    is_discrete: ClassVar[bool] = True
    _takes_offset: ClassVar[bool] = True
    _takes_groups: ClassVar[bool] = True

    @property
    @abstractmethod
    def _scale(self) -> CoefficientScale: ...

    @abstractmethod
    def _pymc_likelihood(self) -> PyMCLikelihood: ...

    @abstractmethod
    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""

    @abstractmethod
    def mle(self, n_agq: int | None = None) -> GLMMaximumLikelihood | GroupedMLE:
        """Return the maximum-likelihood fit.

        With group terms, `n_agq` is the number of nodes for each effect, as ``glmer``'s nAGQ. By
        default there are so many that more would change nothing.
        """

    @cached_property
    def prior(self) -> Prior:
        """The stated prior, or else a `DesignScaledPrior` that is wide enough for the data."""
        # Lazy, since the default costs a fit that `mle` does not need.
        return self._resolve(self._stated_prior, self._rows, self.design)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, with each row's value as many times as its weight."""
        return {"y": self.y[self._rows.observations]}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        other = Regression.with_observed(self._unweighted(), observed)
        return other._replace(_stated_prior=self.prior, prior=self.prior)

    @with_model
    def exact(self) -> Any:
        """Return the posterior and the evidence, by quadrature or importance sampling."""
        plain, grouped = self._results
        with progress("Integrating the posterior"):
            if self.group_priors:
                posterior = self._grouped_posterior(self.prior, self._rows, self.design)
                return grouped.solve(posterior, self._rows, self.design, self._scale)
            self._check_size()
            return plain.solve(self._posterior(), self._rows, self.design, self._scale)

    def laplace(self) -> Laplace:
        """Return the posterior mode, and Laplace's approximation to posterior and evidence."""
        if self.group_priors:
            raise ValueError("laplace() takes no group terms: use exact(), mle() or sample(model)")
        return self._posterior().laplace(self.design.columns)

    def bic(self) -> float:
        """Return -2 max log L + p log n, where n counts trials."""
        return self.mle().bic

    def _term_evidence(self, term: str, marginality: bool) -> EvidenceByScale:
        if is_group_term(self.design, term):
            return lambda scale: (
                self._replace(group_priors=scale_groups(self.group_priors, term, scale))
                .exact()
                .log_evidence
            )
        self._check_size()
        is_intercept = self.design.locate(term)[1] == (self.design.intercept,)
        keep_constant = not is_intercept and not isinstance(self._stated_prior, NormalPrior)
        if keep_constant:
            self.design.check_powers()
        test = term_test(self.design, term, marginality=marginality, keep_constant=keep_constant)
        return lambda scale: (
            self._log_evidence_of(test.larger, test.add_ones, Stretch(test.tested, scale))
            if scale
            else self._log_evidence_of(test.smaller, test.add_ones)
        )

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model, with the coefficients ``beta`` and the observed ``y``."""
        from exactbayes.models.glm.sampled.pymc_model import build

        return build(
            self._pymc_likelihood(), self._rows, self.design, self.prior, self.group_priors
        )

    def sampling_form(self) -> SamplingForm:
        """Return the same density in coordinates that a pilot fit has whitened."""
        from exactbayes.models.glm.sampled import grouped_form, sampling_form

        parts = self._pymc_likelihood(), self._rows, self.design, self.prior
        if self.group_priors:
            return grouped_form.build(*parts, self.group_priors)
        return sampling_form.build(*parts)

    def _read(
        self,
        X: Any,
        features: Callable[[Any], Any] | None,
        prior: Prior | None,
        weights: Any,
        **by_row: Any,
    ) -> None:
        """Set the design, the weights and the stated prior; `by_row` must have the same rows."""
        by_row |= {} if weights is None else {"weights": weights}
        design = self._read_design(X, features, **by_row)
        if not design.columns:
            raise ValueError(
                f"{type(self).__name__} needs an intercept or a predictor in its formula"
            )
        given = np.ones(len(design)) if weights is None else weights
        if not (counts := as_counts("weights", given, design.index)).any():
            raise ValueError("the weights are all zero")
        vars(self).update(design=design, weights=counts)
        vars(self).update(_stated_prior=check_prior(prior, design))

    def _read_groups(self, group_sd: GroupSD, group_eta: float) -> None:
        """Set the group terms' priors, by default on the scale of that of the coefficients."""
        terms, spread = self.design.groups, self._likelihood.usual_scale
        counts = self.weights * self._rows.trials
        if terms:
            check_identified(self.design, counts, known_noise=True)
        y = self.y / self._rows.trials.clip(1)
        vars(self)["group_priors"] = resolve_groups(terms, group_sd, group_eta, spread, y, counts)

    @property
    def _link(self) -> tuple[Any, str | None]:
        return self._likelihood.inverse_link, self._scale.ratio

    @property
    def _rows(self) -> Rows:
        design, n_rows = self.design, len(self.y)
        offset = np.zeros(n_rows) if design.offset is None else design.offset
        return Rows(design.matrix, self.y, np.ones(n_rows), offset, self.weights)

    def _unweighted(self) -> Self:
        """Return the model with a row for each observation, as ``to_pymc()`` has."""
        if (self.weights == 1).all():
            return self
        design, each = repeated(self.design, self.weights), self._rows.observations
        terms = zip(self.group_priors, design.groups, strict=True)
        priors = tuple(replace(prior, term=term) for prior, term in terms)
        y, weights = self.y[each], np.ones(len(each))
        return self._replace(design=design, y=y, weights=weights, group_priors=priors)

    def _describe_predictor(self) -> str:
        text = "X beta" + " + offset" * (self.design.offset is not None)
        text += " + group effects" * bool(self.group_priors)
        total = f"; the weights make {self.weights.sum():.0f} observations"
        return text + total * bool((self.weights != 1).any())

    def _describe_prior(self) -> str:
        prior, usual = self.prior, self._likelihood.usual_scale
        is_default = self._stated_prior is None and isinstance(prior, DesignScaledPrior)
        widened = is_default and getattr(prior, "scale", usual) != usual
        first = f"beta ~ {prior}" + widened * f" (the data reject the usual {usual:g})"
        return "\n".join([first, *(line for each in self.group_priors for line in each.describe())])

    def _resolve(self, stated: Prior | None, rows: Rows, design: Design) -> Prior:
        """Return the prior with whatever the caller left to the data filled in."""
        if stated is None:
            return default_prior(self._likelihood, rows, design)
        return centred(stated, self._likelihood, rows, design)

    def _posterior(self) -> Posterior:
        return self._posterior_of(self.prior, self._rows, self.design)

    def _posterior_of(self, prior: Prior | Gaussian, rows: Rows, design: Design) -> Posterior:
        return Posterior(self._likelihood, rows, as_gaussian(prior, rows, design))

    def _grouped_posterior(
        self, prior: Prior | Gaussian, rows: Rows, design: Design
    ) -> GroupedPosterior:
        check_structure(self.group_priors, len(design.columns), "exact()")
        gaussian, rate_cv = as_gaussian(prior, rows, design), getattr(self, "rate_cv", None)
        return GroupedPosterior(self._likelihood, rows, gaussian, self.group_priors, rate_cv)

    def _grouped_mle(self, fit: GLMMaximumLikelihood, n_agq: int | None) -> GroupedMLE:
        """Go on from a fit that ignores the group terms, and so has ruled out separation."""
        check_structure(self.group_priors, len(self.design.columns), "mle()")
        parts = self._likelihood, self._rows, self.design, self.group_priors, fit.coef.to_numpy()
        return GroupedMLE(*parts, self._scale, has_shape=hasattr(self, "rate_cv"), n_agq=n_agq)

    def _check_size(self) -> None:
        if (size := len(self.design.columns)) > MAX_COEFFICIENTS:
            raise ValueError(
                f"the posterior can be integrated for up to {MAX_COEFFICIENTS} coefficients, "
                f"not {size}: use laplace() for an approximation, or sample the model"
            )

    def _log_evidence_of(
        self,
        columns: NDArray[np.intp] | None = None,
        add_ones: bool = False,
        stretch: Stretch | None = None,
    ) -> float:
        """Return the log evidence of all columns, or of some after one of ones if `add_ones`."""
        rows, design, prior = self._rows, self.design, self._stated_prior
        if columns is not None:
            matrix = np.hstack([np.ones((len(rows.y), int(add_ones))), rows.matrix[:, columns]])
            if matrix.size == 0:  # a column of zeros is as good as none, and leaves any shape free
                matrix, prior = np.zeros((len(rows.y), 1)), DesignScaledPrior()
            if isinstance(prior, NormalPrior):
                prior = replace(prior, mean=prior.mean[columns], sd=prior.sd[columns])
            rows, design = rows._replace(matrix=matrix), Design.from_array(matrix)
        resolved = self.prior if columns is None else self._resolve(prior, rows, design)
        gaussian = as_gaussian(resolved, rows, design, stretch)
        if self.group_priors:
            return integrate_groups(self._grouped_posterior(gaussian, rows, design)).log_integral
        return integrate_posterior(self._posterior_of(gaussian, rows, design)).log_integral
