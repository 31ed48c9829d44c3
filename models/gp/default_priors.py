"""Priors scaled to the data, for the hyperparameters that a caller leaves out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp import kernels
from exactbayes.models.gp.covariance import covariance_matrix, variances
from exactbayes.models.gp.layout import Layout, Term, scale_groups
from exactbayes.models.priors.scale import Gamma, HalfNormal, LogNormal, ScalePrior

# As a share of the spread of y. With less noise, rounding swamps the covariance of close rows.
NOISE_FLOOR = 1e-5
# Of the corner between the floor and the noise sd: at 1.5 floors they differ by 0.5%.
FLOOR_SHARPNESS = 8
# The kernels whose correlation only falls with distance.
_DECAYING = (kernels.SquaredExponential, kernels.Matern, kernels.RationalQuadratic)


def default_priors(layout: Layout, x: Array, residual: Array) -> list[ScalePrior | None]:
    """Return a prior for each of the kernel's hyperparameters, and last for the noise sd.

    An entry is None where the data give no scale, because an input or the response never varies.
    """
    size = float(np.sqrt(np.mean(residual**2)))
    priors: list[ScalePrior | None] = [None] * len(layout.names)
    for kernel, columns, scales, shape in layout.factors:
        if not scales:
            continue
        is_periodic = isinstance(kernel, kernels.Periodic)
        for scale, group in zip(scales, scale_groups(columns, len(scales)), strict=True):
            priors[scale] = LogNormal(0, 0.75) if is_periodic else _length(x, group, len(columns))
        for position in shape:
            priors[position] = _period(x, columns) if is_periodic else LogNormal(0, 1)
    typical = np.array([_median(s or p) for s, p in zip(layout.settings, priors, strict=True)])
    for position, term in layout.carriers.items():
        unit_size = _unit_size(layout, term, position, typical, x)
        if size and unit_size:
            priors[position] = HalfNormal(2 * size / unit_size)
            typical[position] = _median(layout.settings[position] or priors[position])
    # This prior reaches down to zero, so that precise data are not overruled.
    return [*priors, Gamma(0.5, 1 / size) if size else None]


def floored(noise_sd: Any, floor: Any, math: Any = np) -> Any:
    """Return the larger of the two, with the corner rounded so that it has a gradient.

    `math` is NumPy, or PyTensor's counterpart for tensors.
    """
    powers = FLOOR_SHARPNESS * math.log(noise_sd), FLOOR_SHARPNESS * math.log(floor)
    return math.exp(math.logaddexp(*powers) / FLOOR_SHARPNESS)


def with_default_priors(
    layout: Layout, settings: Sequence[kernels.Setting], x: Array, residual: Array
) -> list[kernels.Setting]:
    """Fill in the settings, the noise sd's last, that are None."""
    defaults = default_priors(layout, x, residual)
    filled = [d if s is None else s for s, d in zip(settings, defaults, strict=True)]
    if None in filled:
        name = (*layout.names, "noise_sd")[filled.index(None)]
        from_y = name.startswith(("amplitude", "noise")) and not residual.any()
        cause = "y does not vary about the mean" if from_y else "its input does not vary"
        raise ValueError(f"no prior for {name} can be scaled to the data, as {cause}: give one")
    return filled


def typical_values(
    layout: Layout, settings: Sequence[kernels.Setting], x: Array, residual: Array
) -> Array:
    """Return each number as it is, and for each prior a value in its bulk that suits the data."""
    wanted = [_median(prior) for prior in default_priors(layout, x, residual)]
    wanted[-1] = np.sqrt(np.mean(residual**2)) / 3 or 1.0  # ample noise forgives a poor start
    return np.array(
        [
            np.clip(value, *setting.ppf([0.02, 0.98]))
            if isinstance(setting, ScalePrior)
            else setting
            for value, setting in zip(wanted, settings, strict=True)
        ]
    )


def survey_ranges(layout: Layout, x: Array, residual: Array) -> Array:
    """Return the logarithms, (n_settings, 2), of the values between which modes are looked for.

    A mode can lie where the prior is thin, so lengths go down to the closest pair of inputs.
    """
    priors = default_priors(layout, x, residual)
    ranges = np.array([(prior or LogNormal(0, 2)).ppf([0.02, 0.98]) for prior in priors])
    ranges[-1, 1] = max(2 * ranges[-1, 0], np.sqrt(np.mean(residual**2)))
    for kernel, columns, scales, _ in layout.factors:
        if scales and not isinstance(kernel, kernels.Periodic):
            for scale, group in zip(scales, scale_groups(columns, len(scales)), strict=True):
                ranges[scale, 0] = _gaps(x[:, group[0]]).min(initial=ranges[scale, 0])
    return np.log(ranges)


def _median(setting: kernels.Setting) -> float:
    return float(setting.ppf(0.5)) if isinstance(setting, ScalePrior) else setting or 1.0


def _unit_size(layout: Layout, term: Term, carrier: int, typical: Array, x: Array) -> float:
    """Return the root mean square of a term's paths when its own amplitude is 1.

    Paths whose length scale exceeds the span of the data count only for their change across it.
    """
    values, alone = typical.copy(), replace(layout, terms=(term,))
    values[carrier] = 1.0
    variance = variances(alone, values, x).mean()
    if term.factors and all(isinstance(factor.kernel, _DECAYING) for factor in term.factors):
        corners = np.array([x.min(axis=0), x.max(axis=0)])
        change = variance - covariance_matrix(alone, values, corners)[0, 1]
        variance = change if change > 1e-12 * variance else variance  # else they never change
    return float(np.sqrt(variance))


def spacing_and_span(x: Array, columns: Sequence[int], n_inputs: int = 1) -> tuple[float, float]:
    """Return the typical distance between neighbours in some inputs, and their whole range."""
    span = float(np.linalg.norm(np.ptp(x[:, columns], axis=0)))
    gaps = max((_gaps(x[:, column]) for column in columns), key=len)
    even = span / min(len(gaps) + 1, len(x) ** (1 / n_inputs))
    # Inputs that come in clusters resolve lengths far below the even spacing.
    return min(even, 4 * float(np.quantile(gaps, 0.25))) if span and n_inputs == 1 else even, span


def _gaps(column: Array) -> Array:
    """Return the steps between distinct values; those that only rounding parts are one value."""
    steps = np.diff(np.sort(column))
    return steps[steps > 1e-10 * steps.sum()]


def _length(x: Array, columns: Sequence[int], n_inputs: int) -> ScalePrior | None:
    spacing, span = spacing_and_span(x, columns, n_inputs)
    return _between(spacing, 3 * span) if span else None


def _period(x: Array, columns: Sequence[int]) -> ScalePrior | None:
    spacing, span = spacing_and_span(x, columns)
    return _between(min(4 * spacing, span / 4), span) if span else None


def _between(low: float, high: float) -> ScalePrior:
    """Return the log-normal prior that puts 95% between two values."""
    return LogNormal((np.log(low) + np.log(high)) / 2, np.log(high / low) / 4)
