"""Regressions for counts and rates: the records of data and prior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from exactbayes.models.counts.classical import NegativeBinomialMLE, PoissonMLE
from exactbayes.models.counts.exact.likelihoods import NegativeBinomial, Poisson
from exactbayes.models.counts.exact.result import (
    GroupedNegativeBinomialExact,
    GroupedPoissonExact,
    NegativeBinomialExact,
    PoissonExact,
)
from exactbayes.models.counts.exact.shape import ShapePosterior
from exactbayes.models.data.design import Design
from exactbayes.models.data.missing import Missing
from exactbayes.models.glm.classical.group_mle import GroupedMLE
from exactbayes.models.glm.exact.laplace import Gaussian
from exactbayes.models.glm.exact.prior import as_gaussian, default_prior
from exactbayes.models.glm.model import GeneralisedLinearModel
from exactbayes.models.glm.priors import DesignScaledPrior, Prior
from exactbayes.models.glm.rows import Rows, as_counts
from exactbayes.models.glm.scale import CoefficientScale
from exactbayes.models.priors.groups import GroupSD
from exactbayes.models.priors.scale import Exponential, ScalePrior

if TYPE_CHECKING:
    from exactbayes.models.counts.sampled import PyMCNegativeBinomial, PyMCPoisson


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CountRegression(GeneralisedLinearModel):
    """A regression of counts, whose mean is ``exp(offset + X @ beta)``."""

    def __init__(
        self,
        X: Any,
        y: Any,
        prior: Prior | None = None,
        *,
        weights: Any = None,
        group_sd: GroupSD = None,
        group_eta: float = 2.0,
        features: Callable[[Any], Any] | None = None,
        missing: Missing = "raise",
    ) -> None:
        X, y, weights = self._drop(missing, X=X, y=y, weights=weights)
        self._read(X, features, prior, weights, y=y)
        vars(self)["y"] = as_counts(str(getattr(y, "name", None) or "y"), y, self.design.index)
        self._read_groups(group_sd, group_eta)

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of other counts, with the same design and the very same prior."""
        return super().with_observed({"y": as_counts("y", observed["y"])})

    @property
    def _scale(self) -> CoefficientScale:
        return CoefficientScale("log rate", "rate_ratio")

    def _describe(self, title: str, law: str) -> str:
        predictor = f"y ~ {law} with log(mu) = {self._describe_predictor()}"
        return "\n".join([self._heading(title), predictor, self._describe_prior()])


@dataclass(frozen=True, eq=False, init=False, repr=False)
class PoissonRegression(CountRegression):
    """y[i] ~ Poisson(exp(offset[i] + X[i] @ beta)), with a normal prior on beta.

    For rates, give `from_formula` the exposure: ``"claims ~ age + offset(log(holders))"``.

    Parameters
    ----------
    X
        (n, p) numbers, used as given: no intercept is added.
    y
        (n,) counts.
    prior
        A `NormalPrior` in the coefficients' units, or a `DesignScaledPrior`. The default is
        ``DesignScaledPrior(2.5)`` about the overall rate, wider where the data reject that scale.
    weights
        (n,) whole numbers: how many times each row was observed.
    group_sd, group_eta
        For a formula's group terms: the prior of their sds, one or a dict of them, and the LKJ
        shape of their correlations.
    features
        A feature map, applied to `X` and to new rows.
    missing
        Rows with missing or infinite values are an error unless this is ``"drop"``.
    """

    _likelihood = Poisson()
    _results = PoissonExact, GroupedPoissonExact

    def mle(self, n_agq: int | None = None) -> PoissonMLE | GroupedMLE:
        """Return the maximum-likelihood fit; raise `SeparationError` where there is none."""
        fit = PoissonMLE(Poisson(), self._rows, self.design, self._scale)
        return self._grouped_mle(fit, n_agq) if self.group_priors else fit

    def describe(self) -> str:
        """State the model and the prior."""
        return self._describe("Poisson regression", "Poisson(mu)")

    def _pymc_likelihood(self) -> PyMCPoisson:
        from exactbayes.models.counts.sampled import PyMCPoisson

        return PyMCPoisson()


@dataclass(frozen=True, eq=False, init=False, repr=False)
class NegativeBinomialRegression(CountRegression):
    """Counts with the mean mu = exp(offset + X @ beta) and the variance mu + (rate_cv * mu)².

    Each is Poisson at its own rate, and the rates scatter about mu as a gamma distribution with
    the coefficient of variation ``rate_cv``, and so with the shape ``1 / rate_cv**2``.

    Parameters
    ----------
    X, y, prior, weights, group_sd, group_eta, features
        As for `PoissonRegression`.
    rate_cv
        Its prior, by default ``Exponential(1)``, whose mode at zero is the Poisson model.
    """

    rate_cv: ScalePrior
    _likelihood = NegativeBinomial(1.0)  # this shape is only where a search begins
    _results = NegativeBinomialExact, GroupedNegativeBinomialExact

    def __init__(
        self,
        X: Any,
        y: Any,
        prior: Prior | None = None,
        *,
        rate_cv: ScalePrior | None = None,
        weights: Any = None,
        group_sd: GroupSD = None,
        group_eta: float = 2.0,
        features: Callable[[Any], Any] | None = None,
        missing: Missing = "raise",
    ) -> None:
        if not isinstance(rate_cv, ScalePrior | None):
            raise ValueError(f"rate_cv must be a prior such as Exponential(1), not {rate_cv!r}")
        groups: dict[str, Any] = {"group_sd": group_sd, "group_eta": group_eta}
        super().__init__(X, y, prior, weights=weights, features=features, missing=missing, **groups)
        vars(self)["rate_cv"] = rate_cv or Exponential(1)

    def mle(self, n_agq: int | None = None) -> NegativeBinomialMLE | GroupedMLE:
        """Return the maximum-likelihood fit; raise ValueError where there is none."""
        if self.group_priors:
            start = PoissonMLE(Poisson(), self._rows, self.design, self._scale)
            return self._grouped_mle(start, n_agq)
        return NegativeBinomialMLE(self._rows, self.design, self._scale)

    def describe(self) -> str:
        """State the model and the priors."""
        law = "NegativeBinomial(mu, shape = 1 / rate_cv²)"
        return f"{self._describe('Negative binomial regression', law)}\nrate_cv ~ {self.rate_cv}"

    def _resolve(self, stated: Prior | None, rows: Rows, design: Design) -> Prior:
        prior = super()._resolve(stated or DesignScaledPrior(), rows, design)
        if stated is not None:
            return prior
        # Whether the data reject the usual scale is judged at the shape that they favour.
        return default_prior(self._posterior_of(prior, rows, design).likelihood, rows, design)

    def _posterior_of(self, prior: Prior | Gaussian, rows: Rows, design: Design) -> ShapePosterior:
        return ShapePosterior(rows, as_gaussian(prior, rows, design), self.rate_cv)

    def _pymc_likelihood(self) -> PyMCNegativeBinomial:
        from exactbayes.models.counts.sampled import PyMCNegativeBinomial

        return PyMCNegativeBinomial(self.rate_cv)
