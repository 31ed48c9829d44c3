"""Linear regression with normal noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_vector, shared_index
from exactbayes.models.core.protocol import Array, SamplingForm
from exactbayes.models.data.design import Design
from exactbayes.models.data.marginality import term_test
from exactbayes.models.linear.exact import LinearExact
from exactbayes.models.linear.hierarchy import Hierarchy, as_hierarchy
from exactbayes.models.linear.least_squares import LeastSquares
from exactbayes.models.linear.reduction import Reduction, reduce_rows
from exactbayes.models.linear.scales import Scales
from exactbayes.models.linear.settings import restrict_prior
from exactbayes.models.linear.spectrum import decompose
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import (
    LinearPrior,
    UnitInformationPrior,
    describe_prior,
    resolve_prior,
)

if TYPE_CHECKING:
    import pymc as pm

MAX_COLUMNS = 10_000  # the posterior holds a few p × p matrices, of 800 MB each at this size


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LinearRegression:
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

    design: Design
    y: Array
    _given_prior: LinearPrior | None

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        prior: LinearPrior | None = None,
        *,
        features: Callable[[Any], Any] | None = None,
    ) -> None:
        design, response = Design.from_array(X, features), as_vector("y", y)
        design = design.labelled(shared_index(X=X, y=y))
        if len(design.columns) > MAX_COLUMNS:
            raise ValueError(f"X has {len(design.columns)} columns; the limit is {MAX_COLUMNS}")
        if prior is not None:
            prior = resolve_prior(prior, design, response)
        vars(self).update(design=design, y=response, _given_prior=prior)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        prior: LinearPrior | None = None,
        *,
        missing: Literal["raise", "drop"] = "raise",
    ) -> Self:
        """Build the model of a formula such as ``"mpg ~ wt * C(cyl) + poly(hp, 2)"``."""
        design, response = Design.from_formula(formula, data, missing)
        return cls(design, as_vector(f"the response of {formula!r}", response), prior)

    @cached_property
    def prior(self) -> LinearPrior:
        """The prior with every default filled in. Least squares has no need of one."""
        return self._given_prior or UnitInformationPrior.scaled_to(self.y, self.design.has_constant)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, under its name in the PyMC model."""
        return {"y": self.y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        return type(self)(self.design, observed["y"], self.prior)

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        n, p = self.design.matrix.shape
        dropped = f" ({self.design.n_dropped} dropped)" if self.design.n_dropped else ""
        shown = ", ".join(self.design.columns[:12]) + (", ..." if p > 12 else "")
        lines = [
            f"Linear regression of {n} rows{dropped} on {p} column{'s' * (p != 1)}: {shown}",
            "y ~ Normal(X beta, sd sigma)",
            *describe_prior(self.prior, self.design),
        ]
        if (rank := self._reduction.rank) < p:
            lines.append(
                f"X has rank {rank}: the prior alone fixes {p - rank} direction(s) of beta"
            )
        return "\n".join(lines)

    def least_squares(self) -> LeastSquares:
        """Return the classical fit, which ignores the prior."""
        return LeastSquares(self.design, self.y, self._reduction)

    def exact(self) -> LinearExact:
        """Return the posterior and the evidence, in closed form or by 1-D quadrature."""
        return LinearExact.of(self.design, self.y, self._scales)

    def bic(self) -> float:
        """Return -2 max log L + d log n, where d counts the noise unless it is known.

        ``-bic() / 2`` approximates the log evidence to within a term that stays bounded in n.
        """
        noise = None if self._given_prior is None else self._hierarchy.noise
        if not isinstance(noise, float):
            if (fit := self.least_squares()).rss == 0:
                raise ValueError("BIC is not defined: an exact fit has an unbounded likelihood")
            return fit.bic
        self._reduction.check_full_rank(self.design.columns, "BIC")
        n, p = self.design.matrix.shape
        return n * np.log(2 * np.pi * noise**2) + self._reduction.rss / noise**2 + p * np.log(n)

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for `term`: a difference of two exact log evidences.

        `term` is a term of the formula, with all its columns, or the label of one column. The
        terms that contain it, ``design.containing(term)``, are left out of both models, unless
        `marginality` is false.
        """
        stated = isinstance(self.prior, NormalPrior | NormalInverseGamma)
        test = term_test(self.design, term, marginality=marginality, keep_constant=not stated)
        larger = self._scales.log_evidence  # with the checks that the whole model must pass
        if marginality and self.design.containing(term):
            larger = self._log_evidence_of(test.larger, test.add_ones)
        return larger - self._log_evidence_of(test.smaller, test.add_ones)

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. ``pm.set_data({"X": design.transform(new)})`` predicts from it."""
        from exactbayes.models.linear.sampled.pymc_model import build_model

        _ = self._hierarchy  # refuses columns that the prior cannot take
        return build_model(self.design, self.y, self.prior)

    def sampling_form(self) -> SamplingForm:
        """Return the same density in a form whose cost does not depend on the number of rows."""
        from exactbayes.models.linear.sampled.sampling_form import build_form

        _ = self._scales  # refuses a posterior that does not exist
        return build_form(self.design, self.y, self.prior)

    def __repr__(self) -> str:
        prior = type(self._given_prior).__name__ if self._given_prior else "default"
        return f"LinearRegression({self.design!r}, {prior} prior)"

    def _log_evidence_of(self, columns: NDArray[np.intp], add_ones: bool) -> float:
        reduction = self._reduction.of_columns(columns, self.design.constant if add_ones else None)
        constant = np.eye(1, len(columns) + 1)[0] if add_ones else None
        prior = as_hierarchy(restrict_prior(self.prior, columns), reduction, constant)
        return Scales(decompose(reduction, prior), prior).log_evidence

    @cached_property
    def _reduction(self) -> Reduction:
        return reduce_rows(self.design.matrix, self.y, self.design.intercept)

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        stated = isinstance(self.prior, NormalPrior | NormalInverseGamma)
        if not stated and self._reduction.rank < len(self.design.columns):
            self.design.check_powers()
        if isinstance(self.prior, GPrior | JZSPrior):
            self._reduction.check_full_rank(self.design.columns, "Zellner's prior")
        return as_hierarchy(self.prior, self._reduction, self.design.constant)

    @cached_property
    def _scales(self) -> Scales:
        return Scales(decompose(self._reduction, self._hierarchy), self._hierarchy)
