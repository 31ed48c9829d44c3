"""Priors scaled to the data, for the hyperparameters that a caller leaves out."""

from collections.abc import Sequence

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.gp.layout import ANCHORED, DECAYING, Leaf, Setting
from exactbayes.models.gp.specification import ProcessSpecification
from exactbayes.models.priors.scale import Gamma, HalfNormal, LogNormal, ScalePrior

# As a share of the spread of y. With less noise, rounding swamps the covariance of close rows.
NOISE_FLOOR = 1e-5


def spread(model: ProcessSpecification) -> float:
    """Return the root mean square of y about the prior mean."""
    return float(np.sqrt(np.mean((model.y - model.mean_at(model.x)) ** 2)))


def with_default_priors(model: ProcessSpecification) -> list[Setting]:
    """Return the settings, with a prior in place of each None."""
    filled = [d if s is None else s for s, d in zip(model.settings, _defaults(model), strict=True)]
    if None in filled:
        name = list(model.hyperparameters)[filled.index(None)]
        from_y = name.startswith(("amplitude", "noise")) and not spread(model)
        cause = "y does not vary about the mean" if from_y else "its input does not vary"
        raise ValueError(f"no prior for {name} can be scaled to the data, as {cause}: give one")
    return filled


def plausible_values(model: ProcessSpecification) -> Array:
    """Return where to start searching or sampling: a typical, a low and a high value, (3, k).

    The typical value of a hyperparameter is its number, or lies in the bulk of its prior.
    """
    priors = [prior or LogNormal(0, 2) for prior in _defaults(model)]
    typical, low, high = values = np.array([prior.ppf([0.5, 0.02, 0.98]) for prior in priors]).T
    typical[-1] = spread(model) / 3 or 1.0  # ample noise forgives a poor start
    high[-1] = max(2 * low[-1], spread(model))
    for leaf in (leaf for leaf in model.layout.leaves if leaf.kind in DECAYING):
        for column, scale in zip(leaf.columns, leaf.scales, strict=True):
            # A mode can lie where the prior is thin, down to the closest pair of inputs.
            low[scale] = _gaps(model.x[:, column]).min(initial=low[scale])
    for k, setting in enumerate(model.settings):
        if isinstance(setting, ScalePrior):
            typical[k] = np.clip(typical[k], *setting.ppf([0.02, 0.98]))
        else:
            typical[k] = setting
    return values


def _defaults(model: ProcessSpecification) -> list[ScalePrior | None]:
    """Return a prior for each setting; None where an input or y never varies to give a scale."""
    layout, x, size = model.layout, model.x, spread(model)
    priors: list[ScalePrior | None] = [None] * len(layout.names)
    for leaf in layout.leaves:
        is_periodic = leaf.kind == "Periodic"
        for scale in set(leaf.scales):
            group = [j for j, each in zip(leaf.columns, leaf.scales, strict=True) if each == scale]
            spacing, span = _spacing_and_span(x, group, len(leaf.columns))
            priors[scale] = LogNormal(0, 0.75) if is_periodic else _between(spacing, 3 * span)
        for shape in leaf.shape:
            spacing, span = _spacing_and_span(x, leaf.columns, 1)
            period = _between(min(4 * spacing, span / 4), span)
            priors[shape] = period if is_periodic else LogNormal(0, 1)
    typical = np.array([_median(s or p) for s, p in zip(layout.settings, priors, strict=True)])
    for position in (leaf.amplitude for leaf in layout.leaves if not leaf.is_spare):
        term = next(term for term in layout.products() if position in (f.amplitude for f in term))
        typical[position] = 1.0
        if size and (unit_size := _path_size(term, typical, x)):
            priors[position] = HalfNormal(2 * size / unit_size)
        typical[position] = _median(layout.settings[position] or priors[position])
    # This prior reaches down to zero, so that precise data are not overruled.
    return [*priors, Gamma(0.5, 1 / size) if size else None]


def _median(setting: Setting) -> float:
    return float(setting.ppf(0.5)) if isinstance(setting, ScalePrior) else setting or 1.0


def _path_size(term: Sequence[Leaf], values: Array, x: Array) -> float:
    """Return roughly the size of a product's paths; if they decay, of their change across x.

    Only an order of magnitude is needed, so this evaluates neither side's kernels.
    """
    variance = np.prod([values[leaf.amplitude] for leaf in term]) ** 2 * np.ones(len(x))
    for leaf in (leaf for leaf in term if leaf.kind in ANCHORED):
        power = 2 if leaf.kind == "Linear" else 1
        variance *= np.sum((x[:, leaf.columns] - leaf.origin) ** power, axis=1)
    varying = [leaf for leaf in term if leaf.kind != "Constant"]
    if varying and all(leaf.kind in DECAYING for leaf in varying):
        spans = [np.ptp(x[:, leaf.columns], axis=0) / values[list(leaf.scales)] for leaf in varying]
        change = -np.expm1(-np.sum(np.concatenate(spans) ** 2) / 2)
        variance *= change if change > 1e-12 else 1  # else they never change
    return float(np.sqrt(variance.mean()))


def _spacing_and_span(x: Array, columns: Sequence[int], n_inputs: int) -> tuple[float, float]:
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


def _between(low: float, high: float) -> ScalePrior | None:
    """Return the log-normal prior that puts 95% between two values, unless they are 0."""
    return LogNormal((np.log(low) + np.log(high)) / 2, np.log(high / low) / 4) if high else None
