"""Labels that JSON and netCDF have no type for: dates, periods, intervals, categories, levels."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_READERS: dict[str, Any] = {
    "tuple": lambda *parts: parts,
    "NaT": lambda: pd.NaT,
    "NA": lambda: pd.NA,
    "timestamp": lambda text, unit, zone: (
        pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
    ).as_unit(unit),
    "timedelta": lambda count, unit: pd.Timedelta(np.timedelta64(count, unit)),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "decimal": Decimal,
}


def encode_label(label: Any) -> Any:
    """Return a label as JSON values; one of a type that is not known here becomes its text."""
    if typed := _take_apart(label):
        return {"label": typed[0], "parts": [encode_label(part) for part in typed[1:]]}
    label = label.item() if isinstance(label, np.generic) else label
    return label if label is None or isinstance(label, str | int | float) else str(label)


def _take_apart(label: Any) -> tuple:
    """Return the name of a label's reader and its arguments; nothing for a plain label."""
    if isinstance(label, type(pd.NA) | type(pd.NaT) | np.datetime64 | np.timedelta64) and pd.isna(
        label
    ):
        return ("NA" if label is pd.NA else "NaT",)
    match label:
        case datetime.datetime() | np.datetime64():
            time = pd.Timestamp(label)
            return "timestamp", time.isoformat(), time.unit, getattr(time.tz, "key", None)
        case datetime.timedelta() | np.timedelta64():
            span = pd.Timedelta(label)
            return "timedelta", span.to_timedelta64().astype("int64"), span.unit
        case datetime.date() | datetime.time():
            return "date" if isinstance(label, datetime.date) else "time", label.isoformat()
        case pd.Period():
            return "period", label.ordinal, label.freqstr
        case pd.Interval():
            return "interval", label.left, label.right, label.closed
        case Decimal():
            return "decimal", str(label)
        case tuple():
            return "tuple", *label
    return ()


def decode_label(entry: Any) -> Any:
    """Undo `encode_label`."""
    if not isinstance(entry, dict):
        return entry
    return _READERS[entry["label"]](*map(decode_label, entry["parts"]))


def coords_as_text(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """Spell out the coordinates that netCDF cannot hold, and return what `restore_coords` needs."""
    stacked = {
        dim: list(index.names)
        for dim, index in dataset.indexes.items()
        if dim in dataset.dims and isinstance(index, pd.MultiIndex)
    }
    indexes = {name: index for name, index in dataset.indexes.items() if name not in stacked}
    dataset, typed = dataset.reset_index(list(stacked)), {}
    for name, coord in dataset.coords.variables.items():
        if isinstance(coord.dtype, np.dtype) and coord.dtype != object:
            continue
        if name in indexes:
            index = indexes[name].get_level_values(name if indexes[name].nlevels > 1 else 0)
        else:
            index = pd.Index(coord.data if coord.ndim == 1 else coord.values.ravel(), coord.dtype)
        if index.inferred_type != "string" or index.hasnans:
            typed[name] = _encode_index(index)
        text = np.array([str(label) for label in index], dtype=object).reshape(coord.shape)
        dataset = dataset.assign_coords({name: (coord.dims, text, coord.attrs)})
    return dataset, {"typed": typed, "stacked": stacked} if typed or stacked else {}


def restore_coords(dataset: xr.Dataset, typed: dict, stacked: dict) -> xr.Dataset:
    """Undo `coords_as_text`."""
    for name, entry in typed.items():
        coord, index = dataset[name].variable, _decode_index(entry)
        values = index if coord.ndim == 1 else index.to_numpy(object).reshape(coord.shape)
        dataset = dataset.assign_coords({name: (coord.dims, values, coord.attrs)})
    for dim, levels in stacked.items():
        index = pd.MultiIndex.from_arrays([dataset[each].data for each in levels], names=levels)
        coords = xr.Coordinates.from_pandas_multiindex(index, dim)
        dataset = dataset.drop_vars(levels).assign_coords(coords)
    return dataset


def _encode_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.CategoricalIndex):
        categories = _encode_index(index.categories)
        return {"codes": index.codes.tolist(), "categories": categories, "ordered": index.ordered}
    return {"labels": [encode_label(label) for label in index], "mixed": index.dtype == object}


def _decode_index(entry: dict[str, Any]) -> pd.Index:
    if "codes" in entry:
        dtype = pd.CategoricalDtype(_decode_index(entry["categories"]), entry["ordered"])
        return pd.CategoricalIndex(pd.Categorical.from_codes(entry["codes"], dtype=dtype))
    labels = [decode_label(label) for label in entry["labels"]]
    return pd.Index(labels, dtype=object if entry["mixed"] else None, tupleize_cols=False)
