"""Save results as netCDF, and load them again.

The result's draws are the file's top-level groups, where ArviZ looks for them. Its tables are
groups under ``/exactbayes``, and a JSON manifest says how the pieces fit together. Nothing is
pickled, so opening a file runs no code.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from exactbayes.inference.atomic_write import replacing
from exactbayes.inference.comparison import Comparison
from exactbayes.inference.marginal_likelihood import Evidence
from exactbayes.inference.tabulated import SavedExact, TabulatedMarginal
from exactbayes.inference.verdict import Validation
from exactbayes.models.exact import Exact

FORMAT_VERSION = 1
_HOME = "exactbayes"
_RECORDS = {
    record.__name__: record
    for record in (Comparison, Evidence, SavedExact, TabulatedMarginal, Validation)
}

type Result = Validation | Evidence | Exact | Comparison | xr.DataTree


def save(result: Result, path: str | os.PathLike) -> None:
    """Write a result to a netCDF file. A file already there is replaced only on success."""
    if not isinstance(result, Validation | Evidence | Exact | Comparison | xr.DataTree):
        raise ValueError(f"result must be a result of this library, not a {type(result).__name__}")
    with replacing(path) as scratch:
        if isinstance(result, Exact):
            has_joint = result.joint_draws(1, np.random.default_rng(0))
            result = SavedExact.of(result, result.draw(seed=0) if has_joint else None)
        draws = result if isinstance(result, xr.DataTree) else getattr(result, "idata", None)
        writer = _Writer(draws)
        manifest = json.dumps(writer.encode(result))
        about = {"format_version": FORMAT_VERSION, "written_by": version("exactbayes")}
        writer.groups[f"/{_HOME}"] = xr.Dataset({"manifest": manifest}, attrs=about)
        xr.DataTree.from_dict(writer.groups).to_netcdf(scratch, engine="h5netcdf")


def load(path: str | os.PathLike) -> Result:
    """Read a result that `save` wrote. An `Exact` comes back as a `SavedExact`."""
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
    except OSError as error:
        raise ValueError(f"cannot read {path} as netCDF: {error}") from error
    if _HOME not in tree.children:
        raise ValueError(f"{path} was not written by save: open it with xarray or ArviZ")
    about = tree[_HOME].attrs
    if about["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} needs exactbayes {about['written_by']} or later")
    return _decode(json.loads(tree[_HOME]["manifest"].item()), tree)


class _Writer:
    """Turns a result into a manifest, and collects the groups that the manifest points to."""

    def __init__(self, top_level: xr.DataTree | None) -> None:
        self.top_level = top_level
        self.groups: dict[str, xr.Dataset] = {}

    def encode(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, xr.DataTree):
            return {"tree": self._add_tree(value)}
        if isinstance(value, pd.Series):
            return {"series": self._add_table(value.to_frame()), "name": self.encode(value.name)}
        if isinstance(value, pd.DataFrame):
            return {"table": self._add_table(value)}
        if isinstance(value, Mapping):
            return {"mapping": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if isinstance(value, tuple | list | range | np.ndarray | pd.Index):
            return [self.encode(entry) for entry in value]
        record = SavedExact.of(value) if isinstance(value, Exact) else value
        if type(record).__name__ not in _RECORDS:
            raise ValueError(f"cannot save a {type(record).__name__}: {record!r}")
        settings = {each.name: self.encode(getattr(record, each.name)) for each in fields(record)}
        return {"record": type(record).__name__, "fields": settings}

    def _new_path(self) -> str:
        return f"/{_HOME}/part{len(self.groups)}"

    def _add_tree(self, tree: xr.DataTree) -> str:
        root = "" if tree is self.top_level else self._new_path()
        for name, node in tree.subtree_with_keys:
            self.groups[f"{root}/{name}".removesuffix(".")] = node.to_dataset(inherit=False)
        return root

    def _add_table(self, table: pd.DataFrame) -> dict[str, Any]:
        # Labels go in the manifest, because netCDF restricts the names of variables.
        path, numbers = self._new_path(), table.select_dtypes("float")
        self.groups[path] = xr.Dataset({"numbers": (("row", "column"), numbers.to_numpy())})
        plain = table.index.equals(pd.RangeIndex(len(table)))
        return {
            "path": path,
            "index": None if plain else self.encode(table.index),
            "index_names": self.encode(table.index.names),
            "columns": self.encode(table.columns),
            "others": self.encode(table.drop(columns=numbers.columns).to_dict("list")),
        }


def _decode(entry: Any, tree: xr.DataTree) -> Any:
    match entry:
        case list():
            return tuple(_decode(each, tree) for each in entry)
        case {"tree": ""}:
            return tree.drop_nodes(_HOME)
        case {"tree": path}:
            return cast(xr.DataTree, tree[path]).copy(inherit=False)
        case {"series": table, "name": name}:
            return _decode_table(table, tree).iloc[:, 0].rename(_decode(name, tree))
        case {"table": table}:
            return _decode_table(table, tree)
        case {"mapping": pairs}:
            return dict(_decode(pairs, tree))
        case {"record": name, "fields": settings}:
            return _RECORDS[name](**{key: _decode(value, tree) for key, value in settings.items()})
    return entry


def _decode_table(entry: dict[str, Any], tree: xr.DataTree) -> pd.DataFrame:
    labels, names, columns, others = (
        _decode(entry[key], tree) for key in ("index", "index_names", "columns", "others")
    )
    numbers = iter(np.asarray(tree[entry["path"]]["numbers"]).T)
    table = pd.DataFrame(
        {name: others[name] if name in others else next(numbers) for name in columns}
    )
    if labels is not None:
        table.index = pd.Index(list(labels), tupleize_cols=len(names) > 1)
    return table.rename_axis(list(names))
