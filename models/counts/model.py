"""Regressions for counts and rates: the records of data and prior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from exactbayes.models.core.recipe import with_recipe
from exactbayes.models.counts.classical import PoissonMLE
from exactbayes.models.counts.exact.likelihoods import Poisson
from exactbayes.models.counts.exact.result import PoissonExact
from exactbayes.models.glm.model import GeneralisedLinearModel
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import as_counts

if TYPE_CHECKING:
    from exactbayes.models.counts.sampled import PyMCPoisson


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CountRegression(GeneralisedLinearModel):
    """A regression of counts, whose mean is ``exp(offset + X @ beta)``."""

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of other counts, with the same design and the very same prior."""
        return super().with_observed({"y": as_counts("y", observed["y"])})

    def _read_counts(
        self, X: Any, y: Any, prior: Prior | None, weights: Any, features: Any
    ) -> None:
        self._read(X, features, prior, weights, y=y)
        vars(self)["y"] = as_counts(str(getattr(y, "name", None) or "y"), y, self.design.index)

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
    features
        A feature map, applied to `X` and to new rows.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        prior: Prior | None = None,
        *,
        weights: Any = None,
        features: Callable[[Any], Any] | None = None,
    ) -> None:
        self._read_counts(X, y, prior, weights, features)
        vars(self)["_likelihood"] = Poisson()

    @with_recipe
    def exact(self) -> PoissonExact:
        """Return the posterior, the evidence and the dispersion."""
        self._check_size()
        return PoissonExact.solve(self._posterior(), self._rows, self.design)

    def mle(self) -> PoissonMLE:
        """Return the maximum-likelihood fit; raise `SeparationError` where there is none."""
        return PoissonMLE(self._likelihood, self._rows, self.design)

    def describe(self) -> str:
        """State the model and the prior."""
        return self._describe("Poisson regression", "Poisson(mu)")

    def _pymc_likelihood(self) -> PyMCPoisson:
        from exactbayes.models.counts.sampled import PyMCPoisson

        return PyMCPoisson()
