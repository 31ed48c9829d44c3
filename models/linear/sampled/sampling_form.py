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

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Draws
from exactbayes.models.gaussian_linear.sampled import priors
from exactbayes.models.gaussian_linear.sampled.rotation import Rotation, log_standard_normal, rotate
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.linear.sampled.collapsed_form import build_collapsed_form, noise_modes
from exactbayes.models.mixed.sampled.pymc_model import Observations
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.priors.scale import InverseGamma

_SMC_COORDINATES = 20  # the cost of SMC climbs steeply with dimension, so it is spared the others


def build_form(stated: Specification, observations: Observations) -> SamplingForm:
    """Return the form whose free variables are ``z`` and the scales over their pilot values."""
    (coefficients, scales), (_, statistics, sd) = observations.restate_prior(stated), observations
    (n, p), log_unit = statistics.X.shape, 0.0
    if sd is not None:  # each row is then measured in units of its own sd
        statistics = SufficientStatistics(statistics.X / sd[:, None], statistics.y / sd, None)
        log_unit = np.log(sd).sum()
    data = rotate(statistics, coefficients, scales)
    sigma, g = data.scales.noise, _pilot_g(data)
    if not isinstance(sigma, float):
        modes = noise_modes(data, g)
        if not data.scales.conjugate and (len(modes) > 1 or n < 2 * p):
            return build_collapsed_form(data, coefficients, modes)
        sigma = float(np.exp(modes[0]))
    complete, for_smc = partial(_complete, data, coefficients, sigma, g), None
    build = partial(_build_model, data, sigma, g, log_unit)
    if p > _SMC_COORDINATES:
        for_smc = SamplingForm(build(_SMC_COORDINATES), complete)
    return SamplingForm(build(p), complete, for_smc=for_smc)


def _pilot_g(data: Rotation) -> float:
    """Return g if it is fixed, and else a rough posterior value from the F statistic."""
    if not isinstance(g := data.scales.g, InverseGamma):
        return g
    slopes, spare = data.signal[data.n_flat :], data.n - len(data.signal)
    explained = float(slopes @ slopes) * spare / data.rss if data.rss else 0.0
    return (2 * g.scale + explained) / (slopes.size + 1)


def _build_model(
    data: Rotation, pilot_sigma: float, pilot_g: float, log_unit: float, size: int
) -> pm.Model:
    """Return the model of the scales and the first `size` z; any others are integrated out."""
    with pm.Model() as model:
        log_noise = _log_relative_noise(data.scales, pilot_sigma)
        signal = pm.Data("signal", data.signal[data.n_flat :] / pilot_sigma) * pt.exp(-log_noise)
        gain = pm.Data("gain", data.gain(pilot_sigma, pilot_g))
        if not data.scales.conjugate:
            gain = gain * pt.exp(-log_noise)
        if isinstance(g := data.scales.g, InverseGamma):
            gain = gain * pt.sqrt(g.scaled(1 / pilot_g).to_pymc("g", as_data=True))

        # In units of its prior sd a coordinate is (z + gain * signal / width) / width.
        width = pt.sqrt(1 + gain**2)
        squares = pm.Data("rss", data.rss / pilot_sigma**2) * pt.exp(-2 * log_noise)
        if size < len(data.signal):
            squares += pt.sum((signal / width)[size:] ** 2 + 2 * pt.log(width[size:]))
            signal, gain, width = signal[:size], gain[:size], width[:size]
        z = pm.Normal("z", -gain / width * signal, width)
        squares += pt.sum(((signal / width - gain * z) / width) ** 2)
        constant = -data.n * np.log(np.sqrt(2 * np.pi) * pilot_sigma) - log_unit
        if data.n_flat:
            squares += pm.Flat("z_intercept") ** 2
            constant += np.log(pilot_sigma / data.strength[0])
        n_rows = pm.Data("n", float(data.n - data.n_flat))
        pm.Potential("likelihood", pm.Data("constant", constant) - n_rows * log_noise - squares / 2)
    return model


def _log_relative_noise(scales: priors.ScalePriors, pilot: float) -> Any:
    """Add the noise's prior, and return log(sigma / pilot)."""
    if isinstance(scales.noise, float):
        return 0.0
    if scales.noise is None:
        return pm.Flat("log_variance") / 2
    relative = scales.noise.scaled(pilot**-scales.power).to_pymc("noise", as_data=True)
    return pt.log(relative) / scales.power


def _complete(
    data: Rotation,
    prior: priors.CoefficientPrior,
    pilot_sigma: float,
    pilot_g: float,
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    z = np.c_[draws["z_intercept"], draws["z"]] if data.n_flat else draws["z"]
    sigma, g = np.full(len(z), pilot_sigma), np.full(len(z), pilot_g) * draws.get("g", 1.0)
    log_jacobian = prior.log_jacobian() + np.log(pilot_g) * ("g" in draws)
    if "noise" in draws:
        sigma *= draws["noise"] ** (1 / data.scales.power)
        log_jacobian += data.scales.power * np.log(pilot_sigma)
    if "log_variance" in draws:
        sigma *= np.exp(draws["log_variance"] / 2)
        log_jacobian += 2 * np.log(sigma)
    others = rng.standard_normal((len(z), len(data.signal) - z.shape[1]))
    coordinates, log_volume = data.unstandardise(np.c_[z, others], sigma, g)
    named = prior.named(coordinates) | data.scales.named(sigma, g)
    return Completion(named, log_standard_normal(others) - log_jacobian - log_volume)
