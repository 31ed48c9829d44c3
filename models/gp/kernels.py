"""Covariance functions, to be combined with ``+`` and ``*``.

Each hyperparameter is a positive number, a prior such as ``HalfNormal(2)``, or left out, which
gives it a prior scaled to the data. An `amplitude` is a standard deviation. Length scales follow
scikit-learn: below, q is the Euclidean norm of (x - x') / length_scale. A `length_scale` is one
value for all inputs, a list with one for each, or a dict or Series by input name; left out, it is
one for each. With times as inputs, lengths are in days or are timedeltas. `columns` restricts a
kernel to some of the inputs, by name or position.

A product has one overall scale, so an amplitude that is left out of a later factor is 1.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_number, as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.data.labelled import by_name, names_of, with_labels
from exactbayes.models.gp.exact.covariance import covariance_matrix, expand
from exactbayes.models.gp.inputs import Inputs
from exactbayes.models.gp.layout import KernelLayout, Setting
from exactbayes.models.priors.scale import ScalePrior

type Length = Setting | timedelta
type Columns = str | int | tuple[str | int, ...] | None


class Kernel:
    """A covariance function. Adding or multiplying two, or scaling one, gives another."""

    def __add__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        return Sum((*Sum.parts_of(self), *Sum.parts_of(other)))

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Real):
            return Constant(as_positive("the multiple of a kernel", other) ** 0.5) * self
        if not isinstance(other, Kernel):
            return NotImplemented
        return Product((*Product.parts_of(self), *Product.parts_of(other)))

    __rmul__ = __mul__

    def __call__(self, x: Any, other: Any = None) -> Array:
        """Return the covariances between the rows of `x` and of `other` (by default `x` itself)."""
        inputs, numbers = Inputs.of(x)
        layout = KernelLayout.of(self, inputs, numbers)
        for name, setting in zip(layout.names, layout.settings, strict=True):
            if not isinstance(setting, float):
                raise ValueError(f"{name} must be a number to evaluate the kernel, not {setting}")
        if other is not None:
            layout.check_domain("other", other := inputs.read("other", other))
        return covariance_matrix(expand(layout), np.array(layout.settings), numbers, other)


@dataclass(frozen=True)
class Combination(Kernel):
    """A sum or a product of kernels."""

    parts: tuple[Kernel, ...]

    @classmethod
    def parts_of(cls, kernel: Kernel) -> tuple[Kernel, ...]:
        """Return the parts of a combination of this kind, and any other kernel as one part."""
        return kernel.parts if isinstance(kernel, cls) else (kernel,)


class Sum(Combination):
    """The covariance of a sum of independent processes."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(Combination):
    """The covariance of a product of independent processes."""

    def __repr__(self) -> str:
        return " * ".join(f"({k})" if isinstance(k, Sum) else repr(k) for k in self.parts)


@dataclass(frozen=True, repr=False)
class Basic(Kernel):
    """A kernel that is neither a sum nor a product."""

    amplitude: Setting = None

    def __post_init__(self) -> None:
        for name, value in self._settings().items():
            object.__setattr__(self, name, _checked(name, value))

    def __repr__(self) -> str:
        settings = (f"{name}={_shown(value)}" for name, value in self._settings().items())
        return f"{type(self).__name__}({', '.join(settings)})"

    def _settings(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {name: value for name, value in values.items() if value is not None}


class Constant(Basic):
    """amplitude² everywhere: an unknown level with a normal prior."""


class WhiteNoise(Basic):
    """amplitude² between a row and itself and otherwise 0, also where inputs repeat."""


@dataclass(frozen=True, repr=False)
class Stationary(Basic):
    """A kernel that depends on the differences of the inputs, in units of a length scale."""

    length_scale: Length | tuple[Length, ...] | dict[str, Length] = None
    _: KW_ONLY
    columns: Columns = None
    # The inputs that a model gave the length scales to, which another may have in another order.
    measured: tuple[str, ...] = field(default=(), repr=False, compare=False)


class SquaredExponential(Stationary):
    """amplitude² exp(-q²/2). Written as A exp(-(x - x')²/b), it has b = 2 length_scale²."""


@dataclass(frozen=True, repr=False)
class Matern(Stationary):
    """amplitude² p(t) exp(-t) with t = √(2 nu) q.

    For `nu` = 1/2, 3/2 and 5/2, p(t) is 1, 1 + t and 1 + t + t²/3, and paths have no, one and two
    derivatives.
    """

    nu: float = 2.5

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}")
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class RationalQuadratic(Stationary):
    """amplitude² (1 + q²/(2 alpha))^-alpha: squared exponentials of many length scales."""

    alpha: Setting = None


@dataclass(frozen=True, repr=False)
class Periodic(Stationary):
    """amplitude² exp(-2 sin²(π (x - x') / period) / length_scale²), multiplied over the inputs.

    Its length scale has no units.
    """

    period: Length = None


@dataclass(frozen=True, repr=False)
class Anchored(Basic):
    """A kernel whose paths are 0 at `origin`, which is 0 by default.

    With the amplitude left out too, the origin is chosen from the data like the amplitude's prior.
    """

    origin: Any = None  # a number or a date
    _: KW_ONLY
    columns: Columns = None


class Linear(Anchored):
    """amplitude² (x - origin)·(x' - origin): a regression with N(0, amplitude²) slopes."""


class Brownian(Anchored):
    """amplitude² min(x - origin, x' - origin): integrated white noise, in one input."""


def _checked(name: str, value: Any) -> Any:
    if name == "columns":
        return tuple(value) if np.ndim(value) else (value,)
    if name == "origin":
        is_date = isinstance(value, date | np.datetime64)
        return pd.Timestamp(value) if is_date else as_number(name, value)
    if name == "length_scale" and np.ndim(with_labels(value)) == 1 and (inputs := names_of(value)):
        scales = zip(inputs, by_name(name, value, inputs), strict=True)
        return {column: _positive(name, each) for column, each in scales}
    if name == "length_scale" and (isinstance(value, list | tuple) or np.ndim(value) == 1):
        return tuple(_positive(name, each) for each in value)
    return _positive(name, value)


def _positive(name: str, value: Any) -> Length:
    if value is None or isinstance(value, ScalePrior):
        return value
    if name in ("length_scale", "period") and isinstance(value, timedelta | np.timedelta64):
        as_positive(name, pd.Timedelta(value).total_seconds())
        return pd.Timedelta(value)
    return as_positive(name, value)


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return repr(value) if isinstance(value, str) else str(value)
