"""A kernel laid out for computing: a flat list of hyperparameters and a sum of products."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple, Self

from exactbayes.models.core.checks import name_order
from exactbayes.models.core.protocol import Array
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.gp import kernels
from exactbayes.models.gp.inputs import DAY, Inputs
from exactbayes.models.gp.kernels import Kernel, Setting


class Factor(NamedTuple):
    """A basic kernel at amplitude 1; `scales` and `shape` are positions among the settings."""

    kernel: Any
    columns: tuple[int, ...]
    scales: tuple[int, ...]  # one for all the columns, or one for each
    shape: tuple[int, ...]  # the period or alpha, if it has one


class Term(NamedTuple):
    """The squared product of some amplitudes, times some factors; with none it is a constant."""

    amplitudes: tuple[int, ...]
    factors: tuple[Factor, ...]


@dataclass(frozen=True)
class Layout:
    """The hyperparameters of a kernel, in order of appearance, and the terms that use them."""

    kernel: Kernel
    names: tuple[str, ...]
    settings: tuple[Setting, ...]
    terms: tuple[Term, ...]

    @classmethod
    def of(cls, kernel: Kernel, inputs: Inputs, x: Array) -> Self:
        """Bind a kernel to the inputs `x`, (n, n_inputs). Priors to be chosen stay None."""
        kernel = _bound(kernel, inputs, x)
        leaves = list(_leaves(kernel))
        names: list[str] = []
        settings: list[Setting] = []
        basic_terms = []
        for number, leaf in enumerate(leaves, start=1):
            columns = _positions(leaf, inputs)
            places = {}
            for role, values in _hyperparameters(leaf).items():
                name = role if len(leaves) == 1 else f"{role}_{number}"
                suffixes = [""] if len(values) == 1 else _suffixes(inputs, columns)
                places[role] = tuple(range(len(names), len(names) + len(values)))
                names += [name + suffix for suffix in suffixes]
                settings += values
            shape = places.get("period", places.get("alpha", ()))
            factor = Factor(leaf, columns, places.get("length_scale", ()), shape)
            factors = () if isinstance(leaf, kernels.Constant) else (factor,)
            basic_terms.append(Term(places["amplitude"], factors))
        layout = cls(kernel, tuple(names), tuple(settings), _expanded(kernel, iter(basic_terms)))
        layout.check_domain("x", x)
        for position in layout.spare_amplitudes:
            settings[position] = settings[position] or 1.0
        return layout.with_settings(settings)

    @property
    def factors(self) -> list[Factor]:
        """The factors of all the terms."""
        return [factor for term in self.terms for factor in term.factors]

    @property
    def carriers(self) -> dict[int, Term]:
        """By its position, the amplitude that sets each term's size: the first that is its own."""
        found: dict[int, Term] = {}
        seen: set[int] = set()
        for term in self.terms:
            if own := [position for position in term.amplitudes if position not in seen]:
                found[own[0]] = term
            seen.update(term.amplitudes)
        return found

    @property
    def spare_amplitudes(self) -> set[int]:
        """The positions of the amplitudes that only repeat what a carrier does."""
        return {position for term in self.terms for position in term.amplitudes} - {*self.carriers}

    def with_settings(self, settings: Sequence[Setting]) -> Self:
        """Return the layout of the same kernel with other numbers or priors."""
        return replace(self, kernel=_refilled(self.kernel, iter(settings)), settings=(*settings,))

    def check_domain(self, name: str, x: Array) -> None:
        """Refuse inputs, (n, n_inputs), at which the kernel is not defined."""
        for kernel, columns, *_ in self.factors:
            if isinstance(kernel, kernels.Brownian) and x[:, columns[0]].min() < kernel.origin:
                raise ValueError(
                    f"{name} reaches down to {x[:, columns[0]].min():.6g}, but the Brownian motion "
                    f"starts at {kernel.origin:.6g}: give it an earlier origin"
                )


def _bound(kernel: Any, inputs: Inputs, x: Array) -> Kernel:
    """Spell out what depends on the inputs: origins, days, and a length scale for each input."""
    if isinstance(kernel, kernels.Combination):
        return replace(kernel, parts=tuple(_bound(part, inputs, x) for part in kernel.parts))
    if isinstance(kernel, kernels.Stationary):
        return _with_lengths(kernel, inputs)
    if isinstance(kernel, kernels.Anchored):
        return _with_origin(kernel, inputs, x)
    if not isinstance(kernel, kernels.Basic):
        raise ValueError(f"kernel must be one of exactbayes.models.kernels, not {kernel!r}")
    return kernel


