"""The call that builds a model again, which is saved with a result so that it can predict."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """A model's class, by its public name, and the keyword arguments that built it.

    Arguments that include ``formula`` are those of ``from_formula``.
    """

    family: str
    arguments: Mapping[str, Any]
