"""Linear regression with normal noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_vector
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array
from exactbayes.models.data.frequencies import observations, read_weights, repeated
from exactbayes.models.data.marginality import Indices
from exactbayes.models.data.missing import Missing
from exactbayes.models.data.term_test import term_test
from exactbayes.models.gaussian_linear.exact.prior import restrict_prior
from exactbayes.models.gaussian_linear.exact.reduction import Reduction, reduce_rows
from exactbayes.models.gaussian_linear.exact.ridge import RidgePosterior
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.linear.classical import LeastSquares
from exactbayes.models.linear.exact import LinearExact
from exactbayes.models.mixed.classical import MixedFit
from exactbayes.models.mixed.exact.posterior import MixedPosterior
from exactbayes.models.mixed.exact.result import MixedExact
from exactbayes.models.mixed.exact.rows import Rows
from exactbayes.models.mixed.identifiability import check_identified
from exactbayes.models.mixed.noise import read_noise_sd
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.priors.coefficients import GPrior, JZSPrior
from exactbayes.models.priors.groups import (
    GroupPrior,
    GroupSD,
    is_group_term,
    resolve_groups,
    scale_groups,
)
from exactbayes.models.priors.linear import (
    LinearPrior,
    StatedPrior,
    UnitInformationPrior,
    describe_prior,
    resolve_prior,
)
from exactbayes.models.priors.scale import ScalePrior
from exactbayes.models.questions.sensitivity import EvidenceByScale
from exactbayes.models.regression import Regression

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.models.mixed.sampled.pymc_model import Observations

MAX_COLUMNS = 10_000  # the posterior holds a few p × p matrices, of 800 MB each at this size


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LinearRegression(Regression):
    """y[i] ~ N(offset[i] + X[i] @ beta + the effects of any group terms, sigma²).

    Parameters
    ----------
    X
        (n, p) numbers, a frame or a `Design`. It is used as given: no intercept is added.
        Offsets and group terms, such as ``(x | g)``, come with `from_formula`.
    y
        (n,) numbers.
    prior
        A `NormalPrior`, `NormalInverseGamma`, `GPrior` or `JZSPrior`. By default, the
        `UnitInformationPrior` scaled to `y`.
    features
        A map from rows of `X` to the columns to regress on. New rows go through it too.
    missing
        Rows with missing or infinite values are an error unless this is ``"drop"``.
    weights
        (n,) whole numbers: each row stands for that many equal rows.
    noise_sd
        The known sd of the noise, one number or (n,), as in a meta-analysis. It replaces sigma.
    group_sd
        A prior such as ``HalfNormal(5)`` for every group sd; or a dict of them by factor or term,
        where a value may be a dict by column. The default is scaled to the data.
    group_eta
        The shape of the LKJ prior on the correlations within a term.
    """

    weights: Array | None
    noise_sd: Array | None
    _given_prior: LinearPrior | None
    group_priors: tuple[GroupPrior, ...]  # of each group term, with every default filled in

    _max_columns = MAX_COLUMNS
    _takes_offset = True
    _takes_groups = True

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        prior: LinearPrior | None = None,
        *,
        features: Callable[[Any], Any] | None = None,
        weights: ArrayLike | None = None,
        noise_sd: ArrayLike | None = None,
        group_sd: GroupSD = None,
        group_eta: float = 2.0,
        missing: Missing = "raise",
    ) -> None:
        X, y, weights, noise_sd = self._drop(missing, X=X, y=y, weights=weights, noise_sd=noise_sd)
        given: dict[str, Any] = {"weights": weights, "noise_sd": noise_sd}
        by_row = {name: value for name, value in given.items() if np.ndim(value)}
        design = self._read_design(X, features, y=y, **by_row)
        vars(self).update(
            design=design,
            y=as_vector("y", y),
            weights=read_weights(weights, design.index),
            noise_sd=read_noise_sd(noise_sd, design.index),
        )
        if prior is not None:
            prior = resolve_prior(prior, design, self._response, self.weights, noise_sd is not None)
        vars(self)["_given_prior"] = prior
        if design.groups:
            check_identified(design, self.weights, known_noise=noise_sd is not None)
        needs_spread = design.groups and not isinstance(group_sd, ScalePrior)
        spread = self._default_prior(design.has_constant).spread if needs_spread else 1.0
        vars(self)["group_priors"] = resolve_groups(
            design.groups, group_sd, group_eta, spread, self._response, self.weights
        )

    @cached_property
    def prior(self) -> LinearPrior:
        """The prior with every default filled in. Least squares has no need of one."""
        return self._given_prior or self._default_prior(self.design.has_constant)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, with each row's value as many times as its weight."""
        return {"y": self.y[observations(self.weights)]}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        noise_sd = None if self.noise_sd is None else self.noise_sd[observations(self.weights)]
        design = repeated(self.design, self.weights)
        terms = zip(self.group_priors, design.groups, strict=True)
        groups = tuple(replace(prior, term=term) for prior, term in terms)
        priors = {"_given_prior": self.prior, "group_priors": groups}
        other = self._replace(design=design, weights=None, noise_sd=noise_sd, **priors)
        return Regression.with_observed(other, observed)

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        design, known = self.design, self.noise_sd is not None
        mean = "offset + " * (design.offset is not None) + "X beta"
        mean += " + group effects" * bool(design.groups)
        lines = [self._heading("Linear regression")]
        lines += [f"y ~ Normal({mean}, sd {'noise_sd, known' if known else 'sigma'})"]
        if self.weights is not None:
            lines += [f"frequency weights: the rows stand for {self._reduction.n} observations"]
        lines += describe_prior(self.prior, design, self._reduction.n)[: -1 if known else None]
        lines += [line for each in self.group_priors for line in each.describe()]
        if (rank := self._reduction.rank) < (p := len(design.columns)):
            lines.append(
                f"X has rank {rank}: the prior alone fixes {p - rank} direction(s) of beta"
            )
        return "\n".join(lines)

    def least_squares(self) -> LeastSquares:
        """Return the classical fit, which ignores the prior."""
        if self._is_mixed:
            raise ValueError("least squares takes no group terms and no noise_sd: use mle()")
        return LeastSquares(self.design, self.y, self._reduction, self.weights)

    def mle(self, reml: bool = False) -> LeastSquares | MixedFit:
        """Return the maximum-likelihood fit, or with `reml` the restricted one.

        Without group terms or known noise, both are `least_squares`.
        """
        if not self._is_mixed:
            return self.least_squares()
        self._reduction.check_full_rank(self.design.columns, "maximum likelihood")
        rows = Rows.of(self.design, self.y, self.weights, self.noise_sd)
        return MixedFit(self.design, bool(reml), rows, self.group_priors, self.noise_sd)

    @with_model
    def exact(self) -> LinearExact | MixedExact:
        """Return the posterior and the evidence: in closed form given a few integrated scales."""
        if self._is_mixed:
            return MixedExact.of(self._specification, self._mixed_posterior)
        return LinearExact.of(self.design, self.y, self.weights, self._posterior)

    def bic(self) -> float:
        """Return -2 max log L + d log n, where d counts the noise unless it is known.

        ``-bic() / 2`` approximates the log evidence to within a term that stays bounded in n.
        """
        if self._is_mixed:
            return self.mle().bic
        n, p = self._reduction.n, len(self.design.columns)
        noise = self._given_prior and Scales.of(self._given_prior, n, False).noise
        if not isinstance(noise, float):
            if (fit := self.least_squares()).rss == 0:
                raise ValueError("BIC is not defined: an exact fit has an unbounded likelihood")
            return fit.bic
        self._reduction.check_full_rank(self.design.columns, "BIC")
        return n * np.log(2 * np.pi * noise**2) + self._reduction.rss / noise**2 + p * np.log(n)

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. ``pm.set_data({"X": design.transform(new)})`` predicts from it."""
        from exactbayes.models.mixed.sampled.pymc_model import build_model

        self._check_columns()
        return build_model(self._specification, self._observations)

    def sampling_form(self) -> SamplingForm:
        """Return the same density in a form whose cost does not depend on the number of rows."""
        from exactbayes.models.linear.sampled import sampling_form as plain
        from exactbayes.models.mixed.sampled import sampling_form as grouped

        # Either refuses a posterior that does not exist.
        _ = self._mixed_posterior.peaks if self._is_mixed else self._posterior
        form = grouped if self.design.groups else plain
        return form.build_form(self._specification, self._observations)

    def __repr__(self) -> str:
        prior = type(self._given_prior).__name__ if self._given_prior else "default"
        return f"LinearRegression({self.design!r}, {prior} prior)"

    def _term_evidence(self, term: str, marginality: bool) -> EvidenceByScale:
        design, model = self.design, self
        whole = self._log_evidence  # with the checks that the whole model must pass
        if is_group_term(design, term):

            def of_groups(scale: float) -> float:
                other = self._replace(group_priors=scale_groups(self.group_priors, term, scale))
                return whole if scale == 1 else other._log_evidence

            return of_groups
        keep_constant = not isinstance(self.prior, StatedPrior)
        tests_zero = self.noise_sd is not None and design.only_adds_constant(design.locate(term)[1])
        if tests_zero and keep_constant:  # a prior that is centred on the data could test nothing
            model, keep_constant = self._replace(prior=self._default_prior(centred=False)), False
        test = term_test(design, term, marginality=marginality, keep_constant=keep_constant)
        is_whole = not (tests_zero or (marginality and design.containing(term)))

        def of_columns(scale: float) -> float:
            if scale == 0:
                return model._log_evidence_of(test.smaller, test.add_ones)
            if scale == 1 and is_whole:
                return whole
            return model._log_evidence_of(test.larger, test.add_ones, Stretch(test.tested, scale))

        return of_columns

    @property
    def _log_evidence(self) -> float:
        return (self._mixed_posterior.solution if self._is_mixed else self._posterior).log_evidence

    def _log_evidence_of(
        self, columns: Indices | None = None, add_ones: bool = False, stretch: Stretch | None = None
    ) -> float:
        """Return the log evidence of all columns, or of some after one of ones if `add_ones`."""
        if self._is_mixed:
            posterior = MixedPosterior.of(self._specification, columns, add_ones, stretch)
            return posterior.solution.log_evidence
        reduction, prior, constant = self._reduction, self.prior, self.design.constant
        if columns is not None:
            reduction = reduction.of_columns(columns, constant if add_ones else None)
            prior = restrict_prior(prior, columns)
            constant = np.eye(1, len(columns) + 1)[0] if add_ones else None
        return RidgePosterior.of(reduction, prior, constant, stretch).log_evidence

    @cached_property
    def _mixed_posterior(self) -> MixedPosterior:
        self._check_columns()
        return MixedPosterior.of(self._specification)

    def _default_prior(self, centred: bool) -> UnitInformationPrior:
        # Estimates that happen to agree must not make the prior narrower than one of them.
        known = self.noise_sd
        floor = 0.0 if known is None else 1 / float(np.average(known**-2, weights=self.weights))
        return UnitInformationPrior.scaled_to(self._response, centred, self.weights, floor)

    @property
    def _is_mixed(self) -> bool:
        """Whether the model needs more than one scale, or a scale for each row."""
        return bool(self.design.groups) or self.noise_sd is not None

    @property
    def _specification(self) -> Specification:
        settings = self.prior, self.group_priors, self.weights, self.noise_sd
        return Specification(self.design, self.y, *settings)

    @property
    def _response(self) -> Array:
        """y less any offset."""
        return self.y if self.design.offset is None else self.y - self.design.offset

    @cached_property
    def _reduction(self) -> Reduction:
        return reduce_rows(self.design.matrix, self._response, self.design.intercept, self.weights)

    @cached_property
    def _observations(self) -> Observations:
        """The PyMC side's own pass over the rows, which its model and its form share."""
        from exactbayes.models.mixed.sampled.pymc_model import Observations

        return Observations.of(self._specification)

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
