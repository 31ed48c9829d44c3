"""A kernel bound to its inputs: which columns and hyperparameters each basic kernel reads.

Kernels are told apart by the name of their class, so that both sides can read a layout without
importing `kernels`, which evaluates them in NumPy.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

from exactbayes.models.core.types import Array
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.labelled import name_order
from exactbayes.models.gp.inputs import DAY, Inputs
from exactbayes.models.priors.scale import ScalePrior

type Setting = float | ScalePrior | None

ROLES = ("amplitude", "length_scale", "period", "alpha")  # in their order within a kernel
DECAYING = ("SquaredExponential", "Matern", "RationalQuadratic")  # they only fall with distance
ANCHORED = ("Linear", "Brownian")  # their paths are 0 at an origin
_MARKOV = ("Matern", "Constant", "WhiteNoise", *ANCHORED)


class Leaf(NamedTuple):
    """A basic kernel. Its `amplitude`, `scales` and `shape` are positions among the settings."""

    kind: str
    columns: tuple[int, ...]
    amplitude: int
    scales: tuple[int, ...]  # the length scale of each column, if the kernel has any
    shape: tuple[int, ...]  # the period or alpha, if it has one
    nu: float
    origin: float
    is_spare: bool  # it leads a later factor of a product, whose first factor sets the size


@dataclass(frozen=True)
class KernelLayout:
    """A kernel, with its hyperparameters and its basic kernels in order of appearance."""

    kernel: Any
    names: tuple[str, ...]
    settings: tuple[Setting, ...]
    leaves: tuple[Leaf, ...]

    @classmethod
    def of(cls, kernel: Any, inputs: Inputs, x: Array) -> Self:
        """Bind a kernel to the inputs `x`, (n, n_inputs). Priors to be chosen stay None."""
        kernel = _bound(kernel, inputs, x)
        basics = list(_basic_kernels(kernel))
        settings: dict[str, Setting] = {}
        leaves = []
        for number, (basic, is_spare) in enumerate(basics, start=1):
            columns, places = _columns(basic, inputs), {}
            for role, values in _hyperparameters(basic).items():
                name = role if len(basics) == 1 else f"{role}_{number}"
                names = [name] if len(values) == 1 else _names_by_input(name, inputs, columns)
                places[role] = tuple(range(len(settings), len(settings) + len(values)))
                if role == "amplitude" and is_spare and values == (None,):
                    values = (1.0,)
                settings |= zip(names, values, strict=True)
            (amplitude,), scales = places["amplitude"], places.get("length_scale", ())
            scales *= len(columns) if len(scales) == 1 else 1
            shape = places.get("period", places.get("alpha", ()))
            constants = getattr(basic, "nu", 0.5), getattr(basic, "origin", 0.0)
            leaves.append(
                Leaf(kind(basic), columns, amplitude, scales, shape, *constants, is_spare)
            )
        layout = cls(kernel, tuple(settings), (), tuple(leaves))
        layout.check_domain("x", x)
        return layout.with_settings(list(settings.values()))

    def with_settings(self, settings: Sequence[Setting]) -> Self:
        """Return the layout of the same kernel with other numbers or priors."""
        return replace(self, kernel=_refilled(self.kernel, iter(settings)), settings=(*settings,))

    def products(self) -> list[list[Leaf]]:
        """Multiply the brackets out, and return the factors of each term of the sum."""
        leaves = iter(self.leaves)

        def terms(kernel: Any) -> list[list[Leaf]]:
            if not hasattr(kernel, "parts"):
                return [[next(leaves)]]
            parts = [terms(part) for part in kernel.parts]
            if kind(kernel) == "Sum":
                return reduce(add, parts)
            return [reduce(add, chosen) for chosen in itertools.product(*parts)]

        return terms(self.kernel)

    @property
    def is_markov(self) -> bool:
        """Whether it is a sum of kernels in one input that take O(n) time."""
        terms = [[leaf for leaf in term if leaf.kind != "Constant"] for term in self.products()]
        return all(leaf.columns == (0,) and leaf.kind in _MARKOV for leaf in self.leaves) and all(
            len(term) <= 1 for term in terms
        )

    def check_domain(self, name: str, x: Array) -> None:
        """Refuse inputs, (n, n_inputs), at which the kernel is not defined."""
        for leaf in self.leaves:
            if leaf.kind == "Brownian" and (lowest := x[:, leaf.columns[0]].min()) < leaf.origin:
                raise ValueError(
                    f"{name} reaches down to {lowest:.6g}, but the Brownian motion "
                    f"starts at {leaf.origin:.6g}: give it an earlier origin"
                )


def kind(kernel: Any) -> str:
    """Return the name of a kernel's class, such as ``"Matern"`` or ``"Sum"``."""
    return type(kernel).__name__


