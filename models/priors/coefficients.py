"""Priors on the coefficients of a regression, and on the noise of a linear one.

A setting with one value per coefficient is a number for all, a sequence in the order of the design
columns, or a dict or Series keyed by column or by term. ``for_design`` makes each a (p,) array.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_array, as_number, as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.labelled import (
    ColumnSettings,
    by_name,
    names_of,
    numbered,
    positive_definite,
    with_labels,
)
from exactbayes.models.priors.scale import ScalePrior

type PerColumn = Any  # a number, (p,) numbers, or numbers by column name

_VALUES_SHOWN = 8  # about one line of text


@dataclass(frozen=True, eq=False)
class NormalPrior(ColumnSettings):
    """Independent normal coefficients, beta[j] ~ N(mean[j], sd[j]²), whatever the noise.

    Parameters
    ----------
    mean, sd
        In the units of each coefficient, the intercept included.
    noise_sd, noise_variance
        For a linear model, at most one of the two: a number where the noise is known, else a prior
        such as ``noise_sd=HalfNormal(5)`` or ``noise_variance=InverseGamma(2, 2)``. With neither,
        the noise sd is half-normal with the spread of the response as its scale.
    """

    mean: PerColumn
    sd: PerColumn
    noise_sd: float | ScalePrior | None = None
    _: KW_ONLY
    noise_variance: float | ScalePrior | None = None

    def __post_init__(self) -> None:
        if self.noise_sd is not None and self.noise_variance is not None:
            raise ValueError("give noise_sd or noise_variance, not both")
        _store(self, mean=_per_column("mean", self.mean), sd=_positive_per_column("sd", self.sd))
        for name in ("noise_sd", "noise_variance"):
            if not isinstance(noise := getattr(self, name), ScalePrior | None):
                _store(self, **{name: as_positive(name, noise)})

    def for_design(self, design: Design) -> Self:
        """Return the same prior with `mean` and `sd` as (p,) arrays in the columns' order."""
        prior = self.reordered(design.columns)
        mean, sd = _align("mean", prior.mean, design), _align("sd", prior.sd, design)
        return replace(self, mean=mean, sd=sd).laid_out_for(design.columns)

    def __str__(self) -> str:
        return f"Normal(mean {_show(self.mean)}, sd {_show(self.sd)})"


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(ColumnSettings):
    """The conjugate prior: beta | σ² ~ N(mean, σ² precision⁻¹), σ² ~ InverseGamma(shape, scale).

    `precision` is a (p, p) positive definite matrix, or its diagonal. A frame is matched to the
    coefficients by name.
    """

    mean: PerColumn
    precision: PerColumn
    shape: float
    scale: float

    def __post_init__(self) -> None:
        is_matrix = np.ndim(with_labels(self.precision)) == 2
        check = _positive_definite if is_matrix else _positive_per_column
        _store(
            self,
            mean=_per_column("mean", self.mean),
            precision=check("precision", self.precision),
            shape=as_positive("shape", self.shape),
            scale=as_positive("scale", self.scale),
        )

    def for_design(self, design: Design) -> Self:
        """Return the same prior with `mean` (p,) and `precision` (p,) or (p, p), in that order."""
        prior = self.reordered(design.columns)
        return replace(
            self,
            mean=_align("mean", prior.mean, design),
            precision=_align("precision", prior.precision, design),
        ).laid_out_for(design.columns)

    def __str__(self) -> str:
        return f"Normal(mean {_show(self.mean)}, precision {_show(self.precision)} / σ²)"


@dataclass(frozen=True)
class GPrior:
    """Zellner's prior: slopes | σ² ~ N(0, g σ² (Xc'Xc)⁻¹), with Xc the centred predictors.

    The intercept is flat and p(σ²) = 1/σ². ``g=None`` is the number of rows (unit information).
    """

    g: float | None = None

    def __post_init__(self) -> None:
        if self.g is not None:
            _store(self, g=as_positive("g", self.g))


@dataclass(frozen=True)
class JZSPrior:
    """The Jeffreys-Zellner-Siow prior: `GPrior` with g ~ InverseGamma(1/2, n scale² / 2).

    The default `scale` is that of R's BayesFactor; 1 gives Zellner and Siow's own prior.
    """

    scale: float = 2**0.5 / 4

    def __post_init__(self) -> None:
        _store(self, scale=as_positive("scale", self.scale))


# Results that name the same improper prior have evidences whose ratio is defined.
ZELLNER_CONSTANT = "flat prior on the intercept, 1/σ² on the noise variance"


def _store(record: object, **checked: object) -> None:
    for name, value in checked.items():
        object.__setattr__(record, name, value)


def _per_column(name: str, values: PerColumn) -> PerColumn:
    """Return a checked copy: a dict or a Series if `values` has labels, and else an array."""
    if isinstance(values, Mapping):
        return {str(key): as_number(f"{name}[{key!r}]", value) for key, value in values.items()}
    values = with_labels(values)
    if isinstance(values, pd.DataFrame) and 1 in values.shape:
        is_column = values.shape[1] == 1 and (len(values) > 1 or names_of(values, axis=0))
        values = values.iloc[:, 0] if is_column else values.iloc[0]
    if isinstance(values, pd.Series):
        return pd.Series(as_array(name, values), values.index)
    array = as_array(name, values)
    if array.shape[1:] == (1,):
        return array[:, 0]
    if array.ndim > 1:
        raise ValueError(f"{name} must be a number or a vector, not of shape {array.shape}")
    return array


def _positive_per_column(name: str, values: PerColumn) -> PerColumn:
    checked = _per_column(name, values)
    smallest = np.min(np.asarray(with_labels(checked)), initial=1.0)
    as_positive(name, smallest)
    return checked


def _positive_definite(name: str, values: PerColumn) -> Array | pd.DataFrame:
    names = names_of(values) or names_of(values, axis=0)
    shape = np.shape(values := with_labels(values))
    if shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {shape}")
    matrix = positive_definite(name, values, names or numbered(shape[0]))
    return pd.DataFrame(matrix, names, names) if isinstance(values, pd.DataFrame) else matrix


def _align(name: str, setting: PerColumn, design: Design) -> Array:
    columns = design.columns
    if isinstance(setting, dict | pd.Series) and names_of(setting):
        setting = _spread_over_terms(pd.Series(setting), design)
    values = by_name(f"the prior's {name}", setting, columns)
    if values.ndim and len(values) != len(columns):
        raise ValueError(
            f"the prior's {name} has length {len(values)}, "
            f"but there are {len(columns)} coefficients: {list(columns[:20])}"
        )
    return values if values.ndim else np.full(len(columns), values)


def _spread_over_terms(setting: pd.Series, design: Design) -> pd.Series:
    """Give a term's value to each of its columns that has none of its own; ``g`` is ``C(g)``."""
    entries = []
    for key, value in setting.items():
        term = next((x for x in (key, f"C({key})", f"factor({key})") if x in design.terms), None)
        names = [key] if term is None else [design.columns[j] for j in design.terms[term]]
        entries += [(name, value) for name in names if name == key or name not in setting]
    return pd.Series([value for _, value in entries], [name for name, _ in entries])


def _show(values: PerColumn) -> str:
    if isinstance(values, dict | pd.Series):
        return str(pd.Series(values).to_dict())
    if values.ndim == 2:
        return f"a {len(values)} × {len(values)} matrix"
    if np.ptp(values) == 0:
        return f"{values.flat[0]:.4g}"
    shown = ", ".join(f"{value:.4g}" for value in values[:_VALUES_SHOWN])
    return f"[{shown}{', ...' if values.size > _VALUES_SHOWN else ''}]"
