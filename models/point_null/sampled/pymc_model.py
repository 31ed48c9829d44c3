"""The spike-and-slab model as it is written down (Kuo and Mallick 1998).

Each slab has a variable of its own, and Bernoulli indicators select the one that the data see.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.transforms import Interval

from exactbayes.models.point_null.sampled.likelihood import Likelihood, Tensor, as_tensors, log_sum
from exactbayes.models.point_null.sampled.slabs import (
    CutSlab,
    enumerate_cases,
    log_side_probabilities,
)
from exactbayes.models.point_null.settings import BetaSlab, Region, Slab, SpikeAndSlab

# `pm.Truncated` subtracts two probabilities, which leaves ten digits of a mass this small.
_LEAST_LOG_MASS = np.log(1e-6)


def spike_and_slab(
    priors: Sequence[SpikeAndSlab], likelihood: Likelihood, observed: Mapping[str, NDArray]
) -> pm.Model:
    """Return the model whose indicators are free Bernoulli variables."""
    with pm.Model() as model:
        parameters = []
        for prior in priors:
            if prior.prior_null:
                pm.Bernoulli(prior.indicator, prior.prior_null)
            if len(prior.alternatives) == 2:
                pm.Bernoulli("is_above", logit_p=np.diff(log_side_probabilities(prior))[0])
            value, *others = _candidates(prior)
            for index, other in enumerate(others, start=1):
                value = pt.switch(pt.eq(prior.region_index(model), index), other, value)
            parameters.append(pm.Deterministic(prior.name, value))
        _observe(likelihood, observed, parameters)
    return model


def summed_out(
    priors: Sequence[SpikeAndSlab], likelihood: Likelihood, observed: Mapping[str, NDArray]
) -> pm.Model:
    """Return the model of the slab variables alone, with the likelihood summed over the cases.

    A uniform variable, on which the density does not depend, draws the indicators given the rest.
    """
    cases, log_priors = enumerate_cases(priors)
    with pm.Model() as model:
        values = [pt.stack(_candidates(p))[k] for p, k in zip(priors, cases.T, strict=True)]
        arguments = [_unbounded(p.slab, x) for p, x in zip(priors, values, strict=True)]
        log_likelihoods = as_tensors(likelihood).log_likelihood(arguments)
        log_mixture = log_sum(log_priors + log_likelihoods)
        levels = pt.exp(log_priors + log_likelihoods - log_mixture).cumsum()[:-1]
        case = (pm.Uniform("indicator_level") > levels).sum()
        for prior, value, index in zip(priors, values, cases.T, strict=True):
            pm.Deterministic(prior.name, value[case])
            if prior.prior_null:
                pm.Deterministic(prior.indicator, pt.constant(1 * (index == 0))[case])
        _observe(likelihood, observed, [model[prior.name] for prior in priors])
        pm.Potential("sum_over_indicators", log_mixture - log_likelihoods[case])
    return model


def _observe(likelihood: Likelihood, observed: Mapping[str, NDArray], parameters: list) -> None:
    # As floats, since `pm.Data` would wrap whole numbers round to 32 bits.
    data = {
        name: pm.Data(f"{name}_data", np.array(values, float), dims="obs" if values.ndim else None)
        for name, values in observed.items()
    }
    as_tensors(likelihood).observe(data, parameters)


def _candidates(prior: SpikeAndSlab) -> list[Tensor]:
    """Add the slab variables, and return the parameter's value on each region."""
    spike = [pt.constant(np.array(prior.null.lower, float))] if prior.null.is_point else []
    names = prior.slab_variables
    return spike + [_slab(name, prior.slab, prior.regions[k]) for k, name in names.items()]


def _slab(name: str, slab: Slab, region: Region) -> Tensor:
    """Add a variable that has the slab's distribution, cut to the region."""
    settings: dict[str, Tensor]
    origin, span = 0.0, 1.0
    if isinstance(slab, BetaSlab):
        if slab.a == slab.b == 1:
            return pm.Uniform(name, *np.array(region))
        origin, span = slab.support.lower, np.ptp(slab.support)
        family, settings = pm.Beta, {"alpha": slab.a, "beta": slab.b}
    elif slab.df == 1:
        family, settings = pm.Cauchy, {"alpha": slab.location, "beta": slab.scale}
    else:
        family, settings = pm.Normal, {"mu": slab.location, "sigma": slab.scale}
        if slab.df < np.inf:
            family, settings["nu"] = pm.StudentT, slab.df
    settings = {key: np.array(value, float) for key, value in settings.items()}
    if region == slab.support and span == 1:
        return family(name, **settings)
    whole, cut = family.dist(**settings), CutSlab(slab, region)
    lower, upper = (np.array(end) if np.isfinite(end) else None for end in region)
    # Between two bounds that leave out the slab's mean, `pm.Truncated` may start outside them.
    can_start = np.isinf(region).any() or region.lower <= _centre(slab) <= region.upper
    if span == 1 and can_start and cut.log_mass > _LEAST_LOG_MASS:
        return pm.Truncated(name, whole, lower=lower, upper=upper)
    start = np.median(cut.draw(np.random.default_rng(0), 101))
    return pm.CustomDist(
        name,
        *settings.values(),
        class_name=("Truncated" if span == 1 else "Stretched") + family.__name__,
        random=lambda *_, rng, size: cut.draw(rng, size),
        logp=lambda x, *_: pt.switch(
            (x >= region.lower) & (x <= region.upper),
            pm.logp(whole, (x - origin) / span) - np.log(span) - cut.log_mass,
            -np.inf,
        ),
        support_point=lambda rv, *_: pt.full_like(rv, start),
        default_transform=Interval(lower, upper),
    )


def _centre(slab: Slab) -> float:
    return slab.a / (slab.a + slab.b) if isinstance(slab, BetaSlab) else slab.location


def _unbounded(slab: Slab, x: Tensor) -> Tensor:
    """Return a parameter as `Likelihood.log_likelihood` takes it."""
    lower, upper = slab.support
    return pt.log((x - lower) / (upper - x)) if isinstance(slab, BetaSlab) else x