def _bound(kernel: Any, inputs: Inputs, x: Array) -> Any:
    """Spell out what depends on the inputs: origins, days, and a length scale for each input."""
    if not type(kernel).__module__.endswith("gp.kernels") or kind(kernel) == "Kernel":
        raise ValueError(f"kernel must be one of exactbayes.models.kernels, not {kernel!r}")
    if hasattr(kernel, "parts"):
        return replace(kernel, parts=tuple(_bound(part, inputs, x) for part in kernel.parts))
    if hasattr(kernel, "length_scale"):
        return _with_lengths(kernel, inputs)
    return _with_origin(kernel, inputs, x) if kind(kernel) in ANCHORED else kernel


def _with_lengths(kernel: Any, inputs: Inputs) -> Any:
    names = tuple(inputs.columns[column] for column in _columns(kernel, inputs))
    scales = (None,) * len(names) if kernel.length_scale is None else kernel.length_scale
    if isinstance(scales, tuple) and len(scales) != len(names):
        raise ValueError(f"length_scale has {len(scales)} entries for {len(names)} inputs")
    if isinstance(scales, tuple) and sorted(kernel.measured) == sorted(names):
        scales = dict(zip(kernel.measured, scales, strict=True))
    if isinstance(scales, dict):
        scales = tuple([*scales.values()][i] for i in name_order("length_scale", scales, names))

    def in_days(role: str, value: Any, *measured: str) -> Setting:
        if not isinstance(value, timedelta):
            return value
        unitless = kind(kernel) == "Periodic" and role == "length_scale"
        if unitless or ColumnKind.NUMBERS in (inputs.kinds[name] for name in measured):
            raise ValueError(f"{role} is a timedelta, but it does not measure dates")
        return value / DAY

    if kind(kernel) == "Periodic":
        kernel = replace(kernel, period=in_days("period", kernel.period, *names))
    if isinstance(scales, tuple):
        scales = tuple(in_days("length_scale", *pair) for pair in zip(scales, names, strict=True))
    return replace(kernel, length_scale=in_days("length_scale", scales, *names), measured=names)


def _with_origin(kernel: Any, inputs: Inputs, x: Array) -> Any:
    names = [inputs.columns[column] for column in _columns(kernel, inputs)]
    if len(names) > 1 and kind(kernel) == "Brownian":
        raise ValueError("Brownian motion has one input: choose it with columns=")
    if len(names) > 1 and kernel.amplitude is None:  # slopes in different units
        return _bound(reduce(add, (replace(kernel, columns=name) for name in names)), inputs, x)
    if kernel.origin is not None or kernel.amplitude is not None:
        return replace(kernel, origin=inputs.read_column("origin", [kernel.origin or 0], names[0]))
    t = x[:, inputs.position(names[0])]
    # Motion that began one span before the data leaves their starting level open.
    return replace(kernel, origin=2 * t.min() - t.max() if kind(kernel) == "Brownian" else t.mean())


def _columns(kernel: Any, inputs: Inputs) -> tuple[int, ...]:
    return tuple(map(inputs.position, getattr(kernel, "columns", None) or inputs.columns))


def _names_by_input(name: str, inputs: Inputs, columns: Sequence[int]) -> list[str]:
    """End `name` with each column's, in a form that PyMC and netCDF accept."""
    words = [re.sub(r"\W+", "_", inputs.columns[column]).strip("_") for column in columns]
    usable = all(words) and len(set(words)) == len(words)
    return [f"{name}_{word}" for word in (words if usable else columns)]


def _basic_kernels(kernel: Any, is_spare: bool = False) -> Iterator[tuple[Any, bool]]:
    if not hasattr(kernel, "parts"):
        yield kernel, is_spare
    for place, part in enumerate(getattr(kernel, "parts", ())):
        yield from _basic_kernels(part, kind(kernel) == "Product" if place else is_spare)


def _hyperparameters(basic: Any) -> dict[str, tuple[Setting, ...]]:
    found = {role: getattr(basic, role) for role in ROLES if hasattr(basic, role)}
    return {role: value if isinstance(value, tuple) else (value,) for role, value in found.items()}


def _refilled(kernel: Any, settings: Iterator[Setting]) -> Any:
    if hasattr(kernel, "parts"):
        return replace(kernel, parts=tuple(_refilled(part, settings) for part in kernel.parts))
    changes = {
        role: tuple(next(settings) for _ in values) if len(values) > 1 else next(settings)
        for role, values in _hyperparameters(kernel).items()
    }
    return replace(kernel, **changes)
