"""Save results as netCDF, and load them again.

The result's draws are the file's top-level groups, where ArviZ looks for them. Its tables are
groups under ``/exactbayes``, and a JSON manifest says how the pieces fit together. Nothing is
pickled, so opening a file runs no code.
"""

import io
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.comparison.compare import Comparison
from exactbayes.inference.graph.internals import is_in_memory
from exactbayes.inference.marginal_likelihood import Evidence
from exactbayes.inference.results.atomic_write import replace_file
from exactbayes.inference.results.saved_exact import SavedExact
from exactbayes.inference.results.saved_labels import (
    coords_as_text,
    decode_label,
    encode_label,
    restore_coords,
)
from exactbayes.inference.tabulated_marginal import TabulatedMarginal
from exactbayes.models.core.answer import Answer
from exactbayes.models.core.result import Exact

FORMAT_VERSION = 2  # the newest that can be read; a file states the oldest that holds all of it
_HOME = "exactbayes"
_JOINT_NUMBERS = 400_000  # 3 MB of exact draws in a file, for `validate` to check dependence with
_RECORDS = {
    record.__name__: record
    for record in (Comparison, Evidence, SavedExact, TabulatedMarginal, Validation)
}
# Readers of format 1 fail on any other name under "fields", so the rest go under "extras".
_FORMAT_1_FIELDS = {
    "Comparison": "table results notes",
    "Evidence": "log_evidence standard_error reliable reason method idata",
    "SavedExact": "marginals log_evidence method error effective_draws arbitrary_constant dims "
    "coords figures idata",
    "TabulatedMarginal": "table atoms moments",
    "Validation": "verdict table threshold reasons notes exact idata evidence seed",
}

type Result = Validation | Evidence | Exact | Comparison | xr.DataTree


def save(result: Result, path: str | os.PathLike, answer: Answer | None = None) -> None:
    """Write a result to a netCDF file. A file already there is replaced only on success.

    Draws come with the data that they were fitted to. The groups that `sample` computes on first
    use are left out, unless ``idata.load()`` has put them in memory. A loaded exact result prints
    `answer`, by default the one that it prints now.
    """
    if not isinstance(result, Validation | Evidence | Exact | Comparison | xr.DataTree):
        raise ValueError(f"result must be a result of this library, not a {type(result).__name__}")
    if isinstance(result, Exact):
        has_joint = result.joint_draws(1, np.random.default_rng(0))
        idata = result.draw(seed=0) if has_joint else None
        result = SavedExact.of(result, _JOINT_NUMBERS, idata, answer)
    elif isinstance(result, Validation) and result.exact:
        result = replace(result, exact=SavedExact.of(result.exact, _JOINT_NUMBERS, answer=answer))
    draws = result if isinstance(result, xr.DataTree) else getattr(result, "idata", None)
    writer = _Writer(draws, len(result.results) if isinstance(result, Comparison) else 1)
    manifest = json.dumps(writer.encode(result))
    about = {"format_version": writer.format_version, "written_by": version("exactbayes")}
    writer.groups[f"/{_HOME}"] = xr.Dataset({"manifest": manifest}, attrs=about)
    tree = xr.DataTree.from_dict(writer.groups)
    # In memory, because HDF5 answers a full disk by crashing the process.
    replace_file(path, _interruptibly(lambda: tree.to_netcdf(engine="h5netcdf")))


def load(path: str | os.PathLike) -> Result:
    """Read a result that `save` wrote. An `Exact` comes back as a `SavedExact`."""
    # Microseconds are pandas' default, and reach dates that nanoseconds do not.
    times = xr.coders.CFDatetimeCoder(time_unit="us")
    try:
        # By content: by name, xarray would serve an older file there that is still open.
        content = io.BytesIO(Path(path).expanduser().read_bytes())
        tree = _interruptibly(
            lambda: xr.load_datatree(content, engine="h5netcdf", decode_times=times)
        )
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path} as netCDF: {error}") from error
    if _HOME not in tree.children:
        raise ValueError(f"{path} was not written by save: open it with xarray or ArviZ")
    about = tree[_HOME].attrs
    if about["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} needs exactbayes {about['written_by']} or later")
    return _decode(json.loads(tree[_HOME]["manifest"].item()), tree)