def _with_lengths(kernel: Any, inputs: Inputs) -> Kernel:
    columns = _positions(kernel, inputs)
    scales = (None,) * len(columns) if kernel.length_scale is None else kernel.length_scale
    names = tuple(inputs.columns[column] for column in columns)
    is_reused = sorted(kernel._measured) == sorted(names)
    if is_reused and isinstance(scales, tuple) and len(scales) == len(names):
        scales = dict(zip(kernel._measured, scales, strict=True))
    if isinstance(scales, dict):
        given = list(scales.values())
        scales = tuple(given[i] for i in name_order("length_scale", scales, names))
    if not isinstance(scales, tuple):
        scales = (scales,)
    elif len(scales) != len(columns):
        raise ValueError(f"length_scale has {len(scales)} entries for {len(columns)} inputs")

    def in_days(name: str, value: Any, used: Sequence[int]) -> Setting:
        if not isinstance(value, timedelta):
            return value
        unitless = isinstance(kernel, kernels.Periodic) and name == "length_scale"
        if unitless or any(inputs.kinds[column] is ColumnKind.NUMBERS for column in used):
            raise ValueError(f"{name} is a timedelta, but it does not measure dates")
        return value / DAY

    groups = scale_groups(columns, len(scales))
    scales = tuple(in_days("length_scale", *pair) for pair in zip(scales, groups, strict=True))
    if isinstance(kernel, kernels.Periodic):
        kernel = replace(kernel, period=in_days("period", kernel.period, columns))
    return replace(kernel, length_scale=scales if len(scales) > 1 else scales[0], _measured=names)


def scale_groups(columns: tuple[int, ...], n_scales: int) -> list[tuple[int, ...]]:
    """Return the columns that each length scale measures."""
    return [columns] if n_scales == 1 else [(column,) for column in columns]


def _with_origin(kernel: Any, inputs: Inputs, x: Array) -> Kernel:
    columns = _positions(kernel, inputs)
    if len(columns) > 1 and isinstance(kernel, kernels.Brownian):
        raise ValueError("Brownian motion has one input: choose it with columns=")
    if len(columns) > 1 and kernel.amplitude is None:  # slopes in different units
        each = (replace(kernel, columns=inputs.columns[column]) for column in columns)
        return _bound(kernels.Sum(tuple(each)), inputs, x)
    if isinstance(kernel.origin, float):
        return kernel
    if kernel.origin is not None:
        return replace(kernel, origin=inputs.as_numbers("origin", [kernel.origin], columns[0])[0])
    if kernel.amplitude is not None:
        return replace(kernel, origin=0.0)
    low, high = x[:, columns[0]].min(), x[:, columns[0]].max()
    # Motion that began one span before the data leaves their starting level open.
    is_motion = isinstance(kernel, kernels.Brownian)
    return replace(kernel, origin=low - (high - low) if is_motion else x[:, columns[0]].mean())


def _positions(kernel: Any, inputs: Inputs) -> tuple[int, ...]:
    return tuple(map(inputs.position, getattr(kernel, "columns", None) or inputs.columns))


def _suffixes(inputs: Inputs, columns: Sequence[int]) -> list[str]:
    """Turn column names into endings that PyMC and netCDF accept in the name of a variable."""
    words = [re.sub(r"\W+", "_", inputs.columns[column]).strip("_") for column in columns]
    usable = all(words) and len(set(words)) == len(words)
    return [f"_{word}" for word in (words if usable else columns)]


def _leaves(kernel: Kernel) -> Iterator[Kernel]:
    if isinstance(kernel, kernels.Combination):
        for part in kernel.parts:
            yield from _leaves(part)
    else:
        yield kernel


def _hyperparameters(leaf: Kernel) -> dict[str, tuple[Setting, ...]]:
    found = {role: getattr(leaf, role) for role in kernels.HYPERPARAMETERS if hasattr(leaf, role)}
    return {role: value if isinstance(value, tuple) else (value,) for role, value in found.items()}


def _expanded(kernel: Kernel, basic_terms: Iterator[Term]) -> tuple[Term, ...]:
    """Multiply out every product of sums."""
    if not isinstance(kernel, kernels.Combination):
        return (next(basic_terms),)
    parts = [_expanded(part, basic_terms) for part in kernel.parts]
    if isinstance(kernel, kernels.Sum):
        return tuple(itertools.chain(*parts))
    return tuple(
        Term(sum((t.amplitudes for t in terms), ()), sum((t.factors for t in terms), ()))
        for terms in itertools.product(*parts)
    )


def _refilled(kernel: Any, settings: Iterator[Setting]) -> Kernel:
    if isinstance(kernel, kernels.Combination):
        return replace(kernel, parts=tuple(_refilled(part, settings) for part in kernel.parts))
    changes = {
        role: tuple(next(settings) for _ in values) if len(values) > 1 else next(settings)
        for role, values in _hyperparameters(kernel).items()
    }
    return replace(kernel, **changes)
