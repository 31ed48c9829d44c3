"""A caller's model as the PyMC models that the samplers and the checks work on."""

from functools import cached_property

import numpy as np
import pymc as pm

from exactbayes.models.core.protocol import Completion, Family, Model, SamplingForm
from exactbayes.models.core.types import Draws


class BuiltModel:
    """Builds ``to_pymc()`` and the sampling form at most once, however many functions need them.

    Attributes
    ----------
    source
        The model as the caller gave it.
    is_family
        Whether it is one of the library's own.
    """

    def __init__(self, source: Model | pm.Model) -> None:
        if not (isinstance(source, pm.Model) or hasattr(source, "to_pymc")):
            raise ValueError(
                f"model must be a pm.Model or have to_pymc(), not a {type(source).__name__}"
            )
        self.source, self.is_family = source, isinstance(source, Family)

    @cached_property
    def pymc(self) -> pm.Model:
        """The model as it is stated."""
        return self.source if isinstance(self.source, pm.Model) else self.source.to_pymc()

    @cached_property
    def form(self) -> SamplingForm:
        """What the samplers run on: a family's own form, and any other model as it is stated."""
        if isinstance(self.source, Family):
            return self.source.sampling_form()
        return SamplingForm(self.pymc, _unchanged)


type AnyModel = Model | pm.Model | BuiltModel


def as_built(model: AnyModel) -> BuiltModel:
    """Wrap a caller's `model` argument, unless that has been done."""
    return model if isinstance(model, BuiltModel) else BuiltModel(model)


def as_pymc(model: AnyModel) -> pm.Model:
    """Return the PyMC model that a caller's `model` argument stands for."""
    return as_built(model).pymc


def _unchanged(draws: Draws, rng: np.random.Generator) -> Completion:
    return Completion(draws, np.zeros(()))
