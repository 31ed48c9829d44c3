"""The sampling form of the noise alone, for the two cases that defeat a joint sampler.

With few rows to spare, small values of sigma become probable only at the very end of tempering.
And where prior and data conflict, neither NUTS nor tempering crosses the valley between "the prior
is wrong" and "it is all noise". So the coefficients are integrated out, and the modes are laid on
top of each other: one coordinate t stands for log sigma = place[k] + width[k] t under every mode k
at once. Weights that sum to one at each sigma share the density out among the modes. The mode and
the coefficients are drawn afterwards.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from exactbayes.models.core.protocol import Array, Draws, SamplingForm, unproven
from exactbayes.models.linear.peaks import Peaks
from exactbayes.models.linear.rotated_data import RotatedData
from exactbayes.models.priors.scale import ScalePrior


def build_collapsed_form(data: RotatedData, peaks: Peaks) -> SamplingForm:
    """Return the form of ``t``, whose prior is a mere reference, and divided out."""
    below, above = (data.log_noise_density(peaks.places + side * peaks.widths) for side in (-1, 1))
    curvature = (2 * peaks.heights - below - above) / peaks.widths**2
    sds = np.maximum(curvature, 1) ** -0.5
    with pm.Model() as model:
        t = pm.StudentT("t", nu=4)
        places, widths = pm.Data("places", peaks.places), pm.Data("widths", sds)
        log_sigma = places + widths * t
        distances = (log_sigma[:, None] - places) / widths
        log_share = -(t**2) / 2 - pt.logsumexp(-(distances**2) / 2, axis=1)
        each = _log_joint(data, log_sigma) + log_share + pt.log(widths)
        pm.Potential("likelihood", pt.logsumexp(each) - pm.logp(pm.StudentT.dist(nu=4), t))
    return SamplingForm(model, unproven(partial(_restore, data, peaks.places, sds)))


def _log_joint(data: RotatedData, log_sigma: pt.TensorVariable) -> pt.TensorVariable:
    """Return log p(y, log sigma) at (K,) points, with the coefficients integrated out."""
    prior, power = data.prior.noise, 2 if data.prior.on_variance else 1
    assert isinstance(prior, ScalePrior)
    settings = {key: pm.Data(f"prior_{key}", x) for key, x in prior.pymc_parameters().items()}
    stated = getattr(pm, type(prior).__name__).dist(**settings)
    log_prior = pm.logp(stated, pt.exp(power * log_sigma)) + power * log_sigma + np.log(power)
    variance = pt.exp(2 * log_sigma)
    inflation = 1 + pm.Data("strength", data.strength) ** 2 / variance[:, None]
    squares = pm.Data("rss", data.rss) + (pm.Data("signal", data.signal) ** 2 / inflation).sum(1)
    spread = pm.Data("n", float(data.n)) * pt.log(2 * np.pi * variance) + pt.log(inflation).sum(1)
    return log_prior - (spread + squares / variance) / 2


def _restore(
    data: RotatedData, places: Array, widths: Array, draws: Draws, rng: np.random.Generator
) -> Draws:
    log_sigma = places + widths * draws["t"][:, None]
    distances = (log_sigma[..., None] - places) / widths
    each = data.log_noise_density(log_sigma) + np.log(widths)
    each -= special.logsumexp(-(distances**2) / 2, axis=-1)
    mode = np.argmax(each + rng.gumbel(size=each.shape), axis=1)
    sigma = np.exp(log_sigma[np.arange(len(mode)), mode])
    z, g = rng.standard_normal((len(sigma), len(data.signal))), np.ones_like(sigma)
    return data.prior.name_draws(data.coefficients(z, sigma, g), sigma, g)
