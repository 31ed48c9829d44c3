"""The register of models."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pymc as pm

type Truth = Callable[[], tuple[float, float]]  # a log evidence and its own standard error


class Published(NamedTuple):
    """Builds a model, with the way to its true evidence where there is a quick one."""

    build: Callable[[], tuple[pm.Model, Truth | None]]
    held_out: bool


MODELS: dict[str, Published] = {}


def published(build=None, *, held_out=False):
    """Register a function under its name."""
    if build is None:
        return partial(published, held_out=held_out)
    MODELS[build.__name__] = Published(build, held_out)
    return build
