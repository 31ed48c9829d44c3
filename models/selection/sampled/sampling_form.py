"""The density of the indicators, with the coefficients integrated out by PyTensor.

Gibbs updates flip one bit at a time, which exchanges two correlated predictors only through an
unlikely model with both or neither. So the free variable is a longer vector of fair bits: one for
each free term, and one for each closely correlated pair. A term is in when an odd number of its
bits are set, so flipping a pair's bit is a swap. A term that lacks a lower term is out whatever its
bits, so no setting is impossible. A Potential turns the implied prior into the stated one.

SMC needs no swaps, but continuous variables: there each free term is in when its score is positive.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.sampled.priors import scale_priors
from exactbayes.models.gaussian_linear.sampled.rotation import log_standard_normal
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.linear import LinearPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.sampled.collapsed import log_likelihood
from exactbayes.models.selection.sampled.completion import draw_given_subset
from exactbayes.models.selection.sampled.indicators import log_prior_terms
from exactbayes.models.selection.sampled.slab import restate_slab
from exactbayes.models.selection.subset_prior import SubsetPrior

_CLOSE = 0.6  # the correlation from which two terms get a bit that swaps them


def build_form(
    candidates: Candidates, y: Array, prior: LinearPrior, subsets: SubsetPrior
) -> SamplingForm:
    """Return the form; the noise sd stays free under the default slab, and g under JZS."""
    parts = _SelectionForm(candidates, y, prior, subsets)
    with pm.Model() as discrete:
        flips = pm.Data("flips", parts.flips)
        parts.weigh(pt.mod(pm.Bernoulli("bits", 0.5, shape=flips.shape[0]) @ flips, 2))
    with pm.Model() as continuous:
        flips = pm.Data("flips", parts.flips[parts.flips.sum(axis=1) <= 1])
        parts.weigh((pm.Normal("scores", shape=flips.shape[0]) > 0) @ flips)
    for_smc = SamplingForm(continuous, parts.complete, by_algebra=parts.by_algebra())
    return for_smc._replace(model=discrete, for_smc=for_smc)


class _SelectionForm:
    """What the two PyMC models of the form, and the completion of their draws, share."""

    def __init__(
        self, candidates: Candidates, y: Array, prior: LinearPrior, subsets: SubsetPrior
    ) -> None:
        self.data = SufficientStatistics(candidates.matrix, y, candidates.intercept)
        self.slab, self.scales = restate_slab(prior, self.data), scale_priors(prior, len(y))
        self.subsets, self.recoding = subsets, candidates.recoding
        self.flips = _flips(self.data, subsets)
        self.log_odds, self.by_size = log_prior_terms(subsets)
        self.rate = None if subsets.needs.any() else subsets.rate

    def by_algebra(self) -> tuple[str, ...]:
        """Name the variables that `complete` draws."""
        drawn = {"beta": True, "slab": True, "unseen": self.slab.has_unseen}
        drawn |= dict.fromkeys(["sigma", "sigma2"], self.scales.conjugate)
        drawn |= {"level": any(self.slab.flat), "inclusion_rate": self.rate is not None}
        return tuple(name for name, present in drawn.items() if present)

    def weigh(self, chosen: Any) -> None:
        """Add the Potential of `chosen`, (n_terms,): one for a free term that is in if it may."""
        subsets, n_barred = self.subsets, 0
        if subsets.needs.any():
            barred = pt.minimum(pm.Data("needs", 1.0 * subsets.needs) @ (1 - chosen), 1)
            chosen, n_barred = chosen * (1 - barred), barred.sum()
        always = subsets.columns_of(subsets.inclusion == 1) * (1 - self.slab.flat)
        mask = pm.Data("always", always) + chosen @ pm.Data("members", 1.0 * subsets.members)
        by_size = pm.Data("by_size", self.by_size + subsets.free.sum() * np.log(2))
        stated = chosen @ pm.Data("log_odds", self.log_odds) + by_size[chosen.sum().astype("int64")]
        likelihood = log_likelihood(self.data, self.slab, self.scales, mask)
        pm.Potential("collapsed", likelihood + stated - n_barred * np.log(2))

    def complete(self, draws: Draws, rng: np.random.Generator) -> Completion:
        """Read the subsets off the draws of either model, and draw the rest given them."""
        subsets, n_free = self.subsets, self.subsets.free.sum()
        bits = draws["bits"] if "bits" in draws else draws["scores"] > 0
        wanted = (bits @ self.flips[: bits.shape[1]] % 2).astype(int)
        barred = (1 - wanted) @ subsets.needs.T > 0
        chosen = wanted * ~barred
        # Many settings of the bits make one subset, and they share its probability.
        log_ratio = (barred.sum(axis=1) - n_free) * np.log(2)
        if "bits" in draws:
            log_ratio += bits.shape[1] * np.log(2)
        else:
            log_ratio -= log_standard_normal(draws["scores"])
        found = {"included": chosen + (subsets.inclusion == 1)}
        if self.rate:
            size = chosen.sum(axis=1)
            rate = stats.beta(self.rate.a + size, self.rate.b + n_free - size)
            found["inclusion_rate"] = rate.rvs(len(size), rng)
            log_ratio += rate.logpdf(found["inclusion_rate"])
        sigma, g, log_jacobian = self._scales_of(draws, len(bits))
        distinct, which = np.unique(found["included"], axis=0, return_inverse=True)
        for index, mask in enumerate(subsets.columns_of(distinct)):
            rows = which == index
            rest = draw_given_subset(
                self.data, self.slab, self.scales, mask, sigma[rows], g[rows], rng
            )
            log_ratio[rows] += rest.log_ratio
            for name, values in rest.draws.items():
                found.setdefault(name, np.empty((len(bits), *values.shape[1:])))[rows] = values
        found["beta"] = found["beta"] @ self.recoding.T
        return Completion(found, log_ratio - log_jacobian)

    def _scales_of(self, draws: Draws, size: int) -> tuple[Array, Array, float]:
        """Return sigma (one where it is yet to be drawn) and g, and their log Jacobian."""
        noise, g, ones = self.scales.noise, self.scales.g, np.ones(size)
        if isinstance(noise, HalfNormal):
            return noise.sd * draws["relative_sigma"], ones, np.log(noise.sd)
        if isinstance(g, InverseGamma):
            return ones, g.scale * draws["relative_g"], np.log(g.scale)
        return ones * (noise if isinstance(noise, float) else 1), ones * g, 0.0


def _flips(data: SufficientStatistics, subsets: SubsetPrior) -> Array:
    """Return (n_bits, n_terms), with ones at the terms that each bit switches."""
    single, members = np.eye(len(subsets.terms))[subsets.free], subsets.members[subsets.free]
    if len(single) == 0:  # samplers need something to move
        return np.zeros((1, len(subsets.terms)))
    with np.errstate(divide="ignore", invalid="ignore"):
        centred = data.X - data.X.mean(axis=0)
        unit = np.nan_to_num(centred / np.linalg.norm(centred, axis=0))
    correlations = np.abs(unit.T @ unit)
    closeness = np.array([[correlations[np.ix_(a, b)].max() for b in members] for a in members])
    np.fill_diagonal(closeness, 0)
    close = np.flatnonzero(closeness.max(axis=1) > _CLOSE)
    swaps = single[close] + single[closeness[close].argmax(axis=1)]
    return np.vstack([single, np.unique(swaps, axis=0)])
