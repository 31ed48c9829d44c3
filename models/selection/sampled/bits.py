"""The indicators as the samplers move them, whatever the likelihood.

Gibbs updates flip one bit at a time, which exchanges two correlated predictors only through an
unlikely model with both or neither. So the free variable is a longer vector of fair bits: one for
each free term, and one for each closely correlated pair. A term is in when an odd number of its
bits are set, so flipping a pair's bit is a swap. A term that lacks a lower term is out whatever its
bits, so no setting is impossible. A Potential turns the implied prior into the stated one.

SMC needs no swaps, but continuous variables: there each free term is in when its score is positive.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy import stats

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.sampled.rotation import log_standard_normal
from exactbayes.models.selection.sampled.indicators import log_prior_terms
from exactbayes.models.selection.subset_prior import SubsetPrior

_CLOSE = 0.6  # the correlation from which two terms get a bit that swaps them

type GivenSubset = Callable[[NDArray, Draws, np.random.Generator], Completion]


def form_over_subsets(
    X: Array,
    subsets: SubsetPrior,
    log_likelihood: Callable[[Any], Any],
    given_subset: GivenSubset,
    by_algebra: tuple[str, ...],
) -> SamplingForm:
    """Return the form of the indicators and of any variables that `log_likelihood` declares.

    `log_likelihood` takes symbolic (n_terms,) indicators. `given_subset` takes one subset's
    indicators and the draws that have it, and completes those draws.
    """
    all_flips, rate = _flips(X, subsets), None if subsets.needs.any() else subsets.rate

    def complete(draws: Draws, rng: np.random.Generator) -> Completion:
        indicators, log_ratio = _read_indicators(subsets, all_flips, draws, rng)
        found = dict(indicators)
        distinct, which = np.unique(found["included"], axis=0, return_inverse=True)
        for index, included in enumerate(distinct):
            rows = which == index
            rest = given_subset(included, {name: x[rows] for name, x in draws.items()}, rng)
            log_ratio[rows] += rest.log_ratio
            for name, values in rest.draws.items():
                found.setdefault(name, np.empty((len(which), *values.shape[1:])))[rows] = values
        return Completion(found, log_ratio)

    with pm.Model() as discrete:
        flips = pm.Data("flips", all_flips)
        chosen = pt.mod(pm.Bernoulli("bits", 0.5, shape=flips.shape[0]) @ flips, 2)
        _weigh(subsets, chosen, log_likelihood)
    with pm.Model() as continuous:
        flips = pm.Data("flips", all_flips[all_flips.sum(axis=1) <= 1])
        _weigh(subsets, (pm.Normal("scores", shape=flips.shape[0]) > 0) @ flips, log_likelihood)
    by_algebra += ("inclusion_rate",) * (rate is not None)
    for_smc = SamplingForm(continuous, complete, by_algebra=by_algebra)
    return for_smc._replace(model=discrete, for_smc=for_smc)


def _weigh(subsets: SubsetPrior, chosen: Any, log_likelihood: Callable[[Any], Any]) -> None:
    """Add the Potential of `chosen`, (n_terms,): one for a free term that is in if it may."""
    (log_odds, by_size), n_barred = log_prior_terms(subsets), 0
    if subsets.needs.any():
        barred = pt.minimum(pm.Data("needs", 1.0 * subsets.needs) @ (1 - chosen), 1)
        chosen, n_barred = chosen * (1 - barred), barred.sum()
    by_size = pm.Data("by_size", by_size + subsets.free.sum() * np.log(2))
    stated = chosen @ pm.Data("log_odds", log_odds) + by_size[chosen.sum().astype("int64")]
    likelihood = log_likelihood(chosen + pm.Data("forced", 1.0 * (subsets.inclusion == 1)))
    pm.Potential("collapsed", likelihood + stated - n_barred * np.log(2))


def _read_indicators(
    subsets: SubsetPrior, flips: Array, draws: Draws, rng: np.random.Generator
) -> Completion:
    """Read the subsets off the draws of either model, and draw any rate given them."""
    bits, n_free = draws["bits"] if "bits" in draws else draws["scores"] > 0, subsets.free.sum()
    wanted = (bits @ flips[: bits.shape[1]] % 2).astype(int)
    barred = (1 - wanted) @ subsets.needs.T > 0
    chosen = wanted * ~barred
    # Many settings of the bits make one subset, and they share its probability.
    log_ratio = (barred.sum(axis=1) - n_free) * np.log(2)
    if "bits" in draws:
        log_ratio += bits.shape[1] * np.log(2)
    else:
        log_ratio -= log_standard_normal(draws["scores"])
    found = {"included": chosen + (subsets.inclusion == 1)}
    if subsets.rate and not subsets.needs.any():
        size = chosen.sum(axis=1)
        rate = stats.beta(subsets.rate.a + size, subsets.rate.b + n_free - size)
        found["inclusion_rate"] = rate.rvs(len(size), rng)
        log_ratio += rate.logpdf(found["inclusion_rate"])
    return Completion(found, log_ratio)


def _flips(X: Array, subsets: SubsetPrior) -> Array:
    """Return (n_bits, n_terms), with ones at the terms that each bit switches."""
    single, members = np.eye(len(subsets.terms))[subsets.free], subsets.members[subsets.free]
    if len(single) == 0:  # samplers need something to move
        return np.zeros((1, len(subsets.terms)))
    with np.errstate(divide="ignore", invalid="ignore"):
        centred = X - X.mean(axis=0)
        unit = np.nan_to_num(centred / np.linalg.norm(centred, axis=0))
    correlations = np.abs(unit.T @ unit)
    closeness = np.array([[correlations[np.ix_(a, b)].max() for b in members] for a in members])
    np.fill_diagonal(closeness, 0)
    close = np.flatnonzero(closeness.max(axis=1) > _CLOSE)
    swaps = single[close] + single[closeness[close].argmax(axis=1)]
    return np.vstack([single, np.unique(swaps, axis=0)])
