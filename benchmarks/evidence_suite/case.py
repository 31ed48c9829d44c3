"""The register of cases."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

DATA_SEED = 20


class Case(NamedTuple):
    """A model, its true log evidence, the options that `evidence` needs, and true marginals."""

    model: pm.Model
    truth: float
    options: dict[str, str]
    marginals: dict[str, Any]


SUITE: dict[str, Callable[[], Case]] = {}


def case(name, **options):
    """Register a function of a generator that states a model, and returns truth and marginals."""

    def register(state):
        def build():
            with pm.Model() as model:
                truth, marginals = state(np.random.default_rng(DATA_SEED))
            return Case(model, float(truth), options, marginals)

        SUITE[name] = build
        return state

    return register
