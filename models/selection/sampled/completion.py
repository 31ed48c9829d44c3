"""Draw what the sampling form integrated out, given its draws of the subset and of one scale."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.protocol import Completion
from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.sampled.priors import CoefficientPrior, ScalePriors
from exactbayes.models.gaussian_linear.sampled.rotation import log_standard_normal, rotate
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.scale import InverseGamma
from exactbayes.models.selection.sampled.slab import Slab


def draw_given_subset(
    data: SufficientStatistics,
    slab: Slab,
    scales: ScalePriors,
    mask: NDArray[np.bool_],
    sigma: Array,
    g: Array,
    rng: np.random.Generator,
) -> Completion:
    """Draw the continuous variables at (m,) `sigma` and `g`; a conjugate sigma is drawn too."""
    mean, root, unseen_root = slab.given(np, mask)
    prior = CoefficientPrior(mean, root)
    if slab.flat.any():
        prior = CoefficientPrior(mean, np.c_[slab.flat, root], data.intercept)
    rotated, scale, log_density = rotate(data, prior, scales), np.ones(len(g)), 0 * g
    if scales.conjugate:
        shape, rate = (rotated.n - rotated.n_flat) / 2, rotated.squares(rotated.gain(sigma, g)) / 2
        if isinstance(scales.noise, InverseGamma):
            shape, rate = shape + scales.noise.shape, rate + scales.noise.scale
        gamma = rng.gamma(shape, size=len(g))
        sigma, scale = np.sqrt(rate / gamma), np.sqrt(g * rate / gamma)
        log_density = (shape + 1) * np.log(gamma) - gamma - np.log(rate) - special.gammaln(shape)
    z = rng.standard_normal((len(g), prior.root.shape[1]))
    coordinates, log_volume = rotated.unstandardise(z, sigma, g)
    draws = scales.named(sigma, g) | {"beta": mean + coordinates @ prior.root.T}
    draws["slab"] = coordinates[:, rotated.n_flat :] / scale[:, None]
    if rotated.n_flat:
        draws["level"] = coordinates[:, 0]
    if slab.has_unseen:
        draws["unseen"] = rng.standard_normal(z.shape)
        draws["beta"] += draws["unseen"] @ unseen_root.T
        log_density += log_standard_normal(draws["unseen"])
    log_jacobian = log_volume - len(mask) * np.log(scale)
    return Completion(draws, log_density + log_standard_normal(z) - log_jacobian)
