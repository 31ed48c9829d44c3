"""Regression in which each term is either absent or drawn from a slab."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.answer import Answer
from exactbayes.models.core.checks import as_positive, as_vector
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frequencies import observations, read_weights, repeated
from exactbayes.models.data.missing import Missing
from exactbayes.models.glm.priors import DesignScaledPrior, Prior
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalPrior
from exactbayes.models.priors.linear import (
    LinearPrior,
    StatedPrior,
    UnitInformationPrior,
    describe_prior,
    resolve_prior,
    scale_prior,
)
from exactbayes.models.questions.sensitivity import by_scale
from exactbayes.models.regression import Regression
from exactbayes.models.selection.answer import facts
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.exact.enumeration import Enumeration, can_enumerate
from exactbayes.models.selection.exact.glm_result import GLMSelectionExact
from exactbayes.models.selection.exact.result import SelectionExact
from exactbayes.models.selection.exact.space import SubsetSpace
from exactbayes.models.selection.exact.subsets import count_by_size
from exactbayes.models.selection.glm import REGRESSIONS, GLMSelection, choose_family
from exactbayes.models.selection.subset_prior import SubsetPrior

if TYPE_CHECKING:
    import pymc as pm

MAX_COLUMNS = 500  # each batch of subsets holds p × p triangles, forced columns included
_UNNAMED = (
    "A response of two values, or of labels, is fitted as logistic "
    "unless family 'normal' or 'poisson' is named"
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class SpikeSlabRegression(Regression):
    """A normal, logistic or Poisson regression in which an excluded term's coefficients are zero.

    Parameters
    ----------
    X
        (n, p) numbers, a frame or a `Design`. No intercept is added; a constant is always in.
    y
        (n,) numbers; or for a logistic response labels, or (n, 2) successes and failures.
    prior
        The slab: `GPrior`, `JZSPrior`, `NormalInverseGamma`, or `NormalPrior` with known noise.
        By default, the `UnitInformationPrior` scaled to `y`, as for `LinearRegression`.
        The other families take the priors, and the default, of their own regressions.
    prior_inclusion
        The prior probability of each term: one number, a sequence in the order of the terms, a
        dict by term (0.5 for those left out), or a `BetaBinomial`.
    family
        By default ``"logistic"`` if `y` has two values, and else ``"normal"``.
    forced
        Terms that are in every model.
    marginality
        Whether a term enters only with the terms that it contains, as ``a:b`` with ``a`` and
        ``b``. If false every subset counts, and the result depends on origins and on labels.
    weights
        (n,) whole numbers: how many times each row was observed.
    success
        The label whose probability is modelled, as for `LogisticRegression`.
    features
        A map from rows of `X` to the columns to select from. New rows go through it too.
    missing
        Rows with missing or infinite values are an error unless this is ``"drop"``.
    """

    family: str
    prior: LinearPrior | Prior | None
    candidates: Candidates
    subsets: SubsetPrior
    weights: Array | None
    _glm: GLMSelection | None
    _is_named: bool  # whether the caller chose the family
    _max_columns = MAX_COLUMNS
    _takes_offset = True

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        prior: Any = None,
        prior_inclusion: Any = 0.5,
        *,
        family: Literal["normal", "logistic", "poisson"] | None = None,
        forced: str | Iterable[str] = (),
        marginality: bool = True,
        weights: ArrayLike | None = None,
        success: Any = None,
        features: Callable[[Any], Any] | None = None,
        missing: Missing = "raise",
    ) -> None:
        X, y, weights = self._drop(missing, X=X, y=y, weights=weights)
        by_row = {"weights": weights} if weights is not None and np.ndim(weights) else {}
        design = self._read_design(X, features, y=y, **by_row)
        chosen, counts = choose_family(family, y, success), read_weights(weights, design.index)
        stated = isinstance(prior, StatedPrior)
        if not stated:
            design.check_powers()
        candidates = Candidates.of(design, keep_constant=not stated)
        subsets = SubsetPrior.resolve(design, candidates, prior_inclusion, forced, marginality)
        vars(self).update(design=design, candidates=candidates, subsets=subsets, weights=counts)
        vars(self).update(family=chosen, _is_named=family is not None, _glm=None)
        if chosen == "normal":
            vars(self)["y"] = as_vector("y", y)
            vars(self)["prior"] = _resolve_slab(prior, design, self._response, counts)
            return
        label = {} if success is None else {"success": success}
        try:
            full = REGRESSIONS[chosen](design, y, prior, weights=counts, **label)
        except ValueError as error:
            if family is not None:
                raise
            raise ValueError(f"{error}. {_UNNAMED}") from None
        glm = GLMSelection.of(full, candidates, subsets)
        vars(self).update(y=full.y, prior=None if glm.is_default else glm.prior, _glm=glm)

    @property
    def is_discrete(self) -> bool:
        """Whether the evidence is a probability, and not a density."""
        return self._glm is not None

    @property
    def trials(self) -> Array | float:
        """The number of trials in each row of a logistic response; NaN in the other families."""
        return getattr(self._glm and self._glm.full, "trials", np.nan)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, with each row's value as many times as its weight."""
        return {"y": self._unweighted().y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and the very same prior."""
        model = Regression.with_observed(self._unweighted(), observed)
        if self._glm:
            return model._replace(_glm=self._glm.with_observed(observed))
        _resolve_slab(self._slab, model.design, model._response, None)  # refuses an unfit y
        return model

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        design, count = self.design, f"{count_by_size(self.subsets).sum():,.15g}"
        dropped = f" ({design.n_dropped} dropped)" if design.n_dropped else ""
        lines = [
            f"Spike-and-slab regression of {len(self.y)} rows{dropped}, over {count} subset(s)"
        ]
        if self._glm:
            law, *slab = self._glm.describe()
            lines += [_UNNAMED] * (not self._is_named)
        else:
            law = f"y ~ Normal({'offset + ' * (design.offset is not None)}X beta, sd sigma)"
            n = None if self.weights is None else int(self.weights.sum())
            slab = describe_prior(self._slab, design, n)
            lines += [f"frequency weights: the rows stand for {n} observations"] * bool(n)
        lines += [law, "X holds the included terms; other coefficients are 0"]
        return "\n".join([*lines, str(self.subsets), *slab])

    @with_model
    def exact(self) -> SelectionExact | GLMSelectionExact:
        """Return the posterior and the evidence, summed over every subset.

        Past 28 free terms under normal noise the subsets are sampled, and the result states its
        errors. The other families are limited to 20.
        """
        if self._glm:
            return self._glm.exact()
        return SelectionExact.of(self.design, self._space(self.subsets))

    def term_log_bf10(self, term: str, *, marginality: bool = True) -> float:
        """Return the log Bayes factor for including `term`, averaged over the other terms.

        Where the model respects marginality, both sides have the terms that `term` contains and
        lack those that contain it. With `marginality` false here, it is the posterior odds of
        inclusion over the prior odds, which also credits `term` with the terms that contain it.
        """
        term = self.design.term(term)
        sides = (self.subsets.given(term, is_in, matched=marginality) for is_in in (True, False))
        inside, outside = map(self._log_evidence, sides)
        return inside - outside

    def bayes_factor_by_scale(
        self, term: str, scales: ArrayLike | None = None, *, marginality: bool = True
    ) -> pd.DataFrame:
        """Tabulate a term's Bayes factor in `with_scale` of each scale, by default 1/16 to 8."""
        return by_scale(
            lambda scale: self.with_scale(scale).term_log_bf10(term, marginality=marginality),
            scales,
            "the scale of the slab, for every term",
        )

    def with_scale(self, scale: float) -> Self:
        """Return the model whose slab is `scale` times as wide; a stated one, for free terms."""
        if (scale := as_positive("scale", scale)) == 1:
            return self
        free = self.subsets.members[self.subsets.free].any(axis=0)
        if not self._glm:
            return self._replace(prior=scale_prior(self._slab, scale, free))
        full, prior = self._glm.full, self._glm.full.prior
        if isinstance(prior, DesignScaledPrior):
            prior = replace(prior, scale=prior.scale * scale)
        else:
            prior = replace(prior, sd=prior.sd * np.where(free, scale, 1.0))
        full = full._replace(_stated_prior=prior, prior=prior)
        return self._replace(prior=prior, _glm=GLMSelection.of(full, self.candidates, self.subsets))

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. ``pm.set_data({"X": design.transform(new)})`` predicts from it."""
        from exactbayes.models.selection.sampled.pymc_model import build_model

        if self._glm:
            return self._glm.statement().model()
        each = self._unweighted()
        return build_model(each.design, each.candidates, each.y, self._slab, self.subsets)

    def sampling_form(self) -> SamplingForm:
        """Return the density of the indicators, with the rest integrated out or whitened."""
        from exactbayes.models.selection.sampled.sampling_form import build_form

        if self._glm:
            return self._glm.statement().form()
        each = self._unweighted()
        return build_form(each.candidates, each._response, self._slab, self.subsets)

    def __repr__(self) -> str:
        kind = self.family if self._glm else f"{type(self.prior).__name__} slab"
        return f"SpikeSlabRegression({self.design!r}, {kind})"

    def _facts(self, exact: Any, bayes_factors: Any) -> Answer:
        return facts(self, exact, bayes_factors)

    @property
    def _link(self) -> tuple[Any, str | None]:
        return self._glm.full._link if self._glm else super()._link

    @property
    def _slab(self) -> LinearPrior:
        return cast("LinearPrior", self.prior)

    @property
    def _response(self) -> Array:
        return self.y if self.design.offset is None else self.y - self.design.offset

    def _unweighted(self) -> Self:
        """Return the model with a row for each observation, as ``to_pymc()`` has."""
        if self.weights is None:
            return self
        design, each = repeated(self.design, self.weights), observations(self.weights)
        candidates = self.candidates._replace(matrix=self.candidates.matrix[each])
        return self._replace(design=design, y=self.y[each], candidates=candidates, weights=None)

    def _log_evidence(self, subsets: SubsetPrior) -> float:
        if self._glm:
            return self._glm.log_evidence(subsets)
        if not isinstance(space := self._space(subsets), Enumeration):
            raise ValueError(
                "a term's Bayes factor needs every subset, and these are too many to enumerate: "
                "force or drop some terms, or judge by the inclusion probabilities"
            )
        return space.run([])[0]

    def _space(self, subsets: SubsetPrior) -> SubsetSpace:
        settings = self.candidates, self._response, self._slab, subsets, self.weights
        if can_enumerate(subsets):
            return Enumeration(*settings)
        from exactbayes.models.selection.exact.sampler import SubsetSampler  # loads numba

        return SubsetSampler(*settings)


def _resolve_slab(
    prior: LinearPrior | None, design: Design, y: Array, weights: Array | None
) -> LinearPrior:
    if prior is None:
        return UnitInformationPrior.scaled_to(y, design.has_constant, weights)
    if isinstance(prior, NormalPrior):
        if isinstance(prior.noise_variance, float):
            prior = NormalPrior(prior.mean, prior.sd, prior.noise_variance**0.5)
        if not isinstance(prior.noise_sd, float):
            raise ValueError(
                "prior: a NormalPrior slab is conjugate only if noise_sd is a known number. "
                "For unknown noise use NormalInverseGamma, or the default"
            )
    used = y if weights is None else y[weights > 0]
    if isinstance(prior, GPrior | JZSPrior) and not np.any(used - design.has_constant * used[0]):
        raise ValueError(
            "y is constant or has one row, so the posterior under Zellner's prior is improper: "
            "use a prior that states the noise"
        )
    return resolve_prior(prior, design, y, weights)
