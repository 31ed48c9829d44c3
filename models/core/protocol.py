"""What the inference layer may ask of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array, Draws

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.models.core.result import Exact


class Completion(NamedTuple):
    """Draws of a sampling form, completed to draws of ``to_pymc()``.

    Attributes
    ----------
    draws
        The free variables and the deterministics of ``to_pymc()``.
    log_ratio
        (n_draws,) by how much the log joint density of ``to_pymc()`` exceeds the form's, both
        untransformed. It is the log density of whatever was drawn here, less the log Jacobian of
        the change of variables, and is worked out from those alone.
    """

    draws: Draws
    log_ratio: Array


class Subset(NamedTuple):
    """``to_pymc()`` and a form's `model` for some of the data, and in words `which`."""

    pymc: pm.Model
    model: pm.Model
    which: str


class SamplingForm(NamedTuple):
    """The joint density of ``to_pymc()``, constant included, in coordinates that sample well.

    Attributes
    ----------
    model
        Its free variables carry the prior; every ``Potential`` is likelihood.
        NUTS starts near zero on the unconstrained scale. Every number that depends on the data
        or the prior settings is a ``pm.Data``, so that new data reuse the compiled code.
    conditional_draws
        Completes draws of the free variables of `model`. The generator draws whatever `model`
        has integrated out, from its conditional distribution.
    pointwise_log_likelihood
        For observations that are dependent given the parameters: turns completed draws into
        log p(y[i] | other y, parameters), (n_draws, n_obs), which leave-one-out needs.
    for_smc
        A form with the same evidence that suits SMC better: continuous where `model` is discrete
        (its density may jump), or with fewer variables.
    by_algebra
        The variables of ``to_pymc()`` that no sampler moves, as `conditional_draws` draws them.
    subset
        Where the two densities are compared, if ``to_pymc()`` is too slow on all the data.
    """

    model: pm.Model
    conditional_draws: Callable[[Draws, np.random.Generator], Completion]
    pointwise_log_likelihood: Callable[[Draws], Array] | None = None
    for_smc: SamplingForm | None = None
    by_algebra: tuple[str, ...] = ()
    subset: Subset | None = None


@runtime_checkable
class Model(Protocol):
    """A model stated twice. The two statements share data and settings, never arithmetic."""

    def to_pymc(self) -> pm.Model:
        """Return the model as a PyMC user would write it."""

    def exact(self) -> Exact:
        """Return the posterior and the evidence, without sampling and without PyMC."""


@runtime_checkable
class Family(Model, Protocol):
    """What each of the library's own models offers beyond `Model`."""

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The data whose probability the evidence is, by observed variable of ``to_pymc()``."""

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of other observations under the very same prior, not a rescaled one."""

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""

    def sampling_form(self) -> SamplingForm:
        """Return the form that drives the samplers."""


@runtime_checkable
class HasHypotheses(Protocol):
    """A test, whose Bayes factor the samplers can estimate as a ratio of two evidences."""

    prior_null: float

    def hypothesis_forms(self) -> tuple[SamplingForm, SamplingForm]:
        """Return the forms of ``to_pymc()`` given the null, and given the alternative."""
