"""Logistic regression: the record of data and prior."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_vector, check_same_rows, shared_index
from exactbayes.models.core.protocol import Array, SamplingForm
from exactbayes.models.data.design import Design
from exactbayes.models.data.marginality import term_test
from exactbayes.models.logistic.exact import (
    MAX_COEFFICIENTS,
    LogisticExact,
    integrate_posterior,
    solve,
)
from exactbayes.models.logistic.laplace import Laplace, approximate, find_mode
from exactbayes.models.logistic.mle import LogisticMLE, fit_mle
from exactbayes.models.logistic.prior import Gaussian, Prior, as_gaussian, resolve, restrict
from exactbayes.models.logistic.response import Response, read_response
from exactbayes.models.priors.coefficients import NormalPrior

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LogisticRegression:
    """y[i] ~ Binomial(trials[i], logistic(X[i] @ beta)), with a normal prior on beta.

    Parameters
    ----------
    X
        (n, p) numbers, used as given: no intercept is added.
    y
        (n,) values with two labels, such as 0/1, False/True or no/yes, whatever their case and the
        spaces around them; or (n,) successes with `trials`; or (n, 2) successes and failures.
    prior
        A `NormalPrior` in the coefficients' units. The default is `DesignScaledPrior`.
    trials
        One number, or (n,).
    success
        The label whose probability is modelled. By default it is the one that means yes, or else
        the second in sorted order or in the order of the categories.
    features
        A feature map, applied to `X` and to new rows.
    """

    design: Design
    response: Response
    prior: Prior

    def __init__(
        self,
        X: Any,
        y: Any,
        prior: Prior | None = None,
        *,
        trials: Any = None,
        success: Any = None,
        features: Callable[[Any], Any] | None = None,
    ) -> None:
        design = Design.from_array(X, features)
        response = read_response(y, trials, success)
        rows = {"X": X, "y": y} | ({"trials": trials} if np.ndim(trials) else {})
        design = design.labelled(shared_index(**rows))
        vars(self).update(design=design, response=response, prior=resolve(prior, design))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        prior: Prior | None = None,
        *,
        success: Any = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> Self:
        """Build the model of ``"y ~ x"``, or of ``"cbind(successes, failures) ~ x"``."""
        design, y = Design.from_formula(formula, data, missing)
        return cls(design, y, prior, success=success)

    @property
    def y(self) -> Array:
        """The number of successes in each row, (n,)."""
        return self.response.successes

    @property
    def success(self) -> str:
        """The label whose probability is modelled."""
        return self.response.success

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The successes, by the name of the observed variable."""
        return {"y": self.y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of other successes in the same trials, under the same prior."""
        successes = as_vector("y", observed["y"])
        check_same_rows(X=self.design, y=observed["y"])
        other = copy.copy(self)
        vars(other)["response"] = replace(self.response, successes=successes)
        return other

    def exact(self) -> LogisticExact:
        """Return the posterior and the evidence, by quadrature or importance sampling."""
        self._check_size()
        mode = find_mode(self.design.matrix, self.response, self._gaussian)
        return solve(mode, self.design, self.success)

    def laplace(self) -> Laplace:
        """Return the posterior mode, and Laplace's approximation to posterior and evidence."""
        mode = find_mode(self.design.matrix, self.response, self._gaussian)
        return approximate(mode, self.design.columns)

    def mle(self) -> LogisticMLE:
        """Return the maximum-likelihood fit; raise `SeparationError` where there is none."""
        return fit_mle(self.design, self.response)

    def bic(self) -> float:
        """Return -2 max log L + p log n, where n is the number of trials."""
        return self.mle().bic

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for a term, against the model with its coefficients zero.

        The terms that contain it, ``design.containing(term)``, are left out of both models, unless
        `marginality` is false.
        """
        self._check_size()
        is_intercept = self.design.locate(term)[1] == (self.design.intercept,)
        keep_constant = not is_intercept and not isinstance(self.prior, NormalPrior)
        if keep_constant:
            self.design.check_powers()
        test = term_test(self.design, term, marginality=marginality, keep_constant=keep_constant)
        larger, smaller = (self._log_evidence_of(kept, test.add_ones) for kept in test[:2])
        return larger - smaller

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model, with the coefficients ``beta`` and the observed ``y``."""
        from exactbayes.models.logistic.pymc_model import build

        return build(self.design, self.response, self._gaussian)

    def sampling_form(self) -> SamplingForm:
        """Return the same density in coordinates that a pilot fit has whitened."""
        from exactbayes.models.logistic.sampling_form import build

        return build(self.design.matrix, self.response, self._gaussian)

    def describe(self) -> str:
        """State the model, the label that is a success, and the prior."""
        law = "Binomial(trials, p)" if self.response.counted else "Bernoulli(p)"
        lines = [
            f"y ~ {law} with logit(p) = X beta, for {len(self.design)} rows",
            f"success is {self.success!r}: {self.y.sum():.0f} of "
            f"{self.response.trials.sum():.0f} trials",
            f"columns of X: {', '.join(self.design.columns)}",
            f"beta ~ {self.prior}",
        ]
        if self.design.n_dropped:
            lines.append(f"{self.design.n_dropped} row(s) with missing values were dropped")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"LogisticRegression({self.design!r}, success={self.success!r})"

    @cached_property
    def _gaussian(self) -> Gaussian:
        # Lazy, since the default prior costs a pass over the rows that `mle` does not need.
        return as_gaussian(self.prior, self.design, self.response.trials)

    def _check_size(self) -> None:
        if (size := len(self.design.columns)) > MAX_COEFFICIENTS:
            raise ValueError(
                f"the posterior can be integrated for up to {MAX_COEFFICIENTS} coefficients, "
                f"not {size}: use laplace() for an approximation, or sample the model"
            )

    def _log_evidence_of(self, columns: NDArray[np.intp], add_ones: bool) -> float:
        matrix, trials = self.design.matrix[:, columns], self.response.trials
        if add_ones:
            matrix = np.column_stack([np.ones(len(matrix)), matrix])
        if matrix.size == 0:
            return self.response.log_choices() - trials.sum() * np.log(2)
        prior = as_gaussian(restrict(self.prior, columns), Design.from_array(matrix), trials)
        return integrate_posterior(find_mode(matrix, self.response, prior)).log_integral
