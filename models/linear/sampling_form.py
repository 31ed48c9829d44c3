"""The linear regression in coordinates where a gradient costs O(p) and the posterior is round.

The coefficients are sampled as z, the rotated coordinates standardised *given* the noise. So there
is no funnel when rows are few, and no column's units or origin reach the sampler. The density is
still prior times likelihood: a poor standardisation would cost speed, not correctness.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.protocol import Array, Draws, SamplingForm, unproven
from exactbayes.models.linear.collapsed_form import build_collapsed_form
from exactbayes.models.linear.hierarchy import Hierarchy
from exactbayes.models.linear.rotated_data import RotatedData, rotate

_SMC_COORDINATES = 20  # the cost of SMC climbs steeply with dimension, so it is spared the others


def build_form(X: Array, y: Array, prior: Hierarchy) -> SamplingForm:
    """Return the form whose free variables are ``z`` and the scales over their pilot values."""
    data = rotate(X, y, prior)
    g = data.pilot_g()
    if isinstance(prior.noise, float):
        sigma = prior.noise
    else:
        peaks = data.noise_peaks(g)
        if not prior.conjugate and (len(peaks.places) > 1 or len(y) < 2 * X.shape[1]):
            return build_collapsed_form(data, peaks)
        sigma = np.exp(peaks.places[0])
    p = len(data.signal)
    for_smc = _build_model(data, sigma, g, _SMC_COORDINATES) if p > _SMC_COORDINATES else None
    restore = partial(_restore, data, sigma, g)
    return SamplingForm(
        _build_model(data, sigma, g, p),
        unproven(restore),
        for_smc=for_smc and SamplingForm(for_smc, unproven(restore)),
    )


def _build_model(data: RotatedData, pilot_sigma: float, pilot_g: float, size: int) -> pm.Model:
    with pm.Model() as model:
        _add_variables(data, pilot_sigma, pilot_g, size)
    return model


def _add_variables(data: RotatedData, pilot_sigma: float, pilot_g: float, size: int) -> None:
    """Add the scales and the first `size` coordinates; any others are integrated out."""
    prior = data.prior
    log_noise = _log_relative_noise(prior, pilot_sigma)
    shrunk = slice(int(prior.flat is not None), None)
    signal = pm.Data("signal", data.signal[shrunk] / pilot_sigma) * pt.exp(-log_noise)
    gain = pm.Data("gain", data.gain(pilot_sigma, pilot_g)[shrunk])
    if not prior.conjugate:
        gain = gain * pt.exp(-log_noise)
    if prior.mixing is not None:
        gain = gain * pt.sqrt(prior.mixing.scaled(1 / pilot_g).to_pymc("g", as_data=True))

    # In units of its prior sd a coordinate is (z + gain * signal / width) / width.
    width = pt.sqrt(1 + gain**2)
    squares = pm.Data("rss", data.rss / pilot_sigma**2) * pt.exp(-2 * log_noise)
    if size < len(data.signal):
        squares += pt.sum((signal / width)[size:] ** 2 + 2 * pt.log(width[size:]))
        signal, gain, width = signal[:size], gain[:size], width[:size]
    z = pm.Normal("z", -gain / width * signal, width)
    squares += pt.sum(((signal / width - gain * z) / width) ** 2)
    n_rows, constant = data.n, -data.n * np.log(np.sqrt(2 * np.pi) * pilot_sigma)
    if prior.flat is not None:
        squares += pm.Flat("z_intercept") ** 2
        n_rows, constant = n_rows - 1, constant + np.log(pilot_sigma / data.strength[0])
    log_scale = pm.Data("constant", constant) - pm.Data("n", float(n_rows)) * log_noise
    pm.Potential("likelihood", log_scale - squares / 2)


def _log_relative_noise(prior: Hierarchy, pilot: float) -> Any:
    """Add the noise's prior, and return log(sigma / pilot)."""
    if isinstance(prior.noise, float):
        return 0.0
    if prior.noise is None:
        return pm.Flat("log_variance") / 2
    power = 2 if prior.on_variance else 1
    return pt.log(prior.noise.scaled(pilot**-power).to_pymc("noise", as_data=True)) / power


def _restore(
    data: RotatedData, pilot_sigma: float, pilot_g: float, draws: Draws, rng: np.random.Generator
) -> Draws:
    z = draws["z"]
    sigma, g = np.full(len(z), pilot_sigma), np.full(len(z), pilot_g) * draws.get("g", 1.0)
    if "noise" in draws:
        sigma *= np.sqrt(draws["noise"]) if data.prior.on_variance else draws["noise"]
    if "log_variance" in draws:
        sigma *= np.exp(draws["log_variance"] / 2)
    if "z_intercept" in draws:
        z = np.column_stack([draws["z_intercept"], z])
    z = np.hstack([z, rng.standard_normal((len(z), len(data.signal) - z.shape[1]))])
    return data.prior.name_draws(data.coefficients(z, sigma, g), sigma, g)
