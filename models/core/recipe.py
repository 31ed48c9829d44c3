"""The call that builds a model again, which is saved with a result so that it can predict."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """A model's class, by its public name, and the keyword arguments that built it.

    Arguments that include ``formula`` are those of ``from_formula``.
    """

    family: str
    arguments: Mapping[str, Any]


def with_recipe[F: Callable[..., Any]](exact: F) -> F:
    """Make a model's ``exact`` method leave the model's ``_recipe()`` on its result."""

    @wraps(exact)
    def method(model: Any) -> Any:
        result = exact(model)
        vars(result)["_recipe"] = model._recipe()
        return result

    return method  # type: ignore[return-value]
