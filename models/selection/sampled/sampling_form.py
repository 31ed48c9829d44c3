"""The density of the indicators under normal noise, with the coefficients integrated out."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.sampled.priors import scale_priors
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.linear import LinearPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.sampled.bits import form_over_subsets
from exactbayes.models.selection.sampled.collapsed import log_likelihood
from exactbayes.models.selection.sampled.completion import draw_given_subset
from exactbayes.models.selection.sampled.slab import restate_slab
from exactbayes.models.selection.subset_prior import SubsetPrior


def build_form(
    candidates: Candidates, y: Array, prior: LinearPrior, subsets: SubsetPrior
) -> SamplingForm:
    """Return the form; the noise sd stays free under the default slab, and g under JZS."""
    data = SufficientStatistics(candidates.matrix, y, candidates.intercept)
    slab, scales = restate_slab(prior, data), scale_priors(prior, len(y))

    def collapsed(included: Any) -> Any:
        always = pm.Data("always", ~subsets.members.any(axis=0) * (1 - slab.flat))
        mask = always + included @ pm.Data("members", 1.0 * subsets.members)
        return log_likelihood(data, slab, scales, mask)

    def given_subset(included: NDArray, draws: Draws, rng: np.random.Generator) -> Completion:
        sigma, g, log_jacobian = _scales_of(scales.noise, scales.g, draws)
        mask = subsets.columns_of(included)
        found, log_ratio = draw_given_subset(data, slab, scales, mask, sigma, g, rng)
        beta = found["beta"] @ candidates.recoding.T
        return Completion({**found, "beta": beta}, log_ratio - log_jacobian)

    drawn = {"beta": True, "slab": True, "unseen": slab.has_unseen}
    drawn |= dict.fromkeys(["sigma", "sigma2"], scales.conjugate) | {"level": any(slab.flat)}
    by_algebra = tuple(name for name, present in drawn.items() if present)
    return form_over_subsets(candidates.matrix, subsets, collapsed, given_subset, by_algebra)


def _scales_of(noise: Any, g: Any, draws: Draws) -> tuple[Array, Array, float]:
    """Return sigma (one where it is yet to be drawn) and g, and their log Jacobian."""
    ones = np.ones(len(next(iter(draws.values()))))
    if isinstance(noise, HalfNormal):
        return noise.sd * draws["relative_sigma"], ones, np.log(noise.sd)
    if isinstance(g, InverseGamma):
        return ones, g.scale * draws["relative_g"], np.log(g.scale)
    return ones * (noise if isinstance(noise, float) else 1), ones * g, 0.0