def _interruptibly[T](work: Callable[[], T]) -> T:
    """Run `work` on another thread: Ctrl-C is lost if it lands in one of h5py's finalisers."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(work).result()


def _is_computed_on_use(group: xr.DataTree) -> bool:
    """Tell the groups of `sample` that are neither in memory nor backed by a file."""
    return group.name in ("log_prior", "log_likelihood", "posterior_predictive") and not any(
        is_in_memory(each.variable) or each.encoding or each.chunks
        for each in group.data_vars.values()
    )


class _Writer:
    """Turns a result into a manifest, and collects the groups that the manifest points to."""

    def __init__(self, top_level: xr.DataTree | None, n_models: int) -> None:
        self.top_level, self.joint_numbers = top_level, _JOINT_NUMBERS // n_models
        self.groups: dict[str, xr.Dataset] = {}
        self.format_version = 1

    def encode(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            return self._add_bytes(value)
        if isinstance(value, xr.DataTree):
            return self._add_tree(value)
        if isinstance(value, pd.Series):
            return {"series": self._add_table(value.to_frame()), "name": self.encode(value.name)}
        if isinstance(value, pd.DataFrame):
            return {"table": self._add_table(value)}
        if isinstance(value, Mapping):
            return {"mapping": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if isinstance(value, tuple | list | range | np.ndarray | pd.Index):
            return [self.encode(entry) for entry in value]
        value = SavedExact.of(value, self.joint_numbers) if isinstance(value, Exact) else value
        if type(value).__name__ in _RECORDS:
            return self._encode_record(value)
        label = encode_label(value)
        if isinstance(label, dict):
            self.format_version = 2
        return label

    def _encode_record(self, record: Any) -> dict[str, Any]:
        name = type(record).__name__
        extras = {each.name: self.encode(getattr(record, each.name)) for each in fields(record)}
        settings = {key: extras.pop(key) for key in _FORMAT_1_FIELDS[name].split()}
        return {"record": name, "fields": settings, "extras": extras}

    def _new_path(self) -> str:
        return f"/{_HOME}/part{len(self.groups)}"

    def _add_bytes(self, content: bytes) -> dict[str, str]:
        path = self._new_path()
        self.groups[path] = xr.Dataset({"bytes": ("byte", np.frombuffer(content, np.uint8))})
        return {"bytes": path}

    def _add_tree(self, tree: xr.DataTree) -> dict[str, Any]:
        root, coords = "" if tree is self.top_level else self._new_path(), {}
        for name, node in tree.subtree_with_keys:
            if node is not tree and _is_computed_on_use(node):
                continue
            dataset, spelt_out = coords_as_text(node.to_dataset(inherit=False))
            self.groups[f"{root}/{name}".removesuffix(".")] = dataset
            if spelt_out:
                coords[name], self.format_version = spelt_out, 2
        return {"tree": root, "coords": coords}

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
            "columns_name": self.encode(table.columns.name),
            "others": self.encode(table.drop(columns=numbers.columns).to_dict("list")),
        }


def _decode(entry: Any, tree: xr.DataTree) -> Any:
    match entry:
        case list():
            return tuple(_decode(each, tree) for each in entry)
        case {"label": _}:
            return decode_label(entry)
        case {"bytes": path}:
            return np.asarray(tree[path]["bytes"]).tobytes()
        case {"tree": path}:
            return _decode_tree(path, entry.get("coords", {}), tree)
        case {"series": table, "name": name}:
            return _decode_table(table, tree).iloc[:, 0].rename(_decode(name, tree))
        case {"table": table}:
            return _decode_table(table, tree)
        case {"mapping": pairs}:
            return dict(_decode(pairs, tree))
        case {"record": name, "fields": settings}:
            record, stored = _RECORDS[name], settings | entry.get("extras", {})
            known = stored.keys() & {each.name for each in fields(record)}
            return record(**{key: _decode(stored[key], tree) for key in known})
    return entry


def _decode_tree(path: str, coords: dict[str, Any], tree: xr.DataTree) -> xr.DataTree:
    draws = cast(xr.DataTree, tree[path]).copy(inherit=False) if path else tree.drop_nodes(_HOME)
    if not coords:
        return draws
    groups = {name: node.to_dataset(inherit=False) for name, node in draws.subtree_with_keys}
    restored = {name: restore_coords(groups[name], **entry) for name, entry in coords.items()}
    return xr.DataTree.from_dict(groups | restored)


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
    return table.rename_axis(index=list(names), columns=_decode(entry.get("columns_name"), tree))
