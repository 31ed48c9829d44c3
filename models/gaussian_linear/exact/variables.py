"""Translate between beta and σ², and the variables that the PyMC model has under each prior."""

from typing import Any

import numpy as np

from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.exact.scales import Scales


def layout(design: Design, scales: Scales) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the dimensions by variable, and the labels by dimension."""
    dims, coords = {"beta": ["coefficient"]}, {"coefficient": list(design.columns)}
    if scales.n_flat and len(design.columns) > 1:
        dims["slopes"] = ["predictor"]
        coords["predictor"] = np.delete(design.columns, _carrier(design)[0]).tolist()
    return dims, coords


def name_draws(design: Design, scales: Scales, beta: Array, variance: Array, g: Array) -> Draws:
    """Return the variables of (m, p) coefficients and (m,) values of σ² and g."""
    draws = {"beta": beta}
    if not scales.known_noise:
        draws["sigma"] = np.sqrt(variance)
    if scales.on_variance:
        draws["sigma2"] = variance
    if scales.mixing is not None:
        draws["g"] = g
    if scales.n_flat:
        carrier, constant = _carrier(design)
        draws["intercept"] = level = beta[:, carrier] / constant[carrier]
        if beta.shape[1] > 1:
            draws["slopes"] = np.delete(beta - np.outer(level, constant), carrier, axis=1)
    return draws


def read_draws(design: Design, scales: Scales, draws: Draws) -> tuple[Array, Array, Array, float]:
    """Undo `name_draws` from the free variables, and give the log Jacobian of that map."""
    log_jacobian = 0.0
    if scales.n_flat:
        (carrier, constant), level = _carrier(design), np.atleast_1d(draws["intercept"])
        slopes = np.reshape(draws.get("slopes", []), (level.size, len(constant) - 1))
        beta = np.insert(slopes, carrier, 0, axis=1) + np.outer(level, constant)
        log_jacobian = np.log(abs(constant[carrier]))
    else:
        beta = np.atleast_2d(draws["beta"])
    sigma: Any = scales.noise if scales.known_noise else draws.get("sigma")
    ones = np.ones(len(beta))
    variance = ones * (draws["sigma2"] if scales.on_variance else sigma**2)
    return beta, variance, ones * draws.get("g", 1.0), log_jacobian


def _carrier(design: Design) -> tuple[int, Array]:
    """Return the column whose level is Zellner's "intercept", and the constant's (p,) weights."""
    assert design.constant is not None
    return int(np.flatnonzero(design.constant)[0]), design.constant
