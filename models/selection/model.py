"""Linear regression in which each term is either absent or drawn from a slab."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_vector
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.recipe import with_recipe
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalPrior
from exactbayes.models.priors.linear import (
    LinearPrior,
    StatedPrior,
    UnitInformationPrior,
    describe_prior,
    resolve_prior,
)
from exactbayes.models.regression import Regression
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.exact.enumeration import Enumeration
from exactbayes.models.selection.exact.result import SelectionExact
from exactbayes.models.selection.exact.subsets import count_by_size
from exactbayes.models.selection.subset_prior import SubsetPrior

if TYPE_CHECKING:
    import pymc as pm

MAX_COLUMNS = 500  # each batch of subsets holds p × p triangles, forced columns included


@dataclass(frozen=True, eq=False, init=False, repr=False)
class SpikeSlabRegression(Regression):
    """y[i] ~ N(X[i] @ beta, sigma²), where the coefficients of an excluded term are exactly zero.

    Parameters
    ----------
    X
        (n, p) numbers, a frame or a `Design`. No intercept is added; a constant is always in.
    y
        (n,) numbers.
    prior
        The slab: `GPrior`, `JZSPrior`, `NormalInverseGamma`, or `NormalPrior` with known noise.
        By default, the `UnitInformationPrior` scaled to `y`, as for `LinearRegression`.
    prior_inclusion
        The prior probability of each term: one number, a sequence in the order of the terms, a
        dict by term (0.5 for those left out), or a `BetaBinomial`.
    forced
        Terms that are in every model.
    marginality
        Whether a term enters only with the terms that it contains, as ``a:b`` with ``a`` and
        ``b``. If false every subset counts, and the result depends on origins and on labels.
    features
        A map from rows of `X` to the columns to select from. New rows go through it too.
    """

    prior: LinearPrior
    candidates: Candidates
    subsets: SubsetPrior
    _max_columns = MAX_COLUMNS

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        prior: LinearPrior | None = None,
        prior_inclusion: Any = 0.5,
        *,
        forced: str | Iterable[str] = (),
        marginality: bool = True,
        features: Callable[[Any], Any] | None = None,
    ) -> None:
        design, response = self._read_design(X, features, y=y), as_vector("y", y)
        stated = isinstance(prior, StatedPrior)
        if not stated:
            design.check_powers()
        candidates = Candidates.of(design, keep_constant=not stated)
        subsets = SubsetPrior.resolve(design, candidates, prior_inclusion, forced, marginality)
        prior = _resolve_slab(prior, design, response)
        vars(self).update(
            design=design, y=response, prior=prior, candidates=candidates, subsets=subsets
        )

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        model = super().with_observed(observed)
        _resolve_slab(self.prior, self.design, model.y)  # refuses a y that the slab cannot take
        return model

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        dropped = f" ({self.design.n_dropped} dropped)" if self.design.n_dropped else ""
        count = f"{count_by_size(self.subsets).sum():,.15g}"
        lines = [
            f"Spike-and-slab regression of {len(self.y)} rows{dropped}, over {count} subset(s)",
            "y ~ Normal(X beta, sd sigma), X holding the included terms; other coefficients are 0",
            str(self.subsets),
            *describe_prior(self.prior, self.design),
        ]
        return "\n".join(lines)

    @with_recipe
    def exact(self) -> SelectionExact:
        """Return the posterior and the evidence, summed over every subset of up to 28 terms."""
        return SelectionExact.of(self.design, self._enumeration(self.subsets))

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for including `term`, averaged over the other terms.

        Where the model respects marginality, both sides have the terms that `term` contains and
        lack those that contain it. With `marginality` false here, it is the posterior odds of
        inclusion over the prior odds, which also credits `term` with the terms that contain it.
        """
        term = self.design.term(term)
        sides = (self.subsets.given(term, is_in, matched=marginality) for is_in in (True, False))
        inside, outside = (self._enumeration(side).run([]).log_evidence for side in sides)
        return inside - outside

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. ``pm.set_data({"X": design.transform(new)})`` predicts from it."""
        from exactbayes.models.selection.sampled.pymc_model import build_model

        return build_model(self.design, self.candidates, self.y, self.prior, self.subsets)

    def sampling_form(self) -> SamplingForm:
        """Return the density of the indicators and one scale, with the rest integrated out."""
        from exactbayes.models.selection.sampled.sampling_form import build_form

        return build_form(self.candidates, self.y, self.prior, self.subsets)

    def __repr__(self) -> str:
        return f"SpikeSlabRegression({self.design!r}, {type(self.prior).__name__} slab)"

    def _enumeration(self, subsets: SubsetPrior) -> Enumeration:
        return Enumeration(self.candidates, self.y, self.prior, subsets)


def _resolve_slab(prior: LinearPrior | None, design: Design, y: Array) -> LinearPrior:
    if prior is None:
        return UnitInformationPrior.scaled_to(y, design.has_constant)
    if isinstance(prior, NormalPrior):
        if isinstance(prior.noise_variance, float):
            prior = NormalPrior(prior.mean, prior.sd, prior.noise_variance**0.5)
        if not isinstance(prior.noise_sd, float):
            raise ValueError(
                "prior: a NormalPrior slab is conjugate only if noise_sd is a known number. "
                "For unknown noise use NormalInverseGamma, or the default"
            )
    if isinstance(prior, GPrior | JZSPrior) and not np.any(y - design.has_constant * y[0]):
        raise ValueError(
            "y is constant or has one row, so the posterior under Zellner's prior is improper: "
            "use a prior that states the noise"
        )
    return resolve_prior(prior, design, y)
