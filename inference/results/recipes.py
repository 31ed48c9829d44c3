"""Store a model as its data and public settings, and build it again without running any code."""

import io
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from exactbayes import models


def flatten(model: Any) -> Mapping[str, Any] | None:
    """Return a model as dicts, numbers, text and Parquet bytes; None if it cannot be stored.

    Its ``_recipe()`` gives the arguments of its class or, with a formula, of ``from_formula``.
    """
    if not hasattr(model, "_recipe") or (given := model._recipe()) is None:
        return None
    try:
        _check_formula(given)
        arguments = {name: _flatten(value) for name, value in given.items()}
    except (ValueError, pa.ArrowException):  # such as a function of the user's
        return None
    return {"family": type(model).__name__, "arguments": arguments}


def rebuild(flat: Mapping[str, Any]) -> Any:
    """Return the model that `flatten` described."""
    arguments = {name: _restore(value) for name, value in flat["arguments"].items()}
    _check_formula(arguments)  # again, since anyone can write a file
    family = _public_class(flat["family"])
    return (family.from_formula if "formula" in arguments else family)(**arguments)


def _check_formula(arguments: Mapping[str, Any]) -> None:
    from exactbayes.models.data.formula.self_contained import check_self_contained

    if "formula" in arguments:
        check_self_contained(arguments["formula"], list(arguments["data"].columns))


def _public_class(name: str) -> Any:
    found = getattr(models, name) if name in dir(models) else getattr(models.kernels, name, None)
    if not isinstance(found, type) or not found.__module__.startswith("exactbayes."):
        raise ValueError(f"{name!r} is none of the library's models, priors or kernels")
    return found


def _flatten(value: Any) -> Any:
    value = value.to_pandas() if hasattr(value, "to_pandas") else value
    match value:
        case None | str() | bool() | int():
            return value
        case Real() | np.bool_():
            return np.asarray(value).item()
        case pd.DataFrame():
            return {"frame": value.to_parquet()}
        case pd.Series():
            return {"column": value.to_frame("values").to_parquet(), "name": value.name}
        case np.ndarray():
            return {
                "array": pd.DataFrame({"values": value.ravel()}).to_parquet(),
                "shape": value.shape,
            }
        case pd.Index():
            return _flatten(value.to_series(index=range(len(value))))
        case Mapping():
            return {"items": [[_flatten(key), _flatten(entry)] for key, entry in value.items()]}
        case list() | tuple():
            return [_flatten(entry) for entry in value]
    if not is_dataclass(value) or _public_class(type(value).__name__) is not type(value):
        raise ValueError(f"a {type(value).__name__} cannot be stored")
    settings = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
    return {"class": type(value).__name__, "settings": _flatten(settings)}


def _restore(entry: Any) -> Any:
    match entry:
        case {"frame": content}:
            return pd.read_parquet(io.BytesIO(content))
        case {"column": content, "name": name}:
            return _restore({"frame": content})["values"].rename(name)
        case {"array": content, "shape": shape}:
            return _restore({"frame": content})["values"].to_numpy().reshape(shape)
        case {"items": pairs}:
            return dict(_restore(pairs))
        case {"class": name, "settings": settings}:
            return _public_class(name)(**_restore(settings))
        case list() | tuple():
            return tuple(map(_restore, entry))
    return entry
