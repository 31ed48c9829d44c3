"""The sampling form of the noise alone, for the two cases that defeat a joint sampler.

With few rows to spare, small values of sigma become probable only at the very end of tempering.
And where prior and data conflict, neither NUTS nor tempering crosses the valley between "the prior
is wrong" and "it is all noise". So the coefficients are integrated out, and the modes are laid on
top of each other: one coordinate t stands for log sigma = mode[k] + sd[k] t under every mode k at
once. Weights that sum to one at each sigma share the density out among the modes. The mode and the
coefficients are drawn afterwards.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special
from scipy.optimize import elementwise

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.sampled.priors import CoefficientPrior
from exactbayes.models.gaussian_linear.sampled.rotation import Rotation, log_standard_normal
from exactbayes.models.priors.scale import ScalePrior

_LOG_RANGE = 250.0  # the square of a scale in this range is well within that of a float
_STEP = 0.1  # each term of the log density bends over about 1 in log sigma, so no mode is missed
_MARGIN = 15.0  # in log sigma: this far beyond the data's own scales, their terms bend no more


def noise_modes(data: Rotation, g: float) -> Array:
    """Return every posterior mode of log sigma at this g, the highest first."""
    density = partial(_log_noise_density, data, g=g)
    sizes = np.abs(np.r_[data.signal, data.strength, np.sqrt(data.rss / data.n)])
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        # A prior, or an exact fit, can put the highest mode far from the data's scales.
        coarse = np.linspace(-_LOG_RANGE, _LOG_RANGE, 101)
        marks = np.r_[np.log(sizes[sizes > 0]), coarse[np.nanargmax(density(coarse))]]
        grid = np.arange(marks.min() - _MARGIN, marks.max() + _MARGIN, _STEP)
        values = np.r_[-np.inf, density(grid), -np.inf]
    tops = grid[(values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])]
    found = elementwise.find_minimum(lambda x: -density(x), (tops - _STEP, tops, tops + _STEP))
    modes = np.where(found.success, found.x, tops)
    return modes[np.argsort(-density(modes))]


def build_collapsed_form(data: Rotation, prior: CoefficientPrior, modes: Array) -> SamplingForm:
    """Return the form of ``t``, whose prior is a mere reference, and divided out."""
    step = _STEP / np.sqrt(data.n)  # a small part of the posterior sd of log sigma
    below, top, above = (_log_noise_density(data, modes + side * step) for side in (-1, 0, 1))
    sds = np.maximum((2 * top - below - above) / step**2, 1) ** -0.5
    with pm.Model() as model:
        t = pm.StudentT("t", nu=4)
        places, widths = pm.Data("modes", modes), pm.Data("sds", sds)
        log_sigma = places + widths * t
        distances = (log_sigma[:, None] - places) / widths
        log_share = -(t**2) / 2 - pt.logsumexp(-(distances**2) / 2, axis=1)
        each = _log_joint(data, log_sigma) + log_share + pt.log(widths)
        pm.Potential("likelihood", pt.logsumexp(each) - pm.logp(pm.StudentT.dist(nu=4), t))
    return SamplingForm(model, partial(_complete, data, prior, modes, sds), by_algebra=("beta",))


def _log_joint(data: Rotation, log_sigma: Any) -> Any:
    """Return log p(y, log sigma) in PyTensor at (K,) points, the coefficients integrated out."""
    prior, power = data.scales.noise, data.scales.power
    assert isinstance(prior, ScalePrior)
    settings = {key: pm.Data(f"prior_{key}", x) for key, x in prior.pymc_parameters().items()}
    stated = getattr(pm, type(prior).__name__).dist(**settings)
    log_prior = pm.logp(stated, pt.exp(power * log_sigma)) + power * log_sigma + np.log(power)
    variance = pt.exp(2 * log_sigma)
    inflation = 1 + pm.Data("strength", data.strength) ** 2 / variance[:, None]
    squares = pm.Data("rss", data.rss) + (pm.Data("signal", data.signal) ** 2 / inflation).sum(1)
    spread = pm.Data("n", float(data.n)) * pt.log(2 * np.pi * variance) + pt.log(inflation).sum(1)
    return log_prior - (spread + squares / variance) / 2


def _log_noise_density(data: Rotation, log_sigma: Array, g: float = 1.0) -> Array:
    """Return the like in NumPy, at points of any shape and up to a constant."""
    sigma, (noise, power, *_) = np.exp(log_sigma), data.scales
    gain = data.gain(sigma, g)
    density = -data.n * log_sigma - np.log(np.hypot(1, gain)).sum(axis=-1)
    if isinstance(noise, ScalePrior):
        density += noise.logpdf(sigma**power) + power * log_sigma
    return density - data.squares(gain) / (2 * sigma**2)


def _complete(
    data: Rotation,
    prior: CoefficientPrior,
    modes: Array,
    sds: Array,
    draws: Draws,
    rng: np.random.Generator,
) -> Completion:
    t, power = draws["t"][:, None], data.scales.power
    log_sigma = modes + sds * t
    distances = (log_sigma[..., None] - modes) / sds
    log_weights = np.log(sds) - t**2 / 2 - special.logsumexp(-(distances**2) / 2, axis=-1)
    log_chances = special.log_softmax(_log_noise_density(data, log_sigma) + log_weights, axis=1)
    chosen = np.arange(len(t)), np.argmax(log_chances + rng.gumbel(size=log_sigma.shape), axis=1)
    sigma, g = np.exp(log_sigma[chosen]), np.ones(len(t))
    z = rng.standard_normal((len(t), len(data.signal)))
    coordinates, log_volume = data.unstandardise(z, sigma, g)
    log_jacobian = log_weights[chosen] + np.log(power * sigma**power) + prior.log_jacobian()
    log_ratio = log_chances[chosen] + log_standard_normal(z) - log_jacobian - log_volume
    return Completion(prior.named(coordinates) | data.scales.named(sigma, g), log_ratio)
